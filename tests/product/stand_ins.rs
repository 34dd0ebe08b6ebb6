//! Services that a box may or may not reach. All are in namespaces of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use bb_box_tests::{Namespace, Rig, wait_until};

/// Answers each connection with the address that it came from.
pub struct Service {
    pub address: SocketAddr,
    socket: TcpStream,
}

impl Service {
    /// In this thread's namespace, which plays the host.
    pub fn on_host(address: &str) -> Self {
        Self::serve(TcpListener::bind(address).unwrap())
    }

    pub fn on(machine: &Namespace, address: &str) -> Self {
        Self::serve(machine.inside(|| TcpListener::bind(address).unwrap()))
    }

    /// Returns once the host reaches it, so that a box which does not is stopped by the firewall.
    fn serve(listener: TcpListener) -> Self {
        let address = listener.local_addr().unwrap();
        let socket = OwnedFd::from(listener.try_clone().unwrap()).into();
        std::thread::spawn(move || {
            while let Ok((mut stream, peer)) = listener.accept() {
                writeln!(stream, "{}", peer.ip()).ok();
            }
        });
        wait_until(&format!("the host reaches {address}"), || greeting(address).is_some());
        Self { address, socket }
    }

    /// The same service at another of its machine's addresses.
    pub fn at(&self, host: &str) -> String {
        format!("{host}/{}", self.address.port())
    }

    pub fn place(&self) -> String {
        self.at(&self.address.ip().to_string())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // Ends the thread's accept.
        self.socket.shutdown(Shutdown::Both).ok();
    }
}

/// The first line that an address sends to this thread's namespace.
pub fn greeting(address: SocketAddr) -> Option<String> {
    let stream = TcpStream::connect_timeout(&address, Duration::from_secs(2)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    BufReader::new(stream).lines().next()?.ok()
}

/// The first line that `place`, written as host/port, sends to a box. `None` if the connection is
/// turned down; one that only gets no answer fails the test.
#[track_caller]
pub fn greeting_in(rig: &Rig, name: &str, place: &str) -> Option<String> {
    let probe = format!("head -n 1 </dev/tcp/{place}");
    let call = rig.call(&["run", name, "--timeout-seconds=60", "--", "bash", "-c", &probe]);
    assert!(call.status == 0 || call.stderr.contains("connect: "), "{place}: {call:#?}");
    (call.status == 0).then(|| call.stdout.trim().to_owned())
}

pub fn gateway_of(rig: &Rig, name: &str) -> String {
    rig.run(name, "ip route show default | cut -d' ' -f3")
}
