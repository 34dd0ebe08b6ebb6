//! The agent as a service, and its boxes as something that the machine's shutdown knows of.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::service::{Service, has_systemd};
use bb_box_protocol::model::Failure;

use crate::state::Setup;

const AGENT: &str = match cfg!(target_os = "macos") {
    true => include_str!("../../packaging/services/agent.plist"),
    false => include_str!("../../packaging/services/agent.service"),
};
const BOXES: &str = include_str!("../../packaging/services/boxes.service");

pub const WITHOUT_SERVICE: &str = "bb-box-agent run";

const START_DEADLINE: Duration = Duration::from_secs(60);

/// The agent of one home, whether it is a service or not.
pub struct Control<'a> {
    home: &'a Home,
    pub agent: Service,
    boxes: Service,
}

impl<'a> Control<'a> {
    pub fn of(home: &'a Home, setup: &Setup) -> Self {
        let boxes = Service::of_this_boot(format!("bb-box-boxes-{}", setup.site()));
        Self { home, agent: Service::of(Daemon::Agent, setup.site()), boxes }
    }

    /// A copy of a home has the same ID, and must leave the first one's services alone.
    fn owns(&self, service: &Service) -> bool {
        service.mentions(self.home.path())
    }

    fn define(&self, service: &Service, template: &str) -> Result<()> {
        let path = PathBuf::from(std::env::var_os("PATH").unwrap_or_default());
        let program = std::env::current_exe()?;
        let values = [
            ("PROGRAM", program.as_path()),
            ("HOME", self.home.path()),
            ("NAME", self.agent.name.as_ref()),
            ("PATH", &path),
        ];
        service.define(template, &values)
    }

    pub fn define_agent(&self) -> Result<()> {
        if self.agent.is_installed() && !self.owns(&self.agent) {
            let message = format!("this home is a copy of one that runs as {}", self.agent.name);
            return Err(Failure::refused(message, "Use that home.").into());
        }
        self.define(&self.agent, AGENT)?;
        self.agent.enable()
    }

    pub fn uninstall(&self) -> Result<()> {
        if self.owns(&self.agent) {
            self.agent.remove()?;
        }
        Daemon::Agent.stop(self.home)
    }

    /// Returns once it runs.
    pub fn start(&self) -> Result<()> {
        if Daemon::Agent.pid(self.home)?.is_some() {
            return Ok(());
        }
        if !self.owns(&self.agent) {
            return Daemon::Agent.spawn(self.home);
        }
        self.agent.start()?;
        let deadline = Instant::now() + START_DEADLINE;
        while Daemon::Agent.pid(self.home)?.is_none() {
            if Instant::now() > deadline {
                let next = format!("Read {}.", self.agent.log(self.home));
                return Err(Failure::failed("the agent's service did not start", next).into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn stop(&self) -> Result<()> {
        if self.owns(&self.agent) {
            self.agent.stop()?;
        }
        Daemon::Agent.stop(self.home)
    }

    /// Has systemd run `bb-box-agent halt` when the machine shuts down, and at no other time.
    pub fn watch_for_shutdown(&self) -> Result<()> {
        if has_systemd() {
            self.define(&self.boxes, BOXES)?;
            self.boxes.start()?;
        }
        Ok(())
    }

    /// For an agent that is stopped, and has no boxes left.
    pub fn remove_services(&self) -> Result<()> {
        if self.owns(&self.agent) {
            self.agent.remove()?;
        }
        if self.owns(&self.boxes) { self.boxes.discard() } else { Ok(()) }
    }
}
