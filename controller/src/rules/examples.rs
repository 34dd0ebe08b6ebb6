//! Plain facts for the rules' tests to vary.

use bb_box_protocol::api::{BoxState, SnapshotState};
use bb_box_protocol::model::*;

use super::{Facts, Offer};
use crate::records::{BoxRecord, SnapshotRecord};

pub const SIZE: Size = Size { cores: 2, memory_mib: 4096, disk_gib: 32 };

pub fn offer() -> Offer {
    Offer {
        host: "local".parse().unwrap(),
        backend: "local".parse().unwrap(),
        draining: false,
        base_image: None,
        slots: Vec::new(),
        available_memory: None,
        abilities: Abilities {
            kinds: vec!["linux".to_owned()],
            restore: Ok(RestoreMethod::ReplaceGuest),
            memory_snapshots: Err("it is a container".to_owned()),
            disk_limit: Ok(()),
            least_reset_version: 10,
            forks_share_data: true,
            held_copies: false,
            contents: Ok(()),
            by_kind: Default::default(),
            sizing: Default::default(),
            price: None,
            largest: Size { cores: 16, memory_mib: 65_536, disk_gib: 256 },
        },
        room: Room::of(Bytes::gib(1), Bytes::gib(100)),
    }
}

pub fn facts() -> Facts {
    let now: jiff::ZonedDateTime = "2026-10-29T10:42:00[UTC]".parse().unwrap();
    let label = BoxLabel {
        install: "inaaaaaaaaaaaa".parse().unwrap(),
        id: "bxaaaaaaaaaaaa".parse().unwrap(),
        name: "amber-fox".parse().unwrap(),
        owner: Owner::Person,
        kind: "linux".to_owned(),
        size: SIZE,
        created_at: now.timestamp(),
        forked_from: None,
        image: None,
        project: None,
    };
    Facts {
        caller: crate::Caller::Person,
        now,
        config: Default::default(),
        subject: BoxRecord::new(label, offer().host, offer().backend, BoxState::Ready),
        offer: offer(),
        snapshots: Vec::new(),
        open_sessions: Vec::new(),
        in_use: Vec::new(),
        bb_unread: None,
        usage: Default::default(),
        obstacles: Default::default(),
        held: Vec::new(),
        boxes: Vec::new(),
    }
}

pub fn fingerprints(machine: &str) -> Fingerprints {
    let digest = Digest::of(machine);
    Fingerprints {
        machine_id: Some(digest.clone()),
        host_keys: vec![digest.clone()],
        dhcp_client_id: Some(digest),
    }
}

pub fn snapshot(name: &str) -> SnapshotRecord {
    let facts = facts();
    let (id, name) = (SnapshotId::random(&mut rand::rng()), name.parse().unwrap());
    let label = SnapshotLabel::plain(id, facts.subject.label, name, facts.now.timestamp());
    let fork_safety = ForkSafety::Safe { reset_version: 10, fingerprints: fingerprints("source") };
    SnapshotRecord {
        state: SnapshotState::Ready,
        capture: Some(Capture::new(None, fork_safety)),
        ..SnapshotRecord::being_taken(label)
    }
}

pub fn undo(name: &str) -> SnapshotRecord {
    let mut record = snapshot(name);
    record.label.undo = true;
    record
}
