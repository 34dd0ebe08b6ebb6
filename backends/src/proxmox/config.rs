//! A guest's configuration file. One read gives its settings, its lock and all of its snapshots.

use std::collections::BTreeMap;
use std::fmt;

use bb_box_protocol::model::{Bytes, Size};

use super::settings::Flavor;

/// The guest as it is now, or as a snapshot holds it.
#[derive(Clone, Debug, Default)]
pub struct Section {
    pub description: String,
    values: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Guest {
    pub flavor: Flavor,
    pub vmid: u32,
    pub now: Section,
    pub snapshots: BTreeMap<String, Section>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub storage: String,
    pub name: String,
}

impl Guest {
    pub fn parse(flavor: Flavor, vmid: u32, text: &str) -> Self {
        let (mut now, mut snapshots) = (Section::default(), BTreeMap::<String, Section>::new());
        let mut section = &mut now;
        for line in text.lines() {
            if let Some(comment) = line.strip_prefix('#') {
                let decoded = percent_encoding::percent_decode_str(comment).decode_utf8_lossy();
                section.description += &format!("{decoded}\n");
            } else if let Some(name) =
                line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'))
            {
                section = snapshots.entry(name.to_owned()).or_default();
            } else if let Some((key, value)) = line.split_once(':') {
                section.values.insert(key.to_owned(), value.trim().to_owned());
            }
        }
        Self { flavor, vmid, now, snapshots }
    }

    /// A VM that is suspended to disk holds a lock too, but is not busy.
    pub fn lock(&self) -> Option<&str> {
        self.now.get("lock").filter(|_| !self.is_suspended())
    }

    pub fn is_suspended(&self) -> bool {
        self.now.get("lock") == Some("suspended")
    }

    /// A VM gets its flag before its disks are converted, so the flag alone does not tell.
    pub fn is_template(&self) -> bool {
        let is_base = |volume: &Volume| {
            volume.name.rsplit('/').next().is_some_and(|file| file.starts_with("base"))
        };
        self.now.get("template") == Some("1") && self.now.volumes().iter().all(is_base)
    }

    pub fn size(&self) -> Size {
        let memory = self.now.properties("memory");
        let memory = memory.get("current").or(memory.get("")).and_then(|mib| mib.parse().ok());
        let count =
            |key| self.now.get(key).and_then(|count| count.parse::<u32>().ok()).unwrap_or(1);
        let disk = self.now.properties(self.flavor.root_disk()).get("size").and_then(parse_size);
        Size {
            cores: count("cores").saturating_mul(count("sockets")),
            memory_mib: memory.unwrap_or(512),
            disk_gib: disk
                .and_then(|disk| disk.0.div_ceil(Bytes::gib(1).0).try_into().ok())
                .unwrap_or(0),
        }
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.now.tags().any(|own| own == tag)
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.flavor.pick("container", "VM"), self.vmid)
    }
}

impl Section {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub fn properties(&self, key: &str) -> Properties {
        let pairs = self.get(key).into_iter().flat_map(|value| value.split(','));
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        Properties(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.get("tags").unwrap_or_default().split([';', ',', ' ']).filter(|tag| !tag.is_empty())
    }

    /// Keys such as `net0` and `net1`.
    pub fn numbered<'a>(&'a self, stem: &'a str) -> impl Iterator<Item = &'a str> {
        let has_stem =
            move |key: &&str| key.strip_prefix(stem).is_some_and(|rest| rest.parse::<u8>().is_ok());
        self.values.keys().map(String::as_str).filter(has_stem)
    }

    /// Its disks, without CDs and bind mounts.
    pub fn volumes(&self) -> Vec<Volume> {
        let stems = ["mp", "scsi", "virtio", "sata", "ide", "efidisk", "tpmstate"];
        let keys =
            ["rootfs"].into_iter().chain(stems.into_iter().flat_map(|stem| self.numbered(stem)));
        let volume = |disk: Properties| {
            let id = disk.get("").or(disk.get("volume")).or(disk.get("file"));
            let (storage, name) =
                id.filter(|_| disk.get("media") != Some("cdrom"))?.split_once(':')?;
            Some(Volume { storage: storage.to_owned(), name: name.to_owned() })
        };
        keys.filter_map(|key| volume(self.properties(key))).collect()
    }

    /// A take or a delete that has not ended leaves `snapstate` behind.
    pub fn is_complete(&self) -> bool {
        self.get("snapstate").is_none()
    }
}

/// A value such as `local:disk,size=8G`. A part without a key has the key "".
#[derive(Clone, Debug, PartialEq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    #[must_use]
    pub fn without(mut self, key: &str) -> Self {
        self.0.remove(key);
        self
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(key, value): (&String, &String)| match key.as_str() {
            "" => value.clone(),
            _ => format!("{key}={value}"),
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(","))
    }
}

fn parse_size(text: &str) -> Option<Bytes> {
    let digits = text.trim_end_matches(['K', 'M', 'G', 'T']);
    let shift = ["", "K", "M", "G", "T"].iter().position(|unit| *unit == &text[digits.len()..])?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * shift)).map(Bytes)
}
