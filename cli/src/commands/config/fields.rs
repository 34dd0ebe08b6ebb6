//! The flags that change a backend's fields. A secret is never an argument, where others could see it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::api::{OptionEdits, OptionView, SecretEdits};
use bb_box_protocol::model::{Failure, Printable};

use super::document::read_text;
use super::{key_and_value, switch};

#[derive(clap::Args)]
pub struct FieldChanges {
    /// Set a field.
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    field: Vec<(String, String)>,
    /// Set a field to a file's text.
    #[arg(long, value_name = "KEY=FILE", value_parser = key_and_value)]
    field_file: Vec<(String, String)>,
    /// Give a field its default back.
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Add a line to a field that holds lines.
    #[arg(long, value_name = "KEY=LINE", value_parser = key_and_value)]
    add_line: Vec<(String, String)>,
    /// Take a line out of a field that holds lines.
    #[arg(long, value_name = "KEY=LINE", value_parser = key_and_value)]
    remove_line: Vec<(String, String)>,
    /// Set a secret from an environment variable.
    #[arg(long, value_name = "KEY=VARIABLE", value_parser = key_and_value)]
    secret: Vec<(String, String)>,
    /// Set a secret to a file's text.
    #[arg(long, value_name = "KEY=FILE", value_parser = key_and_value)]
    secret_file: Vec<(String, String)>,
    /// Set secrets from a file of KEY=VALUE lines, or of one JSON object.
    #[arg(long, value_name = "FILE")]
    secrets_file: Option<PathBuf>,
    /// The same, from stdin.
    #[arg(long, conflicts_with = "secrets_file")]
    secrets_stdin: bool,
    /// Delete a secret.
    #[arg(long, value_name = "KEY")]
    clear_secret: Vec<String>,
    /// Allow new boxes on it.
    #[arg(long, conflicts_with = "off")]
    on: bool,
    /// Refuse new boxes on it. Those that it has go on working.
    #[arg(long)]
    off: bool,
}

impl FieldChanges {
    /// `prefix` is that of the backend's options, or of one of its hosts'.
    pub fn options(&self, prefix: &str, current: &[OptionView]) -> Result<OptionEdits> {
        let key = |name: &str| format!("{prefix}.fields.{name}");
        let unset = self.unset.iter().chain(&self.clear_secret);
        let mut edits: OptionEdits = unset.map(|name| (key(name), None)).collect();
        edits.extend(self.field.iter().map(|(name, text)| (key(name), Some(text.clone()))));
        for (name, file) in &self.field_file {
            edits.push((key(name), Some(read_text(file.as_ref())?)));
        }
        let removed = self.remove_line.iter().map(|pair| (pair, false));
        for ((name, line), is_added) in removed.chain(self.add_line.iter().map(|pair| (pair, true)))
        {
            let (key, line) = (key(name), line.trim());
            let saved = current.iter().find(|option| option.key == key);
            let text = match edits.iter().rfind(|(other, _)| *other == key) {
                Some((_, edited)) => edited.as_deref(),
                None => saved.and_then(|option| option.value.as_str()),
            };
            let mut lines: Vec<_> = text.unwrap_or_default().lines().collect();
            match (lines.contains(&line), is_added) {
                (false, true) => lines.push(line),
                (true, false) => lines.retain(|other| *other != line),
                (true, true) => {}
                (false, false) => {
                    let message =
                        format!("{} has no line \"{}\"", Printable(name), Printable(line));
                    return Err(Failure::refused(
                        message,
                        "See its lines with `bb-box backend fields`.",
                    )
                    .into());
                }
            }
            edits.push((key, Some(lines.join("\n"))));
        }
        edits.extend(switch(self.on, self.off).map(|on| (format!("{prefix}.enabled"), Some(on))));
        Ok(edits)
    }

    pub fn secrets(&self, prefix: &str) -> Result<SecretEdits> {
        let file = self.secrets_file.as_deref().or(self.secrets_stdin.then_some(Path::new("-")));
        let mut secrets = file.map_or(Ok(Vec::new()), |file| parse_secrets(&read_text(file)?))?;
        for (name, variable) in &self.secret {
            // What was given as the variable's name may be the secret itself, so it is not repeated.
            let text = std::env::var(variable).map_err(|_| {
                Failure::usage(
                    format!("the environment variable given for {} is not set", Printable(name)),
                    "Export it, and give --secret its name, not its value.",
                )
            })?;
            secrets.push((name.clone(), text));
        }
        for (name, file) in &self.secret_file {
            secrets.push((name.clone(), read_text(file.as_ref())?));
        }
        let edit =
            |(name, text): (String, String)| (format!("{prefix}.fields.{name}"), text.into());
        Ok(secrets.into_iter().map(edit).collect())
    }
}

/// Its errors quote none of the text.
fn parse_secrets(text: &str) -> Result<Vec<(String, String)>, Failure> {
    let malformed = |line: usize| {
        Failure::usage(
            format!("line {line} of the secrets cannot be read"),
            "Give KEY=VALUE lines, or one JSON object of strings.",
        )
    };
    if text.trim_start().starts_with('{') {
        let object: std::collections::BTreeMap<_, _> =
            serde_json::from_str(text).map_err(|error| malformed(error.line()))?;
        return Ok(object.into_iter().collect());
    }
    let lines = text.lines().map(str::trim).zip(1..);
    let pair = |(line, number): (&str, usize)| {
        let (name, value) = key_and_value(line).map_err(|_| malformed(number))?;
        let value = value.trim();
        let unquoted =
            ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
        Ok((name, unquoted.unwrap_or(value).to_owned()))
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(pair).collect()
}
