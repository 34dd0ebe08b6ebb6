use std::time::Instant;

use anyhow::Result;
use bb_box_protocol::api::{AcquireRequest, OperationRequest};
use bb_box_protocol::model::{BackendId, BoxName, HostName};

use crate::arguments::{Repeatable, SizeFlags, Whose};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Acquire {
    /// What kind of box: linux, unless general.defaultKind says otherwise.
    kind: Option<String>,
    /// Lower-case letters, digits and hyphens, up to 32. One is made up by default.
    #[arg(long)]
    name: Option<BoxName>,
    /// An image from `bb-box image list`, or standard. By default that of the project you are in.
    #[arg(long)]
    image: Option<String>,
    /// The backend to make it on.
    #[arg(long, value_name = "BACKEND")]
    on: Option<BackendId>,
    /// The host to make it on.
    #[arg(long)]
    host: Option<HostName>,
    #[command(flatten)]
    size: SizeFlags,
    #[command(flatten)]
    whose: Whose,
    #[command(flatten)]
    repeatable: Repeatable,
}

impl Acquire {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let began = Instant::now();
        let Self { kind, name, image, on: backend, host, size, whose, repeatable } = self;
        let request = AcquireRequest {
            kind,
            name,
            thread: whose.thread,
            image,
            project: client.enter_project(".".as_ref()).await?,
            backend,
            host,
            size: size.request(),
            spare: false,
        };
        let view = client.operate(ui, OperationRequest::Acquire(request), &repeatable).await?.r#box;
        let printed = ui.result(&view, || {
            let image = (!view.image.name.is_standard()).then(|| format!("; {}", view.image));
            let (name, size, image) = (&view.name, view.size, image.unwrap_or_default());
            format!("Acquired {name} ({size}{image}) in {}.", ui::took(began))
        });
        ui.hint(format!("Enter it with `bb-box shell {}`.", ui::argument(&view)));
        printed
    }
}
