//! Keeps as many spares as the configuration asks for.

use bb_box_protocol::api::{AcquireRequest, BoxState};
use bb_box_protocol::model::{BoxId, Owner};

use crate::config::{Config, SPARES};
use crate::records::BoxRecord;
use crate::rules::{self, Offer};

/// Returns this offer's spares that must go, and the ones to make on it. `boxes` are every host's.
pub fn adjust(
    offer: &Offer,
    config: &Config,
    boxes: &[BoxRecord],
) -> (Vec<BoxId>, Vec<AcquireRequest>) {
    let (mut unwanted, mut missing) = (Vec::new(), Vec::new());
    for kind in &offer.abilities.kinds {
        let is_open = !offer.draining && rules::require_open(offer, config, kind).is_ok();
        let mut wanted: usize = if is_open { config.get(&SPARES, kind) } else { 0 };
        let size = rules::default_size(offer, config, kind);
        for spare in boxes
            .iter()
            .filter(|record| record.label.owner == Owner::Spare && record.label.kind == *kind)
        {
            let is_here = spare.host == offer.host && spare.backend == offer.backend;
            let is_good =
                matches!(spare.state, BoxState::Acquiring | BoxState::Starting | BoxState::Ready)
                    && (!is_here || spare.label.size == size);
            if is_good && wanted > 0 {
                wanted -= 1;
            } else if is_here && spare.state != BoxState::Releasing {
                unwanted.push(spare.id().clone());
            }
        }
        let (host, backend) = (Some(offer.host.clone()), Some(offer.backend.clone()));
        let request = AcquireRequest {
            kind: Some(kind.clone()),
            host,
            backend,
            spare: true,
            ..Default::default()
        };
        missing.extend(std::iter::repeat_n(request, wanted));
    }
    (unwanted, missing)
}
