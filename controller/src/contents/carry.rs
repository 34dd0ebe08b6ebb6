//! Export, import and move. The bytes pass through the controller, a piece at a time.
//!
//! An arrival is one atomic act of its host, and the sweep then records it from its label. It belongs to
//! a box that is released from the start. A move's IDs follow from the snapshot and the host, so a repeat
//! finds the earlier bytes or the whole copy. Only then is the first one deleted, by the usual saga.
//!
//! An agent may leave nothing that outlives its boxes. So what it brings is forked at once into a box of
//! its thread, taken again there, and deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use bb_box_protocol::api::{
    AcquireRequest, Change, Destination, ExportSnapshot, ForkRequest, MoveSnapshot, SnapshotState,
    SnapshotView, TakeRequest,
};
use bb_box_protocol::export::{self, Manifest};
use bb_box_protocol::model::{
    BackendId, BoxId, BoxLabel, BoxName, Bytes, Failure, FailureKind, Owner, SnapshotId,
    SnapshotLabel, ThreadName,
};
use bb_box_protocol::wire::contents::{Arrival, Departure, PIECE, Piece, Task};
use bb_box_protocol::wire::frame;
use jiff::SignedDuration;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Answer;
use crate::hosts::Host;
use crate::records::SnapshotRecord;
use crate::sagas::wrong_answer;
use crate::{Caller, Controller, rules, sweep};

fn manifest_of(snapshot: &SnapshotRecord) -> Manifest {
    let label = snapshot.label.clone();
    Manifest {
        name: label.name,
        note: label.note,
        taken_at: label.taken_at,
        box_name: label.source.name,
        kind: label.source.kind,
        size: label.source.size,
        architecture: String::new(),
        unflushed: snapshot.capture.as_ref().and_then(|capture| capture.unflushed.clone()),
    }
}

/// Where an export's bytes come from.
trait Supply: Send {
    fn next(&mut self) -> impl Future<Output = Result<Option<Vec<u8>>, Failure>> + Send;
}

impl<S: AsyncRead + Unpin + Send> Supply for Answer<S> {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        self.next_data().await
    }
}

struct Upload<R>(R);

impl<R: AsyncRead + Unpin + Send> Supply for Upload<R> {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let mut bytes = Vec::with_capacity(PIECE);
        let read = (&mut self.0).take(PIECE as u64).read_to_end(&mut bytes).await;
        read.map_err(|error| {
            Failure::failed(format!("the upload was cut off: {error}"), "Import it again.")
        })?;
        Ok((!bytes.is_empty()).then_some(bytes))
    }
}

/// A host that waits for an export.
struct Receiver {
    answer: Answer,
    /// How many bytes it has already.
    has: u64,
}

impl Receiver {
    async fn open(host: &Host, backend: &BackendId, arrival: Arrival) -> Result<Self, Failure> {
        let mut answer = Answer::to(Task::Receive(Box::new(arrival)), host, backend).await?;
        let Some(Piece::Resume(has)) = Answer::next(&mut answer).await? else {
            return Err(wrong_answer());
        };
        Ok(Self { answer, has })
    }

    /// Returns once the snapshot is verified and durable.
    async fn fill(self, mut supply: impl Supply) -> Result<(), Failure> {
        let (stream, mut to_host) = tokio::io::split(self.answer.stream);
        let mut verdict = Answer { host: self.answer.host, stream };
        let send = async {
            loop {
                let piece =
                    supply.next().await?.map_or(Piece::End, |bytes| Piece::Data(bytes.into()));
                // If the host takes no more, its answer says why.
                if frame::write(&mut to_host, &piece).await.is_err() || piece == Piece::End {
                    return std::future::pending().await;
                }
            }
        };
        tokio::select! {
            failed = send => failed,
            verdict = verdict.next() => verdict?.map_or(Ok(()), |_| Err(wrong_answer())),
        }
    }
}

/// The threads whose agent is bringing a snapshot. No rule counts one that is still on its way.
#[derive(Default)]
pub struct Arrivals(Mutex<BTreeSet<ThreadName>>);

struct Arriving<'a>(&'a Arrivals, ThreadName);

