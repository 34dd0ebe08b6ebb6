//! How big things are.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The limits on a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub cores: u32,
    pub memory_mib: u32,
    pub disk_gib: u32,
}

impl Size {
    /// Each limit cut down to that of `most`.
    #[must_use]
    pub fn within(self, most: Self) -> Self {
        Self {
            cores: self.cores.min(most.cores),
            memory_mib: self.memory_mib.min(most.memory_mib),
            disk_gib: self.disk_gib.min(most.disk_gib),
        }
    }

    pub fn memory(&self) -> Bytes {
        Bytes::mib(self.memory_mib.into())
    }

    pub fn disk(&self) -> Bytes {
        Bytes::gib(self.disk_gib.into())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cores = if self.cores == 1 { "core" } else { "cores" };
        write!(f, "{} {cores}, {} memory, {} disk", self.cores, self.memory(), self.disk())
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) = match self.0.checked_ilog2().unwrap_or(0) {
            0..20 => (10, "KiB"),
            20..30 => (20, "MiB"),
            _ => (30, "GiB"),
        };
        let tenths = (self.0 as f64 * 10.0 / (1u64 << shift) as f64).round();
        write!(f, "{} {unit}", tenths / 10.0)
    }
}
