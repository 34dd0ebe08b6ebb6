//! The systemd units that decide a guest's identity before anything can act on it.

use anyhow::Result;

use super::PROGRAM;
use crate::Root;
use crate::root::Style;

const SYSTEM: &str = "/etc/systemd/system";
const CHECK: &str = "bb-box-identity.service";
const SETTLE: &str = "bb-box-identity-settle.service";

/// These stay off after a reset that failed, and go on while the guest cannot tell.
const AFTER_CHECK: [&str; 8] = [
    "systemd-networkd.service",
    "networking.service",
    "ifup@.service",
    "NetworkManager.service",
    "containerd.service",
    "docker.service",
    "display-manager.service",
    "user@.service",
];

/// These would act as the guest's source, so they wait for a verdict.
const AFTER_SETTLE: [&str; 5] =
    ["ssh.service", "ssh@.service", "sshd.service", "sshd@.service", "tailscaled.service"];

pub fn install(root: &Root) -> Result<()> {
    let write = |path: String, text: String| root.write(path, text, Style::DURABLE);
    let service = |verb: &str| {
        format!(
            "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={PROGRAM} identity {verb}\n"
        )
    };
    write(
        format!("{SYSTEM}/{CHECK}"),
        format!(
            "[Unit]\nDescription=Give up a copied identity\nDefaultDependencies=no\n\
             After=local-fs.target\nWants=network-pre.target\nBefore=network-pre.target\n{}",
            service("boot")
        ),
    )?;
    write(
        format!("{SYSTEM}/{SETTLE}"),
        format!(
            "[Unit]\nDescription=Wait until this box knows whether it is a copy\n\
             Requires={CHECK}\nAfter={CHECK}\n{}",
            service("settle")
        ),
    )?;
    for (gate, units) in [(CHECK, &AFTER_CHECK[..]), (SETTLE, &AFTER_SETTLE)] {
        root.link(format!("{SYSTEM}/multi-user.target.wants/{gate}"), &format!("../{gate}"))?;
        for unit in units {
            write(
                format!("{SYSTEM}/{unit}.d/bb-box-identity.conf"),
                format!("[Unit]\nRequires={gate}\nAfter={gate}\n"),
            )?;
        }
    }
    // BB's daemon is a user's unit, which cannot be ordered after the system's.
    write(
        "/etc/systemd/user/bb-host-daemon-.service.d/bb-box-identity.conf".to_owned(),
        format!("[Service]\nExecStartPre={PROGRAM} identity wait\nTimeoutStartSec=infinity\n"),
    )
}