impl Arrivals {
    fn begin(&self, caller: &Caller) -> Result<Option<Arriving<'_>>, Failure> {
        match caller.thread() {
            Some(thread) if !self.0.lock().insert(thread.clone()) => Err(Failure::later(
                format!("another import or move of the thread {thread} is under way"),
                "Try again when it has ended.",
            )),
            thread => Ok(thread.map(|thread| Arriving(self, thread.clone()))),
        }
    }
}

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Controller {
    pub async fn export_snapshot(&self, caller: &Caller, call: ExportSnapshot) -> Result<Answer> {
        let (host, facts) = self.facts_for_reading(caller, &call.r#box, &call.snapshot).await?;
        let snapshot = rules::contents::readable(&facts, &call.snapshot)?;
        let departure = Departure {
            snapshot: snapshot.id().clone(),
            manifest: manifest_of(snapshot),
            without: Some(facts.config.wiped_paths()),
            skip: 0,
        };
        let answer =
            Answer::to(Task::Export(Box::new(departure)), &host, &facts.subject.backend).await?;
        let text = format!("Began an export of \"{}\".", snapshot.label.name);
        self.database.write(|records| {
            records.log(facts.subject.id(), self.now().timestamp(), "snapshot-exported", text)
        })?;
        Ok(answer)
    }

    pub async fn import_snapshot(
        self: &Arc<Self>,
        caller: &Caller,
        to: Destination,
        mut upload: impl AsyncRead + Unpin + Send,
    ) -> Result<SnapshotView> {
        let _arriving = self.arrivals.begin(caller)?;
        let mut opening = [0; export::OPENING];
        upload.read_exact(&mut opening).await.map_err(|_| export::not_an_export())?;
        let mut content = vec![0; Manifest::length(opening)?];
        upload.read_exact(&mut content).await.map_err(|_| export::not_an_export())?;
        let manifest = Manifest::parse(&content)?;

        let id = SnapshotId::random(&mut *self.rng.lock());
        let (host, backend, arrival) =
            self.prepare_arrival(caller, &id, manifest, &to, None).await?;
        let whole = Upload(opening.as_slice().chain(content.as_slice()).chain(upload));
        let received = async { Receiver::open(&host, &backend, arrival).await?.fill(whole).await };
        received.await.map_err(|failure| failure.during("nothing was imported"))?;
        let arrived = self.await_record(&host, &id, "Imported".to_owned()).await?;
        self.hand_over(caller, arrived, to.name).await
    }

    pub async fn move_snapshot(
        self: Arc<Self>,
        caller: Caller,
        call: MoveSnapshot,
    ) -> Result<SnapshotView> {
        let caller = &caller;
        let _arriving = self.arrivals.begin(caller)?;
        let copy = || self.copy_to_host(caller, &call);
        let (original, copy) = self.hosts.across_restarts(copy, |_, _| false).await?;
        let copy = self.hand_over(caller, copy, call.to.name.clone()).await?;
        let delete = sweep::change(
            &original.source.id,
            Change::Delete { snapshot: original.id.to_string() },
        );
        self.operate(caller, self.new_call(delete)).await.with_context(|| {
            format!(
                "the copy is ready on the other host as {}, and the first is still to be deleted",
                copy.id
            )
        })?;
        Ok(copy)
    }

    /// Gives the snapshot as its caller may have it.
    async fn hand_over(
        self: &Arc<Self>,
        caller: &Caller,
        arrived: SnapshotView,
        name: Option<BoxName>,
    ) -> Result<SnapshotView> {
        if caller.thread().is_none() {
            return Ok(arrived);
        }
        let (controller, agent) = (Arc::clone(self), caller.clone());
        // Apart from the call, so that one which is given up leaves nothing behind.
        let settling = tokio::spawn(async move {
            let call = |id: &BoxId, change| controller.new_call(sweep::change(id, change));
            // No agent sees a released box, so these two are done in the person's name.
            let snapshot = arrived.id.to_string();
            let fork = ForkRequest { snapshot: snapshot.clone(), name, ..Default::default() };
            let forked = controller
                .operate(&Caller::Person, call(&arrived.box_id, Change::Fork(fork)))
                .await;
            let delete = call(&arrived.box_id, Change::Delete { snapshot });
            if let Err(error) = controller.operate(&Caller::Person, delete).await {
                tracing::warn!("{} is left to the sweep: {error:#}", arrived.id);
            }
            let made = forked?.r#box;
            let take =
                TakeRequest { name: Some(arrived.name), note: arrived.note, ..Default::default() };
            let taken = controller.operate(&agent, call(&made.id, Change::Take(take))).await;
            let taken = taken.with_context(|| {
                format!("the box {} was made of it, and has no snapshot", made.name)
            })?;
            taken.snapshot().cloned()
        });
        settling.await?
    }

    async fn copy_to_host(
        &self,
        caller: &Caller,
        call: &MoveSnapshot,
    ) -> Result<(SnapshotLabel, SnapshotView)> {
        let (from, facts) = self.facts_for_reading(caller, &call.r#box, &call.snapshot).await?;
        let snapshot = rules::contents::movable(&facts, &call.snapshot, &call.to)?;
        let name = call.to.host.as_ref().context("the move names no host")?;
        let id = SnapshotId::from_key(&format!(
            "{} {name} {:?}",
            snapshot.id(),
            caller.thread().map(ThreadName::as_str)
        ));
        let how = format!("Moved here from {} on {}", facts.subject.label.name, from.name);

        self.require_known(name)?;
        let to = self.hosts.reach(name).await?;
        // The host is asked, as the records may be behind it or ahead of it.
        let mut is_there = false;
        for (backend, _) in to.backends().iter().filter(|(_, abilities)| abilities.contents.is_ok())
        {
            is_there |= to
                .inventory(backend)
                .await?
                .snapshots
                .iter()
                .any(|held| held.label.id == id && held.complete);
        }
        if !is_there {
            let (to, backend, arrival) = self
                .prepare_arrival(caller, &id, manifest_of(snapshot), &call.to, Some(snapshot))
                .await?;
            let attempt = || async {
                let receiver = Receiver::open(&to, &backend, arrival.clone()).await?;
                let skip = receiver.has;
                tracing::info!("moving {} to {}, from byte {skip}", snapshot.id(), to.name);
                let departure = Departure {
                    snapshot: snapshot.id().clone(),
                    manifest: manifest_of(snapshot),
                    without: None,
                    skip,
                };
                let supply =
                    Answer::to(Task::Export(Box::new(departure)), &from, &facts.subject.backend)
                        .await?;
                Ok::<_, Failure>((skip, receiver.fill(supply).await))
            };
            let copied = match attempt().await? {
                // The earlier bytes were of no use, as after a power cut or a rename, and are gone now.
                (1.., Err(failure)) if failure.kind == FailureKind::Refused => attempt().await?.1,
                (_, copied) => copied,
            };
            copied.map_err(|failure| Failure {
                next: format!(
                    "{} The same move then goes on where this one stopped.",
                    failure.next
                ),
                ..failure.during("the snapshot stays where it was")
            })?;
        }
        Ok((snapshot.label.clone(), self.await_record(&to, &id, how).await?))
    }

    async fn prepare_arrival(
        &self,
        caller: &Caller,
        id: &SnapshotId,
        manifest: Manifest,
        to: &Destination,
        moved: Option<&SnapshotRecord>,
    ) -> Result<(Arc<Host>, BackendId, Arrival)> {
        let request = AcquireRequest {
            host: to.host.clone(),
            backend: to.backend.clone(),
            kind: Some(manifest.kind.clone()),
            ..Default::default()
        };
        let mut offers = self.offers(&request).await?;
        offers.retain(|offer| to.backend.as_ref().is_none_or(|wanted| *wanted == offer.backend));
        // A move keeps the compressed bytes too until it ends.
        let adding = Bytes(
            moved.and_then(|snapshot| snapshot.size).map_or(0, |size| size.0.saturating_mul(2)),
        );
        let (offer, most) =
            rules::contents::place(&offers, &self.config.current(), &manifest, adding)?;

        let owner = Owner::from(caller.thread().cloned());
        let name = self.database.read(|records| {
            // An agent's name is for the fork, which is refused now if it would be then.
            if owner != Owner::Person {
                let (config, boxes) = (self.config.current(), records.live_boxes()?);
                rules::require_allowed_for(&owner, to.name.as_ref(), &config, &boxes)?;
            }
            let namesakes = |name: &BoxName| records.boxes_named(&owner, name.as_str());
            rules::contents::name_for(
                to.name.clone().filter(|_| owner == Owner::Person),
                &manifest.box_name,
                moved.map(|_| &offer.host),
                namesakes,
            )
        })?;
        let now = self.now().timestamp();
        let source = BoxLabel {
            install: self.install.clone(),
            id: BoxId::from_key(id.as_str()),
            name,
            owner,
            kind: manifest.kind,
            size: manifest.size.within(offer.abilities.largest),
            created_at: now,
            forked_from: None,
            image: None,
            project: moved.and_then(|snapshot| snapshot.label.source.project.clone()),
        };
        let taken_at = manifest.taken_at.min(now - SignedDuration::from_secs(1));
        let label = SnapshotLabel {
            note: manifest.note,
            taker: caller.taker(),
            kept_until: moved.and_then(|snapshot| snapshot.label.kept_until),
            ..SnapshotLabel::plain(id.clone(), source, manifest.name, taken_at)
        };
        let arrival =
            Arrival { label, moved: moved.and_then(|snapshot| snapshot.capture.clone()), most };
        Ok((self.hosts.reach(&offer.host).await?, offer.backend.clone(), arrival))
    }

    async fn await_record(
        &self,
        host: &Host,
        id: &SnapshotId,
        how: String,
    ) -> Result<SnapshotView> {
        host.ask_for_sweep();
        host.swept().await;
        self.database.write(|records| {
            let unrecorded = || {
                Failure::later(
                    format!(
                        "the snapshot has reached {} as {id}, and is not recorded yet",
                        host.name
                    ),
                    "Run `bb-box sweep`, then `bb-box snapshot list --all`.",
                )
            };
            let snapshot = records
                .snapshot_if_any(id)?
                .filter(|snapshot| snapshot.state == SnapshotState::Ready)
                .ok_or_else(unrecorded)?;
            let source = records.get_box(&snapshot.label.source.id)?;
            records.log(
                source.id(),
                self.now().timestamp(),
                "snapshot-brought",
                format!("{how}: \"{}\".", snapshot.label.name),
            )?;
            Ok(self.snapshot_view(&snapshot, &source))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_brings_one_snapshot_at_a_time() {
        let arrivals = Arrivals::default();
        let [one, other] = ["one", "other"].map(|name| Caller::Agent(name.parse().unwrap()));
        let first = arrivals.begin(&one).unwrap();
        assert!(arrivals.begin(&one).is_err());
        assert!(arrivals.begin(&other).is_ok() && arrivals.begin(&Caller::Person).is_ok());
        drop(first);
        assert!(arrivals.begin(&one).is_ok());
    }
}
