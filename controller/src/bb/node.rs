//! Gives a box the Node that BB's daemon needs. Only a standard build has it, and no box waits for one.

use std::io::Cursor;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::BoxId;
use bb_box_protocol::wire::pump::{no_controls, pump};

use crate::images::scripts;
use crate::records::BoxRecord;
use crate::{Controller, rules};

const PATIENCE: Duration = Duration::from_secs(180);

impl Controller {
    /// A failure is only logged: BB's installer is the judge of what the box has.
    pub(super) async fn ensure_node(&self, id: &BoxId) -> Result<()> {
        let record = self.database.read(|records| records.get_box(id))?;
        if !rules::images::takes_scripts(&record.label.kind) {
            return Ok(());
        }
        let Err(error) = self.install_node(&record).await else { return Ok(()) };
        let text = format!("Node, which BB needs, could not be installed: {error:#}");
        self.database.write(|records| records.log(id, self.now().timestamp(), "warning", text))
    }

    async fn install_node(&self, record: &BoxRecord) -> Result<()> {
        let (session, script) = scripts::node(&self.config.current());
        let mut said = [0; 400];
        let installing = async {
            let host = self.hosts.reach(&record.host).await?;
            let stream = host.open(&record.backend, record.id(), session).await?;
            let errors = Cursor::new(&mut said[..]);
            pump(stream, script.as_bytes(), tokio::io::sink(), errors, no_controls()).await
        };
        let status =
            tokio::time::timeout(PATIENCE, installing).await.context("it took too long")??;
        let said = String::from_utf8_lossy(&said);
        ensure!(status == 0, "{}", said.split(['\n', '\0']).next().unwrap_or_default());
        Ok(())
    }
}
