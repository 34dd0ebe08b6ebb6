//! Who may read inside a snapshot or put its files back, and where one may be brought.

use bb_box_protocol::api::{
    BoxState, Change, Destination, LOCAL_HOST, PutBackPlan, PutBackRequest, TakeRequest,
};
use bb_box_protocol::export::Manifest;
use bb_box_protocol::model::{
    BoxName, Bytes, DiskPath, Failure, HostName, Printable, SnapshotName,
};

use jiff::{SignedDuration, Timestamp};

use super::{Facts, Offer, agent, fork, names, new_box, require_configured, room, take, threads};
use crate::config::Config;
use crate::records::{BoxRecord, SnapshotRecord};

pub fn require_readable(offer: &Offer) -> Result<(), Failure> {
    offer.abilities.contents.clone().map_err(|why| {
        Failure::refused(
            format!("BB Box cannot read or write inside the snapshots of {}: {why}", offer.backend),
            "Fork the snapshot, and use `bb-box run` and `bb-box copy` on the fork.",
        )
    })
}

/// A snapshot is read as root, so an agent reads only what it could fork or restore.
pub fn readable<'a>(facts: &'a Facts, wanted: &str) -> Result<&'a SnapshotRecord, Failure> {
    require_configured(&facts.offer, &facts.config)?;
    agent::require_owner(&facts.caller, &facts.subject)?;
    let snapshot = facts.ready_snapshot(wanted)?;
    if facts.caller.thread().is_some() {
        let why = match snapshot.label.kept_until {
            Some(_) => Some(format!("\"{}\" is kept, so it is the person's", snapshot.label.name)),
            None if facts.subject.in_bb.threads.is_empty() => None,
            None => Some(format!(
                "threads run on {}, and its snapshots hold their work",
                facts.subject.label.name
            )),
        };
        why.map_or(Ok(()), |why| Err(Failure::refused(why, "Ask the person.")))?;
        threads::require_fresh_report(facts)?;
    }
    require_readable(&facts.offer).map(|()| snapshot)
}

pub fn require_present(record: &BoxRecord) -> Result<(), Failure> {
    super::require_guest(record).map_err(|failure| Failure {
        next: "Name a second snapshot to compare with.".to_owned(),
        ..failure
    })
}

pub fn plan_put_back(facts: &Facts, request: &PutBackRequest) -> Result<PutBackPlan, Failure> {
    let (subject, path) = (&facts.subject, request.path.clone());
    super::require_guest(subject).map_err(|failure| Failure {
        next: "Copy the files out with --to instead.".to_owned(),
        ..failure
    })?;
    let snapshot = readable(facts, &request.snapshot)?;
    if path == DiskPath::default() {
        return Err(Failure::refused(
            "all of a disk cannot be put back while its box goes on",
            "Use `bb-box snapshot restore`.",
        ));
    }
    let checkpoint = TakeRequest { checkpoint: true, ..Default::default() };
    let replaces = take::plan_take_sparing(facts, &checkpoint, Some(snapshot.id()))
        .map_err(|failure| failure.during("no way back can be saved"))?
        .replaces;
    if agent::needs_yes(&facts.caller, &facts.config) {
        let quoted = path.to_string().replace('\'', r"'\''");
        return Err(Failure {
            next: format!(
                "Ask the person to run: bb-box snapshot get {} {} '{quoted}' --in-place",
                subject.argument(),
                snapshot.id()
            ),
            ..agent::no_yes(subject, snapshot.id())
        });
    }
    Ok(PutBackPlan { box_id: subject.id().clone(), snapshot: snapshot.brief(), path, replaces })
}

pub fn checkpoint_name(facts: &Facts) -> Result<SnapshotName, Failure> {
    Ok(names::unique_among(
        facts.now.strftime("before the put-back at %H:%M").to_string().parse()?,
        &facts.snapshots,
    ))
}

