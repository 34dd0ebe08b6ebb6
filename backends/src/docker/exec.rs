//! Commands as root in a container.

use std::pin::Pin;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bb_box_protocol::model::BoxId;
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::session::CHUNK;
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::StreamReader;

use super::pause;
use crate::guest_client::clip;
use crate::inside::{Exec, OUTPUT_LIMIT};

pub struct InContainer<'a> {
    pub api: &'a bollard::Docker,
    pub id: &'a BoxId,
    pub container: String,
}

struct Begun {
    id: String,
    output: BoxStream<'static, Result<LogOutput, bollard::errors::Error>>,
    input: Pin<Box<dyn AsyncWrite + Send>>,
}

impl InContainer<'_> {
    async fn begin(&self, argv: &[&str]) -> Result<Begun> {
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            cmd: Some(argv.iter().map(ToString::to_string).collect()),
            ..Default::default()
        };
        let options = StartExecOptions { output_capacity: Some(CHUNK), ..Default::default() };
        let _unpaused = pause::gate(self.id).read_owned().await;
        let id = self.api.create_exec(&self.container, config).await?.id;
        match self.api.start_exec(&id, Some(options)).await? {
            StartExecResults::Attached { output, input } => Ok(Begun { id, output, input }),
            StartExecResults::Detached => bail!("Docker did not attach to the command"),
        }
    }
}

#[async_trait]
impl Exec for InContainer<'_> {
    async fn output(&self, argv: &[&str], bytes: &[u8]) -> Result<Vec<u8>> {
        let Begun { id, mut output, mut input } = self.begin(argv).await?;
        let feed = async {
            input.write_all(bytes).await?;
            input.shutdown().await
        };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let collect = async {
            while let Some(Ok(piece)) = output.next().await {
                let is_stderr = matches!(piece, LogOutput::StdErr { .. });
                let kept = if is_stderr { &mut stderr } else { &mut stdout };
                kept.extend(piece.into_bytes());
                kept.truncate(OUTPUT_LIMIT + 1);
            }
        };
        // If the command ends early, its own words say more than the broken pipe would.
        let (_, ()) = tokio::join!(feed, collect);
        match self.api.inspect_exec(&id).await?.exit_code {
            None | Some(0) => Ok(stdout),
            // Docker's own complaints come on stdout.
            Some(status) => {
                let words = clip(String::from_utf8_lossy(&[stderr, stdout].concat()).trim());
                bail!("the command ended with status {status}: {words}")
            }
        }
    }

    async fn stream(&self, argv: &[&str]) -> Result<Box<dyn Duplex>> {
        let Begun { output, input, .. } = self.begin(argv).await?;
        let stdout = output
            .try_filter(|piece| std::future::ready(matches!(piece, LogOutput::StdOut { .. })))
            .map_ok(LogOutput::into_bytes)
            .map_err(std::io::Error::other);
        Ok(Box::new(tokio::io::join(StreamReader::new(stdout), input)))
    }
}
