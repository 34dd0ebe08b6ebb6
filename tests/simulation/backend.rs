//! The backend that an agent process has for the simulated host. Each action takes time, and can be
//! struck before its effect, half way through it, and after it.

use std::future::pending;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use bb_box_backends::{Backend, Guests, Progress, Snapshots};
use bb_box_protocol::model::*;
use bb_box_protocol::wire::command::{
    Admission, Boot, HeldSnapshot, SetAside, Source, StopManner, Survivor,
};
use bb_box_protocol::wire::frame::{self, Duplex};
use bb_box_protocol::wire::link::{Inventory, Power, Usage};
use bb_box_protocol::wire::session::{Output, Session};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::faults::{Fault, Point};
use crate::machine::{Disk, Guest, Machine, Snapshot};
use crate::process::unless;
use crate::world::World;

/// What a rollback in place or a put-back leaves on a disk when it stops half way.
const RUBBLE: u32 = u32::MAX;

/// What each script that root runs leaves on a disk.
pub const ROOTS_SCRIPT: u32 = u32::MAX - 1;

pub struct Simulated {
    world: Arc<World>,
    killed: CancellationToken,
    started: Timestamp,
}

/// The first half of an action.
type Half<'a> = &'a (dyn Fn(&mut Machine) -> Result<()> + Sync);

impl Simulated {
    pub fn new(world: &Arc<World>, killed: CancellationToken) -> Self {
        world.machine.lock().guest_stopped = Arc::default();
        Self { world: Arc::clone(world), killed, started: world.now() }
    }

    /// A killed agent gets no answer and has no effect.
    async fn while_alive<T>(&self, work: impl Future<Output = T>) -> T {
        match unless(&self.killed, work).await {
            Some(done) => done,
            None => pending().await,
        }
    }

    async fn read<T>(&self, read: impl FnOnce(&mut Machine) -> Result<T>) -> Result<T> {
        self.while_alive(async { read(&mut self.world.machine.lock()) }).await
    }

    async fn act<T>(
        &self,
        (action, id): (&'static str, &BoxId),
        first_half: Option<Half<'_>>,
        finish: impl FnOnce(&mut Machine) -> Result<T>,
    ) -> Result<T> {
        self.while_alive(async {
            self.world.note(format_args!("host: {action} {id}"));
            self.world.machine.lock().history.actions.push((action, id.clone()));
            self.pass(Point::Before(action), action, id).await?;
            if let Some(first_half) = first_half {
                self.change(first_half)?;
                self.pass(Point::Midway(action), action, id).await?;
            }
            let done = self.change(finish)?;
            self.pass(Point::After(action), action, id).await.map(|()| done)
        })
        .await
    }

    fn change<T>(&self, change: impl FnOnce(&mut Machine) -> Result<T>) -> Result<T> {
        let mut machine = self.world.machine.lock();
        let result = change(&mut machine);
        machine.note_changes();
        result
    }

    async fn pass(&self, point: Point, action: &'static str, id: &BoxId) -> Result<()> {
        self.world.pause(25..400).await;
        if self.world.pass(point).await == Some(Fault::Fail) {
            self.world.machine.lock().history.failed.insert((action, id.clone()));
            bail!("the host could not {action}");
        }
        Ok(())
    }
}

fn guest<'a>(machine: &'a mut Machine, id: &BoxId) -> Result<&'a mut Guest> {
    machine.guests.get_mut(id).context("there is no such guest")
}

fn disk_in(machine: &Machine, id: &SnapshotId) -> Result<Disk> {
    let snapshot = machine.snapshots.get(id).filter(|snapshot| snapshot.held.complete);
    Ok(snapshot.context("there is no such snapshot")?.disk.clone())
}

fn kill(machine: &mut Machine, id: &BoxId) -> Result<()> {
    machine.guests.get_mut(id).map(Guest::kill);
    Ok(())
}

#[async_trait]
impl Backend for Simulated {
    fn abilities(&self) -> Abilities {
        let machine = self.world.machine.lock();
        Abilities {
            kinds: vec!["linux".to_owned()],
            restore: Ok(machine.method),
            memory_snapshots: Ok(()),
            disk_limit: Ok(()),
            forks_share_data: true,
            held_copies: false,
            contents: Ok(()),
            by_kind: Default::default(),
            sizing: Default::default(),
            price: machine.price.clone(),
            least_reset_version: RESET_VERSION,
            largest: Size { cores: 16, memory_mib: 65_536, disk_gib: 256 },
        }
    }

    async fn inventory(&self) -> Result<Inventory> {
        self.read(|machine| Ok(machine.inventory())).await
    }

    async fn room(&self) -> Result<Room> {
        Ok(self.world.machine.lock().room)
    }

