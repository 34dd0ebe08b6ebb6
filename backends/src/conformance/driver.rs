//! A backend's actions, each done twice and checked against its inventory.

use anyhow::{Context, Result, bail, ensure};
use bb_box_protocol::model::{
    BoxId, BoxLabel, Capture, InstallId, Owner, Size, SnapshotId, SnapshotLabel, Taker, Taking,
};
use bb_box_protocol::wire::command::{Admission, Boot, HeldSnapshot, Source, StopManner};
use bb_box_protocol::wire::frame;
use bb_box_protocol::wire::link::{Inventory, Power};
use bb_box_protocol::wire::session::{Input, Output, Program, Session};

use crate::{Backend, Progress};

const LABEL_TIME: &str = "2027-01-02T03:04:05Z";

pub struct Driver<'a> {
    pub backend: &'a dyn Backend,
    pub progress: Progress,
    install: &'a InstallId,
    size: Size,
}

impl<'a> Driver<'a> {
    pub fn new(backend: &'a dyn Backend, install: &'a InstallId, size: Size) -> Self {
        Self { backend, progress: Progress::default(), install, size }
    }

    pub fn new_label(&self, name: &str) -> Result<BoxLabel> {
        Ok(BoxLabel {
            install: self.install.clone(),
            id: BoxId::random(&mut rand::rng()),
            name: name.parse()?,
            owner: Owner::Thread("conformance".parse()?),
            kind: self.backend.abilities().kinds.into_iter().next().context("it offers no kind")?,
            size: self.size,
            created_at: LABEL_TIME.parse()?,
            forked_from: None,
            image: None,
            project: None,
        })
    }

    pub fn new_snapshot_label(&self, source: &BoxLabel) -> Result<SnapshotLabel> {
        Ok(SnapshotLabel {
            id: SnapshotId::random(&mut rand::rng()),
            source: source.clone(),
            name: "first".parse()?,
            note: None,
            taken_at: LABEL_TIME.parse()?,
            taker: Taker::Person,
            undo: false,
            memory: self.taking(source) == Taking::BySuspending,
            kept_until: None,
            checkpoint: false,
            lineage: Vec::new(),
        })
    }

    /// The inventory in a fixed order, without the backend's own image, and without sizes, which may
    /// change by themselves.
    pub async fn holdings(&self) -> Result<Inventory> {
        let mut inventory = Inventory { base_image: None, ..self.backend.inventory().await? };
        inventory.guests.sort_by_key(|guest| guest.label.id.to_string());
        inventory.snapshots.sort_by_key(|snapshot| snapshot.label.id.to_string());
        inventory.snapshots.iter_mut().for_each(|snapshot| snapshot.size = None);
        Ok(inventory)
    }

    /// Returns the repeat's result.
    pub async fn twice<T>(&self, what: &str, action: impl AsyncFn() -> Result<T>) -> Result<T> {
        action().await.with_context(|| format!("{what} failed"))?;
        let first = self.holdings().await?;
        let result = action().await.with_context(|| format!("a repeated {what} failed"))?;
        let second = self.holdings().await?;
        ensure!(first == second, "a repeated {what} changed {first:?} to {second:?}");
        Ok(result)
    }

    /// Checks that the inventory lists the guest once, with this very label.
    pub async fn expect_power(&self, label: &BoxLabel, runs: bool) -> Result<()> {
        let mut listed = self.backend.inventory().await?.guests;
        listed.retain(|guest| guest.label.id == label.id);
        ensure!(
            matches!(&listed[..], [one] if one.label == *label && (one.power == Power::Running) == runs),
            "{label:?} should be {}, and the inventory lists {listed:?}",
            if runs { "running" } else { "stopped" }
        );
        Ok(())
    }

    /// A provider may boot a guest as it makes it, but must not admit it.
    pub async fn expect_unadmitted(&self, label: &BoxLabel) -> Result<()> {
        let listed = self.backend.inventory().await?.guests;
        let guest = listed.iter().find(|guest| guest.label.id == label.id);
        ensure!(guest.is_some_and(|guest| !guest.admitted), "the inventory lists {listed:?}");
        self.expect_power(label, guest.is_some_and(|guest| guest.power == Power::Running)).await
    }

