//! Where an image is built or tried, and whether a new build may replace the last.

use bb_box_protocol::api::{AcquireRequest, Bake, BuildPlan, BuildRequest, NewBoxPlan, Purpose};
use bb_box_protocol::model::{Bytes, Digest, Failure, ImageName, Layer, Script};
use jiff::Timestamp;

use super::recipe::takes_scripts;
use super::{Recipe, SCRIPT_SECONDS, Shelf, choose, due_now, require_seconds};
use crate::config::Config;
use crate::records::{BoxRecord, Build};
use crate::rules::{Offer, new_box, size};

/// Of builds and tries, on one host.
const MOST_BOXES: usize = 4;
const SLOWER_MILLIS: u64 = 5000;
/// Holds a standard build, where no box of it can have less.
const STANDARD_DISK_GIB: u32 = 8;

/// A try goes where an acquire would. `boxes` are all that are not released.
pub fn plan_build(
    offers: &[Offer],
    config: &Config,
    boxes: &[BoxRecord],
    request: &BuildRequest,
    now: Timestamp,
) -> Result<BuildPlan, Failure> {
    let r#try = request.r#try.as_ref();
    let is_stored = r#try.is_none_or(|r#try| r#try.script.is_none());
    let image = if is_stored { request.image.clone() } else { ImageName::standard() };
    let like = AcquireRequest { image: Some(image.to_string()), ..request.like_acquire() };
    let (_, kind) = choose(config, &like)?;
    if let Some(r#try) = r#try.filter(|r#try| r#try.keep) {
        new_box::require_allowed_for(&r#try.thread.clone().into(), None, config, boxes)?;
    }
    let plans = offers.iter().filter(|offer| new_box::fits(offer, &kind, &like)).map(|offer| {
        let shelf = Shelf { offer, config };
        let is_due = || due_now(shelf, now) == Some((request.image.clone(), &kind));
        let plan = match request.only_if_due && !is_due() {
            true => Err(Failure::refused("it is no longer needed", "Nothing more is needed.")),
            false => shelf.plan(request, &kind, boxes),
        };
        (plan.is_err(), offer.abilities.price.is_some(), plan)
    });
    let best = plans.min_by_key(|(is_refused, is_priced, _)| (*is_refused, *is_priced));
    best.map_or_else(|| Err(new_box::nothing_offers(offers, &kind)), |(_, _, plan)| plan)
}

impl Shelf<'_> {
    /// Why the image is never built on this backend.
    pub fn not_baked(self, image: &ImageName, kind: &str) -> Option<String> {
        let is_never = self.config.images.get(image).is_some_and(|own| own.bake == Bake::Never);
        self.offer
            .abilities
            .can_build(kind)
            .err()
            .or(is_never.then(|| "it is set to --bake never".to_owned()))
    }

    fn checks(
        self,
        image: &ImageName,
        kind: &str,
        own: Option<&Script>,
    ) -> Result<Vec<(String, Script)>, Failure> {
        let of_kind = self.kind_layer(kind).and_then(|layer| layer.check.clone());
        let of_kind = of_kind.map(Script::try_from).transpose()?;
        let named = [(kind.to_owned(), of_kind), (image.to_string(), own.cloned())];
        let named =
            named.into_iter().filter_map(|(of, check)| Some((format!("{of}'s check"), check?)));
        Ok(named.collect())
    }

    /// A digest of all that a build depends on. After a failure it is tried again when this changes.
    pub fn inputs(self, image: &ImageName, kind: &str) -> Result<String, Failure> {
        let recipe = self.recipe_to_build(image, kind, false)?;
        let check = self.config.images.get(image).map(|own| &own.check);
        let inputs = (self.name_of_source(&recipe), self.root(), &recipe.layers, check);
        Ok(Digest::of(serde_json::json!(inputs).to_string()).as_str().to_owned())
    }

    /// The new image beside the old, with the two boxes too where those are full copies.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is clamped")]
    fn room_for(self, image: &ImageName, kind: &str, recipe: &Recipe) -> Bytes {
        let old = self.slot(image, kind).and_then(|slot| slot.build.as_ref());
        let like = old.or(recipe.source).map(|build| &build.record).or(self.base_record());
        let gib = like.map_or(1.0, |record| record.size_gib).clamp(0.0, 256.0);
        let copies = if self.offer.abilities.forks_share_data { 1.0 } else { 3.0 };
        Bytes::mib((gib * copies * 1024.0) as u64)
    }

    pub fn plan(
        self,
        request: &BuildRequest,
        kind: &str,
        boxes: &[BoxRecord],
    ) -> Result<BuildPlan, Failure> {
        let (Self { offer, config }, image) = (self, &request.image);
        if !takes_scripts(kind) {
            let next = "Choose a Linux kind from `bb-box kinds`.";
            return Err(Failure::refused(format!("scripts do not run on {kind}"), next));
        }
        let stored = config.images.get(image).and_then(|own| own.check.as_ref());
        let (recipe, check, purpose) = match &request.r#try {
            Some(r#try) => {
                let (mut recipe, check) = match r#try.script.clone() {
                    Some(script) => {
                        let mut recipe = self.recipe(&ImageName::standard(), kind)?;
                        let of = image.to_string();
                        recipe.layers.push(Layer { of, script, seconds: SCRIPT_SECONDS });
                        (recipe, r#try.check.as_ref())
                    }
                    None => (
                        self.recipe_to_build(image, kind, request.pinned)?,
                        r#try.check.as_ref().or(stored),
                    ),
                };
                if let Some((layer, seconds)) = recipe.layers.last_mut().zip(r#try.timeout_seconds)
                {
                    layer.seconds = require_seconds(seconds)?;
                }
                (recipe, check, Purpose::Try { keep: r#try.keep })
            }
            None => {
                if let Some(why) = self.not_baked(image, kind) {
                    return Err(Failure::refused(
                        format!("{image} is not built on {}, as {why}", offer.backend),
                        "Nothing is needed: scripts run in each new box there.",
                    ));
                }
                let purpose = Purpose::Bake {
                    root: self.root().cloned(),
                    inputs: self.inputs(image, kind)?,
                    pinned: request.pinned,
                    held_copy: offer.abilities.held_copies,
                    promotes: self.is_lowest(image, kind)
                        && offer.abilities.kinds.first().is_some_and(|first| first == kind),
                };
                (self.recipe_to_build(image, kind, request.pinned)?, stored, purpose)
            }
        };
        let is_try = request.r#try.is_some();
        let room = if is_try { Bytes(0) } else { self.room_for(image, kind, &recipe) };
        new_box::require_not_draining(offer)?;
        new_box::require_place(offer, config, kind, boxes, room)?;
        let building =
            boxes.iter().filter(|record| record.is_for_build() && record.host == offer.host);
        if building.count() >= MOST_BOXES {
            return Err(Failure::later(
                format!("the host {} is building or trying {MOST_BOXES} images", offer.host),
                "Try again when one has ended.",
            ));
        }
        let mut size = size::default_on(offer, config, kind);
        if offer.abilities.sizing.disks_only_grow && !is_try && self.is_lowest(image, kind) {
            size.disk_gib = size.disk_gib.min(STANDARD_DISK_GIB);
        }
        Ok(BuildPlan {
            image: image.clone(),
            checks: self.checks(image, kind, check)?,
            purpose,
            base: self.name_of_source(&recipe),
            pins: self.pins(image, kind),
            room,
            r#box: NewBoxPlan {
                name: None,
                thread: request.r#try.as_ref().and_then(|r#try| r#try.thread.clone()),
                kind: kind.to_owned(),
                size,
                host: offer.host.clone(),
                backend: offer.backend.clone(),
                image: recipe.label(image),
                layers: recipe.layers,
            },
        })
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
}

/// How a new build is worse than the one that it would replace. A pinned one may go back, and only a
/// standard one answers for the tools.
pub fn fall_short(new: &Build, old: &Build, pinned: bool) -> Vec<String> {
    let mut problems = Vec::new();
    if new.ready_millis > old.ready_millis + SLOWER_MILLIS {
        let (new, old) = (new.ready_millis, old.ready_millis);
        problems.push(format!("its box took {new} ms to start, and the old build's {old} ms"));
    }
    let (new, old) = (&new.record, &old.record);
    if new.pins.is_none() {
        return problems;
    }
    for (tool, before) in &old.tools {
        match (new.tools.get(tool), new.missing_tools.get(tool)) {
            (None, Some(why)) => problems.push(format!("it lacks {tool}: {why}")),
            (Some(now), _) if !pinned && numbers(now) < numbers(before) => {
                problems.push(format!("it has {tool} {now}, and the old build {before}"))
            }
            _ => {}
        }
    }
    if !pinned && new.apt_snapshot < old.apt_snapshot {
        problems.push("its packages are older than the old build's".to_owned());
    }
    problems
}
