//! The restore into a new guest, cut short at each of the provider's steps.

use std::sync::Mutex;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bb_box_backends::Progress;
use bb_box_backends::replace::{self, Found, GuestName, Replaceable};
use bb_box_protocol::model::{BoxId, BoxLabel, OperationId, SnapshotId};
use bb_box_protocol::wire::command::{Source, Survivor};

use crate::guest_program::new_label;

/// Each guest holds what it was made from.
struct Provider {
    guests: Mutex<Vec<Found<Source>>>,
    steps_left: Mutex<usize>,
}

impl Provider {
    async fn with_box(label: &BoxLabel) -> Self {
        let provider = Self { guests: Mutex::default(), steps_left: Mutex::new(usize::MAX) };
        replace::create(&provider, label, &Source::StandardImage, &Progress::default())
            .await
            .unwrap();
        provider
    }

    /// The crash comes after the step's effect.
    fn step(&self, change: impl FnOnce(&mut Vec<Found<Source>>)) -> Result<()> {
        change(&mut self.guests.lock().unwrap());
        let mut left = self.steps_left.lock().unwrap();
        let next = left.checked_sub(1);
        *left = next.unwrap_or(usize::MAX);
        next.map(drop).context("crashed")
    }

    fn held(&self) -> Vec<Source> {
        self.guests.lock().unwrap().iter().map(|found| found.guest.clone()).collect()
    }
}

#[async_trait]
impl Replaceable for Provider {
    type Guest = Source;

    async fn guests_of(&self, _: &BoxId) -> Result<Vec<Found<Source>>> {
        self.step(|_| ())?;
        Ok(self.guests.lock().unwrap().clone())
    }

    async fn make(
        &self,
        name: &GuestName,
        _: &BoxLabel,
        from: &Source,
        _: &Progress,
    ) -> Result<()> {
        let name: GuestName = name.to_string().parse()?;
        self.step(|guests| {
            guests.retain(|found| found.name != name);
            guests.push(Found { name, complete: false, guest: from.clone() });
        })?;
        self.step(|guests| guests.last_mut().unwrap().complete = true)
    }

    async fn remove(&self, doomed: &Found<Source>) -> Result<()> {
        self.step(|guests| guests.retain(|found| found.name != doomed.name))
    }
}

#[tokio::test]
async fn a_crash_at_any_step_ends_with_exactly_one_guest() {
    let (label, progress) = (new_label(), Progress::default());
    let snapshot = SnapshotId::random(&mut rand::rng());
    let mut crashes = 0;
    for step in 0..6 {
        for (keep, repeats) in
            [(Survivor::Restored, true), (Survivor::Previous, true), (Survivor::Previous, false)]
        {
            let (provider, restore) =
                (Provider::with_box(&label).await, OperationId::random(&mut rand::rng()));
            *provider.steps_left.lock().unwrap() = step;
            let mut crashed = |result: Result<()>| {
                let boxes = replace::currents(provider.guests.lock().unwrap().clone());
                assert!(matches!(&boxes[..], [one] if one.complete), "{boxes:?}");
                crashes += usize::from(result.is_err());
                assert!(crashes < 100, "{result:?}");
                result.is_err()
            };
            while crashed(
                replace::rollback(&provider, &label, &snapshot, &restore, &progress).await,
            ) && repeats
            {}
            while crashed(replace::settle(&provider, &label.id, &restore, keep).await) {}

            let expected = match keep {
                Survivor::Restored => Source::Snapshot(snapshot.clone()),
                Survivor::Previous => Source::StandardImage,
            };
            assert_eq!(provider.held(), [expected], "step {step}, {keep:?}");
        }
    }
    assert_eq!(crashes, 15, "each of the five steps must have been cut short");
}

#[tokio::test]
async fn the_only_whole_guest_is_never_deleted() {
    let (label, progress) = (new_label(), Progress::default());
    let (snapshot, restore) =
        (SnapshotId::random(&mut rand::rng()), OperationId::random(&mut rand::rng()));
    let provider = Provider::with_box(&label).await;
    *provider.steps_left.lock().unwrap() = 1;
    replace::rollback(&provider, &label, &snapshot, &restore, &progress).await.unwrap_err();
    replace::settle(&provider, &label.id, &restore, Survivor::Restored).await.unwrap_err();
    assert_eq!(provider.held().len(), 2);

    replace::rollback(&provider, &label, &snapshot, &restore, &progress).await.unwrap();
    replace::settle(&provider, &label.id, &restore, Survivor::Restored).await.unwrap();
    replace::settle(&provider, &label.id, &restore, Survivor::Previous).await.unwrap_err();
    assert_eq!(provider.held(), [Source::Snapshot(snapshot)]);
}
