//! How an image is behind, in the doctor's words.

use bb_box_protocol::api::{BuildRequest, BuildState, BuildView, CheckStatus, Finding};
use bb_box_protocol::model::{BaseRecord, IMAGE_CONTRACT, ImageName, ImageRecord};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::{Shelf, days};
use crate::records::BoxRecord;

/// A refresh rebuilds a standard image of this age. The doctor speaks at twice that.
const INTERVAL: SignedDuration = days(7);
const NIGHTLY_NOTICE: SignedDuration = days(8);
/// A controller that was down or asleep at 03:00 still refreshes in these hours.
const NIGHT: std::ops::Range<i8> = 3..6;

pub(super) enum Staleness {
    OldContract(u32),
    NoRecord,
    /// Only a build can tell what is in it.
    Unread,
    Old(SignedDuration),
    LacksTools {
        which: String,
        age: SignedDuration,
    },
    /// It should have a build, and has none that is current.
    Unbuilt,
    OnOlderStandard,
    OtherBbApp,
    OtherPins,
}

impl<'a> Shelf<'a> {
    /// Of what new boxes start from, if that is the image whole.
    fn record(self, image: &ImageName, kind: &str) -> Option<&'a ImageRecord> {
        let of_base = self.base_record().filter(|_| self.is_lowest(image, kind));
        self.current(image, kind).map(|build| &build.record).or(of_base)
    }

    pub(super) fn staleness(self, image: &ImageName, kind: &str, now: Timestamp) -> Vec<Staleness> {
        let mut found =
            Vec::from_iter(self.wants_build(image, kind, now).then_some(Staleness::Unbuilt));
        let is_lowest = self.is_lowest(image, kind);
        let Some(record) = self.record(image, kind) else {
            let base = self.offer.base_image.as_ref().map(|base| &base.record);
            // An image that cannot be read is at least as old as its first box.
            let age = self.slot(image, kind).map(|slot| now.duration_since(slot.since));
            found.extend(match base {
                _ if !is_lowest || self.offer.abilities.can_build(kind).is_err() => None,
                Some(BaseRecord::Missing) => Some(Staleness::NoRecord),
                _ => age.map(
                    |age| if age > INTERVAL { Staleness::Old(age) } else { Staleness::Unread },
                ),
            });
            return found;
        };
        let age = now.duration_since(record.built);
        if record.contract < IMAGE_CONTRACT {
            found.push(Staleness::OldContract(record.contract));
        }
        if is_lowest && age > INTERVAL {
            found.push(Staleness::Old(age));
        }
        let below = self.recipe_to_build(image, kind, false).ok();
        // What the level below lacks is said of that one.
        let under = below.as_ref().and_then(|below| below.source).map(|build| &build.record);
        let lacking: Vec<_> = (record.missing_tools.iter())
            .filter(|(tool, _)| under.is_none_or(|under| !under.missing_tools.contains_key(*tool)))
            .map(|(tool, why)| format!("{tool} ({why})"))
            .collect();
        if image.is_standard() && !lacking.is_empty() {
            found.push(Staleness::LacksTools { which: lacking.join(", "), age });
        }
        if self.current(image, kind).is_some() {
            if !is_lowest && below.is_some_and(|below| self.name_of_source(&below) != record.base) {
                found.push(Staleness::OnOlderStandard);
            }
            let servers = self.config.bb_app.as_ref().map(|app| &app.sha256);
            if is_lowest
                && servers.is_some_and(|servers| record.bb_app.as_ref() != Some(servers))
                && !record.missing_tools.contains_key("bb-app")
            {
                found.push(Staleness::OtherBbApp);
            }
            if record.pins != self.pins(image, kind) {
                found.push(Staleness::OtherPins);
            }
        }
        found
    }

    /// `boxes` are all that are not released, and `is_building` says that this one is being built.
    pub fn view(
        self,
        (image, kind): (&ImageName, &str),
        boxes: &[BoxRecord],
        is_building: bool,
        now: Timestamp,
    ) -> BuildView {
        let (record, staleness) = (self.record(image, kind), self.staleness(image, kind, now));
        let last = self.slot(image, kind).and_then(|slot| slot.last.as_ref());
        let failed = last.filter(|last| {
            !last.outcome.passed && self.inputs(image, kind).is_ok_and(|now| now == last.inputs)
        });
        let is_baked = self.current(image, kind).is_some();
        let mut view = BuildView {
            image: image.clone(),
            kind: kind.to_owned(),
            host: self.offer.host.clone(),
            backend: self.offer.backend.clone(),
            state: match is_baked {
                _ if is_building => BuildState::Building,
                _ if failed.is_some() => BuildState::Failed,
                true if staleness.is_empty() => BuildState::Ready,
                true => BuildState::Stale,
                false if self.is_lowest(image, kind) => BuildState::Base,
                false => BuildState::AtStart,
            },
            not_baked: self.not_baked(image, kind),
            record: record.cloned(),
            findings: Vec::new(),
            last: last.map(|last| last.outcome.clone()),
        };
        let title = view.title();
        let rebuild = format!("`bb-box images build {}/{image} --kind {kind}`", view.backend);
        let warn = |detail: String, fix: String| {
            Finding::warn("images", "Images", format!("{title} {detail}."), fix)
        };
        let mut findings: Vec<_> = (staleness.iter().filter(|_| !is_building))
            .filter_map(|staleness| {
                let detail = describe(staleness, image)?;
                let finding = warn(detail, format!("Run `bb-box images refresh`, or {rebuild}."));
                Some(match staleness {
                    Staleness::OldContract(_) => Finding { status: CheckStatus::Fail, ..finding },
                    _ => finding,
                })
            })
            .collect();
        if let Some(failed) = failed.filter(|_| !is_building) {
            findings.push(warn(
                format!("failed to build: {}", failed.outcome.problem.as_deref().unwrap_or_default()),
                format!("Read its output with `bb-box images list --output`, mend the cause, and run {rebuild}."),
            ));
        }
        let request = BuildRequest { image: image.clone(), ..Default::default() };
        if !is_building
            && super::refresh_rank(self, image, kind, now).is_some()
            && let Err(refusal) = self.plan(&request, kind, boxes)
        {
            findings.push(warn(format!("waits to be built, as {refusal}"), refusal.next));
        }
        if findings.is_empty() {
            let detail = match record {
                _ if is_building => "is being built".to_owned(),
                Some(record) => format!("was built on {}", record.built.strftime("%-d %B %Y")),
                None if view.state == BuildState::Base => "is the backend's own".to_owned(),
                None => "runs its script in each new box".to_owned(),
            };
            findings.push(Finding::ok("images", "Images", format!("{title} {detail}.")));
        }
        findings.iter_mut().for_each(|finding| finding.host = Some(view.host.clone()));
        view.findings = findings;
        view
    }
}

