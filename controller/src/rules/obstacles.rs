//! What a provider would refuse is refused here first, so that `--check` sees it and nothing stops.

use bb_box_protocol::api::{Change, Upkeep};
use bb_box_protocol::model::Failure;
use bb_box_protocol::wire::link::Obstacles;

pub fn require_clear(obstacles: &Obstacles, change: &Change) -> Result<(), Failure> {
    let obstacle = match change {
        // It is recorded all the same, and so tried again at each sweep.
        Change::Release { .. } => None,
        Change::Take(_)
        | Change::Delete { .. }
        | Change::Edit { .. }
        | Change::Fork(_)
        | Change::Upkeep { task: Upkeep::Expire(_) | Upkeep::MakeRoom(_) } => {
            obstacles.locked.as_ref().or(obstacles.suspended.as_ref())
        }
        _ => obstacles.locked.as_ref(),
    };
    obstacle.cloned().map_or(Ok(()), Err)
}
