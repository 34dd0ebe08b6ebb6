//! Turns a command into a backend's actions.

use std::time::Duration;

use anyhow::{Result, anyhow};
use bb_box_backends::{Backend, Progress};
use bb_box_protocol::model::{BoxId, Capture, Failure};
use bb_box_protocol::wire::command::{Command, Done, Flush};
use bb_box_protocol::wire::link::Power;
use bb_box_protocol::wire::session::Session;

const WIPE_SECONDS: u32 = 300;
const FLUSH_DEADLINE: Duration = Duration::from_secs(15);

pub async fn perform(
    backend: &dyn Backend,
    command: &Command,
    progress: &Progress,
) -> Result<Done> {
    match command {
        Command::Start { label, admission, wipe: paths } => {
            let boot = backend.start(label, *admission, progress).await?;
            if !paths.is_empty() && boot.identity.status.boot.lets_box_run() {
                wipe(backend, &label.id, paths).await?;
            }
            return Ok(Done::Started(Box::new(boot)));
        }
        Command::Take { label, flush: when } => {
            let id = &label.source.id;
            let unflushed = async {
                match when {
                    Flush::First => {
                        in_time(backend.flush(id)).await.err().map(|error| format!("{error:#}"))
                    }
                    Flush::Earlier { unflushed } => unflushed.clone(),
                }
            };
            // Together, as in a provider's guest each is a command of its own.
            let (unflushed, fork_safety) = tokio::join!(unflushed, backend.fork_safety(id));
            let capture = Capture::new(unflushed, fork_safety?);
            return Ok(Done::Taken(Box::new(backend.take(label, capture, progress).await?)));
        }
        Command::Hold { label } => {
            return Ok(Done::Held(Box::new(backend.hold(label, progress).await?)));
        }
        Command::Run { id, session, input, seconds } => {
            let ran = crate::script::run(backend, id, session, input, *seconds).await?;
            return Ok(Done::Ran(Box::new(ran)));
        }
        Command::Create { label, source } => backend.create(label, source, progress).await?,
        Command::Stop { id, before: Some((snapshot, restore)), .. } => {
            backend.stop_for_rollback(id, snapshot, restore).await?
        }
        Command::Stop { id, manner, before: None } => backend.stop(id, *manner).await?,
        Command::Resize { label } => backend.resize(label).await?,
        Command::Flush { id } => in_time(backend.flush_before_stop(id)).await?,
        Command::Relabel { label } => backend.relabel(label).await?,
        Command::Rollback { label, snapshot, restore } => {
            backend.rollback(label, snapshot, restore, progress).await?
        }
        Command::SettleRestore { id, restore, keep } => {
            backend.settle_restore(id, restore, *keep).await?
        }
        Command::DeleteSnapshot { id } => backend.delete(id).await?,
        Command::PutBack { id, from, saved, path } => {
            return Ok(Done::PutBack(backend.put_back(id, from, saved, path).await?));
        }
        Command::Promote(promotion) => backend.promote(promotion).await?,
        Command::Destroy { id } => backend.destroy(id).await?,
    }
    Ok(Done::Nothing)
}

async fn wipe(backend: &dyn Backend, id: &BoxId, paths: &[String]) -> Result<(), Failure> {
    let session = Session::Wipe(paths.to_vec());
    let why = match crate::script::run(backend, id, &session, "", WIPE_SECONDS).await {
        Ok(ran) if ran.status == Some(0) => return Ok(()),
        Ok(_) => format!("it did not end within {WIPE_SECONDS} s"),
        Err(error) => format!("{error:#}"),
    };
    Err(Failure::refused(
        format!("its wipe failed: {why}"),
        "Mend that in the source box, take a new snapshot, and fork that.",
    ))
}

async fn in_time(flush: impl Future<Output = Result<()>>) -> Result<()> {
    let flushed = tokio::time::timeout(FLUSH_DEADLINE, flush).await;
    flushed.map_err(|_| anyhow!("the flush took more than {} s", FLUSH_DEADLINE.as_secs()))?
}

/// Settles an interrupted momentary command by whether its effect is on the host.
pub async fn look_for(backend: &dyn Backend, command: &Command) -> Result<Done> {
    let inventory = backend.inventory().await?;
    let done = match command {
        Command::Take { label, .. } => {
            let held = inventory
                .snapshots
                .into_iter()
                .find(|held| held.label.id == label.id && held.complete);
            held.map(|held| Done::Taken(Box::new(held)))
        }
        Command::Stop { id, .. } => {
            let runs = inventory
                .guests
                .iter()
                .any(|guest| guest.label.id == *id && guest.power == Power::Running);
            (!runs).then_some(Done::Nothing)
        }
        _ => None,
    };
    Ok(done.ok_or_else(|| {
        Failure::later("BB Box was interrupted before it could do this", "Try again.")
    })?)
}
