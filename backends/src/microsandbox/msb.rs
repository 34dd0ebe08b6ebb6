//! The `msb` program, on a home of our own.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use bb_box_protocol::model::Failure;
use serde::de::DeserializeOwned;
use tokio::process::Command;

use crate::guest_client::clip;
use crate::inside::{ByCommand, Exec};
use crate::program;

/// Those whose snapshots are known to behave as this backend expects.
pub const VERSIONS: [&str; 2] = ["0.7.7", "0.7.11"];

pub struct Msb {
    pub program: String,
    pub home: PathBuf,
}

impl Msb {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::from(program::command(&self.program));
        command.args(arguments).env("MSB_BACKEND", "local").env("MSB_HOME", &self.home);
        command.env("NO_COLOR", "1");
        command
    }

    /// Asked before each command, as `msb` may be upgraded at any time, and even a newer one's `list`
    /// migrates the store for good.
    pub async fn version(&self) -> Result<&'static str> {
        let next = format!(
            "Install msb {}, and name it in the backend's field program.",
            VERSIONS.join(" or ")
        );
        let output = self.command(&["--version"]).env("MSB_HOME", "/dev/null").output().await;
        let output = output.map_err(|error| {
            Failure::refused(format!("cannot run {}: {error}", self.program), &next)
        })?;
        let said = String::from_utf8_lossy(&output.stdout);
        let found =
            VERSIONS.into_iter().find(|version| said.trim().strip_prefix("msb ") == Some(version));
        Ok(found.ok_or_else(|| {
            let message = format!(
                "{} is \"{}\", whose snapshots are untested here, and which might migrate the store for good",
                self.program,
                clip(said.trim())
            );
            Failure::refused(message, next)
        })?)
    }

    /// Stdout, or else what it complained of.
    pub async fn attempt(&self, arguments: &[&str]) -> Result<Result<Vec<u8>, String>> {
        self.version().await?;
        let output = self.command(arguments).output().await.context("cannot run msb")?;
        let complaint = || String::from_utf8_lossy(&output.stderr).into_owned();
        Ok(if output.status.success() { Ok(output.stdout) } else { Err(complaint()) })
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.attempt(arguments).await?.map_err(|complaint| failed(&complaint))
    }

    /// `None` if the sandbox or snapshot is not there.
    pub async fn run_if_present(&self, arguments: &[&str]) -> Result<Option<Vec<u8>>> {
        let is_missing = |complaint: &str| {
            ["sandbox", "snapshot"]
                .iter()
                .any(|what| complaint.contains(&format!("error: {what} not found: ")))
        };
        match self.attempt(arguments).await? {
            Err(complaint) if is_missing(&complaint) => Ok(None),
            answer => answer.map(Some).map_err(|complaint| failed(&complaint)),
        }
    }

    pub async fn json<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<Option<T>> {
        let answer = self.run_if_present(&[arguments, &["--format", "json"]].concat()).await?;
        answer
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()
            .context("msb's answer cannot be read")
    }

    /// The sandbox must be known to run, as `msb exec` boots one that does not.
    pub fn exec(&self, sandbox: &str) -> impl Exec {
        ByCommand(move |argv: &[&str]| {
            let mut command =
                self.command(&["exec", "--stream", "--quiet", "--user", "root", sandbox, "--"]);
            command.args(argv);
            command
        })
    }
}

fn failed(complaint: &str) -> anyhow::Error {
    let words: Vec<_> = complaint.split_whitespace().filter(|word| *word != "error:").collect();
    anyhow!("msb said: {}", clip(&words.join(" ")))
}