/// `None` if it is not yet worth a word.
fn describe(staleness: &Staleness, image: &ImageName) -> Option<String> {
    Some(match staleness {
        Staleness::OldContract(found) => format!(
            "keeps contract {found}, and BB Box needs {IMAGE_CONTRACT}, so its boxes may not work"
        ),
        Staleness::NoRecord => "has no record, so nothing can be said of it".to_owned(),
        Staleness::Unread => return None,
        Staleness::Old(age) if *age <= INTERVAL * 2 => return None,
        Staleness::Old(age) => {
            format!("is {} days old, so its tools and packages are behind", age.as_hours() / 24)
        }
        Staleness::LacksTools { which, .. } => format!("lacks {which}"),
        Staleness::Unbuilt if image.is_standard() => return None,
        Staleness::Unbuilt => "has no build of its present script".to_owned(),
        Staleness::OnOlderStandard => "is on an older standard build".to_owned(),
        Staleness::OtherBbApp => {
            "does not have this BB's host app, so each box downloads it as it enrols".to_owned()
        }
        Staleness::OtherPins => "was built with other pins than this BB Box's".to_owned(),
    })
}

/// `first_use` is that of any image. Until then there is nothing to refresh.
pub fn nightly_finding(
    last: Option<Timestamp>,
    first_use: Option<Timestamp>,
    now: Timestamp,
) -> Finding {
    let (id, name) = ("nightly-rebuilds", "Nightly rebuilds");
    let detail = last.map_or("Images have never been refreshed.".to_owned(), |last| {
        format!("Images were last refreshed on {}.", last.strftime("%-d %B %Y"))
    });
    let fix = "Run `bb-box option set general.nightlyImages=true`, or have a timer, such as bb-box-images.timer, run `bb-box images refresh`.";
    match last.max(first_use).is_some_and(|since| now.duration_since(since) > NIGHTLY_NOTICE) {
        true => Finding::warn(id, name, detail, fix),
        false => Finding::ok(id, name, detail),
    }
}

pub fn is_time_to_refresh(last: Option<Timestamp>, now: &ZonedDateTime) -> bool {
    let is_tonights = |last| now.timestamp().duration_since(last) < SignedDuration::from_hours(4);
    NIGHT.contains(&now.hour()) && !last.is_some_and(is_tonights)
}
