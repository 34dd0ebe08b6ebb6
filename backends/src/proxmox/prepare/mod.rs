//! Sets a node up for one backend, with root's own tools: a pool, a token, a bridge and a template. It
//! can be run again, and then makes only what is missing.

mod access;
mod network;
mod ports;
mod template;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bb_box_protocol::model::{BackendId, Failure, Fields, InstallId};

pub use self::access::{grants, major_version};
use self::ports::Ports;
use super::Site;
use super::api::Api;
use super::labels::Role;
use super::node::Node;
use super::settings::{self, Flavor, Settings};
use super::storage::Storages;
use crate::own;

#[derive(clap::Args)]
pub struct Prepare {
    /// The backend to set this node up for.
    backend: Flavor,
    /// Set one of the backend's fields, such as storage=local-zfs. It is remembered.
    #[arg(long = "field", value_name = "NAME=VALUE", value_parser = name_and_value)]
    fields: Vec<(String, String)>,
    /// Make the template from this file in place of building it: a tar archive of a root filesystem
    /// for containers, or a raw disk for VMs.
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Build the template again. Boxes do not depend on the old one.
    #[arg(long)]
    rebuild: bool,
}

fn name_and_value(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("give NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

impl Prepare {
    /// `agent` is the agent's own folder, where the backend's fields are stored. `say` gets each step.
    pub async fn run(self, install: &InstallId, agent: &Path, say: impl Fn(String)) -> Result<()> {
        let id: BackendId = self.backend.backend_type().parse()?;
        let mut stored = self.own_fields(own::load(agent)?.remove(&id).unwrap_or_default())?;
        let known = settings::fields(self.backend);
        let defaults =
            known.iter().filter_map(|field| Some((&field.name, field.default.as_ref()?)));
        let settings =
            Settings::read(self.backend, &Fields::from_iter(defaults).overlaid(&stored))?;
        let node = Node::find(&settings.root)?;

        let token = access::token_id(install, &node, self.backend);
        let secret = access::set_up(&settings, &node, &token, stored.text("token-secret")).await?;
        say(format!("The token {token} has its rights on the pool {}.", settings.pool));
        stored =
            stored.overlaid(&Fields::from_iter([("token-id", &token), ("token-secret", &secret)]));
        let storages = Storages::read(&Api::new(&node, &token, &secret)?).await?;
        let storage = storages.get(&settings.storage)?;

        network::set_up(&settings, &node, &token)?;
        say(format!("The bridge {} carries {}.", settings.bridge, settings.subnet));

        let is_refreshing = super::template::refresh_file(&own::state_of(agent, &id)).exists();
        let maker =
            template::Maker { install, settings: &settings, node: &node, storage, is_refreshing };
        let vmid = maker.ensure(self.image.as_deref(), self.rebuild, &say)?;
        say(format!("The template is {vmid}, on {}.", storage.name));

        own::store(agent, &id, stored)?;
        say(format!("{} is ready. Get a box with `bb-box acquire --on {id}`.", node.name));
        Ok(())
    }

    fn own_fields(&self, stored: Fields) -> Result<Fields> {
        let known = settings::fields(self.backend);
        let names: Vec<_> = known
            .iter()
            .map(|field| field.name.as_str())
            .filter(|name| !name.starts_with("token-"))
            .collect();
        for (name, value) in &self.fields {
            let backend = self.backend.backend_type();
            ensure!(
                name != "reserve-disk-gib",
                Failure::usage(
                    format!("{name} is the controller's to set"),
                    format!("Run `bb-box backend set {backend} --field {name}={value}`.")
                )
            );
            ensure!(
                names.contains(&name.as_str()),
                Failure::usage(
                    format!("there is no field {name:?} to set"),
                    format!("Give one of {}.", names.join(", "))
                )
            );
        }
        Ok(stored.overlaid(&self.fields.iter().cloned().collect()))
    }
}

impl Site {
    /// Fails if another backend on the bridge has one of this one's addresses.
    pub(super) fn claim_addresses(&self) -> Result<()> {
        let ports = Ports::of_own_bridge(&self.settings, &self.node)?;
        ports.map_or(Ok(()), |ports| ports.claim(&self.api.token))
    }

    /// Removes the guests that are left, and the token. The pool, the roles and the bridge stay, as
    /// other nodes and installs share them.
    pub(super) async fn purge(&self) -> Result<()> {
        let _not_filling = self.queue(format!("filling {:?}", self.flavor)).lock_owned().await;
        let mut guests = self.own_guests()?;
        guests.sort_by_key(|(role, _)| matches!(role, Role::Template(_)));
        for (_, guest) in guests {
            self.remove(&guest).await?;
        }
        if let Some(ports) = Ports::of_own_bridge(&self.settings, &self.node)? {
            ports.release(&self.api.token)?;
        }
        if self.api.token == access::token_id(&self.install, &self.node, self.flavor) {
            access::remove_token(&self.node, &self.api.token)?;
        }
        Ok(())
    }
}
