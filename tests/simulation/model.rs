//! What the users have been promised, built from the answers that they got. Each answer is judged
//! here against the host as it comes; `audit` holds the host to the promises at the end.

use std::collections::{BTreeMap, BTreeSet};

use bb_box_protocol::api::*;
use bb_box_protocol::model::{BoxId, RestoreMethod, SnapshotId, SnapshotLabel, Taker, ThreadName};
use bb_box_protocol::wire::link::Power;

use crate::machine::{Disk, Machine, Snapshot, Writes};
use crate::user::Answer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Held,
    /// It may rightly be there or not.
    Unsure,
    Gone,
}

impl Fate {
    /// After an answer to a request to remove it.
    fn remove(&mut self, answer: &Answer) {
        match answer {
            Answer::Done(_) => *self = Self::Gone,
            Answer::Refused(_) => {}
            Answer::Failed(_) | Answer::Unknown => self.doubt(),
        }
    }

    fn doubt(&mut self) {
        *self = Self::Unsure.max(*self);
    }
}

#[derive(Clone, Default)]
pub struct Model {
    /// The thread whose agent makes the calls, if the person does not.
    pub agent_of: Option<ThreadName>,
    pub boxes: BTreeMap<BoxId, KnownBox>,
    pub snapshots: BTreeMap<SnapshotId, KnownSnapshot>,
    /// Boxes that a user is restoring. Nobody else writes to or restores those, so that their content
    /// is known exactly. All other calls may overlap.
    pub restoring: BTreeSet<BoxId>,
    /// The boxes with a call whose records were lost. What it had made by then may stay.
    pub forgotten: BTreeSet<BoxId>,
    /// How many acquires and forks were lost so.
    pub forgotten_new_boxes: usize,
    /// The last build that passed, of the one image that a story may have.
    pub build: Option<SnapshotId>,
}

#[derive(Clone)]
pub struct KnownBox {
    pub fate: Fate,
    /// That of its kept snapshots.
    pub fate_of_keeps: Fate,
    pub content: Content,
    /// Whether it should run, where the order of the calls is known.
    pub runs: Option<bool>,
    is_being_released: bool,
    calls_begun: u32,
    calls_ended: u32,
}

#[derive(Clone)]
pub struct KnownSnapshot {
    pub fate: Fate,
    pub label: SnapshotLabel,
    pub writes: Writes,
    /// One user at a time changes its label.
    pub is_being_edited: bool,
    /// Not after an edit that may or may not have been written.
    pub is_label_sure: bool,
}

impl KnownSnapshot {
    fn is_surely_kept(&self) -> bool {
        self.label.kept_until.is_some() && self.is_label_sure && !self.is_being_edited
    }

    /// Its own fate, or what the release of its box meant for it.
    pub fn fate_in(&self, model: &Model) -> Fate {
        let source = &model.boxes[&self.label.source.id];
        let by_release = match self.label.kept_until {
            _ if self.is_surely_kept() => source.fate_of_keeps,
            None if self.is_label_sure => source.fate,
            _ => source.fate.min(Fate::Unsure),
        };
        self.fate.max(by_release)
    }

    fn judge_edit(&mut self, edit: &Edit, answer: &Answer) {
        self.is_being_edited = false;
        let view = match answer {
            Answer::Done(report) => report.snapshot.as_ref().unwrap(),
            Answer::Refused(_) => return,
            Answer::Failed(_) | Answer::Unknown => return self.is_label_sure = false,
        };
        match edit {
            Edit::Rename(name) => self.label.name = name.clone(),
            Edit::Note(note) => self.label.note = note.clone(),
            Edit::KeepFor(_) => self.label.kept_until = Some(view.kept_until.expect("no keep")),
            Edit::KeepUntil(last) => self.label.kept_until = Some(*last),
            Edit::Unkeep => self.label.kept_until = None,
        }
    }
}

/// A disk as its user last saw it.
#[derive(Clone, Debug)]
pub struct Content {
    id: BoxId,
    disk: Disk,
    outages: usize,
}

impl Content {
    fn of(machine: &Machine, id: &BoxId) -> Option<Self> {
        let disk = machine.guests.get(id)?.disk.clone();
        Some(Self { id: id.clone(), disk, outages: machine.history.outages_of(id) })
    }

    /// Only a power cut may take the writes that were not flushed.
    pub fn is_in(&self, writes: &Writes, machine: &Machine) -> bool {
        self.disk.writes == *writes
            || machine.history.outages_of(&self.id) != self.outages && self.is_flushed_in(writes)
    }

