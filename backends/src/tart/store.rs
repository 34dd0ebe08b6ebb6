//! Where things are, under Tart's folder. Nothing goes in its `tmp`, which Tart wipes.
//!
//! | Path                                        | Holds                                       |
//! |---------------------------------------------|---------------------------------------------|
//! | `vms/bb-box-<box>`                          | A box's VM                                  |
//! | `vms/bb-box-<box>-new`                      | One that is being made                      |
//! | `bb-box-snapshots/<snapshot>`               | A whole snapshot, with its label            |
//! | `bb-box-snapshots/.work-<install>/<box>`    | What a take or a restore is working on      |
//! | `bb-box-snapshots/.work-<install>/.trash`   | What is being deleted                       |

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::host::home::{create_private_folder, if_present};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BackendId, BoxId, Bytes, Failure, InstallId, Room, SnapshotId};
use bb_box_protocol::wire::command::HeldSnapshot;
use bb_box_protocol::wire::link::Unreadable;

use super::files;
use super::note::{Note, Saved};
use super::vm::{CONFIG, DISK, NVRAM, STATE, Vm};

const SNAPSHOTS: &str = "bb-box-snapshots";
const PREFIX: &str = "bb-box-";
const LABEL: &str = "label.json";

/// A clone grows as the VM runs on, and a VM that cannot write is damaged.
pub const LEAST_FREE: Bytes = Bytes::gib(20);

/// One bad label must not hide all else.
type Listed<T> = (Vec<T>, Vec<Unreadable>);

#[derive(Clone)]
pub struct Store {
    pub home: PathBuf,
    pub backend: BackendId,
    pub install: InstallId,
    locks: PathBuf,
}

/// The right to change one box. A lock on a file, so it also holds against an earlier instance of
/// the backend, and against a command that a killed agent left running.
pub struct Turn {
    pub id: BoxId,
    pub lock: File,
}

impl Store {
    pub fn open(
        home: PathBuf,
        backend: &BackendId,
        install: &InstallId,
        state: &Path,
    ) -> Result<Self> {
        let locks = state.join("locks");
        create_private_folder(&locks)?;
        fs::create_dir_all(home.join("vms"))
            .with_context(|| format!("cannot use {}", home.display()))?;
        Ok(Self {
            home: home.canonicalize()?,
            backend: backend.clone(),
            install: install.clone(),
            locks,
        })
    }

    fn lock(&self, name: &str) -> Result<File> {
        loop {
            let lock =
                File::options().append(true).read(true).create(true).open(self.locks.join(name))?;
            lock.lock()?;
            // The last holder may have deleted the file.
            if lock.metadata()?.nlink() > 0 {
                return Ok(lock);
            }
        }
    }

    pub fn turn(&self, id: &BoxId) -> Result<Turn> {
        Ok(Turn { id: id.clone(), lock: self.lock(id.as_str())? })
    }

    /// Held while VMs are counted and one more is noted as running.
    pub fn lock_count(&self) -> Result<File> {
        self.lock("count")
    }

    /// Tart holds this as it clones a VM and as it begins to run one.
    pub fn lock_tart(&self) -> Result<File> {
        let home = File::open(&self.home)?;
        home.lock()?;
        Ok(home)
    }

    pub fn named(&self, name: &str) -> Vm {
        Vm::at(&self.home.join("vms"), name)
    }

    pub fn vm(&self, id: &BoxId) -> Vm {
        self.named(&format!("{PREFIX}{id}"))
    }

    pub fn unfinished_vm(&self, id: &BoxId) -> Vm {
        self.named(&format!("{PREFIX}{id}-new"))
    }

    /// Every VM on the Mac, whoever made it.
    pub fn all_vms(&self) -> Result<Vec<Vm>> {
        Ok(files::names_in(&self.home.join("vms"))?.iter().map(|name| self.named(name)).collect())
    }

