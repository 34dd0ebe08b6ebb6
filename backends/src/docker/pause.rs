//! A pause that cannot outlast the agent. Docker pauses for a commit by itself, so this is only for
//! the boxes whose volume or extras must be copied at the same instant.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, LazyLock, Weak};

use anyhow::{Context, Result};
use bb_box_protocol::model::BoxId;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::RwLock;

use super::Docker;
use super::containers::Container;
use crate::program;

/// A take holds a box's gate alone, so a command waits for it where Docker would refuse. It is shared
/// by the whole process, as a change of settings opens a second backend while a take may run.
pub fn gate(id: &BoxId) -> Arc<RwLock<()>> {
    static GATES: LazyLock<Mutex<HashMap<BoxId, Weak<RwLock<()>>>>> = LazyLock::new(Mutex::default);
    let mut gates = GATES.lock();
    gates.retain(|_, gate| gate.strong_count() > 0);
    let gate = gates.get(id).and_then(Weak::upgrade).unwrap_or_default();
    gates.insert(id.clone(), Arc::downgrade(&gate));
    gate
}

/// Names the note that a pause is ours. Docker's own must not be ended, as its commit would go on.
fn note_of(container: &Container) -> String {
    format!("paused-{}", container.id)
}

impl Docker {
    /// The caller holds the box's gate.
    pub(super) async fn while_paused(
        &self,
        container: &Container,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        if !container.runs || container.is_paused {
            return work.await;
        }
        // xargs runs its command once its input ends, as it does if this process dies.
        let mut command = tokio::process::Command::from(program::command("xargs"));
        command.args(["docker", "--host", &self.engine.host, "unpause"]).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut watchdog = command.spawn().context("cannot run xargs")?;
        let mut alive = watchdog.stdin.take().context("no pipe")?;
        alive.write_all(container.id.as_bytes()).await?;

        self.notes.put(note_of(container), true).await?;
        self.engine.api.pause_container(&container.id).await?;
        let done = work.await;
        // This also fails if someone else ended the pause, after which the copy may be torn.
        self.engine.api.unpause_container(&container.id).await.context("the pause did not hold")?;
        watchdog.kill().await?;
        self.notes.remove(note_of(container))?;
        done
    }

    /// For an agent that was killed together with its watchdog, as a service manager may do.
    pub(super) async fn end_abandoned_pauses(&self) -> Result<()> {
        for found in self.containers(None).await? {
            let Ok(_no_take) = gate(&found.name.id).try_write_owned() else { continue };
            let note = note_of(&found.guest);
            if found.guest.is_paused
                && self.notes.get::<bool>(&note)?.is_some()
                && let Err(error) = self.engine.api.unpause_container(&found.guest.id).await
            {
                tracing::warn!("could not unpause {}: {error}", found.name);
                continue;
            }
            self.notes.remove(note)?;
        }
        Ok(())
    }
}
