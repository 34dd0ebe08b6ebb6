//! What BB Box writes on guests and snapshots. A description says whose a thing is in plain lines, and
//! holds the whole label as one line of JSON. Tags repeat the main facts, for Proxmox's own lists.
//!
//! A clone made by hand copies both, so a guest's description also names its own VMID.

use std::fmt::Write;

use anyhow::{Context, Result};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{
    BoxId, BoxLabel, Capture, Fingerprints, ForkSafety, InstallId, Owner, SnapshotId,
    SnapshotLabel, Taker,
};
use bb_box_protocol::wire::command::HeldSnapshot;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::config::{Guest, Section};
use super::template::Making;

/// Proxmox shows a description as Markdown. Inside a fence, a person's words stay text.
const FENCE: &str = "```";

/// A warm guest is ready once it has this.
pub const WARM_TAG: &str = "warm";

/// What one of this install's guests is for.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Box(BoxId),
    HeldCopy(BoxId, SnapshotId),
    /// With the stamp of the template that it was cloned from.
    Warm(String),
    /// With when it was prepared.
    Template(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    pub label: SnapshotLabel,
    pub capture: Capture,
}

/// The values to write for a guest's label.
pub struct Marks {
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
}

pub fn role(guest: &Guest, install: &InstallId) -> Option<Role> {
    let lines: Vec<_> = guest.now.description.lines().map(str::trim).collect();
    let field = |key: &str| lines.iter().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    if field("vmid") != Some(&guest.vmid.to_string()) {
        return role_by_tags(guest, install);
    }
    if field("install") == Some(install.as_str()) {
        return field("box")?.parse().ok().map(Role::Box);
    }
    match field(&format!("bb-box install {install}"))?.split(' ').collect::<Vec<_>>()[..] {
        ["box", id, "held", "copy", "of", "snapshot", snapshot, ..] => {
            Some(Role::HeldCopy(id.parse().ok()?, snapshot.parse().ok()?))
        }
        ["warm", build] => Some(Role::Warm(build.to_owned())),
        ["template", build] => Some(Role::Template(build.to_owned())),
        _ => None,
    }
}

fn tag<'a>(guest: &'a Guest, key: &str) -> Option<&'a str> {
    guest.now.tags().find_map(|tag| tag.strip_prefix(key)?.strip_prefix('.'))
}

/// A held copy outlasts its description. Its name holds its VMID, which no clone of it has.
fn role_by_tags(guest: &Guest, install: &InstallId) -> Option<Role> {
    let is_copy = guest.now.get(guest.flavor.name_key()) == Some(&copy_name(guest.vmid))
        && guest.has_tag("held-copy")
        && tag(guest, "install") == Some(install.as_str());
    let role =
        Role::HeldCopy(tag(guest, "box")?.parse().ok()?, tag(guest, "snapshot")?.parse().ok()?);
    is_copy.then_some(role)
}

fn json_line(description: &str) -> Option<&str> {
    description.lines().map(str::trim).find(|line| line.starts_with("{\"version\":"))
}

fn decode<T: DeserializeOwned>(description: &str) -> Result<T> {
    stored::decode(json_line(description).context("its description has lost the label")?)
}

/// Only ASCII, which every version of Proxmox hands back as it was given.
pub fn fenced(value: &impl Serialize) -> Result<String> {
    let mut json = String::new();
    for unit in stored::encode(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => json.push(byte.into()),
            _ => write!(json, "\\u{unit:04x}")?,
        }
    }
    Ok(format!("{FENCE}\n{json}\n{FENCE}\n"))
}

/// What a person wrote under the label, which a rewrite keeps.
pub fn notes(description: &str) -> &str {
    let end = json_line(description).map(|json| format!("{json}\n{FENCE}\n"));
    end.and_then(|end| description.split_once(&end)).map_or("", |(_, notes)| notes)
}

fn tags(install: &InstallId, more: impl IntoIterator<Item = String>) -> Vec<String> {
    let all = ["bb-box".to_owned(), format!("install.{install}")].into_iter().chain(more);
    all.map(|tag| tag.to_lowercase()).collect()
}

pub fn is_own_tag(tag: &str) -> bool {
    let keys =
        ["install", "thread", "box", "kind", "created", "snapshot", "taken", "kept", "reset"];
    ["bb-box", "held-copy", "template", WARM_TAG].contains(&tag)
        || tag.split_once('.').is_some_and(|(key, _)| keys.contains(&key))
}

pub fn of_box(label: &BoxLabel, vmid: u32) -> Result<Marks> {
    let BoxLabel { install, id, name, kind, created_at, .. } = label;
    let thread = match &label.owner {
        Owner::Thread(thread) => thread.as_str(),
        Owner::Person => "operator",
        Owner::Spare => "spare",
        Owner::Build => "build",
    };
    let description = format!(
        "bb-box {name}\ninstall {install}\nbox {id}\nthread {thread}\nkind {kind}\ncreated {created_at:.0}\nvmid {vmid}\n{}",
        fenced(label)?
    );
    let created = format!("created.{}", created_at.as_second());
    let more = [format!("thread.{thread}"), box_tag(id), format!("kind.{kind}"), created];
    Ok(Marks { name: name.to_string(), description, tags: tags(install, more) })
}

/// A clone has its source's tags until it is disarmed, so its own show that it has been.
pub fn box_tag(id: &BoxId) -> String {
    format!("box.{id}")
}

