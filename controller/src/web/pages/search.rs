//! Finds, filters and sorts snapshots for the Snapshots tab.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bb_box_protocol::api::{BoxState, SnapshotState};
use bb_box_protocol::model::{BackendId, HostName, Price, Taker};

use crate::hosts::Host;
use crate::records::{BoxRecord, Mirror, SnapshotRecord};
use crate::rules;
use crate::web::Visit;

const SOON_DAYS: u32 = 7;

pub const SORTS: [(&str, &str); 5] = [
    ("newest", "Newest"),
    ("oldest", "Oldest"),
    ("largest", "Largest"),
    ("price", "Price"),
    ("box", "Box name"),
];

/// The key in the query, its value, and the filter's name. Filters with one key exclude each other.
pub type Filter<'a> = (&'a str, &'a str, &'a str);

type Test = fn(&Entry) -> bool;

const FILTERS: [(Filter, Test); 7] = [
    (("holds", "disk", "Disk only"), |entry| !entry.snapshot.label.memory),
    (("holds", "memory", "With memory"), |entry| entry.snapshot.label.memory),
    (("by", "you", "By you"), |entry| entry.snapshot.label.taker == Taker::Person),
    (("by", "agents", "By agents"), |entry| entry.snapshot.label.taker != Taker::Person),
    (("kept", "1", "Kept"), |entry| entry.snapshot.label.kept_until.is_some()),
    (("undo", "1", "Undos"), |entry| entry.snapshot.label.undo),
    (("ending", "1", "Ending within 7 days"), |entry| entry.ends_soon),
];

pub struct Entry<'a> {
    pub snapshot: &'a SnapshotRecord,
    pub source: &'a BoxRecord,
    pub state: SnapshotState,
    pub ends_soon: bool,
    pub price: Option<&'a Price>,
}

/// The backends that answer now, with what each charges.
pub type Prices = BTreeMap<HostName, BTreeMap<BackendId, Option<Price>>>;

pub fn prices(visit: &Visit) -> Prices {
    let of_host =
        |host: &Host| host.backends().into_iter().map(|(id, able)| (id, able.price)).collect();
    visit.controller.hosts.all().iter().map(|host| (host.name.clone(), of_host(host))).collect()
}

pub fn entries<'a>(visit: &Visit, mirror: &'a Mirror, prices: &'a Prices) -> Vec<Entry<'a>> {
    let soon = rules::days_after(rules::utc_day(visit.now.timestamp()), SOON_DAYS);
    let entry = |snapshot: &'a SnapshotRecord| {
        let source = mirror.boxes.get(snapshot.label.source.id.as_str())?;
        let backend = prices.get(&source.host).and_then(|backends| backends.get(&source.backend));
        Some(Entry {
            snapshot,
            source,
            state: snapshot.state_if(backend.is_some()),
            ends_soon: snapshot.label.kept_until.is_some_and(|last| last <= soon),
            price: backend.and_then(Option::as_ref),
        })
    };
    mirror.snapshots.values().filter_map(|snapshot| entry(snapshot)).collect()
}

impl Entry<'_> {
    pub fn is_found(&self) -> bool {
        self.source.state == BoxState::Released && self.snapshot.label.kept_until.is_none()
    }

    fn mentions(&self, words: &[String]) -> bool {
        let (label, source) = (&self.snapshot.label, &self.source.label);
        let texts = [
            label.name.as_str(),
            label.note.as_ref().map_or("", |note| note.as_str()),
            source.name.as_str(),
            source.owner.thread().map_or("", |thread| thread.as_str()),
            label.id.as_str(),
        ];
        let text = texts.join("\n").to_lowercase();
        words.iter().all(|word| text.contains(word))
    }

    fn passes(&self, (key, value, _): Filter) -> bool {
        match FILTERS
            .iter()
            .find(|((other_key, other_value, _), _)| (*other_key, *other_value) == (key, value))
        {
            Some((_, passes)) => passes(self),
            None => self.source.host.as_str() == value,
        }
    }
}

pub struct Found<'a> {
    pub entries: Vec<&'a Entry<'a>>,
    /// Each filter, whether it is on, and how many it leaves together with the others.
    pub filters: Vec<(Filter<'a>, bool, usize)>,
}

pub fn search<'a>(visit: &Visit, all: &'a [Entry<'a>]) -> Found<'a> {
    let query = &visit.query;
    let words: Vec<_> =
        query.get("q").unwrap_or_default().split_whitespace().map(str::to_lowercase).collect();
    let matching: Vec<_> =
        all.iter().filter(|entry| words.is_empty() || entry.mentions(&words)).collect();

    let hosts: BTreeSet<_> = all.iter().map(|entry| entry.source.host.as_str()).collect();
    let filters: Vec<Filter> = hosts
        .into_iter()
        .map(|host| ("host", host, host))
        .chain(FILTERS.map(|(filter, _)| filter))
        .collect();
    let chosen: Vec<_> =
        filters.iter().copied().filter(|(key, value, _)| query.get(key) == Some(value)).collect();
    let passing = |leaving_out: &str| -> Vec<&Entry> {
        let applied = || chosen.iter().filter(|(key, ..)| *key != leaving_out);
        matching
            .iter()
            .copied()
            .filter(|entry| applied().all(|filter| entry.passes(*filter)))
            .collect()
    };
    let mut counted = Vec::new();
    for group in filters.chunk_by(|one, other| one.0 == other.0) {
        let others = passing(group.first().map_or("", |(key, ..)| key));
        let count = |filter: &Filter| others.iter().filter(|entry| entry.passes(*filter)).count();
        counted
            .extend(group.iter().map(|filter| (*filter, chosen.contains(filter), count(filter))));
    }

    let mut entries = passing("");
    entries.sort_by_cached_key(|entry| Reverse(entry.snapshot.label.taken_at));
    match query.get("sort") {
        Some("oldest") => entries.reverse(),
        Some("largest") => entries.sort_by_cached_key(|entry| Reverse(entry.snapshot.size)),
        Some("price") => {
            entries.sort_by_cached_key(|entry| Reverse(entry.price.map(|price| price.daily_micros)))
        }
        Some("box") => {
            entries.sort_by_cached_key(|entry| (&entry.source.label.name, entry.source.id()))
        }
        _ => {}
    }
    Found { entries, filters: counted }
}
