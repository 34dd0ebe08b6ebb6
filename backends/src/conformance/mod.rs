//! What every backend must do, checked through its traits alone. The suite reads a backend's
//! abilities and never its name. It does each action twice, and the repeat must change nothing.

mod driver;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::{
    BoxImage, BoxLabel, ForkSafety, InstallId, OperationId, Owner, RestoreMethod, Size, SnapshotId,
    SnapshotLabel, Verdict,
};
use bb_box_protocol::wire::command::{Admission, Source, StopManner, Survivor};
use bb_box_protocol::wire::link::Inventory;
use bb_box_protocol::wire::session::Session;

use self::driver::Driver;
use crate::Backend;

/// What the suite cannot learn from abilities.
#[derive(Clone, Copy)]
pub struct Suite {
    /// Two sizes that the provider offers exactly.
    pub size: Size,
    pub larger: Size,
    /// The provider gives a guest another machine ID and host key each time.
    pub new_machine_at_each_start: bool,
}

impl Default for Suite {
    fn default() -> Self {
        let size = Size { cores: 1, memory_mib: 512, disk_gib: 8 };
        Self { size, larger: Size { memory_mib: 1024, ..size }, new_machine_at_each_start: false }
    }
}

pub async fn check(backend: &dyn Backend, install: &InstallId) -> Result<Vec<String>> {
    Suite::default().check(backend, install).await
}

impl Suite {
    /// The backend must hold nothing of this install, and holds nothing after a pass. Returns each
    /// check that it rules out, with why.
    pub async fn check(self, backend: &dyn Backend, install: &InstallId) -> Result<Vec<String>> {
        let driver = Driver::new(backend, install, self.size);
        let abilities = backend.abilities();
        let mut skipped = Vec::new();
        ensure!(driver.holdings().await? == Inventory::default(), "the backend is not empty");
        let room = backend.room().await?;
        ensure!(room.used < room.capacity, "the backend has no room: {room:?}");

        let mut guest = driver.new_label("source")?;
        power(&driver, &guest, self).await.context("power")?;
        let snapshot = take(&driver, &guest).await.context("take")?;
        skipped.extend(resize(&driver, &mut guest, self.larger).await.context("resize")?);
        match abilities.memory_snapshots {
            Ok(()) => memory(&driver, &guest).await.context("memory")?,
            Err(why) => skipped.push(format!("memory snapshots: {why}")),
        }
        match abilities.restore {
            Ok(method) => restore(&driver, &guest, &snapshot, method).await.context("restore")?,
            Err(why) => skipped.push(format!("restores: {why}")),
        }
        missing_things(&driver).await.context("missing things")?;
        fork(&driver, &guest, &snapshot).await.context("fork")?;

        if backend.abilities().can_build(&guest.kind).is_ok() {
            image(&driver, self.larger).await.context("image")?;
        }

        let left = driver.holdings().await?;
        ensure!(left == Inventory::default(), "the backend still holds {left:?}");
        Ok(skipped)
    }
}

async fn power(driver: &Driver<'_>, guest: &BoxLabel, suite: Suite) -> Result<()> {
    driver.create(guest, &Source::StandardImage).await?;
    driver.stop(guest, StopManner::AtOnce).await?;
    driver.backend.flush(&guest.id).await.context("a stopped guest has nothing to flush")?;
    ensure!(driver.run(guest, "true").await.is_err(), "a stopped guest ran a command");

    let first = driver.start(guest).await?;
    for manner in [StopManner::Shutdown, StopManner::AtOnce] {
        driver.write(guest, &format!("{manner:?}")).await?;
        driver.backend.flush(&guest.id).await?;
        driver.stop(guest, manner).await?;
        let identity = driver.start(guest).await?.identity;
        // A guest that was suspended is still in its first boot.
        let may_resume =
            manner == StopManner::Shutdown && driver.backend.abilities().memory_snapshots.is_ok();
        let verdict = identity.status.boot;
        ensure!(
            verdict == Verdict::Kept || (may_resume && verdict == first.identity.status.boot),
            "a restart said {verdict}"
        );
        let is_same = identity.fingerprints == first.identity.fingerprints;
        ensure!(is_same || suite.new_machine_at_each_start, "its identity changed");
        driver.expect_file(guest, &format!("{manner:?}")).await?;
    }
    Ok(())
}

