//! All that the agent needs of a guest that its provider has just started, in one exchange.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bb_box_protocol::model::{ForkSafety, Item, Verdict};
use bb_box_protocol::wire::guest::{Check, Setup, Start, Started};

use super::{clock, dockerd};
use crate::Root;
use crate::admit::{Runner, admit};
use crate::identity::{self, Evidence, boot};

/// How long the boot's own check has to begin, before it is run from here.
const BOOT_GRACE: Duration = Duration::from_secs(10);
const GLANCE: Duration = Duration::from_millis(10);

/// More than a box has, and few enough for a reply.
const ADDRESS_LIMIT: usize = 64;

fn setup(root: &Root) -> Result<Setup> {
    super::setup(root)?.context("the guest program is not installed")
}

pub fn start(root: &Root, request: &Start) -> Result<Started> {
    let attempt = request.clock.map(clock::set);
    let mut warnings: Vec<_> =
        attempt.and_then(Result::err).map(|error| format!("{error:#}")).into_iter().collect();

    let (setup, began) = (setup(root)?, Instant::now());
    // A guest that resumes still has the verdict of the boot that its memory is from.
    let resumes = request.admission.is_some_and(|admission| admission.set_clock);
    if resumes && identity::last_verdict(root).lets_box_run() {
        boot::check(root, None)?;
    }
    if resumes {
        crate::secrets::forget(root)?;
    }
    let verdict = wait_for_verdict(root, &setup, request.within)?;
    if verdict == Verdict::Failed {
        warnings.insert(0, boot::why_it_failed(root));
    }
    let lacks = |address| addresses().is_ok_and(|held| !held.contains(&address));
    while verdict.lets_box_run() && request.address.is_some_and(lacks) {
        if began.elapsed() > request.within {
            warnings.push("its network has not come up".to_owned());
            break;
        }
        std::thread::sleep(GLANCE);
    }

    let identity = identity::read(root, &Evidence::given(root, None)?, verdict, addresses());
    if let Some(admission) = request.admission {
        warnings.extend(admit(root, &request.label, admission, Runner::Provider(&setup))?);
        if request.docker
            && verdict.lets_box_run()
            && let Err(error) = dockerd::offer(root)
        {
            warnings.push(format!("Docker cannot start: {error:#}"));
        }
    }
    Ok(Started { identity, warnings })
}

fn wait_for_verdict(root: &Root, setup: &Setup, within: Duration) -> Result<Verdict> {
    let began = Instant::now();
    // A disk that was never armed has nothing to give up, and may have had no unit at its boot.
    let defers = setup.check == Check::AtBoot && boot::is_armed(root)?;
    let grace = if defers { BOOT_GRACE.min(within / 2) } else { Duration::ZERO };
    loop {
        // Without an init, /run may be on the disk and hold another boot's verdict.
        let recorded = identity::last_verdict(root);
        if setup.check == Check::AtBoot && recorded.is_decided() {
            return Ok(recorded);
        }
        let mut pause = GLANCE;
        if began.elapsed() >= grace {
            match boot::check(root, None)? {
                Verdict::Unknown => pause = boot::LOOK_AGAIN,
                verdict => return Ok(verdict),
            }
        }
        if began.elapsed() > within {
            bail!(
                "after {} s it cannot tell whether it is a copy, as it has no network card or \
                 identity value",
                within.as_secs()
            );
        }
        std::thread::sleep(pause);
    }
}

fn addresses() -> Item<Vec<IpAddr>> {
    let interfaces = if_addrs::get_if_addrs().map_err(|error| error.to_string())?;
    let routable = interfaces.iter().filter(|one| !one.is_loopback() && !one.is_link_local());
    Ok(routable.map(if_addrs::Interface::ip).take(ADDRESS_LIMIT).collect())
}

pub fn fork_safety(root: &Root) -> Result<ForkSafety> {
    Ok(identity::fork_safety(root, &Evidence::given(root, None)?, identity::last_verdict(root)))
}
