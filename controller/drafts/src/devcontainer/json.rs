//! JSON with comments and trailing commas, and no other liberty.

use std::collections::BTreeMap;

use jsonc_parser::ParseOptions;
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use crate::script::Broken;

/// A value that knows its place, so that one of the wrong type is named with its line.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    pub key: &'a str,
    pub value: &'a Value<'a>,
}

pub fn parse(text: &str) -> Result<Value<'_>, Broken> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options);
    let parsed = parsed
        .map_err(|error| Broken { line: error.line_display(), why: error.kind().to_string() })?;
    parsed.value.ok_or_else(|| Broken::at(text, 0, "it is empty"))
}

impl<'a> Node<'a> {
    pub fn top(text: &'a str, value: &'a Value<'a>) -> Self {
        Self { text, key: "the file", value }
    }

    fn wrong(self, wanted: &str) -> Broken {
        Broken::at(self.text, self.value.start(), format!("{} must be {wanted}", self.key))
    }

    pub fn is_null(self) -> bool {
        matches!(self.value, Value::NullKeyword(_))
    }

    /// In the file's order. Of a key that is given twice, the last counts.
    pub fn entries(self) -> Result<Vec<Self>, Broken> {
        let Value::Object(object) = self.value else { return Err(self.wrong("an object")) };
        let all = || object.properties.iter().enumerate();
        let last: BTreeMap<_, _> = all().map(|(index, one)| (one.name.as_str(), index)).collect();
        let kept = all().filter(|(index, one)| last.get(one.name.as_str()) == Some(index));
        Ok(kept
            .map(|(_, one)| Self { key: one.name.as_str(), value: &one.value, ..self })
            .collect())
    }

    /// A number or a boolean is its text.
    pub fn text(self) -> Result<&'a str, Broken> {
        match self.value {
            Value::StringLit(text) => Ok(&text.value),
            Value::NumberLit(number) => Ok(number.value),
            Value::BooleanLit(flag) => Ok(if flag.value { "true" } else { "false" }),
            _ => Err(self.wrong("a string")),
        }
    }

    /// An array of strings, or one string.
    pub fn texts(self) -> Result<Vec<&'a str>, Broken> {
        match self.value {
            Value::Array(array) => {
                array.elements.iter().map(|value| Self { value, ..self }.text()).collect()
            }
            _ => Ok(vec![self.text()?]),
        }
    }
}
