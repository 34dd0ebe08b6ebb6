//! Runs Tart and the Mac's own tools.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::Failure;
use parking_lot::Mutex;
use tokio::process::Command;

use super::note::Platform;
use super::store::Turn;
use super::vm::Vm;
use crate::guest_client::{clip, within};
use crate::inside::{ByCommand, Exec};
use crate::program;

const DEADLINE: Duration = Duration::from_secs(120);

/// Tart's guest agent runs commands as its own user, with a PATH that may lack root's folders.
const AS_ROOT: [&str; 4] =
    ["sudo", "-n", "env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"];

pub struct Tools {
    search_path: String,
    home: PathBuf,
    /// With when Tart was installed, as asking takes longer than all else in a take. A new macOS
    /// restarts the agent.
    platform: Mutex<Option<([SystemTime; 2], Platform)>>,
}

impl Tools {
    pub fn find(folders: &str, home: &Path) -> Result<Self> {
        let search_path = format!("{folders}:{}", program::search_path());
        let tools = Self { search_path, home: home.to_owned(), platform: Mutex::default() };
        tools.installed_at().map(|_| tools)
    }

    fn installed_at(&self) -> Result<[SystemTime; 2]> {
        let tart = which::which_in("tart", Some(&self.search_path), "/").map_err(|_| {
            Failure::refused(
                "Tart is not installed on its host",
                "Install it there, or name its folder with `--field path=<folder>`.",
            )
        })?;
        Ok([tart.symlink_metadata()?.modified()?, tart.metadata()?.modified()?])
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env("PATH", &self.search_path).env("TART_HOME", &self.home);
        // A clone would otherwise delete the person's cached images to make room.
        command.env("TART_NO_AUTO_PRUNE", "1").stdin(Stdio::null());
        command
    }

    /// Returns the tool's stdout, or an error that holds its stderr.
    pub async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let done = within(DEADLINE, finish(self.command(program, arguments))).await;
        done.with_context(|| format!("{program} hangs"))?
    }

    /// A command that changes a VM shares the box's turn, so whoever comes next waits for it. It has
    /// no deadline, as a clone may pull an image.
    pub async fn change(&self, turn: &Turn, arguments: &[&str]) -> Result<()> {
        let mut command = self.command("tart", arguments);
        command.stdin(turn.lock.try_clone()?);
        finish(command).await.map(drop)
    }

    /// Begins `tart run`, in a process group of its own so that it outlives the agent.
    pub fn launch(&self, vm: &Vm, flags: &[&str]) -> Result<()> {
        let log = vm.begin_log()?;
        let mut command =
            self.command("tart", &["run", &vm.name, "--no-graphics", "--no-clipboard"]);
        command.args(flags).current_dir("/").stdout(log.try_clone()?).stderr(log);
        command.as_std_mut().process_group(0);
        let mut child = command.spawn().context("cannot run tart")?;
        tokio::spawn(async move { child.wait().await });
        Ok(())
    }

    pub fn exec<'a>(&'a self, vm: &'a Vm) -> impl Exec + 'a {
        ByCommand(move |argv: &[&str]| {
            self.command("tart", &[&["exec", "-i", &vm.name][..], &AS_ROOT, argv].concat())
        })
    }

    pub async fn version(&self) -> Result<String> {
        self.run("tart", &["--version"]).await
    }

    pub async fn platform(&self) -> Result<Platform> {
        let installed = self.installed_at()?;
        if let Some((_, known)) = self.platform.lock().clone().filter(|(at, _)| *at == installed) {
            return Ok(known);
        }
        let (macos_build, tart) =
            tokio::try_join!(self.run("sw_vers", &["-buildVersion"]), self.version())?;
        let platform = Platform { macos_build, tart };
        *self.platform.lock() = Some((installed, platform.clone()));
        Ok(platform)
    }
}

async fn finish(mut command: Command) -> Result<String> {
    let words =
        std::iter::once(command.as_std().get_program()).chain(command.as_std().get_args().take(1));
    let name = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output =
        command.kill_on_drop(true).output().await.with_context(|| format!("cannot run {name}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", clip(complaint.trim()));
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
