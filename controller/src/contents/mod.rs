//! Looks inside snapshots. The host does the reading, and none of it is a change, so none is a saga.

mod carry;
pub mod http;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{
    BoxRef, DiffFile, DiffSnapshot, FileEntry, GetFiles, ListFiles, PathChange, TextDiff,
};
use bb_box_protocol::model::{BackendId, DiskPath, Failure, HostName, SnapshotId};
use bb_box_protocol::wire::contents::{PATH_LIMIT, Piece, Side, Sides, Task};
use bb_box_protocol::wire::frame::{self, Duplex};
use tokio::io::AsyncRead;

pub use self::carry::Arrivals;
use crate::hosts::{Host, silent};
use crate::sagas::wrong_answer;
use crate::{Caller, Controller, rules};

/// After this a text diff is still right, but no longer the shortest.
const DIFF_PATIENCE: Duration = Duration::from_secs(2);

/// What a host answers to a task.
pub struct Answer<S = Box<dyn Duplex>> {
    host: HostName,
    stream: S,
}

impl Answer {
    async fn to(task: Task, host: &Host, backend: &BackendId) -> Result<Self, Failure> {
        Ok(Self { host: host.name.clone(), stream: host.contents(backend, task).await? })
    }
}

impl<S: AsyncRead + Unpin> Answer<S> {
    /// `None` once the task has ended well.
    async fn next(&mut self) -> Result<Option<Piece>, Failure> {
        match frame::read(&mut self.stream).await.map_err(|_| silent(&self.host))? {
            Piece::End => Ok(None),
            Piece::Failed(failure) => Err(failure),
            piece => Ok(Some(piece)),
        }
    }

    pub async fn next_data(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        match self.next().await? {
            Some(Piece::Data(bytes)) => Ok(Some(bytes.into_vec())),
            Some(_) => Err(wrong_answer()),
            None => Ok(None),
        }
    }

    async fn all<T>(mut self, items_in: fn(Piece) -> Option<Vec<T>>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while let Some(piece) = self.next().await? {
            let more = items_in(piece).filter(|more| items.len() + more.len() <= PATH_LIMIT);
            items.extend(more.ok_or_else(wrong_answer)?);
        }
        Ok(items)
    }
}

impl Controller {
    async fn compare(
        &self,
        caller: &Caller,
        call: DiffSnapshot,
        task: fn(Sides, DiskPath) -> Task,
    ) -> Result<Answer> {
        let (host, facts) = self.facts_for_reading(caller, &call.r#box, &call.snapshot).await?;
        let before = rules::contents::readable(&facts, &call.snapshot)?.id().clone();
        let after = match &call.against {
            Some(other) => Side::Snapshot(rules::contents::readable(&facts, other)?.id().clone()),
            None => {
                rules::contents::require_present(&facts.subject)?;
                Side::Now(facts.subject.id().clone())
            }
        };
        Ok(Answer::to(task(Sides { before, after }, call.path), &host, &facts.subject.backend)
            .await?)
    }

    async fn read_in(
        &self,
        caller: &Caller,
        r#box: &BoxRef,
        snapshot: &str,
        task: impl FnOnce(SnapshotId) -> Task,
    ) -> Result<Answer> {
        let (host, facts) = self.facts_for_reading(caller, r#box, snapshot).await?;
        let id = rules::contents::readable(&facts, snapshot)?.id().clone();
        Ok(Answer::to(task(id), &host, &facts.subject.backend).await?)
    }

    pub async fn diff_snapshot(
        self: Arc<Self>,
        caller: Caller,
        call: DiffSnapshot,
    ) -> Result<Vec<PathChange>> {
        let answer =
            self.compare(&caller, call, |sides, under| Task::Changes { sides, under }).await?;
        answer
            .all(|piece| if let Piece::Changes(changes) = piece { Some(changes) } else { None })
            .await
    }

    pub async fn diff_file(
        self: Arc<Self>,
        caller: Caller,
        DiffFile(call): DiffFile,
    ) -> Result<TextDiff> {
        let path = call.path.clone();
        let mut answer =
            self.compare(&caller, call, |sides, path| Task::Versions { sides, path }).await?;
        let Some(Piece::Versions(versions)) = answer.next().await? else {
            return Err(wrong_answer().into());
        };
        let versions = versions.map(|bytes| bytes.map(|bytes| bytes.into_vec()));
        Ok(tokio::task::spawn_blocking(move || text_diff(path, &versions)).await?)
    }

    pub async fn list_files(
        self: Arc<Self>,
        caller: Caller,
        call: ListFiles,
    ) -> Result<Vec<FileEntry>> {
        let task = |snapshot| Task::List { snapshot, path: call.path };
        let answer = self.read_in(&caller, &call.r#box, &call.snapshot, task).await?;
        answer
            .all(|piece| if let Piece::Entries(entries) = piece { Some(entries) } else { None })
            .await
    }

    pub async fn get_files(&self, caller: &Caller, GetFiles(call): GetFiles) -> Result<Answer> {
        let task = |snapshot| Task::Pack { snapshot, path: call.path };
        self.read_in(caller, &call.r#box, &call.snapshot, task).await
    }
}

fn text_diff(path: DiskPath, [before, after]: &[Option<Vec<u8>>; 2]) -> TextDiff {
    let [old, new] = [before, after].map(|bytes| {
        str::from_utf8(bytes.as_deref().unwrap_or_default())
            .ok()
            .filter(|text| !text.contains('\0'))
    });
    let Some((old, new)) = old.zip(new) else {
        return TextDiff { path, binary: before != after, patch: String::new() };
    };
    let name = |side, bytes: &Option<_>| {
        bytes.as_ref().map_or("/dev/null".to_owned(), |_| format!("{side}{path}"))
    };
    // Only a newline ends a line, as for `patch`.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = similar::TextDiff::configure()
        .timeout(DIFF_PATIENCE)
        .newline_terminated(true)
        .diff_slices(&old, &new);
    let patch = diff.unified_diff().header(&name("a", before), &name("b", after)).to_string();
    TextDiff { path, binary: false, patch }
}
