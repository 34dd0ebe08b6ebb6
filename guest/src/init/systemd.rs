//! Hands the box to systemd in such a way that commands need not wait for its boot.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use command_fds::{CommandFdExt, FdMapping};

use crate::root::Style;
use crate::{PROGRAM, Root, account, admit};

const UNITS: &str = "/run/systemd/system";

pub struct EarlySocket {
    unit: &'static str,
    pub path: &'static str,
    group: &'static str,
    mode: u32,
}

/// Bound here and handed over, so that an early `systemctl` or `docker` waits instead of failing.
const EARLY_SOCKETS: [EarlySocket; 2] = [
    EarlySocket {
        unit: "dbus.socket",
        path: "/run/dbus/system_bus_socket",
        group: "root",
        mode: 0o666,
    },
    DOCKER_SOCKET,
];

pub const DOCKER_SOCKET: EarlySocket =
    EarlySocket { unit: "docker.socket", path: "/run/docker.sock", group: "docker", mode: 0o660 };

/// Returns the command to exec.
pub fn prepare(root: &Root) -> Result<Command> {
    anyhow::ensure!(Path::new("/sbin/init").exists(), "/sbin/init is missing");
    let environment = admit::read_environment(root);
    let names: Vec<_> = environment.iter().map(|(name, _)| name.as_str()).collect();
    let write = |path: &str, text: &str| root.write(path, text, Style::EACH_BOOT);
    write(
        &format!("{UNITS}/service.d/bb-box.conf"),
        &format!("[Service]\nPassEnvironment={}\n", names.join(" ")),
    )?;
    // Commands run in this scope. By default systemd ends them all when one runs out of memory.
    write(&format!("{UNITS}/init.scope.d/bb-box.conf"), "[Scope]\nOOMPolicy=continue\n")?;
    // Debian empties /tmp as it boots, which would take what the first command has put there.
    write("/run/tmpfiles.d/tmp.conf", "d /tmp 1777 root root -\n")?;
    write(
        &format!("{UNITS}/bb-box-powering-off.service"),
        &format!(
            "[Unit]\nDescription=Tell BB Box to leave this box off\nDefaultDependencies=no\nBefore=shutdown.target\n\
             [Service]\nType=oneshot\nExecStart={PROGRAM} powering-off\n"
        ),
    )?;
    for target in ["poweroff", "halt"] {
        root.link(
            format!("{UNITS}/{target}.target.wants/bb-box-powering-off.service"),
            "../bb-box-powering-off.service",
        )?;
    }

    super::lean_boot::prepare(root, UNITS)?;

    let sockets = EARLY_SOCKETS
        .iter()
        .filter(|socket| socket.is_enabled())
        .filter_map(|socket| socket.bind(root).ok());
    let mappings: Vec<_> =
        (3..).zip(sockets).map(|(child_fd, parent_fd)| FdMapping { parent_fd, child_fd }).collect();
    let mut command = Command::new("/sbin/init");
    command.envs(environment).env("LISTEN_PID", "1").env("LISTEN_FDS", mappings.len().to_string());
    command.stdin(Stdio::null()).fd_mappings(mappings)?;
    Ok(command)
}

impl EarlySocket {
    fn is_enabled(&self) -> bool {
        let is_masked = fs::read_link(format!("/etc/systemd/system/{}", self.unit))
            .is_ok_and(|to| to == Path::new("/dev/null"));
        let is_wanted = |folder| {
            Path::new(folder).join("systemd/system/sockets.target.wants").join(self.unit).exists()
        };
        !is_masked && (is_wanted("/etc") || is_wanted("/lib"))
    }

    pub fn bind(&self, root: &Root) -> std::io::Result<OwnedFd> {
        Path::new(self.path).parent().map(fs::create_dir_all).transpose()?;
        let listener = UnixListener::bind(self.path)?;
        listener.set_nonblocking(true)?;
        std::os::unix::fs::chown(self.path, None, account::group_id(root, self.group))?;
        fs::set_permissions(self.path, fs::Permissions::from_mode(self.mode))?;
        Ok(listener.into())
    }
}
