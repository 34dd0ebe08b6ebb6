//! The marker file. Every later release must go on reading this format.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::{Evidence, MARKER, Source};
use crate::Root;
use crate::root::Style;

const HEADER: &str = "bb-box identity 1";

#[derive(Clone, Debug)]
pub struct Marker {
    /// `None` from a reset until the box is handed over.
    pub box_id: Option<String>,
    pub source: Source,
    pub evidence: Evidence,
}

impl Marker {
    /// `None` if the evidence has nothing of this source.
    pub fn new(box_id: Option<&str>, source: Source, evidence: &Evidence) -> Option<Self> {
        let evidence = match source {
            Source::Value => Evidence { cards: Vec::new(), value: Some(evidence.value.clone()?) },
            _ if evidence.cards.is_empty() => return None,
            _ => Evidence { cards: evidence.cards.clone(), value: None },
        };
        Some(Self { box_id: box_id.map(str::to_owned), source, evidence })
    }

    pub fn load(root: &Root) -> Result<Option<Self>> {
        root.read_text(MARKER)?.map(|text| Self::parse(&text)).transpose()
    }

    pub fn save(&self, root: &Root) -> Result<()> {
        root.write(MARKER, self.to_string(), Style::DURABLE)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        ensure!(lines.next() == Some(HEADER), "the marker has no header");
        let (mut box_id, mut source, mut evidence) = (None, None, Evidence::default());
        for line in lines {
            match line.split_once(char::is_whitespace).map(|(key, value)| (key, value.trim())) {
                Some(("box", id)) if id.len() <= 64 => box_id = Some(id.to_owned()),
                Some(("source", name)) => source = Some(name.parse()?),
                Some(("mac", mac)) => evidence.cards.push(mac.to_lowercase()),
                Some(("value", value)) => evidence.value = Some(value.to_owned()),
                _ => bail!("the marker has a line that is not understood"),
            }
        }
        let source = source.context("the marker names no source")?;
        Self::new(box_id.as_deref(), source, &evidence).context("the marker names no machine")
    }

    /// Whether this is the marker's own machine, or `None` if there is nothing to tell by yet.
    pub fn matches(&self, now: &Evidence) -> Option<bool> {
        let now = Self::new(None, self.source, now)?.evidence;
        Some(match self.source {
            Source::Value => now.value == self.evidence.value,
            _ => now.cards.iter().any(|card| self.evidence.cards.contains(card)),
        })
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}")?;
        self.box_id.iter().try_for_each(|id| writeln!(f, "box {id}"))?;
        writeln!(f, "source {}", self.source)?;
        self.evidence.cards.iter().try_for_each(|mac| writeln!(f, "mac {mac}"))?;
        self.evidence.value.iter().try_for_each(|value| writeln!(f, "value {value}"))
    }
}
