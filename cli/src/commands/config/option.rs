use anyhow::Result;
use bb_box_protocol::api::{ConfigEdit, ShowConfig};
use bb_box_protocol::model::Failure;

use super::{Save, key_and_value, print_options, typed};
use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Options {
    /// List every option with its value.
    List,
    /// Print one option's value.
    Get { key: String },
    /// Set options. If one value is bad, none is changed.
    Set {
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = key_and_value)]
        pairs: Vec<(String, String)>,
        #[command(flatten)]
        save: Save,
    },
    /// Give options their defaults back. A key such as general.snapshots means all under it.
    Unset {
        #[arg(required = true)]
        keys: Vec<String>,
        #[command(flatten)]
        save: Save,
    },
}

impl Options {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self {
            Self::List => print_options(ui, &client.call(&ShowConfig {}).await?.options),
            Self::Get { key } => {
                let unknown = || {
                    Failure::refused(
                        format!("there is no option \"{key}\""),
                        "See them all with `bb-box option list`.",
                    )
                };
                let option = client
                    .call(&ShowConfig {})
                    .await?
                    .options
                    .into_iter()
                    .find(|option| option.key == key)
                    .ok_or_else(unknown)?;
                ui.result(&option, || typed(&option.value))
            }
            Self::Set { pairs, save } => {
                save.apply(
                    ConfigEdit::Options(
                        pairs.into_iter().map(|(key, value)| (key, Some(value))).collect(),
                    ),
                    ui,
                    client,
                )
                .await
            }
            Self::Unset { keys, save } => {
                save.apply(
                    ConfigEdit::Options(keys.into_iter().map(|key| (key, None)).collect()),
                    ui,
                    client,
                )
                .await
            }
        }
    }
}
