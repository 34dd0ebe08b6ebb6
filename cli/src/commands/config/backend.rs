use anyhow::Result;
use bb_box_protocol::api::{
    BackendChange, BackendEdit, BackendView, ConfigEdit, ConfigView, ShowConfig,
};
use bb_box_protocol::model::{BackendId, BackendType, Failure, Field, HostName, Printable};

use super::fields::FieldChanges;
use super::{Save, typed};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Backend {
    /// List the backends in use. One that a host has of its own is added by itself, unless it was removed.
    List,
    /// List the types of backend that hosts offer.
    Types,
    /// List the fields of a backend, or of a type.
    Fields { backend: BackendId },
    /// Add a backend. Exits 2 if it was saved and a check of it fails.
    Add {
        r#type: BackendId,
        /// Its ID, as TYPE:NAME, for a second backend of a type.
        #[arg(long)]
        id: Option<BackendId>,
        /// A host to run it on. Without any, the agent beside the controller runs it.
        #[arg(long)]
        host: Vec<HostName>,
        /// Your own name for it.
        #[arg(long)]
        label: Option<String>,
        #[command(flatten)]
        changes: Changes,
    },
    /// Change a backend. Exits 2 if it was saved and a check of it fails.
    Set {
        backend: BackendId,
        /// Your own name for it.
        #[arg(long)]
        label: Option<String>,
        #[command(flatten)]
        changes: Changes,
    },
    /// Stop using a backend, and forget its settings. It must hold no boxes and no recorded snapshots.
    Remove {
        backend: BackendId,
        /// Really remove it.
        #[arg(long, required_unless_present = "check")]
        yes: bool,
        #[command(flatten)]
        save: Save,
    },
    /// Choose a backend's hosts, and the fields that differ on each.
    #[command(subcommand)]
    Host(OnHost),
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum OnHost {
    /// Run the backend on one more host.
    Add {
        backend: BackendId,
        host: HostName,
        #[command(flatten)]
        changes: Changes,
    },
    /// Change the backend on one of its hosts.
    Set {
        backend: BackendId,
        host: HostName,
        #[command(flatten)]
        changes: Changes,
    },
    /// Stop running the backend on a host. It must hold no boxes and no recorded snapshots there.
    Remove {
        backend: BackendId,
        host: HostName,
        #[command(flatten)]
        save: Save,
    },
}

#[derive(clap::Args)]
pub struct Changes {
    #[command(flatten)]
    fields: FieldChanges,
    /// Do not check the backend after the change.
    #[arg(long)]
    no_doctor: bool,
    #[command(flatten)]
    save: Save,
}

impl Backend {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let config = client.call(&ShowConfig {}).await?;
        let (id, change, label, changes) = match self {
            Self::List => return list(ui, config.backends),
            Self::Types => {
                let row = |one: &BackendType| vec![one.name.clone(), one.about.clone()];
                return ui.result(&config.types, || ui::table(&[], config.types.iter().map(row)));
            }
            Self::Fields { backend } => return list_fields(ui, config, &backend),
            Self::Remove { backend, save, .. } => {
                return save.apply(ConfigEdit::RemoveBackend(backend), ui, client).await;
            }
            Self::Host(OnHost::Remove { backend, host, save }) => {
                return save.apply(ConfigEdit::RemoveBackendHost(backend, host), ui, client).await;
            }
            Self::Add { r#type, id, host, label, changes } => {
                let id = id.unwrap_or_else(|| r#type.clone());
                if id.type_name() != r#type.type_name() {
                    let next = format!("Give --id {type}:<name>.");
                    return Err(Failure::usage("an ID begins with its type", next).into());
                }
                (id, BackendChange::Add { hosts: host }, label, changes)
            }
            Self::Set { backend, label, changes } => (backend, BackendChange::Set, label, changes),
            Self::Host(OnHost::Add { backend, host, changes }) => {
                (backend, BackendChange::AddHost(host), None, changes)
            }
            Self::Host(OnHost::Set { backend, host, changes }) => {
                (backend, BackendChange::SetHost(host), None, changes)
            }
        };
        let prefix = match &change {
            BackendChange::Add { .. } | BackendChange::Set => format!("backends.{id}"),
            BackendChange::AddHost(host) | BackendChange::SetHost(host) => {
                format!("backends.{id}.hosts.{host}")
            }
        };
        let mut options = changes.fields.options(&prefix, &config.options)?;
        options.extend(label.map(|label| (format!("{prefix}.label"), Some(label))));
        let secrets = changes.fields.secrets(&prefix)?;
        let edit = BackendEdit { id, change, options, secrets, examine: !changes.no_doctor };
        changes.save.apply(ConfigEdit::Backend(edit), ui, client).await
    }
}

fn list(ui: &Ui, mut backends: Vec<BackendView>) -> Result<u8> {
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
    let printed = ui.result(&backends, || {
        ui::table(&["BACKEND", "TYPE", "STATE", "HOSTS", "LABEL"], backends.iter().map(row))
    });
    for (host, problem) in backends.iter().flat_map(|backend| &backend.problems) {
        ui.note(Printable(&format!("Note: on {host}, {problem}. {}", problem.next)));
    }
    printed
}

fn list_fields(ui: &Ui, config: ConfigView, backend: &BackendId) -> Result<u8> {
    let prefix = format!("backends.{backend}.fields.");
    let options: Vec<_> =
        config.options.iter().filter(|option| option.key.starts_with(&prefix)).collect();
    if !options.is_empty() {
        let rows = options.iter().map(|option| {
            let value: String = typed(&option.value).chars().take(60).collect();
            vec![option.key.replacen(&prefix, "", 1), value, option.about.clone()]
        });
        return ui.result(&options, || ui::table(&["FIELD", "VALUE", "MEANING"], rows));
    }
    let described = config.types.iter().find(|one| one.name == backend.as_str());
    let BackendType { fields, .. } = described.ok_or_else(|| {
        Failure::not_found(
            format!("there is no backend or type {backend}"),
            "See them with `bb-box backend list` and `bb-box backend types`.",
        )
    })?;
    let row = |field: &Field| {
        let otherwise = if field.required { "(required)" } else { "" };
        let default = field.default.as_deref().unwrap_or(otherwise);
        vec![field.name.clone(), Printable(default).to_string(), field.about.clone()]
    };
    ui.result(fields, || ui::table(&["FIELD", "DEFAULT", "MEANING"], fields.iter().map(row)))
}
