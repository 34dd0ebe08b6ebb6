//! The agent's own files in its home.

use std::path::PathBuf;

use anyhow::Result;
use bb_box_backends::local::Settings;
use bb_box_protocol::host::home::{Home, claim_folder};
use bb_box_protocol::host::stored;
use bb_box_protocol::host::tls::Enrolment;
use serde::{Deserialize, Serialize};

/// Whom the agent serves, and how its host is set up.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub enrolment: Enrolment,
    pub local: Settings,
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

    pub fn save_setup(&self, setup: &Setup) -> Result<()> {
        claim_folder(&self.0, &self.setup_file())?;
        stored::save(&self.setup_file(), setup)
    }
}
