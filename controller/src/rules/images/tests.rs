use bb_box_protocol::api::{
    AcquireRequest, Bake, BbApp, BuildOutcome, BuildRequest, CheckStatus, Plan, SetImage,
};
use bb_box_protocol::model::{
    BaseImage, BaseRecord, Bytes, ImageRecord, KindAbilities, KindLayer, LayerRecord, Owner, Price,
    SnapshotId,
};
use jiff::Timestamp;

use super::*;
use crate::Caller;
use crate::records::{Attempt, Build, Slot};
use crate::rules::{Offer, examples, plan_acquire};

struct World {
    offer: Offer,
    config: Config,
}

fn now() -> Timestamp {
    examples::facts().now.timestamp()
}

fn name(text: &str) -> ImageName {
    text.parse().unwrap()
}

impl World {
    /// With the image "tools", and nothing built.
    fn new() -> Self {
        let offer = Offer { base_image: Some(BaseImage::given("base")), ..examples::offer() };
        let mut world = Self { offer, config: Config::example(&[]) };
        world.set("true", Bake::Auto);
        world
    }

    fn set(&mut self, script: &str, bake: Bake) {
        let (script, bake) = (Some(script.to_owned().try_into().unwrap()), Some(bake));
        let call = SetImage { name: name("tools"), script, bake, ..Default::default() };
        let image = plan_set(&self.config, &Caller::Person, None, call, now()).unwrap();
        self.config.images.insert(name("tools"), image);
    }

    fn under_bb(&mut self) -> &mut Self {
        self.config.bb_app = Some(BbApp { url: "http://bb".into(), sha256: "sum".into() });
        self
    }

    fn shelf(&self) -> Shelf<'_> {
        Shelf { offer: &self.offer, config: &self.config }
    }

    /// With boxes this many days ago.
    fn used(&mut self, image: &str, kind: &str, ago: &[i64]) -> &mut Slot {
        let uses: Vec<_> = ago.iter().map(|ago| now() - days(*ago)).collect();
        self.offer.slots.retain(|slot| (slot.image.as_str(), &*slot.kind) != (image, kind));
        self.offer.slots.push(Slot {
            host: self.offer.host.clone(),
            backend: self.offer.backend.clone(),
            image: name(image),
            kind: kind.to_owned(),
            since: uses[0],
            uses,
            build: None,
            last: None,
        });
        self.offer.slots.last_mut().unwrap()
    }

    /// As a build of it made this many days ago would be.
    fn built(&mut self, image: &str, ago: i64) -> &mut Build {
        let request = BuildRequest { image: name(image), ..Default::default() };
        let plan = self.shelf().plan(&request, "linux", &[]).unwrap();
        let snapshot = SnapshotId::random(&mut rand::rng());
        let sha256 = plan.r#box.layers.last().unwrap().script.sha256();
        let record = ImageRecord {
            contract: 1,
            build: snapshot.to_string(),
            built: now() - days(ago),
            base: plan.base,
            pins: plan.pins,
            layer: Some(LayerRecord { sha256, seconds: 1 }),
            ..Default::default()
        };
        let build = Build { snapshot, record, root: Some("base".to_owned()), ready_millis: 100 };
        self.used(image, "linux", &[ago]).build.insert(build)
    }

    fn due(&self) -> Option<String> {
        due_now(self.shelf(), now()).map(|(image, kind)| format!("{image} {kind}"))
    }

    fn rank(&self, image: &str) -> Option<u8> {
        refresh_rank(self.shelf(), &name(image), "linux", now())
    }

    fn finding(&self, image: &str) -> (CheckStatus, String) {
        let first =
            self.shelf().view((&name(image), "linux"), &[], false, now()).findings.remove(0);
        (first.status, first.detail)
    }

    fn scripts(&self, image: &str, kind: &str) -> Vec<String> {
        let recipe = self.shelf().recipe(&name(image), kind).unwrap();
        recipe.layers.into_iter().map(|layer| layer.of).collect()
    }
}

#[test]
fn two_boxes_in_fourteen_days_have_an_image_baked() {
    for (bake, ago, is_due) in [
        (Bake::Auto, &[0][..], false),
        (Bake::Auto, &[15, 0], false),
        (Bake::Auto, &[14, 0], true),
        (Bake::Never, &[0, 0], false),
        (Bake::Always, &[99], true),
    ] {
        let mut world = World::new();
        world.set("true", bake);
        world.used("tools", "linux", ago);
        assert_eq!(world.due().is_some(), is_due, "{bake} {ago:?}");
        world.offer.abilities.price = Some(Price { currency: "$".into(), daily_micros: None });
        assert_eq!((world.due(), world.rank("tools")), (None, None));
    }
}

