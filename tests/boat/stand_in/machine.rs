//! A sandbox's machine: a guest with boat.dev's own user, and Dropbear behind a forwarded port.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bb_box_tests::{Call, StandInGuest};

pub const ENVIRONMENT: &str = "/run/ascii-secrets/env.sh";
const HOST_KEY: &str = "etc/ssh/ssh_host_key";

pub fn make_image(root: &Path) {
    StandInGuest::make_root(root);
    fs::rename(root.join("home/box"), root.join("home/user")).unwrap();
    fs::create_dir(root.join("etc/pam.d")).unwrap();
    for (path, text) in [
        ("passwd", "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n"),
        ("group", "root:x:0:\nuser:x:1000:\ndocker:x:999:\n"),
        ("shells", "/bin/bash\n"),
        ("sudoers", "Defaults !fqdn\nuser ALL=(ALL) NOPASSWD: ALL\n@includedir /etc/sudoers.d\n"),
        (
            "pam.d/other",
            "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n",
        ),
    ] {
        fs::write(root.join("etc").join(path), text).unwrap();
    }
}

pub fn copy(from: &Path, to: &Path) {
    Call::ok(Command::new("cp").arg("-aT").args([from, to]));
}

/// Dropping it ends the machine, and leaves its disk.
pub struct Machine {
    root: PathBuf,
    pub guest: StandInGuest,
    pub endpoint: SocketAddr,
    pub host_key: String,
}

impl Machine {
    /// Each start is on another machine, with its own machine ID, card and host key.
    pub fn start(root: &Path, environment: Option<String>) -> Self {
        fs::remove_file(root.join(HOST_KEY)).ok();
        let made = Call::ok(
            Command::new("dropbearkey").args(["-t", "ed25519", "-f"]).arg(root.join(HOST_KEY)),
        );
        let host_key =
            made.lines().find(|line| line.starts_with("ssh-ed25519 ")).unwrap().to_owned();
        fs::write(root.join("etc/machine-id"), format!("{:032x}\n", rand::random::<u128>()))
            .unwrap();

        let guest = || StandInGuest::new(root, &root.with_extension("run"));
        guest().boot(&bb_box_tests::Machine {
            mac: format!("02:00:00:00:{:02x}:{:02x}", rand::random::<u8>(), rand::random::<u8>()),
            // Behind their forwards, all may have one address.
            address: Some(Ipv4Addr::new(10, 0, 2, 15)),
            files: environment.map(|text| (ENVIRONMENT.to_owned(), text)).into_iter().collect(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (endpoint, served) = (listener.local_addr().unwrap(), guest());
        let first = served.pid();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| served.pid() == first) {
                let mut server =
                    served.command(&["dropbear", "-i", "-s", "-r", &format!("/{HOST_KEY}")]);
                server
                    .stdin(OwnedFd::from(stream.try_clone().unwrap()))
                    .stdout(OwnedFd::from(stream));
                let mut server = server.stderr(Stdio::null()).spawn().unwrap();
                std::thread::spawn(move || server.wait());
            }
        });
        Self { root: root.to_owned(), guest: guest(), endpoint, host_key }
    }

    pub fn authorize(&self, key: &str) {
        let folder = self.root.join("home/user/.ssh");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("new"), format!("{key}\n")).unwrap();
        fs::rename(folder.join("new"), folder.join("authorized_keys")).unwrap();
        chown(folder, Some(1000), Some(1000)).unwrap();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.guest.stop();
        // Wakes the listener, which then ends.
        TcpStream::connect(self.endpoint).ok();
    }
}
