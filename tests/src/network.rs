use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Moves this thread, and all that it starts from now on, to a new network namespace with only a
/// loopback. Nothing there can reach the machine's own network, or change its firewall.
pub fn enter_own_network() {
    assert!(
        rustix::process::geteuid().is_root(),
        "this test needs root: run it through tests/run.sh"
    );
    let mut holder = Command::new("unshare")
        .args(["--net", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // Once `cat` echoes, the namespace exists.
    holder.stdin.as_mut().unwrap().write_all(b".").unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let namespace = std::fs::File::open(format!("/proc/{}/ns/net", holder.id())).unwrap();
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    holder.wait().unwrap();
    assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
}
