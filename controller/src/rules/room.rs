//! The room rule. Storage that fills stops every box on the host, so new things are refused well
//! before that.

use bb_box_protocol::model::{Bytes, Failure};

use super::Offer;
use crate::config::{Config, ROOM_PERCENT};

/// A thin pool's metadata must stay this many points below the limit for data.
const METADATA_MARGIN: u32 = 5;

/// `adding` is what the new thing takes at once.
pub fn require(offer: &Offer, config: &Config, adding: Bytes) -> Result<(), Failure> {
    let limit = config.get(&ROOM_PERCENT);
    let (used, capacity) = (
        u128::from(offer.room.used.0) + u128::from(adding.0),
        u128::from(offer.room.capacity.0).max(1),
    );
    let metadata = u32::from(offer.room.metadata_percent.unwrap_or(0));
    let problem = if used * 100 > capacity * u128::from(limit) {
        let verb = if adding.0 > 0 { "would be" } else { "is" };
        format!("{verb} {}% full, past the limit of {limit}%", (used * 100).div_ceil(capacity))
    } else if metadata > limit - METADATA_MARGIN {
        format!("has its metadata {metadata}% full, past the limit of {}%", limit - METADATA_MARGIN)
    } else {
        return Ok(());
    };
    Err(Failure::later(
        format!("the storage of the host {} {problem}", offer.host),
        "Delete snapshots, release boxes or free space on the host's disk, then try again.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples;

    #[test]
    fn the_limits_are_85_percent_of_data_and_80_of_metadata() {
        let check = |used, adding, metadata| {
            let mut offer = examples::offer();
            offer.room.used = Bytes::gib(used);
            offer.room.metadata_percent = metadata;
            require(&offer, &Config::default(), Bytes::gib(adding))
                .map_err(|failure| failure.message)
        };
        assert_eq!(check(85, 0, Some(80)), Ok(()));
        assert!(check(86, 0, None).unwrap_err().ends_with("is 86% full, past the limit of 85%"));
        assert!(check(80, 8, None).unwrap_err().contains("would be 88% full"));
        assert!(check(1, 0, Some(81)).unwrap_err().contains("metadata 81% full"));
    }
}
