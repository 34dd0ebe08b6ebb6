//! The agent's own files in its home.

use std::path::PathBuf;

use anyhow::Result;
use bb_box_backends::local::Settings;
use bb_box_protocol::host::enrol::Enrolment;
use bb_box_protocol::host::home::{Home, claim_folder};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Failure, InstallId};
use serde::{Deserialize, Serialize};

/// Whom the agent serves, and how its host is set up.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub enrolment: Enrolment,
    pub local: Settings,
    /// Only a host that has joined has one.
    #[serde(default)]
    pub site: Option<InstallId>,
}

impl Setup {
    /// Names what the agent makes on its machine, which other agents of the install may share.
    pub fn site(&self) -> &InstallId {
        self.site.as_ref().unwrap_or(&self.enrolment.install)
    }
}

pub struct State(pub PathBuf);

impl State {
    pub fn of(home: &Home) -> Self {
        Self(home.agent())
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal.db")
    }

    fn setup_file(&self) -> PathBuf {
        self.0.join("setup.json")
    }

    pub fn load_setup(&self) -> Result<Option<Setup>> {
        stored::load(&self.setup_file())
    }

    pub fn require_setup(&self) -> Result<Setup> {
        let none = || {
            Failure::refused(
                format!("there is no agent set up in {}", self.0.display()),
                "Run `bb-box-agent join <token>` first, as this same user, or `bb-box up`.",
            )
        };
        Ok(self.load_setup()?.ok_or_else(none)?)
    }

    pub fn claim_folder(&self) -> Result<()> {
        claim_folder(&self.0, &self.setup_file())
    }

    pub fn save_setup(&self, setup: &Setup) -> Result<()> {
        self.claim_folder()?;
        stored::save(&self.setup_file(), setup)
    }
}
