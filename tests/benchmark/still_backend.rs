//! A simulated backend that holds many boxes and snapshots, and changes none.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bb_box_backends::{Backend, Guests, Progress, Snapshots, local};
use bb_box_protocol::model::*;
use bb_box_protocol::wire::command::{Admission, Boot, HeldSnapshot, Source, StopManner, Survivor};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::link::{HeldGuest, Inventory, Power, Usage};
use bb_box_protocol::wire::session::Session;
use tokio::sync::Notify;

const SIZE: Size = Size { cores: 2, memory_mib: 4096, disk_gib: 32 };

pub struct Still(Inventory);

impl Still {
    /// Its boxes are `<host>-<n>`, each in a thread of that name.
    pub fn new(install: &InstallId, host: &str, boxes: u8, snapshots_a_box: usize) -> Self {
        let (mut inventory, rng, now) =
            (Inventory::default(), &mut rand::rng(), jiff::Timestamp::now());
        for number in 0..boxes {
            let name = format!("{host}-{number}");
            let label = BoxLabel {
                install: install.clone(),
                id: BoxId::random(rng),
                name: name.parse().unwrap(),
                owner: Owner::Thread(name.parse().unwrap()),
                kind: "linux".to_owned(),
                size: SIZE,
                created_at: now,
                forked_from: None,
                image: None,
                project: None,
            };
            let fingerprints = Fingerprints {
                machine_id: Some(Digest::of(&name)),
                host_keys: [Digest::of(label.id.as_str())].into(),
                dhcp_client_id: None,
            };
            let fork_safety = ForkSafety::Safe { reset_version: RESET_VERSION, fingerprints };
            let mut lineage = Vec::new();
            for step in 0..snapshots_a_box {
                let (id, name) = (SnapshotId::random(rng), format!("step {step}").parse().unwrap());
                let plain = SnapshotLabel::plain(id.clone(), label.clone(), name, now);
                inventory.snapshots.push(HeldSnapshot {
                    label: SnapshotLabel { lineage: lineage.clone(), ..plain },
                    capture: Capture::new(None, fork_safety.clone()),
                    complete: true,
                    size: Some(Bytes::gib(1)),
                    after: None,
                });
                lineage.insert(0, id);
            }
            let address = Some([10, 0, 0, number].into());
            inventory.guests.push(HeldGuest {
                label,
                power: Power::Running,
                admitted: true,
                address,
            });
        }
        Self(inventory)
    }
}

fn still<T>() -> Result<T> {
    bail!("this backend changes nothing")
}

#[async_trait]
impl Backend for Still {
    fn abilities(&self) -> Abilities {
        local::abilities(Ok(()), SIZE)
    }

    async fn inventory(&self) -> Result<Inventory> {
        Ok(self.0.clone())
    }

    async fn room(&self) -> Result<Room> {
        Ok(Room::of(Bytes::gib(500), Bytes::gib(4000)))
    }

    fn guest_stopped(&self) -> Arc<Notify> {
        Arc::default()
    }
}

#[async_trait]
impl Guests for Still {
    async fn create(&self, _: &BoxLabel, _: &Source, _: &Progress) -> Result<()> {
        still()
    }

    async fn start(&self, _: &BoxLabel, _: Option<Admission>, _: &Progress) -> Result<Boot> {
        still()
    }

    async fn stop(&self, _: &BoxId, _: StopManner) -> Result<()> {
        still()
    }

    async fn resize(&self, _: &BoxLabel) -> Result<()> {
        still()
    }

    async fn destroy(&self, _: &BoxId) -> Result<()> {
        still()
    }

    async fn flush(&self, _: &BoxId) -> Result<()> {
        still()
    }

    async fn usage(&self, _: &BoxId) -> Result<Usage> {
        Ok(Usage::default())
    }

    async fn open(&self, _: &BoxId, _: Session) -> Result<Box<dyn Duplex>> {
        still()
    }
}

#[async_trait]
impl Snapshots for Still {
    async fn fork_safety(&self, _: &BoxId) -> Result<ForkSafety> {
        still()
    }

    async fn take(&self, _: &SnapshotLabel, _: Capture, _: &Progress) -> Result<HeldSnapshot> {
        still()
    }

    async fn relabel(&self, _: &SnapshotLabel) -> Result<()> {
        still()
    }

    async fn rollback(
        &self,
        _: &BoxLabel,
        _: &SnapshotId,
        _: &OperationId,
        _: &Progress,
    ) -> Result<()> {
        still()
    }

    async fn settle_restore(&self, _: &BoxId, _: &OperationId, _: Survivor) -> Result<()> {
        still()
    }

    async fn delete(&self, _: &SnapshotId) -> Result<()> {
        still()
    }
}
