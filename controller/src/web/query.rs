//! The fields of a query or of a form.

use std::fmt::Display;
use std::str::FromStr;

use bb_box_protocol::model::Failure;
use url::form_urlencoded;

#[derive(Clone, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &[u8]) -> Self {
        Self(form_urlencoded::parse(text).into_owned().collect())
    }

    pub fn of(key: &str, value: impl Display) -> Self {
        Self::default().with(key, value)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.pairs().filter(move |(other, _)| *other == key).map(|(_, value)| value)
    }

    /// A field that was left blank counts as not given.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).find(|value| !value.trim().is_empty())
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// For names and IDs, which say what is wrong with them.
    pub fn checked<T: FromStr<Err = Failure>>(&self, key: &str) -> Result<Option<T>, Failure> {
        // A form sends each line break as CRLF.
        self.get(key).map(|text| text.trim().replace("\r\n", "\n").parse()).transpose()
    }

    /// `what` is how the field is labelled.
    pub fn value<T: FromStr>(&self, key: &str, what: &str) -> Result<Option<T>, Failure> {
        let wrong = |_| Failure::usage(format!("{what} cannot be read"), "Correct it.");
        self.get(key).map(|text| text.trim().parse().map_err(wrong)).transpose()
    }

    #[must_use]
    pub fn without(&self, key: &str) -> Self {
        Self(self.0.iter().filter(|(other, _)| other != key).cloned().collect())
    }

    #[must_use]
    pub fn with(&self, key: &str, value: impl Display) -> Self {
        let mut query = self.without(key);
        query.0.push((key.to_owned(), value.to_string()));
        query
    }

    pub fn link(&self) -> String {
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
        )
    }
}
