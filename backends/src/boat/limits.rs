//! What the account's plan allows and charges.

use bb_box_protocol::model::{Account, Size, Starts};
use serde::Deserialize;

use super::api::Lifetime;

const TRIAL_LIFETIME: u32 = 2 * 60 * 60;

const fn size(cores: u32, memory_gib: u32, disk_gib: u32) -> Size {
    Size { cores, memory_mib: memory_gib * 1024, disk_gib }
}

/// boat.dev's types of machine, smallest first.
pub const MACHINES: [(&str, Size); 4] = [
    ("small", size(2, 4, 47)),
    ("default", size(4, 8, 47)),
    ("large", size(8, 16, 103)),
    ("xlarge", size(16, 32, 233)),
];

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    access_tier: Option<String>,
    sandbox_plan_key: Option<String>,
    can_start: Option<bool>,
    start_blocked_reason: Option<String>,
    pub active_sandboxes: Option<u32>,
    pub max_active_sandboxes: Option<u32>,
    machine_types: Option<Vec<MachineType>>,
    starts: Option<Windows>,
    start_limits_with_wallet: Option<PaidLimits>,
    next_start_dollars: Option<f64>,
    overage_prices: Option<Prices>,
}

#[derive(Clone, Deserialize)]
struct MachineType {
    r#type: String,
    available: bool,
}

#[derive(Clone, Deserialize)]
struct Windows {
    unlimited: Option<bool>,
    minute: Option<Window>,
    hour: Option<Window>,
    day: Option<Window>,
}

#[derive(Clone, Copy, Deserialize)]
struct Window {
    limit: Option<i64>,
    used: Option<i64>,
    remaining: Option<i64>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PaidLimits {
    per_minute: Option<i64>,
    per_hour: Option<i64>,
    per_day: Option<i64>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Prices {
    saved_snapshot_day_dollars: Option<f64>,
}

/// Of saved snapshots, for the whole wallet.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowance {
    included: Option<u32>,
    used: Option<u32>,
    price_per_extra_daily_dollars: Option<f64>,
}

impl Allowance {
    pub fn account(&self) -> Option<Account> {
        Some(Account { held: self.used?, included: self.included? })
    }

    pub fn daily_micros(&self) -> Option<u64> {
        micros(self.price_per_extra_daily_dollars?)
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked")]
fn micros(dollars: f64) -> Option<u64> {
    (0.0..1e9).contains(&dollars).then(|| (dollars * 1e6).round() as u64)
}

impl Limits {
    pub fn is_trial(&self) -> bool {
        [&self.access_tier, &self.sandbox_plan_key]
            .iter()
            .any(|name| name.as_deref() == Some("trial"))
    }

    /// What was asked for, or as much as the plan allows.
    pub fn lifetime(&self, wanted: Lifetime) -> Lifetime {
        wanted.into_iter().chain(self.is_trial().then_some(TRIAL_LIFETIME)).min()
    }

    pub fn sizes(&self) -> Vec<Size> {
        let is_barred = |name: &str| {
            self.machine_types.iter().flatten().any(|one| one.r#type == name && !one.available)
        };
        MACHINES.iter().filter(|(name, _)| !is_barred(name)).map(|(_, size)| *size).collect()
    }

    pub fn daily_micros(&self) -> Option<u64> {
        micros(self.overage_prices.as_ref()?.saved_snapshot_day_dollars?)
    }

    /// Why the account can start nothing.
    pub fn blocked(&self) -> Option<&str> {
        let why = self.start_blocked_reason.as_deref().unwrap_or("it gives no reason");
        (self.can_start == Some(false)).then_some(why)
    }

    pub fn starts(&self) -> Starts {
        let next_micros = self.next_start_dollars.and_then(micros);
        let windows = match &self.starts {
            _ if self.blocked().is_some() => return Starts::Counted { available: 0, next_micros },
            Some(windows) if windows.unlimited == Some(true) => return Starts::Unlimited,
            Some(windows) => [windows.minute, windows.hour, windows.day],
            None => return Starts::Unread,
        };
        let paid = self.start_limits_with_wallet.unwrap_or_default();
        let left = |(window, paid_limit): (Option<Window>, Option<i64>)| {
            let Window { limit, used, remaining } = window?;
            let below = |limit: Option<i64>| Some(limit?.saturating_sub(used?));
            remaining.or(below(limit)).max(below(paid_limit))
        };
        let least = windows
            .into_iter()
            .zip([paid.per_minute, paid.per_hour, paid.per_day])
            .filter_map(left)
            .min();
        least.map_or(Starts::Unread, |least| Starts::Counted {
            available: u32::try_from(least.max(0)).unwrap_or(u32::MAX),
            next_micros,
        })
    }
}
