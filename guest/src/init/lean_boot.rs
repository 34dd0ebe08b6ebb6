//! Spares systemd the work that a container has no use for. All of it is in `/run`, so no disk holds
//! it, and a unit in `/etc` overrules it.

use anyhow::Result;

use crate::Root;
use crate::root::Style;

/// They are for disks, consoles and the kernel's command line, which is the host's.
const GENERATORS: [&str; 9] = [
    "cryptsetup",
    "debug",
    "getty",
    "gpt-auto",
    "hibernate-resume",
    "integritysetup",
    "run",
    "system-update",
    "veritysetup",
];

/// Each target, and a service that it need not start. logind stays: without it, a user's
/// `systemctl is-system-running --wait` never returns.
const SERVICES: [(&str, &str); 5] = [
    // A box cannot make devices.
    ("sysinit", "systemd-tmpfiles-setup-dev"),
    ("sysinit", "systemd-journal-flush"),
    ("sysinit", "systemd-update-utmp"),
    ("multi-user", "systemd-update-utmp-runlevel"),
    ("graphical", "systemd-update-utmp-runlevel"),
];

/// Setting up logind's own sandbox would be a tenth of the boot, and the box is one already.
const PLAIN_LOGIND: &str = "[Service]
SystemCallFilter=
SystemCallArchitectures=
RestrictAddressFamilies=
RestrictNamespaces=no
RestrictRealtime=no
RestrictSUIDSGID=no
LockPersonality=no
MemoryDenyWriteExecute=no
PrivateTmp=no
ProtectClock=no
ProtectControlGroups=no
ProtectHome=no
ProtectHostname=no
ProtectKernelLogs=no
ProtectKernelModules=no
ProtectSystem=no
ReadWritePaths=
";

pub fn prepare(root: &Root, units: &str) -> Result<()> {
    let mask_of = |name| format!("/run/systemd/system-generators/systemd-{name}-generator");
    let idle = idle_generators(root).unwrap_or_default();
    for name in GENERATORS.iter().chain(&idle) {
        root.link(mask_of(name), "/dev/null")?;
    }
    // They come back during the boot, for the reload that follows an edit or a new package.
    let unmasking: String = idle.iter().map(|name| format!("r {}\n", mask_of(name))).collect();
    root.write("/run/tmpfiles.d/bb-box.conf", unmasking, Style::EACH_BOOT)?;
    let logind = format!("{units}/systemd-logind.service.d/bb-box.conf");
    root.write(logind, PLAIN_LOGIND, Style::EACH_BOOT)?;
    // The disk is writable from the start, so the journal can go straight to it.
    root.write("/run/systemd/journal/flushed", "", Style::EACH_BOOT)?;
    let sysctl = ("sysinit", "systemd-sysctl");
    let sysctl = (!sets_kernel_options(root).unwrap_or(true)).then_some(sysctl);
    for (target, service) in SERVICES.into_iter().chain(sysctl) {
        root.link(format!("{units}/{target}.target.wants/{service}.service"), "/dev/null")?;
    }
    Ok(())
}

/// Those that have nothing to read in this box.
fn idle_generators(root: &Root) -> Result<Vec<&'static str>> {
    let fstab = root.read_text("/etc/fstab")?.unwrap_or_default();
    let mounts =
        fstab.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with('#'));
    let mut has_old_script = false;
    for script in root.list("/etc/init.d")? {
        let name = script.file_name().unwrap_or_default().to_string_lossy();
        let unit = format!("/lib/systemd/system/{}.service", name.trim_end_matches(".sh"));
        has_old_script |= !root.exists(unit)?;
    }
    let has_work =
        [("fstab", mounts), ("sysv", has_old_script), ("rc-local", root.exists("/etc/rc.local")?)];
    Ok(has_work.into_iter().filter(|(_, has_work)| !has_work).map(|(name, _)| name).collect())
}

/// Other than Debian's own, which only the host can set.
fn sets_kernel_options(root: &Root) -> Result<bool> {
    for folder in ["/etc/sysctl.d", "/usr/lib/sysctl.d", "/usr/local/lib/sysctl.d"] {
        for file in
            root.list(folder)?.iter().filter(|file| file.extension() == Some("conf".as_ref()))
        {
            let is_idle = |line: &str| {
                let starts = ["#", ";", "fs.protected_", "kernel.pid_max"];
                line.is_empty() || starts.iter().any(|start| line.starts_with(start))
            };
            let file = root.link_target(file)?.unwrap_or_else(|| file.clone());
            if !root.read_text(file)?.unwrap_or_default().lines().map(str::trim).all(is_idle) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