    /// The boxes that this backend has worked on and not deleted.
    pub fn ids(&self) -> Result<Vec<BoxId>> {
        let mut ids: Vec<_> =
            files::names_in(&self.locks)?.iter().flat_map(|name| name.parse()).collect();
        ids.extend(self.vms()?.0.into_iter().map(|(_, note)| note.label.id));
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    pub fn forget(&self, turn: Turn) -> Result<()> {
        files::remove_file(&self.locks.join(turn.id.as_str()))
    }

    /// `None` if there is no such VM, or it is not this backend's.
    pub fn find(&self, id: &BoxId) -> Result<Option<(Vm, Note)>> {
        let vm = self.vm(id);
        let is_ours = |note: &Note| {
            (&note.backend, &note.label.install, &note.label.id)
                == (&self.backend, &self.install, id)
        };
        Ok(vm.note()?.filter(is_ours).map(|note| (vm, note)))
    }

    pub fn get(&self, id: &BoxId) -> Result<(Vm, Note)> {
        let missing = || {
            Failure::not_found(
                format!("the Mac has no VM {}", self.vm(id).name),
                "Release the box.",
            )
        };
        Ok(self.find(id)?.ok_or_else(missing)?)
    }

    pub fn vms(&self) -> Result<Listed<(Vm, Note)>> {
        let names = files::names_in(&self.home.join("vms"))?;
        let ids = names.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok());
        Ok(read_each(ids, |id| self.find(id)))
    }

    fn snapshots_folder(&self) -> PathBuf {
        self.home.join(SNAPSHOTS)
    }

    pub fn copy(&self, id: &SnapshotId) -> Vm {
        Vm::at(&self.snapshots_folder(), id.as_str())
    }

    pub fn find_snapshot(&self, id: &SnapshotId) -> Result<Option<Saved>> {
        let is_ours = |saved: &Saved| {
            (&saved.backend, &saved.label.source.install, &saved.label.id)
                == (&self.backend, &self.install, id)
        };
        Ok(stored::load(&self.copy(id).file(LABEL))?.filter(is_ours))
    }

    pub fn snapshot(&self, id: &SnapshotId) -> Result<Saved> {
        let missing =
            || Failure::not_found(format!("the Mac has no snapshot {id}"), "Choose another.");
        Ok(self.find_snapshot(id)?.ok_or_else(missing)?)
    }

    pub fn snapshots(&self) -> Result<Listed<Saved>> {
        let names = files::names_in(&self.snapshots_folder())?;
        Ok(read_each(names.iter().flat_map(|name| name.parse()), |id| self.find_snapshot(id)))
    }

    /// Its size is what it takes once its box no longer shares its blocks.
    pub fn held(&self, saved: Saved) -> HeldSnapshot {
        let copy = self.copy(&saved.label.id);
        let needed = [CONFIG, DISK, NVRAM].into_iter().chain(saved.label.memory.then_some(STATE));
        let blocks: Option<u64> =
            needed.map(|name| Some(copy.file(name).metadata().ok()?.blocks())).sum();
        let size = blocks.map(|blocks| Bytes(blocks * 512));
        HeldSnapshot {
            label: saved.label,
            capture: saved.capture,
            complete: size.is_some(),
            size,
            after: None,
        }
    }

    /// The VM may run again once this returns.
    pub fn begin_snapshot(&self, vm: &Vm, saved: &Saved) -> Result<Vm> {
        let copy = Vm::at(&self.work(&saved.label.source.id)?, saved.label.id.as_str());
        files::remove_folder(&copy.folder)?;
        vm.clone_into(&copy, saved.label.memory).map(|()| copy)
    }

    /// The snapshot appears whole, with its label, or not at all.
    pub fn finish_snapshot(&self, copy: &Vm, saved: &Saved) -> Result<()> {
        fs::write(copy.file(LABEL), stored::encode(saved)?)?;
        files::flush(&copy.folder)?;
        files::settle(&copy.folder)?;
        files::publish(&copy.folder, &self.copy(&saved.label.id).folder)
    }

    pub fn write_label(&self, copy: &Vm, saved: &Saved) -> Result<()> {
        files::save(&copy.file(LABEL), saved)?;
        files::settle(&copy.folder)
    }

    fn work_folder(&self) -> PathBuf {
        self.snapshots_folder().join(format!(".work-{}", self.install))
    }

    /// Only the holder of the box's turn may use it.
    pub fn work(&self, id: &BoxId) -> Result<PathBuf> {
        let folder = self.work_folder().join(id.as_str());
        create_private_folder(&folder).map(|()| folder)
    }