    pub async fn create(&self, label: &BoxLabel, source: &Source) -> Result<()> {
        self.twice("create", async || self.backend.create(label, source, &self.progress).await)
            .await?;
        self.expect_unadmitted(label).await
    }

    pub async fn start(&self, label: &BoxLabel) -> Result<Boot> {
        self.admit(label, Admission { arm: true, set_clock: false, key: None }).await
    }

    pub async fn admit(&self, label: &BoxLabel, admission: Admission) -> Result<Boot> {
        let admission = Some(admission);
        let start = async || self.backend.start(label, admission, &self.progress).await;
        let boot = self.twice("start", start).await?;
        ensure!(boot.size == label.size, "its size reads back as {}", boot.size);
        self.expect_power(label, true).await?;
        let listed = self.backend.inventory().await?.guests;
        ensure!(
            listed.iter().any(|guest| guest.label.id == label.id && guest.admitted),
            "it is not listed as admitted: {listed:?}"
        );
        Ok(boot)
    }

    pub async fn stop(&self, label: &BoxLabel, manner: StopManner) -> Result<()> {
        self.twice("stop", async || self.backend.stop(&label.id, manner).await).await?;
        self.expect_power(label, false).await
    }

    pub async fn destroy(&self, label: &BoxLabel) -> Result<()> {
        self.twice("destroy", async || self.backend.destroy(&label.id).await).await
    }

    fn taking(&self, label: &BoxLabel) -> Taking {
        self.backend.abilities().of_kind(&label.kind).taking
    }

    /// Takes a running guest, with a stop and a start around that if its kind needs them.
    pub async fn take(&self, label: &SnapshotLabel) -> Result<HeldSnapshot> {
        if self.taking(&label.source) != Taking::WhileStopped {
            return self.take_as_it_is(label).await;
        }
        self.stop(&label.source, StopManner::Shutdown).await?;
        let held = self.take_as_it_is(label).await?;
        self.start(&label.source).await.map(|_| held)
    }

    pub async fn take_as_it_is(&self, label: &SnapshotLabel) -> Result<HeldSnapshot> {
        let id = &label.source.id;
        self.twice("flush", async || self.backend.flush(id).await).await?;
        let capture = Capture::new(None, self.backend.fork_safety(id).await?);
        let take = async || self.backend.take(label, capture.clone(), &self.progress).await;
        let held = self.twice("take", take).await?;
        ensure!(
            held.complete && held.label == *label && held.capture == capture,
            "it took {held:?}"
        );
        Ok(held)
    }

    pub async fn delete(&self, id: &SnapshotId) -> Result<()> {
        self.twice("delete", async || self.backend.delete(id).await).await
    }

    pub async fn write(&self, label: &BoxLabel, word: &str) -> Result<()> {
        self.run(label, &format!("printf {word} >file")).await.map(drop)
    }

    pub async fn expect_file(&self, label: &BoxLabel, word: &str) -> Result<()> {
        let found = self.run(label, "cat file").await?;
        ensure!(found == word, "its file holds {found:?}, not {word:?}");
        Ok(())
    }

    /// Returns the script's stdout.
    pub async fn run(&self, label: &BoxLabel, script: &str) -> Result<String> {
        let program = Program::Script(script.to_owned());
        let session = Session::Run { program, directory: None, terminal: None };
        self.session(label, session).await.with_context(|| format!("`{script}` failed"))
    }

    pub async fn session(&self, label: &BoxLabel, session: Session) -> Result<String> {
        let mut stream = self.backend.open(&label.id, session).await?;
        frame::write(&mut stream, &Input::End).await?;
        let mut stdout = Vec::new();
        loop {
            match frame::read(&mut stream).await? {
                Output::Stdout(bytes) => stdout.extend(bytes.into_vec()),
                Output::Exit(0) => return Ok(String::from_utf8(stdout)?),
                end @ (Output::Exit(_) | Output::Failed(_)) => {
                    bail!("it ended with {end:?}")
                }
                Output::Stderr(_) | Output::StdoutEnd | Output::Credit => {}
            }
        }
    }
}
