//! The commands that show and change the configuration. Each change is some options being set.

mod backend;
mod document;
mod fields;
mod kind;
mod option;

use anyhow::Result;
use bb_box_protocol::api::{ChangeConfig, CheckStatus, ConfigEdit, OptionView};
use bb_box_protocol::model::Printable;
use serde_json::Value;

pub use self::backend::Backend;
pub use self::document::Config;
pub use self::document::read_text;
pub use self::kind::{Kind, list_kinds};
pub use self::option::Options;
use crate::client::Client;
use crate::ui::{self, Ui};

const SAVED_BUT_FAILING: u8 = 2;

#[derive(clap::Args, Default)]
pub struct Save {
    /// Say what would change, and change nothing.
    #[arg(long, display_order = 850)]
    check: bool,
    /// Refuse if the configuration is no longer at this revision.
    #[arg(long, display_order = 851)]
    revision: Option<u64>,
    /// Any text of your choice. The same call with the same text is not applied twice.
    #[arg(long, visible_alias = "request", value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new(), display_order = 852)]
    operation: Option<String>,
}

impl Save {
    async fn apply(self, edit: ConfigEdit, ui: &Ui, client: &Client) -> Result<u8> {
        let changed = client
            .call(&ChangeConfig {
                edit,
                check: self.check,
                revision: self.revision,
                operation: self.operation,
            })
            .await?;
        let verb = if self.check { "would go" } else { "went" };
        let lines: Vec<_> = changed
            .changes
            .iter()
            .map(|change| {
                format!(
                    "{} {verb} from {} to {}.",
                    change.key,
                    typed(&change.from),
                    typed(&change.to)
                )
            })
            .collect();
        ui.result(&changed, || {
            if lines.is_empty() { "Nothing changes.".to_owned() } else { lines.join("\n") }
        })?;
        for finding in &changed.findings {
            if let (Some(host), Some(fix)) = (&finding.host, &finding.fix) {
                let (status, name, detail) = (finding.status, &finding.name, &finding.detail);
                ui.note(Printable(&format!("{status}: {name} ({host}): {detail}")));
                ui.note(format!("Next: {}", Printable(fix)));
            }
        }
        let has_failed = changed.findings.iter().any(|finding| finding.status == CheckStatus::Fail);
        Ok(if has_failed { SAVED_BUT_FAILING } else { 0 })
    }
}

/// A value as it is typed after `key=`.
fn typed(value: &Value) -> String {
    match value {
        Value::Null => "all".to_owned(),
        Value::String(text) if text.is_empty() => "\"\"".to_owned(),
        Value::String(text) => Printable(text).to_string(),
        Value::Object(secret) if secret.get("set") == Some(&true.into()) => "(secret)".to_owned(),
        Value::Object(_) => "(not set)".to_owned(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => items.iter().map(typed).collect::<Vec<_>>().join(","),
        other => other.to_string().trim_end_matches(".0").to_owned(),
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as key=value")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// What `--on` and `--off` ask for.
fn switch(on: bool, off: bool) -> Option<String> {
    (on || off).then(|| on.to_string())
}

fn print_options(ui: &Ui, options: &[OptionView]) -> Result<u8> {
    let row = |option: &OptionView| {
        vec![option.key.clone(), typed(&option.value), typed(&option.default), option.range.clone()]
    };
    ui.result(&options, || {
        ui::table(&["OPTION", "VALUE", "DEFAULT", "RANGE"], options.iter().map(row))
    })
}
