//! Puts a snapshot in a VM's place with one exchange of folders, so a crash leaves the VM's own folder
//! there or the snapshot's whole copy. The copy's note names the restore: a repeat that finds that
//! marker in place does not exchange again, which would swap back.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, OperationId};

use super::files;
use super::note::{Memory, Note, Platform, Reading, Saved};
use super::store::Store;
use super::vm::Vm;

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Phase {
    Copying,
    Copied,
    Exchanged,
}

/// One line for each phase that a restore has reached, with the process and the time.
struct Journal(PathBuf);

impl Journal {
    fn record(&self, phase: Phase) -> Result<()> {
        let mut file = File::options().append(true).create(true).open(&self.0)?;
        let line = format!("{phase} {} {}\n", std::process::id(), jiff::Timestamp::now());
        Ok(file.write_all(line.as_bytes())?)
    }

    /// A power cut may lose the last line. That costs a second copy, and the marker decides the rest.
    fn has_reached(&self, phase: Phase) -> bool {
        fs::read_to_string(&self.0)
            .is_ok_and(|text| text.lines().any(|line| line.starts_with(&format!("{phase} "))))
    }
}

pub fn require_resumable(saved: &Saved, now: &Platform) -> Result<(), Failure> {
    let why = match &saved.platform {
        _ if !saved.label.memory => return Ok(()),
        Some(then) if then == now => return Ok(()),
        Some(then) => format!("was saved under {then}, and the Mac now has {now}"),
        None => "has no note of the macOS build and Tart that saved it".to_owned(),
    };
    Err(Failure::refused(
        format!(
            "\"{}\" cannot be restored, as its memory {why}; fork it instead",
            saved.label.name
        ),
        format!(
            "`bb-box snapshot fork {} {}` starts from its disk.",
            saved.label.source.name, saved.label.id
        ),
    ))
}

/// The snapshot's copy for this restore, and its journal.
pub struct Staged(Vm, Journal);

/// Clones the snapshot, unless that is done. The caller has the box's turn, and the VM may still run.
pub fn stage(store: &Store, id: &BoxId, saved: &Saved, restore: &OperationId) -> Result<Staged> {
    let work = store.work(id)?;
    let (copy, journal) =
        (Vm::at(&work, restore.as_str()), Journal(work.join(format!("{restore}.phases"))));
    ensure!(
        !journal.has_reached(Phase::Exchanged),
        "the VM's folder was replaced after this restore"
    );
    // After an exchange this would be the VM's old folder, with that one's note.
    let is_copy =
        copy.note().is_ok_and(|note| note.is_none_or(|it| it.restore.as_ref() == Some(restore)));
    if !(journal.has_reached(Phase::Copied) && is_copy && copy.config().is_ok()) {
        journal.record(Phase::Copying)?;
        files::remove_folder(&copy.folder)?;
        store.copy(&saved.label.id).clone_into(&copy, saved.label.memory)?;
        files::flush(&copy.folder)?;
        files::settle(&copy.folder)?;
        journal.record(Phase::Copied)?;
    }
    Ok(Staged(copy, journal))
}

/// The caller has the box's turn. The VM's old folder is left in the trash.
pub fn put_in_place(
    store: &Store,
    label: &BoxLabel,
    saved: &Saved,
    restore: &OperationId,
) -> Result<()> {
    let (vm, old) = store.get(&label.id)?;
    if old.restore.as_ref() == Some(restore) {
        files::settle(&store.home.join("vms"))?;
        return store.clear_work(&label.id);
    }
    let Staged(copy, journal) = stage(store, &label.id, saved, restore)?;
    let mark = Some(copy.mark());
    copy.write_note(&Note {
        wanted: old.wanted,
        address: old.address,
        is_new: saved.is_new,
        memory: if saved.label.memory { Memory::Saved } else { Memory::None },
        resumes_from: mark.clone(),
        platform: saved.platform.clone(),
        reading: Some(Reading::of(&saved.capture, mark)),
        restore: Some(restore.clone()),
        ..Note::new(&store.backend, BoxLabel { size: saved.label.source.size, ..label.clone() })
    })?;
    files::settle(&copy.folder)?;
    let no_run_begins = store.lock_tart()?;
    ensure!(!vm.is_up()?, "the box is still running");
    files::exchange(&copy.folder, &vm.folder)?;
    drop(no_run_begins);
    journal.record(Phase::Exchanged)?;
    store.clear_work(&label.id)
}
