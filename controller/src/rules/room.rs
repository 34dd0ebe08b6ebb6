//! The room rule. Storage that fills stops every box on the host, so new things are refused well
//! before that.

use bb_box_protocol::api::SnapshotState;
use bb_box_protocol::model::{Bytes, Failure, Room, Taker};

use super::Offer;
use crate::config::{Config, RESERVE_DISK, RESERVE_MEMORY, ROOM_PERCENT};
use crate::records::SnapshotRecord;

/// A thin pool's metadata must stay this many points below the limit for data.
const METADATA_MARGIN: u32 = 5;

/// This many points past the limit, agents' snapshots are deleted.
const PRESSURE_MARGIN: u32 = 7;

/// How the storage is past a limit, if it is.
fn excess(room: &Room, adding: Bytes, limit: u32) -> Option<String> {
    let (used, capacity) =
        (u128::from(room.used.0) + u128::from(adding.0), u128::from(room.capacity.0).max(1));
    let metadata = u32::from(room.metadata_percent.unwrap_or(0));
    if used * 100 > capacity * u128::from(limit) {
        let verb = if adding.0 > 0 { "would be" } else { "is" };
        Some(format!(
            "{verb} {}% full, past the limit of {limit}%",
            (used * 100).div_ceil(capacity)
        ))
    } else {
        let limit = limit.saturating_sub(METADATA_MARGIN);
        (metadata > limit)
            .then(|| format!("has its metadata {metadata}% full, past the limit of {limit}%"))
    }
}

/// `adding` is what the new thing takes at once. The offer counts work in progress already.
pub fn require(offer: &Offer, config: &Config, adding: Bytes) -> Result<(), Failure> {
    let reserve = Bytes::gib(config.get_on(&RESERVE_DISK, &offer.backend, &offer.host));
    let left =
        Bytes(offer.room.capacity.0.saturating_sub(offer.room.used.0.saturating_add(adding.0)));
    let below_reserve = || {
        (left < reserve)
            .then(|| format!("would have {left} free, less than its reserve of {reserve}"))
    };
    match excess(&offer.room, adding, config.number(&ROOM_PERCENT)).or_else(below_reserve) {
        Some(problem) => Err(Failure::later(
            format!("the storage of the host {} {problem}", offer.host),
            "Delete snapshots, release boxes or free space on the host's disk, then try again.",
        )),
        None => Ok(()),
    }
}

/// The most that can be added within the rule.
pub fn left(offer: &Offer, config: &Config) -> Bytes {
    let reserve = Bytes::gib(config.get_on(&RESERVE_DISK, &offer.backend, &offer.host));
    let Room { used, capacity, .. } = offer.room;
    let share = capacity.0 / 100 * u64::from(config.number(&ROOM_PERCENT));
    Bytes(share.min(capacity.0.saturating_sub(reserve.0)).saturating_sub(used.0))
}

pub fn require_memory(offer: &Offer, config: &Config) -> Result<(), Failure> {
    let reserve = Bytes::mib(config.get_on(&RESERVE_MEMORY, &offer.backend, &offer.host));
    match offer.available_memory.filter(|available| *available < reserve) {
        Some(available) => Err(Failure::later(
            format!(
                "the host {} has {available} of memory available, less than its reserve of {reserve}",
                offer.host
            ),
            "Stop or release boxes there, then try again.",
        )),
        None => Ok(()),
    }
}

/// How the storage is so full that agents' snapshots must go, if it is.
pub fn pressure(room: &Room, config: &Config) -> Option<String> {
    excess(room, Bytes(0), config.number(&ROOM_PERCENT) + PRESSURE_MARGIN)
}

/// Never the person's, a kept one, or an undo, which is all that is left of what a restore replaced.
pub fn gives_way(snapshot: &SnapshotRecord) -> bool {
    let label = &snapshot.label;
    matches!(label.taker, Taker::Agent(_))
        && label.kept_until.is_none()
        && !label.undo
        && snapshot.state == SnapshotState::Ready
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples;

    fn offer(used: u64, metadata: Option<u8>) -> Offer {
        let mut offer = examples::offer();
        (offer.room.used, offer.room.metadata_percent) = (Bytes::gib(used), metadata);
        offer
    }

    #[test]
    fn the_limits_are_85_percent_of_data_and_80_of_metadata() {
        let check = |used, adding, metadata| {
            require(&offer(used, metadata), &Config::default(), Bytes::gib(adding))
                .map_err(|failure| failure.message)
        };
        assert_eq!(check(85, 0, Some(80)), Ok(()));
        assert!(check(86, 0, None).unwrap_err().ends_with("is 86% full, past the limit of 85%"));
        assert!(check(80, 8, None).unwrap_err().contains("would be 88% full"));
        assert!(check(1, 0, Some(81)).unwrap_err().contains("metadata 81% full"));
    }

    #[test]
    fn a_backends_reserve_stays_free() {
        let config = Config::example(&[("backends.local.fields.reserve-disk-gib", "50")]);
        assert!(require(&offer(50, None), &config, Bytes(0)).is_ok());
        assert!(
            require(&offer(51, None), &config, Bytes(0))
                .unwrap_err()
                .message
                .contains("49 GiB free")
        );
    }

    #[test]
    fn pressure_begins_seven_points_past_the_limit() {
        let is_pressed = |used| pressure(&offer(used, None).room, &Config::default()).is_some();
        assert_eq!([92, 93].map(is_pressed), [false, true]);
    }
}