#[test]
fn a_build_goes_after_thirty_days_unused_unless_it_is_always_kept() {
    for (bake, image, ago, goes) in [
        (Bake::Auto, "tools", 30, false),
        (Bake::Auto, "tools", 31, true),
        (Bake::Always, "tools", 31, false),
        (Bake::Auto, "standard", 31, false),
    ] {
        let mut world = World::new();
        world.set("true", bake);
        world.built(image, ago);
        assert_eq!(is_unwanted(world.shelf(), &world.offer.slots[0], now()), goes, "{image} {ago}");
    }
}

#[test]
fn another_script_or_another_base_ends_a_build_at_once() {
    let mut world = World::new();
    world.built("tools", 20);
    assert_eq!((world.scripts("tools", "linux").len(), world.due()), (0, None));
    world.set("false", Bake::Auto);
    assert_eq!(world.scripts("tools", "linux"), ["tools"]);
    assert_eq!(world.due().unwrap(), "tools linux");

    world.built("standard", 0);
    world.offer.base_image = Some(BaseImage::given("another"));
    assert!(world.shelf().recipe(&name("standard"), "linux").unwrap().source.is_none());
    assert!(world.offer.slots.iter().all(|slot| is_unwanted(world.shelf(), slot, now())));
}

#[test]
fn a_failure_is_tried_again_only_after_a_change_or_an_interruption() {
    let mut world = World::new();
    let fail = |world: &mut World, was_interrupted, minutes| {
        let inputs = world.shelf().inputs(&name("tools"), "linux").unwrap();
        let at = now() - SignedDuration::from_mins(minutes);
        let outcome = BuildOutcome { at, ..Default::default() };
        world.used("tools", "linux", &[0, 0]).last =
            Some(Attempt { inputs, was_interrupted, outcome });
        (world.due().is_some(), world.rank("tools").is_some())
    };
    assert_eq!(fail(&mut world, true, 9), (false, true));
    assert_eq!(fail(&mut world, true, 10), (true, true));
    assert_eq!(fail(&mut world, false, 10_000), (false, false));
    world.built("standard", 0);
    assert_eq!(world.due().unwrap(), "tools linux");
}

#[test]
fn only_our_own_base_gets_its_tools_unasked_and_a_layered_kind_follows_it() {
    let mut world = World::new();
    let layer = Some(KindLayer { on: "linux".into(), script: "true".into(), check: None });
    let abilities = &mut world.offer.abilities;
    abilities.kinds.insert(0, "linux-desktop".to_owned());
    abilities.by_kind.insert("linux-desktop".into(), KindAbilities { layer, ..Default::default() });
    assert_eq!(world.scripts("tools", "linux-desktop"), ["linux-desktop", "tools"]);
    assert_eq!((world.scripts("standard", "linux").len(), world.due()), (0, None));

    world.used("standard", "linux", &[0]);
    world.used("standard", "linux-desktop", &[0]);
    assert_eq!(world.due().unwrap(), "standard linux-desktop");
    world.offer.base_image.as_mut().unwrap().wants_first_build = true;
    let off = Config::example(&[("general.firstStandardBuild", "false")]);
    let usual = std::mem::replace(&mut world.config, off);
    assert_eq!(world.due().unwrap(), "standard linux-desktop");
    world.config = usual;
    assert_eq!(world.due().unwrap(), "standard linux");
    let lowest = world.built("standard", 0).clone();
    let recipe = world.shelf().recipe(&name("standard"), "linux-desktop").unwrap();
    assert_eq!(recipe.source, Some(&lowest));
    let built = world.shelf().recipe_to_build(&name("standard"), "linux-desktop", false).unwrap();
    assert_eq!((recipe.layers.len(), built.layers[0].of.as_str()), (1, "browser"));
}

