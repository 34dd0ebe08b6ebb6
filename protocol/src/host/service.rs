//! A program as a service of the machine: a systemd unit, or on a Mac a launchd job of the user.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::daemon::Daemon;
use super::home::{Home, if_present, write_private};
use crate::model::{Failure, InstallId};

const IS_LAUNCHD: bool = cfg!(target_os = "macos");

const ESCAPE: fn(&str) -> Option<String> = if IS_LAUNCHD { for_plist } else { for_unit };

/// Emptied at each boot. That it is there shows that systemd runs the machine.
const UNITS_OF_THIS_BOOT: &str = "/run/systemd/system";

pub struct Service {
    pub name: String,
    daemon: Daemon,
    file: PathBuf,
}

impl Service {
    /// `id` keeps the homes of one machine apart.
    pub fn of(daemon: Daemon, id: &InstallId) -> Self {
        let name = format!("bb-box-{daemon}-{id}");
        let file = match IS_LAUNCHD {
            true => std::env::home_dir()
                .unwrap_or_default()
                .join(format!("Library/LaunchAgents/{name}.plist")),
            false => format!("/etc/systemd/system/{name}.service").into(),
        };
        Self { name, daemon, file }
    }

    /// A systemd unit of the agent's that lasts until the machine shuts down.
    pub fn of_this_boot(name: String) -> Self {
        let file = Path::new(UNITS_OF_THIS_BOOT).join(format!("{name}.service"));
        Self { name, daemon: Daemon::Agent, file }
    }

    pub fn is_installed(&self) -> bool {
        self.file.exists()
    }

    /// Whether it is installed, with this path as one whole argument.
    pub fn mentions(&self, path: &Path) -> bool {
        let argument = if IS_LAUNCHD { "<string>@PATH@</string>" } else { "\"@PATH@\"" };
        let (text, argument) =
            (fs::read_to_string(&self.file), fill(argument, &[("PATH", path)], ESCAPE));
        text.ok().zip(argument.ok()).is_some_and(|(text, argument)| text.contains(&argument))
    }

    /// Where its log is, in words.
    pub fn log(&self, home: &Home) -> String {
        match IS_LAUNCHD || !self.is_installed() {
            true => self.daemon.log_file(home).display().to_string(),
            false => format!("`sudo journalctl --unit {}`", self.name),
        }
    }

    /// Writes the definition. Each `@KEY@` in the template stands for one of `values`.
    pub fn define(&self, template: &str, values: &[(&str, &Path)]) -> Result<()> {
        let text = fill(template, values, ESCAPE)?;
        fs::create_dir_all(self.file.parent().context("it has no folder")?)?;
        let before = if_present(fs::read_to_string(&self.file))?;
        write_private(&self.file, text.as_bytes())?;
        fs::set_permissions(&self.file, fs::Permissions::from_mode(0o644))?;
        // A unit that is new to systemd is read when it is first named.
        if !IS_LAUNCHD && before.is_some_and(|before| before != text) {
            run("systemctl", &["daemon-reload"])?;
        }
        Ok(())
    }

    /// Has it start at each boot. A launchd job does so by being there.
    pub fn enable(&self) -> Result<()> {
        if IS_LAUNCHD { Ok(()) } else { run("systemctl", &["enable", "--quiet", &self.name]) }
    }

    pub fn start(&self) -> Result<()> {
        if !IS_LAUNCHD {
            return run("systemctl", &["start", &self.name]);
        }
        if self.is_loaded() {
            return run("launchctl", &["kickstart", &self.job()]);
        }
        run("launchctl", &["bootstrap", &user_domain(), &self.file.to_string_lossy()])
    }

    pub fn stop(&self) -> Result<()> {
        match IS_LAUNCHD {
            true if self.is_loaded() => run("launchctl", &["bootout", &self.job()]),
            false if self.is_installed() => run("systemctl", &["stop", &self.name]),
            _ => Ok(()),
        }
    }

    pub fn remove(&self) -> Result<()> {
        if !self.is_installed() {
            return Ok(());
        }
        self.stop()?;
        if IS_LAUNCHD {
            return Ok(fs::remove_file(&self.file)?);
        }
        run("systemctl", &["disable", "--quiet", &self.name])?;
        fs::remove_file(&self.file)?;
        run("systemctl", &["daemon-reload"])
    }

    /// Removes a unit without running its `ExecStop`.
    pub fn discard(&self) -> Result<()> {
        if if_present(fs::remove_file(&self.file))?.is_some() {
            run("systemctl", &["daemon-reload"])?;
            // It fails if the unit was not active, as systemd then knows it no more.
            run("systemctl", &["stop", &self.name]).ok();
        }
        Ok(())
    }

    fn job(&self) -> String {
        format!("{}/{}", user_domain(), self.name)
    }

    fn is_loaded(&self) -> bool {
        run("launchctl", &["print", &self.job()]).is_ok()
    }
}

pub fn has_systemd() -> bool {
    Path::new(UNITS_OF_THIS_BOOT).exists()
}

/// `instead` is how to run the program on a machine with no service manager.
pub fn require_manager(instead: &str) -> Result<(), Failure> {
    if IS_LAUNCHD || has_systemd() {
        return Ok(());
    }
    Err(Failure::refused(
        "this machine is not run by systemd",
        format!("Have its own init run `{instead}`."),
    ))
}

fn user_domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

pub fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}`: {}", arguments.join(" "), complaint.trim());
    Ok(())
}

/// Works through the template once, so that a value is never taken for a key.
fn fill(
    template: &str,
    values: &[(&str, &Path)],
    escape: fn(&str) -> Option<String>,
) -> Result<String, Failure> {
    let mut text = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('@') {
        text += before;
        let found = values
            .iter()
            .find_map(|(key, value)| Some((value, after.strip_prefix(key)?.strip_prefix('@')?)));
        let Some((value, after)) = found else {
            text.push('@');
            rest = after;
            continue;
        };
        let plain = value.to_str().filter(|value| !value.contains(char::is_control));
        text += &plain.and_then(escape).ok_or_else(|| {
            Failure::refused(
                format!("a service cannot be given the path {value:?}"),
                "Use one without quotes, backslashes, dollar signs or control characters.",
            )
        })?;
        rest = after;
    }
    Ok(text + rest)
}

/// A unit's settings differ in how they read quotes and variables, so those are kept out.
fn for_unit(value: &str) -> Option<String> {
    (!value.contains(['"', '\'', '\\', '$'])).then(|| value.replace('%', "%%"))
}

fn for_plist(value: &str) -> Option<String> {
    Some(value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text_in_a_definition() {
        let filled = |path: &str, escape| {
            let values = [("HOME", Path::new(path)), ("NAME", Path::new("n"))];
            fill("@x @HOME@ @NAME@", &values, escape).ok()
        };
        assert_eq!(filled("/a b/100%/@NAME@", for_unit).unwrap(), "@x /a b/100%%/@NAME@ n");
        assert_eq!(filled("/R&D/<a>'", for_plist).unwrap(), "@x /R&amp;D/&lt;a&gt;' n");
        for bad in ["/a\nUser=root", "/a\"b", "/$HOME", "/a\\"] {
            assert_eq!(filled(bad, for_unit), None, "{bad}");
        }
    }
}
