use std::io::IsTerminal;
use std::process::{Command, Stdio};

use anyhow::Result;
use bb_box_protocol::api::MakeSignInLink;

use crate::client::Client;
use crate::ui::Ui;

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

#[derive(clap::Args)]
pub struct Web {
    /// Only print the link.
    #[arg(long)]
    no_open: bool,
}

impl Web {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let link =
            client.call(&MakeSignInLink { project: crate::project::of(".".as_ref()) }).await?;
        let printed = ui.result(&link, || link.url.clone());
        ui.hint("The link works once, for five minutes.");
        if client.elsewhere().is_some() {
            ui.hint("It is on the controller's loopback. Reach that port with `ssh -L`.");
            return printed;
        }
        let has_screen = cfg!(target_os = "macos")
            || ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
        if !self.no_open && !ui.json && has_screen && std::io::stdout().is_terminal() {
            // The printed link serves if there is no browser.
            Command::new(OPENER)
                .arg(&link.url)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .ok();
        }
        printed
    }
}
