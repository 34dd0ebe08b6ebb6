//! What the whole-product tests and the benchmark share.

mod cases;
mod docker;
mod guest;
mod host;
mod images;
mod network;
mod process;
mod rig;

use std::time::{Duration, Instant};

pub use cases::run_cases;
pub use docker::DockerDaemon;
pub use guest::{Machine, StandInGuest};
pub use host::Host;
pub use network::{Namespace, enter_own_network};
pub use process::{Background, Call, panic_at_next_call_if_interrupted, tool};
pub use rig::{Rig, program, test_image};

/// Waits until the condition holds, and fails with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
