//! Network namespaces that reach nothing but each other.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::tool;

/// Moves this thread, and all that it starts from now on, to a new network namespace with only a
/// loopback. Nothing there can reach the machine's own network, or change its firewall.
pub fn enter_own_network() {
    Namespace::new().enter();
    tool("ip link set lo up");
}

pub struct Namespace(File);

impl Namespace {
    fn new() -> Self {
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
        let namespace = File::open(format!("/proc/{}/ns/net", holder.id())).unwrap();
        holder.wait().unwrap();
        Self(namespace)
    }

    /// Another machine, on a link to this thread's namespace, which must be one that the test made.
    /// In `subnet`, such as "192.168.7", this side is .1 and its gateway, and the machine is .2.
    pub fn neighbour(link: &str, subnet: &str) -> Self {
        let far = Self::new();
        let path = format!("/proc/{}/fd/{}", std::process::id(), far.0.as_raw_fd());
        tool(&format!("ip link add {link} up type veth peer name uplink index 900 netns {path}"));
        tool(&format!("ip address add {subnet}.1/24 dev {link}"));
        far.inside(|| {
            tool("ip link set uplink up");
            tool(&format!("ip address add {subnet}.2/24 dev uplink"));
            tool(&format!("ip route add default via {subnet}.1"));
        });
        far
    }

    fn enter(&self) {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    /// A socket that `work` makes stays in this namespace.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let entered = scope.spawn(|| {
                self.enter();
                work()
            });
            entered.join().unwrap()
        })
    }
}