#[test]
fn the_doctor_and_the_refresh_go_by_the_same_table() {
    use CheckStatus::{Fail, Ok, Warn};
    type Change = fn(&mut World);

    let table: [(&str, Change, Option<u8>, CheckStatus, &str); 12] = [
        ("standard", |it| it.built("standard", 0).record.contract = 0, Some(1), Fail, "contract 0"),
        ("standard", |it| _ = it.built("standard", 7), None, Ok, "built on 22 October"),
        ("standard", |it| _ = it.built("standard", 14), Some(2), Ok, "built on"),
        ("standard", |it| _ = it.built("standard", 15), Some(2), Warn, "15 days old"),
        ("standard", |it| _ = it.used("standard", "linux", &[15]), Some(2), Warn, "15 days old"),
        (
            "standard",
            |it| it.offer.base_image.as_mut().unwrap().record = BaseRecord::Missing,
            Some(2),
            Warn,
            "no record",
        ),
        ("tools", |it| it.built("tools", 0).record.base = None, Some(3), Warn, "older standard"),
        ("tools", |it| it.built("tools", 0).record.layer = None, Some(3), Warn, "present script"),
        ("tools", |it| _ = it.built("tools", 20), None, Ok, "built on"),
        ("standard", |it| _ = it.under_bb().built("standard", 0), Some(4), Warn, "host app"),
        (
            "standard",
            |it| it.under_bb().built("standard", 0).record.bb_app = Some("sum".into()),
            None,
            Ok,
            "built on",
        ),
        ("standard", |it| it.built("standard", 0).record.pins = None, Some(5), Warn, "other pins"),
    ];
    for (image, change, rank, status, words) in table {
        let mut world = World::new();
        world.used(image, "linux", &[0]);
        change(&mut world);
        let (found, detail) = world.finding(image);
        assert_eq!((world.rank(image), found), (rank, status), "{detail}");
        assert!(detail.contains(words), "{detail}");
    }
}

#[test]
fn a_build_needs_room_for_itself_and_the_doctor_says_so() {
    let mut world = World::new();
    world.built("standard", 8).record.size_gib = 10.0;
    let is_refused = |world: &World| world.finding("standard").1.contains("waits to be built");
    world.offer.room.used = Bytes::gib(75);
    assert!(!is_refused(&world));
    world.offer.abilities.forks_share_data = false;
    assert!(is_refused(&world));
}

#[test]
fn a_new_build_may_not_be_slower_or_lose_a_tool() {
    let mut old = World::new().built("standard", 0).clone();
    old.record.tools.insert("pi".into(), "0.10.0".into());
    let problems = |change: fn(&mut Build), pinned| {
        let mut new = old.clone();
        change(&mut new);
        fall_short(&new, &old, pinned).len()
    };
    assert_eq!(problems(|new| new.ready_millis += 5000, false), 0);
    assert_eq!(problems(|new| new.ready_millis += 5001, false), 1);
    let older = |new: &mut Build| _ = new.record.tools.insert("pi".into(), "0.9.0".into());
    assert_eq!([problems(older, false), problems(older, true)], [1, 0]);
    let lost = |new: &mut Build| new.record.missing_tools = std::mem::take(&mut new.record.tools);
    assert_eq!(problems(lost, true), 1);
}

#[test]
fn a_standard_spare_serves_an_image_only_until_that_is_baked() {
    let mut world = World::new();
    let mut spare = examples::facts().subject;
    spare.label.owner = Owner::Spare;
    let request = AcquireRequest { image: Some("tools".into()), ..Default::default() };
    let plan = |world: &World| {
        let (offers, boxes) = ([world.offer.clone()], [spare.clone()]);
        plan_acquire(&offers, &world.config, &boxes, &request).unwrap()
    };
    assert!(matches!(plan(&world), Plan::Claim(claim) if claim.r#box.layers.len() == 1));
    world.built("tools", 0);
    assert!(matches!(plan(&world), Plan::Acquire(plan) if plan.layers.is_empty()));
}

#[test]
fn the_nightly_run_comes_once_a_night_and_is_missed_after_eight_days() {
    let at = |time: &str| format!("2026-10-29T{time}[Europe/Oslo]").parse().unwrap();
    let last: jiff::ZonedDateTime = at("03:00");
    let yesterday = last.timestamp() - days(1);
    let is_time = |last, time| is_time_to_refresh(Some(last), &at(time));
    assert_eq!(
        ["02:59", "03:00", "05:59", "06:00"].map(|it| is_time(yesterday, it)),
        [false, true, true, false]
    );
    assert!(!is_time(last.timestamp(), "05:59"));

    let ago = |count| Some(now() - days(count));
    let warns =
        |last, first_use| nightly_finding(last, first_use, now()).status == CheckStatus::Warn;
    assert!(warns(None, ago(9)) && warns(ago(9), ago(99)));
    assert!(!warns(None, None) && !warns(None, ago(8)) && !warns(ago(8), ago(99)));
}
