//! Types of backend and their fields. Agents describe them, so the controller knows none by name.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BackendId, Failure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackendType {
    pub name: String,
    pub about: String,
    pub fields: Vec<Field>,
}

impl BackendId {
    /// An ID is a type, or a type and a name.
    pub fn type_name(&self) -> &str {
        self.as_str().split(':').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Field {
    pub name: String,
    pub about: String,
    pub shape: FieldShape,
    pub default: Option<String>,
    pub required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FieldShape {
    Text,
    Lines,
    Whole {
        least: u32,
        most: u32,
    },
    Switch,
    /// Stored apart, and never shown.
    Secret,
}

impl Field {
    const LIMIT: usize = 64 << 10;

    fn new(name: &str, about: &str, shape: FieldShape) -> Self {
        let (name, about) = (name.to_owned(), about.to_owned());
        Self { name, about, shape, default: None, required: false }
    }

    pub fn text(name: &str, about: &str) -> Self {
        Self::new(name, about, FieldShape::Text)
    }

    pub fn lines(name: &str, about: &str) -> Self {
        Self::new(name, about, FieldShape::Lines)
    }

    pub fn whole(name: &str, about: &str, range: RangeInclusive<u32>) -> Self {
        Self::new(name, about, FieldShape::Whole { least: *range.start(), most: *range.end() })
    }

    pub fn switch(name: &str, about: &str) -> Self {
        Self::new(name, about, FieldShape::Switch)
    }

    pub fn secret(name: &str, about: &str) -> Self {
        Self::new(name, about, FieldShape::Secret)
    }

    #[must_use]
    pub fn or(self, default: impl Display) -> Self {
        Self { default: Some(default.to_string()), ..self }
    }

    #[must_use]
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }
}

impl FieldShape {
    /// What was typed or saved, in its one stored form. `None` if it is out of range.
    pub fn tidy(self, text: &str) -> Option<String> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let text = lines.collect::<Vec<_>>().join("\n").trim().to_owned();
        let fits = text.len() <= Field::LIMIT && !text.contains('\0');
        match self {
            Self::Text => (fits && !text.contains('\n')).then_some(text),
            Self::Lines => fits.then_some(text),
            Self::Secret => (fits && !text.is_empty()).then_some(text),
            Self::Whole { least, most } => {
                let number: u32 = text.parse().ok()?;
                (least..=most).contains(&number).then(|| number.to_string())
            }
            Self::Switch => match text.to_lowercase().as_str() {
                "true" | "on" | "yes" => Some(true.to_string()),
                "false" | "off" | "no" => Some(false.to_string()),
                _ => None,
            },
        }
    }

    pub fn range(self) -> String {
        match self {
            Self::Text => "one line of text".to_owned(),
            Self::Lines => "lines of text, up to 64 KiB".to_owned(),
            Self::Secret => "a secret of 1 byte to 64 KiB".to_owned(),
            Self::Whole { least, most } => format!("a whole number from {least} to {most}"),
            Self::Switch => "true or false".to_owned(),
        }
    }
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl FromStr for Secret {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// The values of a backend's fields, by name. Any may be secret, so none is ever shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fields(BTreeMap<String, Secret>);

impl Fields {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(Secret::expose).filter(|text| !text.is_empty())
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        let unusable = |error| {
            let next = format!("Change it with `bb-box backend set <backend> --field {name}=…`.");
            Failure::refused(format!("its field {name} cannot be used: {error}"), next)
        };
        self.text(name).map(str::parse).transpose().map_err(unusable)
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Failure> {
        self.optional(name)?.ok_or_else(|| {
            let next = format!("Set it with `bb-box backend set <backend> --field {name}=…`.");
            Failure::refused(format!("its field {name} is not set"), next)
        })
    }

    /// Without the blank ones.
    pub fn lines(&self, name: &str) -> Vec<&str> {
        self.text(name).unwrap_or_default().lines().filter(|line| !line.is_empty()).collect()
    }

    /// These, with `others` in the place of any of the same name.
    #[must_use]
    pub fn overlaid(mut self, others: &Self) -> Self {
        self.0.extend(others.0.clone());
        self
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, text)| (name.into(), Secret(text.into()))).collect())
    }
}
