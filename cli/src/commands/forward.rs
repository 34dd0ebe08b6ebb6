use std::net::Ipv4Addr;

use anyhow::Result;
use bb_box_protocol::api::{BoxRef, OpenSession};
use bb_box_protocol::model::{Failure, Printable};
use bb_box_protocol::wire::session::Session;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::arguments::Target;
use crate::client::Client;
use crate::ui::Ui;
use bb_box_protocol::wire::pump::{is_cut_off, no_controls, pump};

#[derive(clap::Args)]
pub struct Forward {
    #[command(flatten)]
    target: Target,
    /// A port of the box, or LOCAL:PORT to use another one here. A LOCAL of 0 picks a free one.
    #[arg(required = true, value_name = "[LOCAL:]PORT", value_parser = port_pair)]
    ports: Vec<(u16, u16)>,
}

fn port_pair(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    local
        .parse()
        .ok()
        .zip(remote.parse().ok().filter(|port| *port > 0))
        .ok_or("give a port such as 3000, or two such as 8080:3000")
}

impl Forward {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let mut forwards = JoinSet::new();
        let mut opened = Vec::new();
        for (local, port) in self.ports {
            let listener =
                TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(|error| {
                    Failure::refused(
                        format!("cannot listen on port {local} here: {error}"),
                        format!("Let it pick a free one with 0:{port}."),
                    )
                })?;
            opened.push((listener.local_addr()?, port));
            let r#box = self.target.reference();
            let marker = client
                .open(&OpenSession { r#box: r#box.clone(), session: Session::Forward { port } })
                .await?;
            forwards.spawn(accept(client.clone(), r#box, listener, port));
            forwards.spawn(async {
                let (_never_written, no_input) = tokio::io::duplex(1);
                pump(marker, no_input, tokio::io::sink(), tokio::io::stderr(), no_controls()).await
            });
        }
        let listed: Vec<_> =
            opened.iter().map(|(local, port)| json!({ "local": local, "port": port })).collect();
        let lines = opened
            .iter()
            .map(|(local, port)| format!("Forwarding {local} to port {port} of the box."));
        ui.result(&listed, || lines.collect::<Vec<_>>().join("\n"))?;
        tokio::select! {
            Some(ended) = forwards.join_next() => ended?,
            _ = tokio::signal::ctrl_c() => Ok(0),
        }
    }
}

async fn accept(client: Client, r#box: BoxRef, listener: TcpListener, port: u16) -> Result<u8> {
    loop {
        let (socket, _) = listener.accept().await?;
        let (client, call) = (
            client.clone(),
            OpenSession { r#box: r#box.clone(), session: Session::Connect { port } },
        );
        tokio::spawn(async move {
            socket.set_nodelay(true).ok();
            let (input, output) = socket.into_split();
            let relayed = async {
                pump(client.open(&call).await?, input, output, tokio::io::stderr(), no_controls())
                    .await
            }
            .await;
            if let Some(error) = relayed.err().filter(|error| !is_cut_off(error)) {
                Ui { json: false }
                    .note(format!("A connection ended: {}", Printable(&format!("{error:#}"))));
            }
        });
    }
}