    fn is_flushed_in(&self, writes: &Writes) -> bool {
        self.disk.writes.starts_with(writes) && writes.len() >= self.disk.flushed
    }
}

impl Model {
    pub fn write(&mut self, machine: &mut Machine, id: &BoxId, value: u32) {
        let Some(guest) = machine.guests.get(id) else { return };
        if !guest.is_admitted || self.restoring.contains(id) {
            return;
        }
        self.check_content(machine, id);
        machine.guests.get_mut(id).unwrap().disk.writes.push(value);
        machine.note_changes();
        self.boxes.get_mut(id).unwrap().content = Content::of(machine, id).unwrap();
    }

    pub fn check_content(&self, machine: &Machine, id: &BoxId) {
        let (known, Some(guest)) = (&self.boxes[id], machine.guests.get(id)) else { return };
        let (content, writes) = (&known.content, &guest.disk.writes);
        assert!(
            known.is_being_released || content.is_in(writes, machine),
            "{id} holds {writes:?} in place of {content:?}"
        );
    }

    fn add_box(&mut self, machine: &Machine, id: &BoxId, writes: &Writes) {
        let content = Content::of(machine, id).expect("the new box is not on the host");
        assert_eq!(content.disk.writes, *writes, "the new box {id} has the wrong content");
        assert_eq!(content.disk.identity.as_ref(), Some(id), "it has no identity of its own");
        assert!(content.disk.is_armed, "the identity reset of {id} is not armed");
        let (fate, runs, is_being_released) = (Fate::Held, Some(true), false);
        let known = KnownBox {
            fate,
            fate_of_keeps: fate,
            content,
            runs,
            is_being_released,
            calls_begun: 0,
            calls_ended: 0,
        };
        assert!(self.boxes.insert(id.clone(), known).is_none(), "{id} was handed over twice");
    }

    fn add_snapshot(&mut self, Snapshot { held, disk }: &Snapshot) {
        let (label, writes) = (held.label.clone(), disk.writes.clone());
        self.snapshots.insert(
            label.id.clone(),
            KnownSnapshot {
                fate: Fate::Held,
                label,
                writes,
                is_being_edited: false,
                is_label_sure: true,
            },
        );
    }

    fn snapshot(&mut self, id: &str) -> &mut KnownSnapshot {
        self.snapshots.get_mut(&id.parse().unwrap()).unwrap()
    }
}

/// A call that has no answer yet.
pub enum Call {
    Acquire,
    Build,
    Change(Box<BoxCall>),
}

pub struct BoxCall {
    id: BoxId,
    change: Change,
    /// The box's count of calls, if no other was unanswered when this began.
    began_alone: Option<u32>,
    /// How far the host's history had come.
    actions: usize,
    contents: usize,
    taken: usize,
    outages: usize,
}

