//! The template that `prepare` made, and its refresh: a standard build takes its place, under its VMID.
//!
//! Proxmox cannot swap a template's disk, so the old one is deleted and the build's held copy is cloned
//! there. A note on the node's disk spans that gap, and whoever next needs the template finishes it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BaseImage, BaseRecord, Failure, ImageRecord, SnapshotId};
use bb_box_protocol::wire::command::Promotion;
use serde::{Deserialize, Serialize};

use super::Site;
use super::config::Guest;
use super::labels::{self, Role};
use super::locks::Place;

/// Proxmox takes a description of 8 KiB.
const LONGEST_RECORD: usize = 6000;

/// What a template's description says of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Making {
    /// When `prepare` made it, which a refresh does not change. It sorts by time.
    pub prepared: String,
    pub is_supplied: bool,
    /// The standard build that it now holds.
    pub build: Option<SnapshotId>,
    pub record: Option<ImageRecord>,
}

impl Making {
    /// Another for each content. Warm guests carry it.
    pub fn stamp(&self) -> String {
        self.build.iter().fold(self.prepared.clone(), |made, build| format!("{made}+{build}"))
    }
}

pub struct Template {
    pub making: Making,
    pub guest: Guest,
}

#[derive(Serialize, Deserialize)]
struct Refresh {
    vmid: u32,
    to: Making,
}

/// `state` is the backend's own folder.
pub fn refresh_file(state: &Path) -> PathBuf {
    state.join("template-refresh.json")
}

fn is_protected(guest: &Guest) -> bool {
    guest.now.get("protection") == Some("1")
}

impl Site {
    /// The newest whole one.
    pub(super) fn template(&self) -> Result<Template> {
        let whole = |(role, guest): (Role, Guest)| match role {
            Role::Template(prepared) if guest.is_template() => {
                Some(Template { making: labels::read_template(&guest, prepared), guest })
            }
            _ => None,
        };
        let all = self.own_guests()?.into_iter().filter_map(whole);
        Ok(all.max_by(|a, b| a.making.prepared.cmp(&b.making.prepared)).ok_or_else(|| {
            Failure::refused(
                format!("the node {} has no template of this install", self.node.name),
                format!("Run `bb-box-agent prepare {}` there.", self.flavor.backend_type()),
            )
        })?)
    }

    /// No refresh deletes it while the place is held.
    pub(super) async fn template_to_clone(&self) -> Result<(Template, Place)> {
        let place = self.queue(format!("template {:?}", self.flavor)).lock_owned().await;
        let refreshed = self.finish_refresh().await;
        if let Err(error) = &refreshed {
            tracing::warn!("could not refresh the template: {error:#}");
        }
        // An old one that could not be deleted goes on serving.
        Ok((self.template().map_err(|missing| refreshed.err().unwrap_or(missing))?, place))
    }

    pub(super) fn base_image(&self) -> Option<BaseImage> {
        let whole = self.template().ok().map(|template| template.making);
        let Making { prepared, is_supplied, record, .. } =
            whole.or_else(|| Some(self.refresh_under_way()?.to))?;
        let record = record.map_or(BaseRecord::Unread, |it| BaseRecord::Found(Box::new(it)));
        Some(BaseImage { id: prepared, wants_first_build: !is_supplied, record })
    }

    fn refresh_under_way(&self) -> Option<Refresh> {
        stored::load(&refresh_file(&self.state)).ok().flatten()
    }

    /// No other guest may take it.
    pub(super) fn vmid_being_refreshed(&self) -> Option<u32> {
        self.refresh_under_way().map(|refresh| refresh.vmid)
    }

    pub(super) async fn refresh_template(
        &self,
        Promotion { root, build, record }: &Promotion,
    ) -> Result<()> {
        let (Template { making, guest }, _place) = self.template_to_clone().await?;
        // A `prepare` since the build began has made another.
        if making.prepared != *root {
            return Ok(());
        }
        anyhow::ensure!(!is_protected(&guest), "the {guest} is protected");
        let record = (labels::fenced(record)?.len() < LONGEST_RECORD).then(|| record.clone());
        let to = Making { build: Some(build.clone()), record, ..making };
        stored::save(&refresh_file(&self.state), &Refresh { vmid: guest.vmid, to })?;
        self.finish_refresh().await.map(|()| self.wants_warm_guests.notify_one())
    }

    async fn finish_refresh(&self) -> Result<()> {
        if let Some(refresh) = self.refresh_under_way() {
            self.replace_template(&refresh).await?;
            if_present(std::fs::remove_file(refresh_file(&self.state)))?;
        }
        Ok(())
    }

    async fn replace_template(&self, Refresh { vmid, to }: &Refresh) -> Result<()> {
        self.tasks.until_inherited_end(|task| task.is_clone() || task.is_templating()).await?;
        let is_settled = |Template { making, guest }| {
            making == *to || making.prepared > to.prepared || is_protected(&guest)
        };
        let Some(build) = &to.build else { return Ok(()) };
        if self.template().is_ok_and(is_settled) || self.copies_of(build)?.is_empty() {
            return Ok(());
        }
        let origin = self.origin_of(build)?;
        for old in self.guests_that(|role| *role == Role::Template(to.prepared.clone()))? {
            self.remove(&old).await?;
        }
        let marks = |vmid| labels::of_template(&self.install, to, vmid);
        let copy = self.clone_guest(&origin, Some(*vmid), marks).await?;
        self.make_template(&copy, marks(copy.vmid)?).await.map(drop)
    }
}