    fn guest_stopped(&self) -> Arc<Notify> {
        Arc::clone(&self.world.machine.lock().guest_stopped)
    }

    /// A simulated disk is one file, whatever the path.
    async fn put_back(
        &self,
        id: &BoxId,
        from: &SnapshotId,
        saved: &SnapshotId,
        _: &DiskPath,
    ) -> Result<SetAside> {
        let overwrite = |machine: &mut Machine, writes| {
            let disk = &mut guest(machine, id)?.disk;
            disk.writes = writes;
            disk.flush();
            Ok(())
        };
        let begin = |machine: &mut Machine| {
            if disk_in(machine, saved)?.writes != guest(machine, id)?.disk.writes {
                machine
                    .history
                    .wrongs
                    .push(format!("{id} was written over, and {saved} lacks what it held"));
            }
            overwrite(machine, vec![RUBBLE])
        };
        self.act(("put back", id), Some(&begin), |machine| {
            let writes = disk_in(machine, from)?.writes;
            overwrite(machine, writes).map(|()| SetAside::default())
        })
        .await
    }
}

#[async_trait]
impl Guests for Simulated {
    async fn create(&self, label: &BoxLabel, source: &Source, progress: &Progress) -> Result<()> {
        let id = &label.id;
        let begin_copy = |machine: &mut Machine| {
            progress.send_replace("Copying".to_owned());
            machine.scraps.insert(id.clone());
            Ok(())
        };
        self.act(("create", id), Some(&begin_copy), |machine| {
            if !machine.guests.contains_key(id) {
                let disk = match source {
                    Source::StandardImage => Disk::default(),
                    Source::Snapshot(snapshot) => disk_in(machine, snapshot)?,
                };
                machine.history.guests_made += 1;
                let [high, low] = machine.history.guests_made.to_be_bytes();
                let address = [10, 0, high, low].into();
                machine.guests.insert(id.clone(), Guest::new(label.clone(), disk, address));
            }
            machine.scraps.remove(id);
            Ok(())
        })
        .await
    }

    async fn start(
        &self,
        label: &BoxLabel,
        admission: Option<Admission>,
        _: &Progress,
    ) -> Result<Boot> {
        let boot = |machine: &mut Machine| guest(machine, &label.id).map(Guest::boot);
        self.act(("start", &label.id), Some(&boot), |machine| {
            let guest = guest(machine, &label.id)?;
            guest.boot();
            guest.label = BoxLabel { size: guest.label.size, ..label.clone() };
            Ok(guest.admit(admission))
        })
        .await
    }

    async fn stop(&self, id: &BoxId, manner: StopManner) -> Result<()> {
        self.act(("stop", id), None, |machine| {
            let guest = guest(machine, id)?;
            if manner == StopManner::Shutdown && guest.power == Power::Running {
                guest.disk.flush();
                (guest.power, guest.is_admitted) = (Power::Off, false);
            }
            kill(machine, id)
        })
        .await
    }

    async fn resize(&self, label: &BoxLabel) -> Result<()> {
        self.act(("resize", &label.id), None, |machine| {
            guest(machine, &label.id).map(|guest| guest.label = label.clone())
        })
        .await
    }

    async fn destroy(&self, id: &BoxId) -> Result<()> {
        self.act(("destroy", id), Some(&|machine| kill(machine, id)), |machine| {
            machine.guests.remove(id);
            machine.scraps.remove(id);
            Ok(())
        })
        .await
    }

    async fn flush(&self, id: &BoxId) -> Result<()> {
        self.act(("flush", id), None, |machine| guest(machine, id).map(|guest| guest.disk.flush()))
            .await
    }

    async fn usage(&self, _: &BoxId) -> Result<Usage> {
        Ok(Usage::default())
    }

    async fn open(&self, id: &BoxId, session: Session) -> Result<Box<dyn Duplex>> {
        let mut answer = Vec::new();
        if !matches!(session, Session::Wipe(_) | Session::PlaceSecrets(_)) {
            self.act(("run", id), None, |machine| {
                let guest = guest(machine, id)?;
                ensure!(guest.is_admitted, "the box does not run");
                guest.disk.writes.extend(session.needs_root().then_some(ROOTS_SCRIPT));
                guest.disk.flush();
                Ok(())
            })
            .await?;
            // Every script passes, and prints the least that is an image's record.
            frame::write_blocking(&mut answer, &Output::Stdout(b"{}".to_vec().into()))?;
        }
        frame::write_blocking(&mut answer, &Output::Exit(0))?;
        Ok(Box::new(tokio::io::join(std::io::Cursor::new(answer), tokio::io::sink())))
    }
}