async fn take(driver: &Driver<'_>, guest: &BoxLabel) -> Result<SnapshotLabel> {
    let mut label = driver.new_snapshot_label(guest)?;
    driver.write(guest, "saved").await?;
    let held = driver.take(&label).await?;
    let least = driver.backend.abilities().least_reset_version;
    ensure!(
        matches!(held.capture.fork_safety, ForkSafety::Safe { reset_version, .. } if reset_version >= least),
        "an armed guest's snapshot is {:?}",
        held.capture.fork_safety
    );
    driver.expect_power(guest, true).await?;

    // A late repeat must adopt the snapshot, and not save this. The restore and the fork would see it.
    driver.write(guest, "later").await?;
    driver.take(&label).await?;

    label.name = "../$(any) \"text\"\n😀".parse()?;
    label.note = Some("n".repeat(1024).parse()?);
    label.kept_until = Some("2999-12-31".parse()?);
    driver.twice("relabel", async || driver.backend.relabel(&label).await).await?;
    let listed = driver.backend.inventory().await?.snapshots;
    ensure!(
        matches!(&listed[..], [one] if one.label == label && one.capture == held.capture),
        "the inventory lists {listed:?}"
    );
    Ok(label)
}

/// Returns a skip if a running guest keeps its hostname.
async fn resize(driver: &Driver<'_>, guest: &mut BoxLabel, size: Size) -> Result<Option<String>> {
    if driver.backend.abilities().sizing.changes_only_while_stopped {
        driver.stop(guest, StopManner::Shutdown).await?;
    }
    guest.size = size;
    guest.name = "renamed".parse()?;
    driver.twice("resize", async || driver.backend.resize(guest).await).await?;
    driver.start(guest).await?;
    let name = driver.run(guest, "printf $BB_BOX_NAME").await?;
    ensure!(name == "renamed", "a running guest, admitted again, is called {name:?}");
    let is_renamed = driver.run(guest, "uname -n").await?.trim() == "renamed";
    driver.stop(guest, StopManner::Shutdown).await?;
    driver.start(guest).await?;
    let used = driver.backend.usage(&guest.id).await?.memory;
    ensure!(used.is_none_or(|used| used <= guest.size.memory()), "it uses {used:?} of memory");
    Ok((!is_renamed).then(|| "hostname: the provider names the guest".to_owned()))
}

async fn memory(driver: &Driver<'_>, guest: &BoxLabel) -> Result<()> {
    let backend = driver.backend;
    let label = SnapshotLabel { memory: true, ..driver.new_snapshot_label(guest)? };
    driver.take(&label).await?;
    driver.expect_power(guest, true).await?;

    if let Ok(method) = backend.abilities().restore {
        let restore = OperationId::random(&mut rand::rng());
        driver.write(guest, "forgotten").await?;
        driver.stop(guest, StopManner::AtOnce).await?;
        let roll_back =
            async || backend.rollback(guest, &label.id, &restore, &driver.progress).await;
        driver.twice("rollback", roll_back).await?;
        driver.admit(guest, Admission { arm: true, set_clock: true, key: None }).await?;
        driver.expect_file(guest, "later").await?;
        if method == RestoreMethod::ReplaceGuest {
            backend.settle_restore(&guest.id, &restore, Survivor::Restored).await?;
        }
    }
    driver.delete(&label.id).await
}

async fn restore(
    driver: &Driver<'_>,
    guest: &BoxLabel,
    snapshot: &SnapshotLabel,
    method: RestoreMethod,
) -> Result<()> {
    let survivors = match method {
        RestoreMethod::ReplaceGuest => &[Survivor::Previous, Survivor::Restored][..],
        RestoreMethod::InPlace => &[Survivor::Restored],
    };
    let (backend, restored) = (driver.backend, &snapshot.source);
    for &keep in survivors {
        let restore = OperationId::random(&mut rand::rng());
        let roll_back =
            async || backend.rollback(restored, &snapshot.id, &restore, &driver.progress).await;
        driver.stop(guest, StopManner::AtOnce).await?;
        driver.twice("rollback", roll_back).await?;
        driver.expect_unadmitted(restored).await?;
        let verdict = driver.start(restored).await?.identity.status.boot;
        ensure!(verdict == Verdict::Kept, "the restored guest's boot said {verdict}");
        driver.expect_file(restored, "saved").await?;
        driver.write(restored, "restored").await?;

        driver
            .twice("settle", async || backend.settle_restore(&guest.id, &restore, keep).await)
            .await?;
        let (survivor, text) = match keep {
            Survivor::Previous => (guest, "later"),
            Survivor::Restored => (restored, "restored"),
        };
        driver.expect_power(survivor, keep == Survivor::Restored).await?;
        driver.start(survivor).await?;
        driver.expect_file(survivor, text).await?;
    }
    Ok(())
}

