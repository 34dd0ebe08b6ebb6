//! A guest that resumes from saved memory believes that it is still the time of its snapshot.

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::errno::Errno;
use nix::libc;

#[expect(unsafe_code, reason = "std cannot set the clock")]
pub fn set(now: Timestamp) -> Result<()> {
    let time = libc::timespec { tv_sec: now.as_second(), tv_nsec: now.subsec_nanosecond().into() };
    // SAFETY: the call only reads `time`, which outlives it.
    let status = unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &raw const time) };
    Errno::result(status).map(drop).context("its clock could not be set")
}