impl Call {
    pub fn begin(request: &OperationRequest, model: &mut Model, machine: &Machine) -> Self {
        let (r#box, change) = match request {
            OperationRequest::Acquire(_) => return Self::Acquire,
            OperationRequest::Build(_) => return Self::Build,
            OperationRequest::Change { r#box, change } => (r#box, change),
        };
        let id: BoxId = r#box.name.parse().unwrap();
        if matches!(change, Change::Restore(_) | Change::PutBack(_)) {
            model.check_content(machine, &id);
            assert!(model.restoring.insert(id.clone()));
        }
        if let Change::Edit { snapshot, .. } = change {
            model.snapshot(snapshot).is_being_edited = true;
        }
        let known = model.boxes.get_mut(&id).unwrap();
        known.calls_begun += 1;
        known.is_being_released |= matches!(change, Change::Release { .. });
        Self::Change(Box::new(BoxCall {
            change: change.clone(),
            began_alone: Some(known.calls_begun).filter(|count| *count == known.calls_ended + 1),
            actions: machine.history.actions.len(),
            contents: machine.history.contents[&id].len() - 1,
            taken: machine.history.taken.len(),
            outages: machine.history.outages_of(&id),
            id,
        }))
    }

    pub fn judge(self, answer: &Answer, model: &mut Model, machine: &Machine) {
        match (self, answer) {
            (Self::Acquire, Answer::Done(report)) => {
                model.add_box(machine, &report.r#box.id, &Writes::new());
            }
            (Self::Acquire, Answer::Unknown) => model.forgotten_new_boxes += 1,
            (Self::Build, Answer::Done(report)) if report.build.as_ref().unwrap().passed => {
                let taken = &machine.history.taken.last().unwrap().held.label;
                assert_eq!(taken.source.id, report.r#box.id, "the build has no snapshot");
                model.build = Some(taken.id.clone());
            }
            (Self::Acquire | Self::Build, _) => {}
            (Self::Change(call), _) => call.judge(answer, model, machine),
        }
    }
}

impl BoxCall {
    fn judge(&self, answer: &Answer, model: &mut Model, machine: &Machine) {
        self.judge_power_and_size(answer, model, machine);
        if matches!(answer, Answer::Unknown) {
            model.forgotten.insert(self.id.clone());
        }
        if matches!((&self.change, answer), (Change::Take(_), Answer::Done(_) | Answer::Unknown)) {
            self.doubt_what_gives_way(model, machine);
        }
        match (&self.change, answer) {
            (Change::Restore(request), _) => self.judge_restore(request, answer, model, machine),
            (Change::PutBack(request), _) => self.judge_put_back(request, answer, model, machine),
            (Change::Take(_), Answer::Done(report)) => self.judge_take(report, model, machine),
            (Change::Fork(request), Answer::Done(report)) => {
                let writes = model.snapshot(&request.snapshot).writes.clone();
                model.add_box(machine, &report.r#box.id, &writes);
            }
            (Change::Delete { snapshot }, _) => model.snapshot(snapshot).fate.remove(answer),
            (Change::Fork(_), Answer::Unknown) => model.forgotten_new_boxes += 1,
            (Change::Edit { snapshot, edit }, _) => {
                model.snapshot(snapshot).judge_edit(edit, answer)
            }
            (Change::Release { delete_kept, .. }, _) => {
                let known = model.boxes.get_mut(&self.id).unwrap();
                known.fate.remove(answer);
                if *delete_kept {
                    known.fate_of_keeps.remove(answer);
                }
            }
            _ => {}
        }
    }

    fn judge_power_and_size(&self, answer: &Answer, model: &mut Model, machine: &Machine) {
        let known = model.boxes.get_mut(&self.id).unwrap();
        known.calls_ended += 1;
        let was_alone = self.began_alone == Some(known.calls_begun);
        let runs = match self.change {
            Change::Start | Change::Restore(_) => Some(true),
            Change::Stop { .. } => Some(false),
            Change::Resize(_) => None,
            _ => return,
        };
        match answer {
            Answer::Refused(_) => {}
            Answer::Done(report) if was_alone => {
                known.runs = runs.or(known.runs);
                let guest = &machine.guests[&self.id];
                assert_eq!(guest.label.size, report.r#box.size, "the size of {}", self.id);
                if let Change::Resize(request) = &self.change {
                    assert_eq!(Some(guest.label.size.cores), request.cores);
                }
                let lost_power = machine.history.outages_of(&self.id) != self.outages;
                match runs {
                    Some(true) => assert!(guest.is_admitted || lost_power, "it is not up"),
                    Some(false) => assert_ne!(guest.power, Power::Running),
                    None => {}
                }
            }
            // A restore that changed nothing leaves the box running or stopped as it was.
            Answer::Failed(failure) if failure.message.starts_with("nothing was restored") => {}
            _ => known.runs = known.runs.filter(|_| runs.is_none()),
        }
    }

    /// An agent's new snapshot may replace its older ones, once it is complete.
    fn doubt_what_gives_way(&self, model: &mut Model, machine: &Machine) {
        let taker = model
            .agent_of
            .clone()
            .map(Taker::Agent)
            .filter(|_| machine.history.taken.len() > self.taken);
        for known in
            model.snapshots.values_mut().filter(|known| Some(&known.label.taker) == taker.as_ref())
        {
            known.fate.doubt();
        }
    }

    /// A snapshot holds its box as it was at some moment of the call.
    fn judge_take(&self, report: &Report, model: &mut Model, machine: &Machine) {
        let view = report.snapshot.as_ref().unwrap();
        let mut taken = machine.history.taken[self.taken..].iter();
        let snapshot = taken.find(|snapshot| snapshot.held.label.id == view.id);
        let snapshot = snapshot.expect("the host never completed the snapshot");
        let (writes, moments) = (&snapshot.disk.writes, &machine.history.contents[&self.id]);
        let holds = |moment: &Writes| match view.unflushed {
            None => moment == writes,
            Some(_) => moment.starts_with(writes),
        };
        assert!(moments[self.contents..].iter().any(holds), "{} holds {writes:?}", view.id);
        model.add_snapshot(snapshot);
    }

    /// The box is restored or untouched, and an undo holds whatever was replaced.
    fn judge_restore(
        &self,
        request: &RestoreRequest,
        answer: &Answer,
        model: &mut Model,
        machine: &Machine,
    ) {
        let id = &self.id;
        model.restoring.remove(id);
        let (before, is_being_released) =
            (model.boxes[id].content.clone(), model.boxes[id].is_being_released);
        let may_lose_unflushed = request.no_undo || request.unflushed;
        let is_as_before = |writes: &Writes, may_lose_unflushed: bool| {
            before.is_in(writes, machine) || may_lose_unflushed && before.is_flushed_in(writes)
        };
        let undo = machine.history.taken[self.taken..]
            .iter()
            .find(|snapshot| snapshot.held.label.undo && snapshot.held.label.source.id == *id);
        let now = Content::of(machine, id);
        let writes = now.as_ref().map(|now| &now.disk.writes);

        let was_replaced = match answer {
            Answer::Done(report) => {
                let target = &model.snapshot(&request.snapshot).writes;
                assert!(writes.is_none_or(|writes| writes == target), "{id} is not restored");
                let reported = report.undo.as_ref().map(|undo| &undo.id);
                assert_eq!(reported, undo.map(|undo| &undo.held.label.id), "the undo of {id}");
                self.doubt_older_undos(request, model);
                true
            }
            Answer::Failed(failure) if failure.message.contains("failed part way") => {
                assert_eq!(machine.method, RestoreMethod::InPlace);
                true
            }
            Answer::Unknown => {
                self.doubt_older_undos(request, model);
                !is_being_released
                    && writes.is_some_and(|now| !is_as_before(now, may_lose_unflushed))
            }
            Answer::Failed(_) | Answer::Refused(_) => {
                let is_untouched = |writes| is_as_before(writes, may_lose_unflushed);
                assert!(
                    is_being_released || writes.is_none_or(is_untouched),
                    "{id} was not restored, but holds {writes:?} in place of {before:?}"
                );
                false
            }
        };
        if was_replaced && !request.no_undo {
            let undo = undo.expect("a disk was replaced without an undo");
            let is_unflushed = request.unflushed && undo.held.capture.unflushed.is_some();
            let writes = &undo.disk.writes;
            assert!(
                is_as_before(writes, is_unflushed),
                "the undo holds {writes:?}, not {before:?}"
            );
            model.add_snapshot(undo);
        }
        if let Some(now) = now {
            model.boxes.get_mut(id).unwrap().content = now;
        }
    }

    /// The box is untouched, or a checkpoint holds what it had. The writing is begun at most once.
    fn judge_put_back(
        &self,
        request: &PutBackRequest,
        answer: &Answer,
        model: &mut Model,
        machine: &Machine,
    ) {
        let id = &self.id;
        model.restoring.remove(id);
        let (before, now) = (model.boxes[id].content.clone(), Content::of(machine, id).unwrap());
        let is_untouched = before.is_in(&now.disk.writes, machine);
        let begun = machine.history.actions[self.actions..]
            .iter()
            .filter(|(action, _)| *action == "put back");
        assert!(begun.count() <= 1, "the files of {id} were put back twice");
        let may_have_written = match answer {
            Answer::Done(_) => {
                assert_eq!(now.disk.writes, model.snapshot(&request.snapshot).writes);
                true
            }
            Answer::Failed(failure) => failure.message.contains("only partly put back"),
            Answer::Unknown => !is_untouched,
            Answer::Refused(_) => false,
        };
        if matches!(answer, Answer::Done(_) | Answer::Unknown) {
            let older = model.snapshots.values_mut().filter(|known| known.label.checkpoint);
            older
                .min_by_key(|known| known.label.taken_at)
                .into_iter()
                .for_each(|known| known.fate.doubt());
        }
        if may_have_written {
            let saved = machine.history.taken.get(self.taken).expect("there is no checkpoint");
            assert!(before.is_in(&saved.disk.writes, machine), "the checkpoint lacks {before:?}");
            model.add_snapshot(saved);
        } else {
            assert!(is_untouched, "nothing was put back, but {id} holds {now:?}");
        }
        model.boxes.get_mut(id).unwrap().content = now;
    }

    /// A new undo may replace older ones, but never a kept one or the restore's own target.
    fn doubt_older_undos(&self, request: &RestoreRequest, model: &mut Model) {
        for known in model.snapshots.values_mut().filter(|known| known.label.source.id == self.id) {
            let must_stay = known.label.id.as_str() == request.snapshot || known.is_surely_kept();
            if known.label.undo && !request.no_undo && !must_stay {
                known.fate.doubt();
            }
        }
    }
}
