//! Keeps as many spares as the configuration asks for.

use bb_box_protocol::api::{AcquireRequest, BoxState};
use bb_box_protocol::model::{BoxId, ImageName};

use crate::config::{Config, SPARES};
use crate::records::BoxRecord;
use crate::rules::images::Shelf;
use crate::rules::{self, Offer};

/// Returns this offer's spares that must go, and the ones to make on it. `spares` are every host's.
pub fn adjust(
    offer: &Offer,
    config: &Config,
    spares: &[BoxRecord],
) -> (Vec<BoxId>, Vec<AcquireRequest>) {
    let shelf = Shelf { offer, config };
    let is_here = |spare: &BoxRecord| spare.host == offer.host && spare.backend == offer.backend;
    let (mut kept, mut missing) = (Vec::new(), Vec::new());
    for kind in &offer.abilities.kinds {
        if offer.draining || rules::require_open(offer, config, kind).is_err() {
            continue;
        }
        let baked = config.images.iter().filter(|(name, _)| shelf.current(name, kind).is_some());
        let baked = baked.map(|(name, image)| (name.clone(), image.spares as usize));
        for (name, wanted) in baked.chain([(ImageName::standard(), config.get(&SPARES, kind))]) {
            let image = shelf.recipe(&name, kind).ok().and_then(|recipe| recipe.label(&name));
            let size = rules::default_size(offer, config, kind);
            let is_good = |spare: &&BoxRecord| {
                let label = &spare.label;
                matches!(spare.state, BoxState::Acquiring | BoxState::Starting | BoxState::Ready)
                    && (&label.kind, &label.image.clone().unwrap_or_default().name) == (kind, &name)
                    && (!is_here(spare) || (label.size, &label.image) == (size, &image))
            };
            let good: Vec<_> =
                spares.iter().filter(is_good).take(wanted).map(BoxRecord::id).collect();
            let request = AcquireRequest {
                kind: Some(kind.clone()),
                image: Some(name.to_string()),
                host: Some(offer.host.clone()),
                backend: Some(offer.backend.clone()),
                spare: true,
                ..Default::default()
            };
            missing.extend(std::iter::repeat_n(request, wanted - good.len()));
            kept.extend(good);
        }
    }
    let must_go = |spare: &&BoxRecord| {
        is_here(spare) && spare.state != BoxState::Releasing && !kept.contains(&spare.id())
    };
    (spares.iter().filter(must_go).map(|spare| spare.id().clone()).collect(), missing)
}