pub fn movable<'a>(
    facts: &'a Facts,
    wanted: &str,
    to: &Destination,
) -> Result<&'a SnapshotRecord, Failure> {
    let snapshot = readable(facts, wanted)?;
    agent::allow_change(facts, &Change::Delete { snapshot: snapshot.id().to_string() })?;
    if to.host.as_ref().is_none_or(|host| *host == facts.subject.host) {
        let message =
            format!("a move needs another host than {}, where the snapshot is", facts.subject.host);
        return Err(Failure::usage(message, "Choose one from `bb-box host list`."));
    }
    fork::require_fork_safe(facts, snapshot).map_err(|failure| {
        failure.during("away from its box, a snapshot is only of use to fork")
    })?;
    Ok(snapshot)
}

/// What an agent brings is forked and deleted at once. Only a crash leaves it for longer.
pub fn is_left_by_agent(snapshot: &SnapshotRecord, now: Timestamp) -> bool {
    let label = &snapshot.label;
    let is_old = now.duration_since(label.source.created_at) > SignedDuration::from_hours(24);
    label.was_brought() && room::gives_way(snapshot) && is_old
}

/// The first offer that can take a snapshot which needs `adding`, and the most that it may then take.
pub fn place<'a>(
    offers: &'a [Offer],
    config: &Config,
    manifest: &Manifest,
    adding: Bytes,
) -> Result<(&'a Offer, Bytes), Failure> {
    let judge = |offer: &'a Offer| {
        require_readable(offer).map_err(|failure| Failure {
            next: "Choose another host or backend.".to_owned(),
            ..failure
        })?;
        let (host, size) = (&offer.host, manifest.size);
        let why = if offer.draining {
            "it is being drained".to_owned()
        } else if !offer.abilities.kinds.contains(&manifest.kind) {
            format!("it has no kind \"{:.40}\"", Printable(&manifest.kind).to_string())
        } else if size.cores == 0 || size.memory_mib == 0 || size.disk_gib == 0 {
            format!("no box has {size}")
        } else {
            new_box::require_open(offer, config, &manifest.kind)?;
            return room::require(offer, config, adding)
                .map(|()| (offer, room::left(offer, config)));
        };
        Err(Failure::refused(
            format!("the host {host} cannot take the snapshot: {why}"),
            "Choose another with --host.",
        ))
    };
    let mut ranked: Vec<_> = offers.iter().collect();
    ranked.sort_by_key(|offer| {
        (offer.abilities.contents.is_err(), offer.host.as_str() != LOCAL_HOST)
    });
    let judged = ranked
        .into_iter()
        .map(judge)
        .reduce(|first, next| if first.is_ok() { first } else { next.or(first) });
    judged.unwrap_or_else(|| Err(new_box::no_host()))
}

/// A name for the box of a snapshot that was brought. A live box's would hide it, and be hidden in turn.
pub fn name_for(
    wanted: Option<BoxName>,
    source: &BoxName,
    moved_to: Option<&HostName>,
    namesakes: impl Fn(&BoxName) -> anyhow::Result<Vec<BoxRecord>>,
) -> anyhow::Result<BoxName> {
    if let Some(name) = wanted {
        if namesakes(&name)?.iter().any(|other| other.state != BoxState::Released) {
            return Err(Failure::refused(
                format!("you have a box called {name}"),
                "Choose another name.",
            )
            .into());
        }
        return Ok(name);
    }
    let stem = moved_to.map_or(format!("{:.20}-import", source.as_str()), |host| {
        format!("{:.14}-on-{:.10}", source.as_str(), host.as_str())
    });
    let stem = stem.trim_end_matches('-');
    let mut name = stem.parse()?;
    for number in 2.. {
        if namesakes(&name)?.is_empty() {
            break;
        }
        name = format!("{stem}-{number}").parse()?;
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{facts, snapshot};

    #[test]
    fn a_backend_that_cannot_be_read_says_why() {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("clean")];
        let path = DiskPath::new("/etc");
        let request = PutBackRequest { snapshot: "clean".to_owned(), path };
        assert!(plan_put_back(&facts, &request).is_ok());

        facts.offer.abilities.contents = Err("they are sealed".to_owned());
        assert!(readable(&facts, "clean").unwrap_err().message.ends_with(": they are sealed"));
        assert!(plan_put_back(&facts, &request).is_err());
    }
}
