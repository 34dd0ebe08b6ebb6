//! Where a new box goes, and what it is.

use bb_box_protocol::api::{AcquireRequest, NewBoxPlan};
use bb_box_protocol::model::{BoxName, Bytes, Failure, Printable};

use super::{Offer, room, size};
use crate::config::Config;

const DEFAULT_KIND: &str = "linux";
const STANDARD_IMAGE: &str = "standard";

/// The first offer that can take the box wins. If none can, the first one's reason is given.
pub fn plan_acquire(
    offers: &[Offer],
    config: &Config,
    name_is_taken: bool,
    request: &AcquireRequest,
) -> Result<NewBoxPlan, Failure> {
    require_free(request.name.as_ref(), name_is_taken)?;
    if let Some(image) = request.image.as_deref().filter(|image| *image != STANDARD_IMAGE) {
        return Err(Failure::not_found(
            format!("there is no image \"{}\"", Printable(image)),
            "Leave out --image to use the standard one.",
        ));
    }
    let kind = request.kind.as_deref().unwrap_or(DEFAULT_KIND);
    let plan_on = |offer: &Offer| {
        let size = size::resolve(&request.size, size::default_on(offer), offer)?;
        room::require(offer, config, Bytes(0))?;
        let (host, backend) = (offer.host.clone(), offer.backend.clone());
        Ok(NewBoxPlan {
            name: request.name.clone(),
            thread: request.thread.clone(),
            kind: kind.to_owned(),
            size,
            host,
            backend,
        })
    };
    let fits = |offer: &&Offer| {
        offer.abilities.kinds.iter().any(|offered| offered == kind)
            && request.host.as_ref().is_none_or(|host| *host == offer.host)
            && request.backend.as_ref().is_none_or(|backend| *backend == offer.backend)
    };
    offers
        .iter()
        .filter(fits)
        .map(plan_on)
        .min_by_key(Result::is_err)
        .unwrap_or_else(|| Err(nothing_offers(offers, kind)))
}

fn nothing_offers(offers: &[Offer], kind: &str) -> Failure {
    if offers.is_empty() {
        return Failure::later(
            "no host's agent answers",
            "Start it with `bb-box up`, then try again.",
        );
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

pub fn require_free(name: Option<&BoxName>, is_taken: bool) -> Result<(), Failure> {
    match name.filter(|_| is_taken) {
        Some(name) => Err(Failure::refused(
            format!("there is already a box named {name}"),
            "Choose another name, or leave it out to have one made up.",
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples;

    #[test]
    fn a_box_goes_to_the_first_offer_with_room() {
        let (mut full, mut roomy) = (examples::offer(), examples::offer());
        full.room.used = full.room.capacity;
        roomy.host = "roomy".parse().unwrap();
        let plan = |offers: &[Offer]| {
            plan_acquire(offers, &Config::default(), false, &AcquireRequest::default())
        };

        assert_eq!(plan(&[full.clone(), roomy]).unwrap().host.as_str(), "roomy");
        assert!(plan(&[full]).unwrap_err().message.contains("100% full"));
        assert_eq!(plan(&[]).unwrap_err().exit_status(), 75);
    }
}
