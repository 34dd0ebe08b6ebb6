//! Times a take on a host 50 ms away, beside one on the controller's own machine.

use std::net::UdpSocket;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bb_box_tests::{Host, Rig, test_image};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const ROUNDS: usize = 21;
const NOISE: f64 = 0.1;
const MOST_ROUND_TRIPS: f64 = 2.0;

const RELAY: &str = "127.0.0.1:7436";
const CONTROLLER: &str = "127.0.0.1:7437";

fn main() {
    let rig = Rig::up();
    relay(RELAY, CONTROLLER);
    rig.ok(&["host", "listen", RELAY, "--bind", CONTROLLER]);
    let _far = Host::joined(&rig, "far", &["--image-archive", &test_image()]);
    let hosts = ["local", "far"];
    for host in hosts {
        rig.ok(&["acquire", "--name", host, "--host", host]);
        rig.succeeds(host, "systemctl is-system-running --wait");
    }

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (host, times) in hosts.iter().zip(&mut times) {
            let began = Instant::now();
            rig.take(host, "timed");
            times.push(began.elapsed().as_secs_f64() * 1e3);
            rig.ok(&["snapshot", "delete", host, "timed"]);
        }
    }
    let [near, far] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    let round_trip = rig.host("far")["roundTripMs"].as_f64().unwrap();
    let more = (far - near) / round_trip;
    let verdict = if more <= MOST_ROUND_TRIPS + NOISE { "met" } else { "**missed**" };
    println!(
        "A take, the median of {ROUNDS}: {near:.0} ms on the same machine, and {far:.0} ms over a link whose round trip is {round_trip:.0} ms.\n\
         That is {more:.2} round trips more (target: {MOST_ROUND_TRIPS} at most, give or take {NOISE}, {verdict})."
    );
}

/// Passes datagrams between `at` and the controller, each half a round trip late. Not every kernel
/// has netem.
fn relay(at: &str, controller: &'static str) {
    let front = UdpSocket::bind(at).unwrap();
    std::thread::spawn(move || {
        // An agent has a new socket for each connection.
        let mut agents = std::collections::HashMap::new();
        receive_late(&front.try_clone().unwrap(), |datagram, agent| {
            let back = agents.entry(agent).or_insert_with(|| {
                let (back, front) =
                    (Arc::new(UdpSocket::bind("127.0.0.1:0").unwrap()), front.try_clone().unwrap());
                let answers = Arc::clone(&back);
                std::thread::spawn(move || {
                    receive_late(&answers, |datagram, _| drop(front.send_to(datagram, agent)));
                });
                back
            });
            back.send_to(datagram, controller).ok();
        });
    });
}

fn receive_late(socket: &UdpSocket, mut deliver: impl FnMut(&[u8], std::net::SocketAddr)) {
    let (socket, (queue, queued)) = (socket.try_clone().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok((length, from)) = socket.recv_from(&mut buffer) {
            queue.send((Instant::now() + ROUND_TRIP / 2, buffer[..length].to_vec(), from)).ok();
        }
    });
    for (due, datagram, from) in queued {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        deliver(&datagram, from);
    }
}
