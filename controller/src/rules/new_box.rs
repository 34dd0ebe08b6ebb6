//! Where a new box goes, and what it is.

use std::cmp::Reverse;
use std::collections::HashMap;

use bb_box_protocol::api::{AcquireRequest, BoxState, ClaimPlan, NewBoxPlan, Plan};
use bb_box_protocol::model::{BoxName, Bytes, Failure, HostName, Owner, Printable};

use super::images::{self, Shelf};
use super::{Offer, room, size};
use crate::config::{
    BACKEND_BOXES, BACKEND_ENABLED, BOXES_PER_THREAD, Config, DEFAULT_KIND, KIND_ENABLED,
};
use crate::records::BoxRecord;

/// Of the offers that can take the box, one with a build of its image wins, then a spare, then what is free of charge, then the least
/// loaded host, and then the first. If none can, the reason is that of the one that would have won.
/// `boxes` are all that are not released.
pub fn plan_acquire(
    offers: &[Offer],
    config: &Config,
    boxes: &[BoxRecord],
    request: &AcquireRequest,
) -> Result<Plan, Failure> {
    let owner = if request.spare { Owner::Spare } else { request.thread.clone().into() };
    require_allowed_for(&owner, request.name.as_ref(), config, boxes)?;
    let (image, kind) = images::choose(config, request)?;
    let mut by_host = HashMap::<_, Vec<_>>::new();
    boxes.iter().for_each(|record| by_host.entry(&record.host).or_default().push(record));
    let on_host = |offer: &Offer| by_host.get(&offer.host).into_iter().flatten().copied();
    let plan_on = |offer: &Offer| {
        require_not_draining(offer)?;
        let base = config.preset(&kind, request.size.preset).within(offer.abilities.largest);
        let size = size::resolve(&request.size, base, offer, config, &kind)?;
        let (host, backend) = (offer.host.clone(), offer.backend.clone());
        let recipe = Shelf { offer, config }.recipe(&image, &kind)?;
        let mut plan = NewBoxPlan {
            name: request.name.clone(),
            thread: request.thread.clone(),
            kind: kind.clone(),
            size,
            host,
            backend,
            image: recipe.label(&image),
            layers: recipe.layers,
        };
        let spares = on_host(offer).filter(|spare| !request.spare && can_stand_for(spare, &plan));
        match spares.max_by_key(|spare| (spare.label.image == plan.image, Reverse(spare.since))) {
            Some(spare) => {
                if spare.label.image == plan.image {
                    plan.layers.clear();
                }
                require_open(offer, config, &kind)
                    .map(|()| Plan::Claim(ClaimPlan { spare: spare.id().clone(), r#box: plan }))
            }
            None => require_place(offer, config, &kind, on_host(offer), Bytes(0))
                .map(|()| Plan::Acquire(plan)),
        }
    };
    let rank = |(offer, plan): &(&Offer, Result<Plan, Failure>)| {
        let is_claim = matches!(plan, Ok(Plan::Claim(_)));
        let is_priced = offer.abilities.price.is_some();
        let runs_script = matches!(plan, Ok(Plan::Acquire(plan) | Plan::Claim(ClaimPlan { r#box: plan, .. })) if !plan.layers.is_empty());
        (
            plan.is_err(),
            offer.draining,
            runs_script,
            !is_claim,
            is_priced,
            load(&offer.host, offers, on_host(offer)),
        )
    };
    let best = offers
        .iter()
        .filter(|offer| fits(offer, &kind, request))
        .map(|offer| (offer, plan_on(offer)))
        .min_by_key(rank);
    best.map_or_else(|| Err(nothing_offers(offers, &kind)), |(_, plan)| plan)
}

pub fn kind_of(request: &AcquireRequest, config: &Config) -> String {
    request.kind.clone().unwrap_or_else(|| config.get(&DEFAULT_KIND, ""))
}

/// Whether the offer is of the kind, and where the request asks.
pub fn fits(offer: &Offer, kind: &str, request: &AcquireRequest) -> bool {
    offer.abilities.kinds.iter().any(|offered| offered == kind)
        && request.host.as_ref().is_none_or(|host| *host == offer.host)
        && request.backend.as_ref().is_none_or(|backend| *backend == offer.backend)
}

/// The memory that a host's running boxes may use, in thousandths of its largest box's.
fn load<'a>(host: &HostName, offers: &[Offer], its: impl Iterator<Item = &'a BoxRecord>) -> u64 {
    let runs = |record: &&BoxRecord| !matches!(record.state, BoxState::Stopped | BoxState::Gone);
    let used: u64 = its.filter(runs).map(|record| u64::from(record.label.size.memory_mib)).sum();
    let own = offers.iter().filter(|offer| offer.host == *host);
    let most = own.map(|offer| offer.abilities.largest.memory_mib).max().unwrap_or(0);
    used * 1000 / u64::from(most.max(1))
}

pub fn require_not_draining(offer: &Offer) -> Result<(), Failure> {
    let draining = || {
        Failure::refused(
            format!("the host {} is draining", offer.host),
            format!("Use another host, or run `bb-box host drain {} --undo`.", offer.host),
        )
    };
    (!offer.draining).then_some(()).ok_or_else(draining)
}

/// A spare of the image itself, or an untouched one of the disk that its scripts run on.
fn can_stand_for(spare: &BoxRecord, plan: &NewBoxPlan) -> bool {
    let label = &spare.label;
    let (has, wanted) =
        (label.image.clone().unwrap_or_default(), plan.image.clone().unwrap_or_default());
    label.owner == Owner::Spare
        && (has == wanted || !has.at_start && has.build == wanted.build)
        && spare.state == BoxState::Ready
        && (&spare.host, &spare.backend, &label.kind, label.size)
            == (&plan.host, &plan.backend, &plan.kind, plan.size)
}

pub fn no_host() -> Failure {
    Failure::later("no host's agent answers", "Start it with `bb-box up`, then try again.")
}

pub fn nothing_offers(offers: &[Offer], kind: &str) -> Failure {
    if offers.is_empty() {
        return no_host();
    }
    let describe = |offer: &Offer| {
        format!(
            "{} (--on {} --host {})",
            offer.abilities.kinds.join(", "),
            offer.backend,
            offer.host
        )
    };
    Failure::refused(
        format!("nothing offers a box of the kind \"{}\" where you asked", Printable(kind)),
        format!("Choose from: {}.", offers.iter().map(describe).collect::<Vec<_>>().join("; ")),
    )
}

/// Whether the owner may have one more box, of this name.
pub fn require_allowed_for(
    owner: &Owner,
    name: Option<&BoxName>,
    config: &Config,
    boxes: &[BoxRecord],
) -> Result<(), Failure> {
    let own: Vec<_> = boxes.iter().filter(|record| record.label.owner == *owner).collect();
    if let Some(name) = name.filter(|name| own.iter().any(|record| record.label.name == **name)) {
        return Err(Failure::refused(
            format!("there is already a box named {name}"),
            "Choose another name, or leave it out to have one made up.",
        ));
    }
    let limit = config.number(&BOXES_PER_THREAD) as usize;
    match owner.thread().filter(|_| limit > 0 && own.len() >= limit) {
        Some(thread) => Err(Failure::refused(
            format!("the thread {thread} has {} boxes, and its limit is {limit}", own.len()),
            "Release one, or raise general.boxesPerThread with `bb-box option set`.",
        )),
        None => Ok(()),
    }
}

/// Whether the configuration lets this backend make boxes of this kind.
pub fn require_open(offer: &Offer, config: &Config, kind: &str) -> Result<(), Failure> {
    let backend = &offer.backend;
    super::require_configured(offer, config)?;
    if !config.get::<bool>(&BACKEND_ENABLED, backend.as_str())
        || !config.get_on::<bool>(&BACKEND_ENABLED, backend, &offer.host)
    {
        return Err(Failure::refused(
            format!("the backend {backend} is off"),
            format!("Turn it on with `bb-box backend set {backend} --on`."),
        ));
    }
    if !config.get::<bool>(&KIND_ENABLED, kind) {
        return Err(Failure::refused(
            format!("the kind {kind} is off"),
            format!("Turn it on with `bb-box kind set {kind} --on`."),
        ));
    }
    Ok(())
}

/// Whether the offer can take one more box, whose disk takes `adding` at once.
pub fn require_place<'a>(
    offer: &Offer,
    config: &Config,
    kind: &str,
    boxes: impl IntoIterator<Item = &'a BoxRecord>,
    adding: Bytes,
) -> Result<(), Failure> {
    require_open(offer, config, kind)?;
    let limit: usize = config.get_on(&BACKEND_BOXES, &offer.backend, &offer.host);
    if limit > 0
        && boxes
            .into_iter()
            .filter(|record| record.host == offer.host && record.backend == offer.backend)
            .count()
            >= limit
    {
        return Err(Failure::later(
            format!(
                "the backend {} holds its limit of {limit} boxes on the host {}",
                offer.backend, offer.host
            ),
            format!(
                "Release one, or raise the limit with `bb-box backend set {} --field boxes=<n>`.",
                offer.backend
            ),
        ));
    }
    room::require_memory(offer, config)?;
    room::require(offer, config, adding)
}

#[cfg(test)]
mod tests {
    use bb_box_protocol::api::SizeRequest;

    use super::*;
    use crate::rules::examples;

    #[test]
    fn a_box_goes_to_the_first_offer_with_room() {
        let (mut full, mut roomy) = (examples::offer(), examples::offer());
        full.room.used = full.room.capacity;
        roomy.host = "roomy".parse().unwrap();
        let plan = |offers: &[Offer]| {
            plan_acquire(offers, &Config::default(), &[], &AcquireRequest::default())
        };

        assert!(
            matches!(plan(&[full.clone(), roomy]), Ok(Plan::Acquire(plan)) if plan.host.as_str() == "roomy")
        );
        assert!(plan(&[full]).unwrap_err().message.contains("100% full"));
        assert_eq!(plan(&[]).unwrap_err().exit_status(), 75);
    }

    #[test]
    fn a_box_goes_to_the_least_loaded_host_that_takes_boxes() {
        let offer = |name: &str| Offer { host: name.parse().unwrap(), ..examples::offer() };
        let placed = |offers: &[Offer], state| {
            let boxes = [BoxRecord { state, ..examples::facts().subject }];
            match plan_acquire(offers, &Config::default(), &boxes, &AcquireRequest::default()) {
                Ok(Plan::Acquire(plan)) => plan.host.to_string(),
                other => format!("{other:?}"),
            }
        };
        assert_eq!(placed(&[offer("local"), offer("idle")], BoxState::Ready), "idle");
        assert_eq!(placed(&[offer("local"), offer("idle")], BoxState::Stopped), "local");
        let draining = Offer { draining: true, ..offer("idle") };
        assert_eq!(placed(&[draining, offer("local")], BoxState::Ready), "local");
    }

    #[test]
    fn only_a_ready_spare_of_the_right_size_is_claimed() {
        let claims = |owner, state, cores| {
            let mut spare = examples::facts().subject;
            (spare.label.owner, spare.state) = (owner, state);
            let request = AcquireRequest {
                size: SizeRequest { cores, ..Default::default() },
                ..Default::default()
            };
            matches!(
                plan_acquire(&[examples::offer()], &Config::default(), &[spare], &request),
                Ok(Plan::Claim(_))
            )
        };
        assert!(claims(Owner::Spare, BoxState::Ready, None));
        assert!(!claims(Owner::Spare, BoxState::Ready, Some(1)));
        assert!(!claims(Owner::Spare, BoxState::Acquiring, None));
        assert!(!claims(Owner::Person, BoxState::Ready, None));
    }

    #[test]
    fn the_configuration_can_refuse_a_box() {
        let mut held = examples::facts().subject;
        held.label.owner = Owner::Thread("work".parse().unwrap());
        let request =
            AcquireRequest { thread: held.label.owner.thread().cloned(), ..Default::default() };
        for (key, value, words) in [
            ("general.boxesPerThread", "1", "its limit is 1"),
            ("backends.local.fields.boxes", "1", "its limit of 1 boxes"),
            ("backends.local.enabled", "false", "is off"),
        ] {
            let refusal = plan_acquire(
                &[examples::offer()],
                &Config::example(&[(key, value)]),
                &[held.clone()],
                &request,
            );
            assert!(refusal.unwrap_err().message.contains(words), "{key}");
        }
    }
}
