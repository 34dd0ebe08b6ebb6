//! What a macOS guest has in place of Linux's files and units. Its facts come from its own tools.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, OnceLock};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};

use crate::Root;
use crate::provided::PROGRAM;
use crate::root::Style;

/// Only a running macOS has this.
pub const SYSTEM_VERSION: &str = "/System/Library/CoreServices/SystemVersion.plist";

const DAEMON: &str = "dev.bb-box.identity";

/// Below this, an account is the system's, such as that of the login window.
const FIRST_PERSON: u32 = 500;

/// Where a path of Linux's is on the Data volume, and so on the running system too.
pub fn place_of(path: &Path) -> PathBuf {
    let moves = [("/etc", "/private/etc"), ("/var", "/private/var"), ("/run", "/private/var/run")];
    let moved =
        moves.iter().find_map(|(from, to)| Some(Path::new(to).join(path.strip_prefix(from).ok()?)));
    moved.map_or_else(|| path.to_owned(), |moved| moved.components().collect())
}

pub fn tool(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// A property's values in the devices of one class, without their quotes or angle brackets.
fn registry(class: &str, property: &str) -> Result<Vec<String>> {
    let key = format!("\"{property}\" = ");
    let text = tool("ioreg", &["-r", "-c", class, "-d", "1", "-w", "0"])?;
    let values = text.lines().filter_map(|line| line.split_once(&key));
    Ok(values.map(|(_, value)| value.trim().trim_matches(['"', '<', '>']).to_owned()).collect())
}

/// Only the VirtIO cards that Tart gives it. macOS makes USB interfaces for itself.
pub fn cards() -> Result<Vec<String>> {
    // A card stays for as long as the VM runs, and each asking costs a process.
    static FOUND: OnceLock<Vec<String>> = OnceLock::new();
    if let Some(cards) = FOUND.get() {
        return Ok(cards.clone());
    }
    let addresses = registry("AppleVirtIONetwork", "IOMACAddress")?;
    let spell = |bytes: Vec<u8>| {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
    };
    let cards: Vec<_> = addresses.iter().flat_map(hex::decode).map(spell).collect();
    Ok(if cards.is_empty() { cards } else { FOUND.get_or_init(|| cards).clone() })
}

/// It follows from the machine identifier that Tart gives the VM.
static HARDWARE_UUID: LazyLock<Result<Option<String>>> =
    LazyLock::new(|| Ok(registry("IOPlatformExpertDevice", "IOPlatformUUID")?.pop()));

pub fn hardware_uuid() -> Result<Option<String>> {
    HARDWARE_UUID.as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
}

/// Lets the tool run beside the others that a reading needs.
pub fn begin_reading() {
    thread::Builder::new().spawn(hardware_uuid).ok();
}

/// The console belongs to whoever is logged in at it. One that cannot be read counts as in use.
pub fn someone_is_at_the_console(root: &Root) -> bool {
    !root
        .metadata("/dev/console")
        .is_ok_and(|console| console.is_some_and(|console| console.uid() < FIRST_PERSON))
}

/// The user's line, in the form of `/etc/master.passwd`, and the IDs of their groups.
pub fn user(name: &str) -> Result<(String, Vec<u32>)> {
    let (line, groups) = thread::scope(|scope| {
        let groups =
            thread::Builder::new().spawn_scoped(scope, || tool("id", &["-G", "--", name]))?;
        anyhow::Ok((
            tool("id", &["-P", "--", name])?,
            groups.join().ok().context("id was cut off")??,
        ))
    })?;
    Ok((line, groups.split_whitespace().flat_map(str::parse).collect()))
}

pub fn set_name(name: &str) -> Result<()> {
    if tool("scutil", &["--get", "HostName"]).is_ok_and(|old| old == name) {
        return Ok(());
    }
    let set = |which| tool("scutil", &["--set", which, name]).map(drop);
    ["ComputerName", "LocalHostName", "HostName"].into_iter().try_for_each(set)
}

/// launchd runs it at each boot, and can make nothing wait for it.
pub fn install_daemon(root: &Root) -> Result<()> {
    let plist = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{DAEMON}</string>
  <key>ProgramArguments</key>
  <array><string>{PROGRAM}</string><string>identity</string><string>boot</string></array>
  <key>RunAtLoad</key><true/>
</dict>
</plist>
"#
    );
    root.write(format!("/Library/LaunchDaemons/{DAEMON}.plist"), plist, Style::DURABLE)
}