async fn missing_things(driver: &Driver<'_>) -> Result<()> {
    let (backend, absent) = (driver.backend, driver.new_label("absent")?);
    let before = driver.holdings().await?;
    let snapshot = driver.new_snapshot_label(&absent)?;
    ensure!(driver.start(&absent).await.is_err(), "a missing guest started");
    ensure!(driver.take_as_it_is(&snapshot).await.is_err(), "a missing guest was saved");
    ensure!(backend.relabel(&snapshot).await.is_err(), "a missing snapshot was relabelled");
    let source = Source::Snapshot(snapshot.id);
    ensure!(driver.create(&absent, &source).await.is_err(), "a missing snapshot was forked");
    driver.destroy(&absent).await?;
    driver.delete(&SnapshotId::random(&mut rand::rng())).await?;
    ensure!(driver.holdings().await? == before, "the inventory changed");
    Ok(())
}

/// The source goes before the fork is made, and the snapshot before the fork boots.
async fn fork(driver: &Driver<'_>, source: &BoxLabel, snapshot: &SnapshotLabel) -> Result<()> {
    let (backend, fork) = (driver.backend, driver.new_label("fork")?);
    let ForkSafety::Safe { fingerprints: theirs, .. } = backend.fork_safety(&source.id).await?
    else {
        anyhow::bail!("the source is no longer fork-safe");
    };
    if backend.abilities().held_copies {
        let hold = async || backend.hold(snapshot, &driver.progress).await;
        let copy = driver.twice("hold", hold).await?.snapshot;
        ensure!(copy.complete && copy.label == *snapshot, "it holds {copy:?}");
    }
    driver.destroy(source).await?;
    driver.create(&fork, &Source::Snapshot(snapshot.id.clone())).await?;
    driver.delete(&snapshot.id).await?;

    let boot = async || backend.start(&fork, None, &driver.progress).await;
    let identity = driver.twice("start without an admission", boot).await?.identity;
    ensure!(identity.status.boot == Verdict::Reset, "its boot said {}", identity.status.boot);
    ensure!(identity.marker_is_own, "its marker is not its own");
    let own = identity.fingerprints.map_err(anyhow::Error::msg)?;
    ensure!(own.machine_id != theirs.machine_id, "it has its source's machine ID");
    ensure!(
        !own.host_keys.iter().any(|key| theirs.host_keys.contains(key)),
        "it has its source's key"
    );

    driver.start(&fork).await?;
    driver.expect_file(&fork, "saved").await?;
    driver.destroy(&fork).await
}

/// An image's build is a snapshot of a finalized guest. Guests of any size are made from it after that
/// guest has gone, and each boots as a new machine, with no reset.
async fn image(driver: &Driver<'_>, larger: Size) -> Result<()> {
    let backend = driver.backend;
    let builder = BoxLabel { owner: Owner::Build, ..driver.new_label("builder")? };
    driver.create(&builder, &Source::StandardImage).await?;
    let unarmed = Admission { arm: false, set_clock: false, key: None };
    let mut machines = vec![driver.admit(&builder, unarmed).await?.identity.fingerprints];
    let script = "echo $USER >/etc/built && /usr/local/sbin/bb-box-identity finalize";
    let argv = ["/bin/sh", "-c", script].map(str::to_owned).to_vec();
    driver.session(&builder, Session::RunAsRoot { argv }).await?;
    driver.stop(&builder, StopManner::Shutdown).await?;
    let build = driver.new_snapshot_label(&builder)?;
    driver.take_as_it_is(&build).await?;
    if backend.abilities().held_copies {
        backend.hold(&build, &driver.progress).await?;
    }
    driver.destroy(&builder).await?;

    let image = Some(BoxImage { build: Some(build.id.clone()), ..BoxImage::default() });
    let one = BoxLabel { image: image.clone(), ..driver.new_label("one")? };
    let other = BoxLabel { image, size: larger, ..driver.new_label("other")? };
    for guest in [&one, &other] {
        driver.create(guest, &Source::Snapshot(build.id.clone())).await?;
    }
    driver.delete(&build.id).await?;
    for guest in [&one, &other] {
        // Before its admission, which arms it.
        let verdict = backend.start(guest, None, &driver.progress).await?.identity.status.boot;
        ensure!(verdict == Verdict::Unarmed, "its boot said {verdict}");
        let identity = driver.start(guest).await?.identity;
        ensure!(!machines.contains(&identity.fingerprints), "it is the same machine as another");
        machines.push(identity.fingerprints);
        ensure!(
            driver.run(guest, "cat /etc/built").await? == "root\n",
            "it lacks the script's work"
        );
        driver.destroy(guest).await?;
    }
    Ok(())
}
