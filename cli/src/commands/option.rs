use anyhow::Result;
use bb_box_protocol::api::{ChangeOptions, ListOptions, OptionView};
use bb_box_protocol::model::Failure;

use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
pub enum Options {
    /// List every option with its value.
    List,
    /// Print one option's value.
    Get { key: String },
    /// Set options. If one value is bad, none is changed.
    Set {
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = key_and_value)]
        pairs: Vec<(String, String)>,
    },
    /// Give options their defaults back.
    Unset {
        #[arg(required = true)]
        keys: Vec<String>,
    },
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as key=value")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

impl Options {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let changes = match self {
            Self::List => return print(ui, &client.call(&ListOptions {}).await?),
            Self::Get { key } => {
                let unknown = || {
                    Failure::refused(
                        format!("there is no option \"{key}\""),
                        "See them all with `bb-box option list`.",
                    )
                };
                let option = client
                    .call(&ListOptions {})
                    .await?
                    .into_iter()
                    .find(|option| option.key == key)
                    .ok_or_else(unknown)?;
                return ui.result(&option, || option.value.clone());
            }
            Self::Set { pairs } => {
                pairs.into_iter().map(|(key, value)| (key, Some(value))).collect()
            }
            Self::Unset { keys } => keys.into_iter().map(|key| (key, None)).collect(),
        };
        print(ui, &client.call(&ChangeOptions { changes }).await?)
    }
}

fn print(ui: &Ui, options: &[OptionView]) -> Result<u8> {
    let row = |option: &OptionView| {
        vec![option.key.clone(), option.value.clone(), option.default.clone(), option.range.clone()]
    };
    ui.result(&options, || {
        ui::table(&["OPTION", "VALUE", "DEFAULT", "RANGE"], options.iter().map(row))
    })
}
