//! The check as a provider's guest runs it: from its boot, or when the agent asks.

use std::time::{Duration, Instant};

use anyhow::Result;
use bb_box_protocol::model::Verdict;

use super::{ARMED, Evidence, RUN_FOLDER, VALUE, decide, held_network, machine};
use crate::root::Style;
use crate::{Root, provided};

const WHY: &str = "/run/bb-box-identity/why";

/// How long a boot keeps its network waiting for a card.
const CARD_WAIT: Duration = Duration::from_secs(30);
pub const LOOK_AGAIN: Duration = Duration::from_millis(200);

pub fn is_armed(root: &Root) -> Result<bool> {
    root.exists(ARMED)
}

/// Decides once. The boot and the agent may both ask, and a repeat changes nothing.
pub fn check(root: &Root, value: Option<String>) -> Result<Verdict> {
    let _one_at_a_time = root.lock(RUN_FOLDER)?;
    let is_new = provided::setup(root)?.is_some() && !is_armed(root)?;
    if is_new {
        decide::enable(root)?;
        machine::make_missing(root)?;
    }
    let evidence = Evidence::given(root, value)?;
    root.write(VALUE, evidence.value.clone().unwrap_or_default(), Style::EACH_BOOT)?;
    let (verdict, why) = decide::decide(root, &evidence);
    root.write(WHY, why, Style::EACH_BOOT)?;
    if verdict.lets_box_run() {
        // They stay held until the next boot, and Proxmox writes them at each start anyway.
        held_network::give_back(root).ok();
    }
    Ok(verdict)
}

pub fn why_it_failed(root: &Root) -> String {
    root.read_text(WHY).ok().flatten().unwrap_or_default()
}

/// Runs before the network. If it cannot tell, the network starts and [`settle`] looks on.
pub fn at_boot(root: &Root, value: Option<String>) -> Result<Verdict> {
    let source = provided::setup(root)?.map(|setup| setup.source);
    let awaits_card = source.is_some_and(|source| source != super::Source::Value);
    let mut holds_network = source == Some(super::Source::Eth);
    let deadline = Instant::now() + CARD_WAIT;
    loop {
        let verdict = check(root, value.clone())?;
        if verdict.is_decided() || !awaits_card || Instant::now() > deadline {
            return Ok(verdict);
        }
        if std::mem::take(&mut holds_network)
            && let Err(error) = held_network::set_aside(root)
        {
            let why =
                format!("it has no card, and its network settings cannot be set aside: {error:#}");
            root.write(WHY, why, Style::EACH_BOOT)?;
            root.write(super::VERDICT, format!("{}\n", Verdict::Failed), Style::EACH_BOOT)?;
            return Ok(Verdict::Failed);
        }
        std::thread::sleep(LOOK_AGAIN);
    }
}

/// Looks until there is a verdict, however long that takes.
pub fn settle(root: &Root) -> Result<Verdict> {
    let mut verdict = decide::last_verdict(root);
    while !verdict.is_decided() {
        std::thread::sleep(LOOK_AGAIN);
        verdict = check(root, None)?;
    }
    Ok(verdict)
}

/// Waits for another process's verdict, so it needs no root.
pub fn wait(root: &Root) -> Verdict {
    while !decide::last_verdict(root).is_decided() {
        std::thread::sleep(LOOK_AGAIN);
    }
    decide::last_verdict(root)
}
