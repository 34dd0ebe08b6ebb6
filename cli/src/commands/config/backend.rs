use anyhow::Result;
use bb_box_protocol::api::{BackendView, ConfigEdit, OptionEdits, ShowConfig};
use bb_box_protocol::model::{BackendId, Failure, Printable};

use super::{Save, key_and_value, print_options, switch};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
pub enum Backend {
    /// List the backends in use. One that a host offers is added by itself, unless it was removed.
    List,
    /// List the types of backend that hosts offer.
    Types,
    /// List a backend's fields.
    Fields { backend: BackendId },
    /// Add a backend that was removed.
    Add {
        r#type: BackendId,
        /// Its ID, if that is not its type.
        #[arg(long)]
        id: Option<BackendId>,
        #[command(flatten)]
        changes: Changes,
    },
    /// Change a backend.
    Set {
        backend: BackendId,
        #[command(flatten)]
        changes: Changes,
    },
    /// Stop using a backend. It must hold no boxes and no recorded snapshots.
    Remove {
        backend: BackendId,
        /// Really remove it.
        #[arg(long, required_unless_present = "check")]
        yes: bool,
        #[command(flatten)]
        save: Save,
    },
}

#[derive(clap::Args)]
pub struct Changes {
    /// Set a field.
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    field: Vec<(String, String)>,
    /// Give a field its default back.
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Allow new boxes on it.
    #[arg(long, conflicts_with = "off")]
    on: bool,
    /// Refuse new boxes on it. Those that it has go on working.
    #[arg(long)]
    off: bool,
    /// Your own name for it.
    #[arg(long)]
    label: Option<String>,
    #[command(flatten)]
    save: Save,
}

impl Changes {
    fn edits(&self, id: &BackendId) -> OptionEdits {
        let fields = self
            .unset
            .iter()
            .map(|key| (key, None))
            .chain(self.field.iter().map(|(key, value)| (key, Some(value.clone()))));
        let own = [("enabled", switch(self.on, self.off)), ("label", self.label.clone())]
            .into_iter()
            .filter(|(_, value)| value.is_some());
        let fields = fields.map(|(key, value)| (format!("backends.{id}.fields.{key}"), value));
        fields.chain(own.map(|(key, value)| (format!("backends.{id}.{key}"), value))).collect()
    }
}

impl Backend {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let (edit, save) = match self {
            Self::List => return list(ui, client).await,
            Self::Types => {
                let types: std::collections::BTreeSet<_> = client
                    .call(&ShowConfig {})
                    .await?
                    .backends
                    .into_iter()
                    .map(|backend| backend.r#type)
                    .collect();
                return ui.result(&types, || {
                    ui::table(&[], types.iter().map(|name| vec![name.clone()]))
                });
            }
            Self::Fields { backend } => {
                let mut options = client.call(&ShowConfig {}).await?.options;
                options.retain(|option| {
                    option.key.starts_with(&format!("backends.{backend}.fields."))
                });
                if options.is_empty() {
                    return Err(Failure::not_found(
                        format!("there is no backend {backend}"),
                        "See them with `bb-box backend list`.",
                    )
                    .into());
                }
                return print_options(ui, &options);
            }
            Self::Add { r#type, id, changes } => {
                let id = id.unwrap_or(r#type);
                (ConfigEdit::AddBackend { options: changes.edits(&id), id }, changes.save)
            }
            Self::Set { backend, changes } => {
                (ConfigEdit::Options(changes.edits(&backend)), changes.save)
            }
            Self::Remove { backend, save, .. } => (ConfigEdit::RemoveBackend(backend), save),
        };
        save.apply(edit, ui, client).await
    }
}

async fn list(ui: &Ui, client: &Client) -> Result<u8> {
    let mut backends = client.call(&ShowConfig {}).await?.backends;
    backends.retain(|backend| backend.added);
    let row = |backend: &BackendView| {
        let hosts: Vec<_> = backend.hosts.iter().map(|host| host.as_str()).collect();
        let state = if backend.enabled { "on" } else { "off" };
        vec![
            backend.id.to_string(),
            backend.r#type.clone(),
            state.to_owned(),
            hosts.join(", "),
            Printable(&backend.label).to_string(),
        ]
    };
    ui.result(&backends, || {
        ui::table(&["BACKEND", "TYPE", "STATE", "HOSTS", "LABEL"], backends.iter().map(row))
    })
}
