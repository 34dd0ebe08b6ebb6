//! Builds the standard image from the distribution's packages.

use std::collections::VecDeque;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use bb_box_protocol::model::Failure;

use crate::{Progress, program};

const SCRIPTS: [(&str, &str); 5] = [
    ("standard.sh", include_str!("../../packaging/image/standard.sh")),
    ("customize.sh", include_str!("../../packaging/image/customize.sh")),
    ("proxmox.sh", include_str!("../../packaging/image/proxmox.sh")),
    ("record.sh", include_str!("../../packaging/image/record.sh")),
    ("bb-box-feature", include_str!("../../packaging/image/bb-box-feature")),
];

/// A folder that holds the image's scripts, until it is dropped.
pub fn scripts() -> Result<tempfile::TempDir> {
    let scripts = tempfile::tempdir()?;
    SCRIPTS.iter().try_for_each(|(name, text)| fs::write(scripts.path().join(name), text))?;
    Ok(scripts)
}

/// `target` is an empty folder, or a file to make that ends in `.tar`.
pub fn build(target: &Path, proxies: &[(String, String)], progress: &Progress) -> Result<()> {
    let scripts = scripts()?;
    // The build ends with the agent, so that the next agent's does not meet it.
    let mut build = program::command("setpriv")
        .args(["--pdeathsig=KILL", "bash"])
        .arg(scripts.path().join(SCRIPTS[0].0))
        .arg(target)
        .envs(proxies.iter().cloned())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut last_lines = VecDeque::new();
    for line in BufReader::new(build.stderr.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if let Some(stage) =
            line.strip_prefix("I: ").filter(|stage| stage.ends_with("...") && !stage.contains('/'))
        {
            progress.send_replace(format!(
                "Building the standard image: {}",
                stage.trim_end_matches('.')
            ));
        }
        last_lines.push_back(line);
        last_lines.drain(..last_lines.len().saturating_sub(40));
    }
    if build.wait()?.success() {
        return Ok(());
    }
    tracing::error!("the image build ended with:\n{}", last_lines.make_contiguous().join("\n"));
    let cause = last_lines.iter().find(|line| line.starts_with("E: ")).or(last_lines.back());
    let message =
        format!("the standard image could not be built: {}", cause.map_or("", String::as_str));
    Err(Failure::failed(
        message,
        "Check that `apt-get update` works on the host, then try again. agent.log has more.",
    )
    .into())
}