#[async_trait]
impl Snapshots for Simulated {
    async fn fork_safety(&self, id: &BoxId) -> Result<ForkSafety> {
        self.read(|machine| {
            let fingerprints = guest(machine, id)?.disk.fingerprints();
            Ok(ForkSafety::Safe { reset_version: RESET_VERSION, fingerprints })
        })
        .await
    }

    async fn take(
        &self,
        label: &SnapshotLabel,
        capture: Capture,
        _: &Progress,
    ) -> Result<HeldSnapshot> {
        let held = HeldSnapshot {
            label: label.clone(),
            capture,
            complete: false,
            size: None,
            after: None,
        };
        let begin = |machine: &mut Machine| {
            if label.source.owner == Owner::Build {
                let runs = guest(machine, &label.source.id)?.power == Power::Running;
                let wrong = runs.then(|| format!("{} is of a build box that still ran", label.id));
                machine.history.wrongs.extend(wrong);
            } else if !label.undo && label.taken_at < self.started {
                let wrong = format!("{} was taken after a crash, so of a later moment", label.id);
                machine.history.wrongs.push(wrong);
            }
            let empty = Snapshot { held: held.clone(), disk: Disk::default() };
            machine.snapshots.entry(label.id.clone()).or_insert(empty);
            Ok(())
        };
        self.act(("take", &label.source.id), Some(&begin), |machine| {
            let mut disk = guest(machine, &label.source.id)?.disk.clone();
            disk.lose_unflushed();
            let snapshot = machine.snapshots.get_mut(&label.id).context("it was deleted")?;
            if !snapshot.held.complete {
                (snapshot.disk, snapshot.held.complete) = (disk, true);
                machine.history.taken.push(snapshot.clone());
            }
            Ok(snapshot.held.clone())
        })
        .await
    }

    async fn relabel(&self, label: &SnapshotLabel) -> Result<()> {
        self.act(("relabel", &label.source.id), None, |machine| {
            let snapshot = machine.snapshots.get_mut(&label.id);
            snapshot.context("there is no such snapshot")?.held.label = label.clone();
            Ok(())
        })
        .await
    }

    async fn rollback(
        &self,
        label: &BoxLabel,
        snapshot: &SnapshotId,
        restore: &OperationId,
        progress: &Progress,
    ) -> Result<()> {
        let id = &label.id;
        let begin_copy = |machine: &mut Machine| {
            progress.send_replace("Copying".to_owned());
            disk_in(machine, snapshot)?;
            let (method, guest) = (machine.method, guest(machine, id)?);
            ensure!(guest.power != Power::Running, "the box is still running");
            match method {
                RestoreMethod::InPlace => {
                    guest.disk.writes = vec![RUBBLE];
                    guest.disk.flush();
                }
                RestoreMethod::ReplaceGuest => drop(machine.scraps.insert(id.clone())),
            }
            Ok(())
        };
        self.act(("rollback", id), Some(&begin_copy), |machine| {
            machine.scraps.remove(id);
            let (method, disk) = (machine.method, disk_in(machine, snapshot)?);
            let guest = guest(machine, id)?;
            if method == RestoreMethod::InPlace {
                *guest = Guest::new(label.clone(), disk, guest.address);
            } else if guest.restore.as_ref() != Some(restore) {
                *guest = Guest {
                    restore: Some(restore.clone()),
                    previous: Some(Box::new(guest.clone())),
                    ..Guest::new(label.clone(), disk, guest.address)
                };
            }
            Ok(())
        })
        .await
    }

    async fn settle_restore(
        &self,
        id: &BoxId,
        restore: &OperationId,
        keep: Survivor,
    ) -> Result<()> {
        self.act(("settle", id), None, |machine| {
            machine.scraps.remove(id);
            let guest = guest(machine, id)?;
            match (guest.restore.as_ref() == Some(restore), keep) {
                (true, Survivor::Restored) => guest.previous = None,
                (true, Survivor::Previous) => {
                    *guest = *guest.previous.take().context("the box has no earlier disk")?;
                }
                (false, Survivor::Restored) => bail!("the box has no disk from this restore"),
                (false, Survivor::Previous) => {}
            }
            Ok(())
        })
        .await
    }

    async fn delete(&self, id: &SnapshotId) -> Result<()> {
        let source = |machine: &mut Machine| {
            Ok(machine.snapshots.get(id).map(|snapshot| snapshot.held.label.source.id.clone()))
        };
        let Some(source) = self.read(source).await? else { return Ok(()) };
        let begin = |machine: &mut Machine| {
            machine.snapshots.entry(id.clone()).and_modify(|found| found.held.complete = false);
            Ok(())
        };
        self.act(("delete", &source), Some(&begin), |machine| {
            machine.snapshots.remove(id);
            Ok(())
        })
        .await
    }
}
