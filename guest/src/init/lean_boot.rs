//! Spares systemd the work that a container has no use for. All of it is in `/run`, so no disk holds
//! it, and `/etc` overrules it.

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

pub fn prepare(root: &Root, units: &str) -> Result<()> {
    for name in GENERATORS {
        root.link(format!("/run/systemd/system-generators/systemd-{name}-generator"), "/dev/null")?;
    }
    // The disk is writable from the start, so the journal can go straight to it.
    root.write("/run/systemd/journal/flushed", "", Style::EACH_BOOT)?;
    let sysctl = ("sysinit", "systemd-sysctl");
    let sysctl = (!sets_kernel_options(root).unwrap_or(true)).then_some(sysctl);
    for (target, service) in SERVICES.into_iter().chain(sysctl) {
        root.link(format!("{units}/{target}.target.wants/{service}.service"), "/dev/null")?;
    }
    Ok(())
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
