//! The backends' settings on this host, and opening a backend from them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_backends::{Backend, Opening, own, providers};
use bb_box_protocol::host::home::{create_private_folder, write_private};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BackendId, Failure, Fields, InstallId};
use bb_box_protocol::wire::roster::Assignments;

use crate::state::State;
use crate::{GUEST_PROGRAM, NATIVE_GUEST_PROGRAM};

const OPEN_DEADLINE: Duration = Duration::from_secs(45);
const OPENED: &str = "opened";

#[derive(Clone)]
pub struct Site {
    install: InstallId,
    /// The agent's own folder.
    pub agent: PathBuf,
}

#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub is_own: bool,
    pub fields: Fields,
}

impl Site {
    pub fn new(install: &InstallId, agent: &Path) -> Result<Self> {
        create_private_folder(&own::folder(agent))?;
        Ok(Self { install: install.clone(), agent: agent.to_owned() })
    }

    /// A copy of the controller's word, so that a start or a purge needs no controller.
    fn assignments_file(&self) -> PathBuf {
        own::folder(&self.agent).join("assigned.json")
    }

    pub fn assignments(&self) -> Result<Assignments> {
        Ok(stored::load(&self.assignments_file())?.unwrap_or_default())
    }

    pub fn save(&self, assignments: &Assignments) -> Result<()> {
        stored::save(&self.assignments_file(), assignments)
    }

    /// The controller's fields go over the host's own.
    pub fn wanted(&self, assignments: &Assignments) -> Result<BTreeMap<BackendId, Wanted>> {
        let own = own::load(&self.agent)?;
        let placed = assignments.0.iter().filter(|(_, given)| given.placed).map(|(id, _)| id);
        let describe = |id: &BackendId| {
            let layers =
                own.get(id).into_iter().chain(assignments.0.get(id).map(|given| &given.fields));
            let fields = layers.fold(Fields::default(), Fields::overlaid);
            (id.clone(), Wanted { is_own: own.contains_key(id), fields })
        };
        Ok(own.keys().chain(placed).map(describe).collect())
    }

    fn state_of(&self, id: &BackendId) -> PathBuf {
        own::state_of(&self.agent, id)
    }

    /// If not, it can have made nothing.
    pub fn was_ever_open(&self, id: &BackendId) -> bool {
        self.state_of(id).join(OPENED).exists()
    }

    pub async fn open(&self, id: &BackendId, fields: Fields) -> Result<Arc<dyn Backend>> {
        let open = async {
            let unknown = || {
                Failure::refused(
                    format!("the host's agent has no type of backend {}", id.type_name()),
                    "Upgrade BB Box on that host.",
                )
            };
            let provider = providers().into_iter().find(|one| one.described.name == id.type_name());
            let opening = Opening {
                id: id.clone(),
                install: self.install.clone(),
                site: State(self.agent.clone()).load_setup()?.and_then(|setup| setup.site),
                state: self.state_of(id),
                guest_program: GUEST_PROGRAM,
                native_guest_program: NATIVE_GUEST_PROGRAM,
                fields,
            };
            let provider = provider.ok_or_else(unknown)?;
            let opened = tokio::time::timeout(OPEN_DEADLINE, provider.open(opening)).await;
            let backend = opened.context("its provider does not answer")??;
            write_private(&self.state_of(id).join(OPENED), b"")?;
            anyhow::Ok(backend)
        };
        open.await.with_context(|| format!("the backend {id} cannot be opened"))
    }
}