/// The size is the guest's own, which a rollback or a person may have changed.
pub fn read_box(guest: &Guest) -> Result<BoxLabel> {
    Ok(BoxLabel { size: guest.size(), ..decode(&guest.now.description)? })
}

fn of_stock(install: &InstallId, what: &str, build: &str, vmid: u32) -> Marks {
    Marks {
        name: format!("bb-box-{what}-{vmid}"),
        description: format!("bb-box install {install} {what} {build}\nvmid {vmid}\n"),
        tags: tags(install, [what.to_owned()]),
    }
}

pub fn of_warm(install: &InstallId, build: &str, vmid: u32) -> Marks {
    of_stock(install, WARM_TAG, build, vmid)
}

pub fn of_template(install: &InstallId, making: &Making, vmid: u32) -> Result<Marks> {
    let mut marks = of_stock(install, "template", &making.prepared, vmid);
    marks.description += &fenced(making)?;
    // Its clones inherit this one, and keep it.
    marks.tags.push(format!("template.{vmid}"));
    Ok(marks)
}

/// One that has lost its label still serves, and nothing is added to it unasked.
pub fn read_template(guest: &Guest, prepared: String) -> Making {
    let unlabelled = || Making { is_supplied: true, ..Making::default() };
    Making { prepared, ..decode(&guest.now.description).unwrap_or_else(|_| unlabelled()) }
}

pub fn snapshot_name(id: &SnapshotId) -> String {
    format!("bb{id}")
}

fn copy_name(vmid: u32) -> String {
    format!("bb-box-copy-{vmid}")
}

/// The ID of one of this box's own snapshots.
pub fn snapshot_id(name: &str) -> Option<SnapshotId> {
    name.strip_prefix("bb")?.parse().ok()
}

impl Saved {
    pub fn of_snapshot(section: &Section) -> Result<Self> {
        decode(&section.description)
    }

    pub fn of_copy(guest: &Guest) -> Result<Self> {
        match json_line(&guest.now.description) {
            Some(json) => stored::decode(json),
            None => Self::from_tags(guest).context("its description and tags have lost the label"),
        }
    }

    /// Names are made up. A fork is still checked by its reset, though not against its source's keys.
    fn from_tags(guest: &Guest) -> Option<Self> {
        let taken_at = Timestamp::from_second(tag(guest, "taken")?.parse().ok()?).ok()?;
        let (box_id, id) = (tag(guest, "box")?, tag(guest, "snapshot")?);
        let source = BoxLabel {
            install: tag(guest, "install")?.parse().ok()?,
            id: box_id.parse().ok()?,
            name: format!("found-{box_id}").parse().ok()?,
            owner: Owner::Person,
            kind: tag(guest, "kind")?.to_owned(),
            size: guest.size(),
            created_at: taken_at,
            forked_from: None,
            image: None,
            project: None,
        };
        let label = SnapshotLabel {
            id: id.parse().ok()?,
            source,
            name: id.parse().ok()?,
            note: None,
            taken_at,
            taker: Taker::Person,
            undo: false,
            memory: false,
            kept_until: tag(guest, "kept").and_then(|date| date.parse().ok()),
            checkpoint: false,
            lineage: Vec::new(),
        };
        let fork_safety = match tag(guest, "reset").and_then(|version| version.parse().ok()) {
            Some(reset_version) => ForkSafety::Safe {
                reset_version,
                fingerprints: Fingerprints {
                    machine_id: None,
                    host_keys: Vec::new(),
                    dhcp_client_id: None,
                },
            },
            None => ForkSafety::Unsafe { why: "its identity reset was not recorded".to_owned() },
        };
        Some(Self { label, capture: Capture::new(None, fork_safety) })
    }

    pub fn held(self, complete: bool) -> HeldSnapshot {
        HeldSnapshot { label: self.label, capture: self.capture, complete, size: None, after: None }
    }

    fn reset_version(&self) -> Option<u32> {
        match self.capture.fork_safety {
            ForkSafety::Safe { reset_version, .. } => Some(reset_version),
            ForkSafety::Unsafe { .. } => None,
        }
    }

    fn heading(&self, what: &str, reset: Option<u32>) -> String {
        let SnapshotLabel { id, source, kept_until, .. } = &self.label;
        let reset = reset.map(|version| format!(" reset {version}")).unwrap_or_default();
        let kept = kept_until.map(|date| format!(" kept {date}")).unwrap_or_default();
        format!("bb-box install {} box {} {what} {id}{reset}{kept}", source.install, source.id)
    }

    pub fn description(&self) -> Result<String> {
        Ok(format!("{}\n{}", self.heading("snapshot", self.reset_version()), fenced(self)?))
    }

    pub fn marks_of_copy(&self, vmid: u32) -> Result<Marks> {
        let SnapshotLabel { id, source, taken_at, kept_until, .. } = &self.label;
        let known = [
            "held-copy".to_owned(),
            box_tag(&source.id),
            format!("snapshot.{id}"),
            format!("taken.{}", taken_at.as_second()),
            format!("kind.{}", source.kind),
        ];
        let kept = kept_until.map(|date| format!("kept.{date}"));
        let reset = self.reset_version().map(|version| format!("reset.{version}"));
        let heading = self.heading("held copy of snapshot", None);
        Ok(Marks {
            name: copy_name(vmid),
            description: format!("{heading}\nvmid {vmid}\n{}", fenced(self)?),
            tags: tags(&source.install, known.into_iter().chain(kept).chain(reset)),
        })
    }
}
