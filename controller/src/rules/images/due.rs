//! What is built unasked, what a refresh builds, and which builds go.

use bb_box_protocol::api::Bake;
use bb_box_protocol::model::ImageName;
use jiff::{SignedDuration, Timestamp};

use super::stale::Staleness;
use super::{Shelf, days};
use crate::config::FIRST_STANDARD_BUILD;
use crate::records::Slot;

const BAKED_IF_USED_TWICE_IN: SignedDuration = days(14);
const REMOVED_IF_UNUSED_FOR: SignedDuration = days(30);

/// How long a build that was interrupted is left alone, but for a refresh.
const PAUSE: SignedDuration = SignedDuration::from_mins(10);
/// A standard image also depends on its upstreams, which change by the day.
pub(super) const UPSTREAM_PAUSE: SignedDuration = SignedDuration::from_hours(20);

impl Shelf<'_> {
    /// Whether it failed as it is now, so that another build would only fail again.
    fn rests(self, image: &ImageName, kind: &str, pause: SignedDuration, now: Timestamp) -> bool {
        let last = self.slot(image, kind).and_then(|slot| slot.last.as_ref());
        last.is_some_and(|last| {
            let age = now.duration_since(last.outcome.at);
            let has_rested = match last.was_interrupted {
                true => age >= pause,
                false => image.is_standard() && age >= UPSTREAM_PAUSE,
            };
            !last.outcome.passed
                && !has_rested
                && self.inputs(image, kind).is_ok_and(|inputs| inputs == last.inputs)
        })
    }

    /// Whether it has no current build, and should have one.
    pub(super) fn wants_build(self, image: &ImageName, kind: &str, now: Timestamp) -> bool {
        let slot = self.slot(image, kind);
        let is_recent = |time: &&Timestamp| now.duration_since(**time) <= BAKED_IF_USED_TWICE_IN;
        let uses = slot.iter().flat_map(|slot| &slot.uses).filter(is_recent).count();
        let is_wanted = match self.config.images.get(image).map(|own| own.bake) {
            None if self.is_lowest(image, kind) => {
                uses > 0
                    && self.config.get(&FIRST_STANDARD_BUILD, "")
                    && self.offer.base_image.as_ref().is_some_and(|base| base.wants_first_build)
            }
            None => uses > 0,
            Some(Bake::Always) => true,
            Some(Bake::Auto) => uses > 1 || slot.is_some_and(|slot| slot.build.is_some()),
            Some(Bake::Never) => false,
        };
        is_wanted
            && self.current(image, kind).is_none()
            && self.offer.abilities.can_build(kind).is_ok()
    }
}

/// What to build in the background now.
pub fn due_now(shelf: Shelf<'_>, now: Timestamp) -> Option<(ImageName, &String)> {
    let mut contents = shelf.contents().into_iter();
    contents.find(|(image, kind)| {
        shelf.wants_build(image, kind, now) && !shelf.rests(image, kind, PAUSE, now)
    })
}

/// `None` if a refresh leaves it alone. The lowest is built first.
pub fn refresh_rank(shelf: Shelf, image: &ImageName, kind: &str, now: Timestamp) -> Option<u8> {
    let rests = shelf.rests(image, kind, SignedDuration::ZERO, now);
    if rests || shelf.not_baked(image, kind).is_some() || shelf.slot(image, kind).is_none() {
        return shelf.wants_build(image, kind, now).then_some(3).filter(|_| !rests);
    }
    let rank = |staleness: &Staleness| match staleness {
        Staleness::OldContract(_) => Some(1),
        Staleness::LacksTools { age, .. } => (*age >= UPSTREAM_PAUSE).then_some(2),
        Staleness::NoRecord | Staleness::Unread | Staleness::Old(_) => Some(2),
        Staleness::Unbuilt if image.is_standard() => Some(2),
        Staleness::Unbuilt | Staleness::OnOlderStandard => Some(3),
        Staleness::OtherBbApp => Some(4),
        Staleness::OtherPins => Some(5),
    };
    shelf.staleness(image, kind, now).iter().filter_map(rank).min()
}

/// Whether the slot goes, with its build.
pub fn is_unwanted(shelf: Shelf, slot: &Slot, now: Timestamp) -> bool {
    let Slot { image, kind, build, .. } = slot;
    let is_unused = now.duration_since(slot.last_wanted()) > REMOVED_IF_UNUSED_FOR;
    let is_uprooted = build
        .as_ref()
        .is_some_and(|build| shelf.root().is_some_and(|root| build.root.as_ref() != Some(root)));
    is_uprooted
        || match shelf.config.images.get(image) {
            Some(own) if !own.kinds.contains(kind) => true,
            Some(own) if own.bake == Bake::Never => build.is_some() || slot.last.is_some(),
            Some(own) => own.bake == Bake::Auto && is_unused,
            None => !image.is_standard() || is_unused && !shelf.is_lowest(image, kind),
        }
}
