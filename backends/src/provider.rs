//! The types of backend that can be added, and how each is opened.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::host::home::create_private_folder;
use bb_box_protocol::model::{
    BackendId, BackendType, Failure, Field, FieldShape, Fields, InstallId,
};
use futures_util::future::BoxFuture;

use crate::Backend;

pub fn providers() -> Vec<Provider> {
    [
        // One line for each.
        crate::docker::provider(),
        crate::proxmox::provider(crate::proxmox::Flavor::Lxc),
        crate::proxmox::provider(crate::proxmox::Flavor::Qemu),
        crate::tart::provider(),
        crate::boat::provider(),
        crate::microsandbox::provider(),
    ]
    .into()
}

/// What a backend is given as it opens.
pub struct Opening {
    pub id: BackendId,
    pub install: InstallId,
    /// Tells a host that has joined from the others, which may reach the same provider.
    pub site: Option<InstallId>,
    /// A private folder that is this backend's alone.
    pub state: PathBuf,
    /// The static program that runs inside every box.
    pub guest_program: &'static [u8],
    /// The same for guests of the host's own system, which differs on a Mac.
    pub native_guest_program: &'static [u8],
    pub fields: Fields,
}

type Open = dyn Fn(Opening) -> BoxFuture<'static, Result<Arc<dyn Backend>>> + Send + Sync;

pub struct Provider {
    pub described: BackendType,
    open: Box<Open>,
}

impl Provider {
    /// A change of fields opens a new instance while commands on the old one finish.
    pub fn new<B: Backend + 'static, F: Future<Output = Result<B>> + Send + 'static>(
        name: &str,
        about: &str,
        fields: Vec<Field>,
        open: fn(Opening) -> F,
    ) -> Self {
        Self {
            described: BackendType { name: name.to_owned(), about: about.to_owned(), fields },
            open: Box::new(move |opening| {
                Box::pin(async move { Ok(Arc::new(open(opening).await?) as Arc<dyn Backend>) })
            }),
        }
    }

    /// Fills in the defaults, and makes the state folder.
    pub async fn open(&self, mut opening: Opening) -> Result<Arc<dyn Backend>> {
        let known = &self.described.fields;
        let defaults =
            known.iter().filter_map(|field| Some((&field.name, field.default.as_ref()?)));
        opening.fields = Fields::from_iter(defaults).overlaid(&opening.fields);
        let is_missing =
            |field: &&Field| field.required && opening.fields.text(&field.name).is_none();
        if let Some(Field { name, shape, .. }) = known.iter().find(is_missing) {
            let flag = match shape {
                FieldShape::Secret => format!("--secret {name}=<VARIABLE>"),
                _ => format!("--field {name}=<value>"),
            };
            let next = format!("Set it with `bb-box backend set {} {flag}`.", opening.id);
            return Err(Failure::refused(format!("its field {name} is not set"), next).into());
        }
        create_private_folder(&opening.state)?;
        (self.open)(opening).await
    }
}
