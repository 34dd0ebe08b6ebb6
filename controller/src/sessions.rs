//! Opens sessions in boxes, and remembers the shells and forwards that a restore would end.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::OpenSession;
use bb_box_protocol::model::{BoxId, Failure};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::session::{Program, Session};
use parking_lot::Mutex;

use crate::operations::holds;
use crate::records::BoxRecord;
use crate::{Caller, Controller, rules};

type Open = Arc<Mutex<BTreeMap<u64, (BoxId, String)>>>;

#[derive(Default)]
pub struct Sessions(Open);

/// Keeps a session on the list while it lives.
pub struct Listed(Open, u64);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

impl Sessions {
    /// With BB's terminals. In words, such as "a shell".
    pub fn open_in(&self, record: &BoxRecord) -> Vec<String> {
        let terminals = (0..record.in_bb.terminals).map(|_| "a BB terminal".to_owned());
        let open = self.0.lock();
        let own = open.values().filter(|(id, _)| id == record.id());
        own.map(|(_, what)| what.clone()).chain(terminals).collect()
    }

    fn list(&self, id: &BoxId, session: &Session) -> Option<Listed> {
        let what = match session {
            Session::Run { program: Program::LoginShell, .. } => "a shell".to_owned(),
            Session::Forward { port } => format!("a forward of port {port}"),
            _ => return None,
        };
        let mut open = self.0.lock();
        let number = open.last_key_value().map_or(0, |(last, _)| last + 1);
        open.insert(number, (id.clone(), what));
        Some(Listed(Arc::clone(&self.0), number))
    }
}

impl Controller {
    /// Returns the stream to the box.
    pub async fn open_session(
        &self,
        caller: &Caller,
        request: OpenSession,
    ) -> Result<(Box<dyn Duplex>, Option<Listed>)> {
        if request.session.needs_root() {
            let message = "a session runs as the box user";
            return Err(Failure::refused(message, "Use sudo in the command.").into());
        }
        // Listed while the records are locked, so a restore sees it or it sees the restore.
        let (record, listed) = self.database.read(|records| {
            let record = caller.find_box(&request.r#box, None, records)?;
            rules::agent::require_owner(caller, &record)?;
            holds::allow_session(&records.unfinished_operations()?, &record)?;
            rules::allow_session(&record)?;
            let listed = self.sessions.list(record.id(), &request.session);
            Ok((record, listed))
        })?;
        let host = self.hosts.reach(&record.host).await?;
        Ok((host.open(&record.backend, record.id(), request.session).await?, listed))
    }
}
