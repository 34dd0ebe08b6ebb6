//! A stop is refused only where it would save the box's memory, and there is no room for that.

use bb_box_protocol::api::BoxState;
use bb_box_protocol::model::{Bytes, Failure};

use super::{Facts, require_guest, take};

fn saves_memory(facts: &Facts) -> bool {
    let runs = facts.subject.state != BoxState::Stopped && facts.obstacles.suspended.is_none();
    runs && facts.obstacles.memory_store.is_some()
}

pub fn room_for(facts: &Facts) -> Bytes {
    take::room_for(facts, saves_memory(facts))
}

pub fn allow_stop(facts: &Facts) -> Result<(), Failure> {
    require_guest(&facts.subject)?;
    facts.obstacles.stop.clone().map_or(Ok(()), Err)?;
    if !saves_memory(facts) {
        return Ok(());
    }
    let without = format!(
        "To stop it without its memory, run `bb-box run {} sudo poweroff`.",
        facts.subject.argument()
    );
    take::require_room(facts, true, "").map_err(|failure| Failure {
        next: format!("{} {without}", failure.next).trim_start().to_owned(),
        ..failure.during("its memory could not be saved")
    })
}
