//! Runs the host's own tools, by argv.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A person's PATH often lacks the folders that hold root's tools.
pub fn search_path() -> String {
    format!(
        "{}:/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin",
        std::env::var("PATH").unwrap_or_else(|_| "/usr/bin".to_owned())
    )
}

pub fn is_installed(program: &str) -> bool {
    which::which_in(program, Some(search_path()), "/").is_ok()
}

pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", search_path()).env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// Returns the tool's stdout, or an error that holds its stderr.
pub fn run(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<String> {
    run_with_input(program, arguments, "")
}

pub fn run_with_input(
    program: &str,
    arguments: &[&dyn AsRef<OsStr>],
    input: &str,
) -> Result<String> {
    let mut command = command(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    // If the tool ends early, its stderr says more than the broken pipe would.
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes()).ok();
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        complaint.split_whitespace().collect::<Vec<_>>().join(" ")
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
