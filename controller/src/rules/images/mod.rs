//! The rules for images: what a new box starts from, what is built and when, and what is stale.

mod build;
mod due;
mod recipe;
mod set;
mod stale;
#[cfg(test)]
mod tests;

use bb_box_protocol::api::Image;
use bb_box_protocol::model::{Failure, ImageName};
use jiff::SignedDuration;

pub use self::build::{fall_short, plan_build};
pub use self::due::{due_now, is_unwanted, refresh_rank};
pub use self::recipe::{Recipe, Shelf, choose, takes_scripts};
pub use self::set::{allow_change, plan_set};
pub use self::stale::{is_time_to_refresh, nightly_finding};
use crate::config::Config;

/// How long a script may run, unless its image says otherwise.
const SCRIPT_SECONDS: u32 = 30 * 60;

const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

pub fn find<'a>(config: &'a Config, name: &ImageName) -> Result<&'a Image, Failure> {
    config.images.get(name).ok_or_else(|| match name.is_standard() {
        true => Failure::refused(
            "the standard image is BB Box's own",
            "See its builds with `bb-box images list`, or use another name.",
        ),
        false => Failure::not_found(
            format!("there is no image \"{name}\""),
            "See the images with `bb-box image list`.",
        ),
    })
}

fn require_seconds(seconds: u32) -> Result<u32, Failure> {
    let refusal = || {
        Failure::usage(
            format!("a script's time limit is 1 to 14,400 seconds, not {seconds}"),
            "Give a number in that range.",
        )
    };
    (1..=4 * 3600).contains(&seconds).then_some(seconds).ok_or_else(refusal)
}