    /// Takes the folder away in one step. Its data goes with [`Self::empty_trash`].
    pub fn throw_away(&self, folder: &Path) -> Result<()> {
        if !folder.exists() {
            return Ok(());
        }
        let trash = self.work_folder().join(".trash");
        create_private_folder(&trash)?;
        match fs::rename(folder, trash.join(format!("{:016x}", rand::random::<u64>()))) {
            // A release must work even with the snapshots' folder on another volume.
            Err(error) if error.kind() == std::io::ErrorKind::CrossesDevices => {
                files::remove_folder(folder)
            }
            moved => moved.with_context(|| format!("cannot delete {}", folder.display())),
        }
    }

    pub fn empty_trash(&self) -> Result<()> {
        let _one_at_a_time = self.lock("trash")?;
        let trash = self.work_folder().join(".trash");
        files::names_in(&trash)?.iter().try_for_each(|name| files::remove_folder(&trash.join(name)))
    }

    /// Throws it away, durably.
    pub fn remove(&self, folder: &Path) -> Result<()> {
        if folder.exists() {
            self.throw_away(folder)?;
            files::settle(folder.parent().context("it has no folder")?)?;
        }
        Ok(())
    }

    /// With its room given back.
    pub fn delete(&self, folder: &Path) -> Result<()> {
        self.remove(folder).and_then(|()| self.empty_trash())
    }

    /// Throws away whatever a take or a restore of the box left.
    pub fn clear_work(&self, id: &BoxId) -> Result<()> {
        self.throw_away(&self.work_folder().join(id.as_str()))
    }

    /// Each is left if it holds anything, which may be another backend's.
    pub fn remove_own_folders(&self) -> Result<()> {
        self.empty_trash()?;
        for folder in
            [self.work_folder().join(".trash"), self.work_folder(), self.snapshots_folder()]
        {
            fs::remove_dir(folder).ok();
        }
        Ok(())
    }

    pub fn room(&self) -> Result<Room> {
        let volume = rustix::fs::statfs(self.home.join("vms"))?;
        let bytes = |blocks: u64| {
            Ok::<_, anyhow::Error>(blocks * u64::try_from(i128::from(volume.f_bsize))?)
        };
        let (capacity, free) = (bytes(volume.f_blocks)?, bytes(volume.f_bavail)?);
        Ok(Room::of(Bytes(capacity.saturating_sub(free)), Bytes(capacity)))
    }

    pub fn free(&self) -> Result<Bytes> {
        self.room().map(|room| Bytes(room.capacity.0 - room.used.0))
    }

    /// Tries a clone from among the VMs to among the snapshots.
    pub fn require_clones(&self) -> Result<(), Failure> {
        let probe = || -> Result<()> {
            create_private_folder(&self.work_folder())?;
            let from =
                tempfile::Builder::new().prefix(".bb-box").tempfile_in(self.home.join("vms"))?;
            let to = self.work_folder().join(from.path().file_name().unwrap_or_default());
            files::share(from.as_file(), &to)?;
            Ok(if_present(fs::remove_file(to)).map(drop)?)
        };
        probe().map_err(|error| {
            let folder = self.snapshots_folder();
            Failure::refused(
                format!(
                    "the VMs cannot be cloned into {}, and BB Box makes no full copies: {error:#}",
                    folder.display()
                ),
                format!("Put {SNAPSHOTS} on the same APFS volume as Tart's vms folder."),
            )
        })
    }

    pub fn require_room(&self) -> Result<()> {
        let free = self.free()?;
        if free < LEAST_FREE {
            return Err(Failure::later(
                format!("the volume of Tart's VMs has {free} free, and BB Box keeps at least {LEAST_FREE} free"),
                "Delete snapshots, release boxes or free space on the Mac, then try again.",
            )
            .into());
        }
        Ok(())
    }
}

fn read_each<Id: ToString, T>(
    ids: impl Iterator<Item = Id>,
    read: impl Fn(&Id) -> Result<Option<T>>,
) -> Listed<T> {
    let (mut found, mut unreadable) = (Vec::new(), Vec::new());
    for id in ids {
        match read(&id) {
            Ok(one) => found.extend(one),
            Err(error) => unreadable.push(Unreadable::of(id, &error)),
        }
    }
    (found, unreadable)
}
