//! What a provider's labels cannot hold, or cannot change, is noted in the agent's own files.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use bb_box_protocol::host::home::{create_private_folder, if_present};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxLabel, ForkSafety};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::blocking;
use crate::replace::GuestName;

/// Whatever a provider shows that tells one boot of a guest from another.
pub type BootMark = String;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GuestNote {
    /// Takes the place of the label that the guest was made with.
    pub label: Option<BoxLabel>,
    /// The boot that was admitted, until the guest is told to stop.
    pub admitted: Option<BootMark>,
    /// Read just before that boot was stopped.
    pub at_stop: Option<(BootMark, ForkSafety)>,
}

impl GuestNote {
    /// Of a stopped guest, which cannot be read.
    pub fn fork_safety_after(self, boot: &BootMark) -> ForkSafety {
        let why = "it had been stopped by something other than BB Box".to_owned();
        let read = self.at_stop.filter(|(mark, _)| mark == boot);
        read.map_or(ForkSafety::Unsafe { why }, |(_, safety)| safety)
    }
}

#[derive(Clone)]
pub struct Notes(PathBuf);

impl Notes {
    pub fn open(folder: PathBuf) -> Result<Self> {
        create_private_folder(&folder)?;
        Ok(Self(folder))
    }

    fn path(&self, name: impl Display) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }

    pub fn get<T: DeserializeOwned>(&self, name: impl Display) -> Result<Option<T>> {
        stored::load(&self.path(name))
    }

    pub async fn put(
        &self,
        name: impl Display,
        note: impl Serialize + Send + 'static,
    ) -> Result<()> {
        let path = self.path(name);
        blocking(move || stored::save(&path, &note)).await
    }

    pub fn remove(&self, name: impl Display) -> Result<()> {
        Ok(if_present(std::fs::remove_file(self.path(name))).map(drop)?)
    }

    pub fn of_guest(&self, name: &GuestName) -> Result<GuestNote> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    pub async fn change_guest(
        &self,
        name: &GuestName,
        change: impl FnOnce(&mut GuestNote),
    ) -> Result<()> {
        let mut note = self.of_guest(name)?;
        change(&mut note);
        self.put(name, note).await
    }
}
