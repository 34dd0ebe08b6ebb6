//! What paid snapshots cost: the rate that is held, and what it has come to this month.
//!
//! The provider's own bill is not read. Each sweep notes the rate, and the spend is that rate over
//! time, so it includes snapshots that are gone. It is kept outside the database.

use std::collections::BTreeMap;

use anyhow::Result;
use bb_box_protocol::api::{CostView, ShowCosts};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Account, BackendId};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Controller;
use crate::rules::{self, Offer};

const SECONDS_A_DAY: u64 = 24 * 60 * 60;

/// The rate since its last change. Amounts are in millionths.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meter {
    since: Timestamp,
    daily_rate: u64,
    /// In the UTC month of `since`, up to then.
    spent_before: u64,
}

impl Meter {
    fn spent_this_month(&self, now: Timestamp) -> u64 {
        let first = rules::utc_day(now).first_of_month().to_zoned_datetime(TimeZone::UTC);
        let first = first.map_or(now, |midnight| midnight.timestamp());
        let seconds = now.duration_since(self.since.max(first)).as_secs().try_into().unwrap_or(0);
        let carried = if self.since >= first { self.spent_before } else { 0 };
        carried.saturating_add(self.daily_rate.saturating_mul(seconds) / SECONDS_A_DAY)
    }
}

impl Controller {
    /// Notes the offer's rate if it can be told, and returns what was spent this month.
    pub(crate) fn meter(&self, offer: &Offer) -> Result<u64> {
        if offer.abilities.price.is_none() {
            return Ok(0);
        }
        let _one_at_a_time = self.metering.lock();
        let (path, now) = (self.home.controller().join("spending.json"), self.now().timestamp());
        let mut meters: BTreeMap<BackendId, Meter> = stored::load(&path)?.unwrap_or_default();
        let meter = meters.entry(offer.backend.clone()).or_default();
        let spent = meter.spent_this_month(now);
        let rate = offer.room.account.and_then(|account| rules::daily_rate(offer, account));
        if let Some(daily_rate) = rate.filter(|rate| *rate != meter.daily_rate) {
            *meter = Meter { since: now, daily_rate, spent_before: spent };
            stored::save(&path, &meters)?;
        }
        Ok(spent)
    }

    /// `None` where snapshots are free.
    pub(crate) fn cost_of(&self, offer: &Offer) -> Result<Option<CostView>> {
        let Some(price) = &offer.abilities.price else { return Ok(None) };
        let recorded = self.database.read(|records| {
            let mut count = 0;
            for record in records.all_boxes()?.iter().filter(|one| one.backend == offer.backend) {
                count +=
                    records.snapshots_of(record.id())?.iter().filter(|one| one.exists()).count();
            }
            Ok(u32::try_from(count)?)
        })?;
        let account = offer.room.account.unwrap_or(Account { held: recorded, included: 0 });
        let mut view = CostView {
            backend: offer.backend.clone(),
            currency: price.currency.clone(),
            held: account.held,
            billed: account.billed(),
            is_estimate: offer.room.account.is_none(),
            monthly_rate_micros: rules::monthly_rate(offer, account),
            ceiling_micros: rules::ceiling(offer, &self.config.current()),
            spent_this_month_micros: self.meter(offer)?,
            summary: String::new(),
        };
        view.summary = summary(&view, |micros| rules::money(price, micros));
        Ok(Some(view))
    }

    pub async fn show_costs(&self, _: ShowCosts) -> Result<Vec<CostView>> {
        let (config, mut costs) = (self.config.current(), BTreeMap::new());
        for host in self.hosts.reach_any().await {
            for (id, abilities) in host.backends() {
                if abilities.price.is_some() && config.has_backend(&id) {
                    let cost = self.cost_of(&Offer::of(&host, &id).await?)?;
                    costs.extend(cost.map(|cost| (id, cost)));
                }
            }
        }
        Ok(costs.into_values().collect())
    }
}

fn summary(view: &CostView, money: impl Fn(u64) -> String) -> String {
    let CostView { backend, held, billed, .. } = view;
    let count = match view.is_estimate {
        false => format!(
            "The account of {backend} holds {held} saved snapshots, {billed} of them billed"
        ),
        true => format!(
            "The account of {backend} cannot be read. At full price, the {held} snapshots of this install"
        ),
    };
    let rate = match view.monthly_rate_micros {
        Some(rate) if rate > view.ceiling_micros => format!("{} a month, past", money(rate)),
        Some(rate) => format!("{} a month, within", money(rate)),
        None => "at a price that is not known, against".to_owned(),
    };
    format!(
        "{count}: {rate} your ceiling of {}. About {} was spent this month.",
        money(view.ceiling_micros),
        money(view.spent_this_month_micros)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spend_follows_the_rate_and_starts_anew_each_month() {
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let meter = Meter { since: time("2027-01-30T12:00Z"), daily_rate: 100, spent_before: 7 };
        let spent = ["2027-01-29T00:00Z", "2027-01-31T12:00Z", "2027-02-03T00:00Z"]
            .map(|now| meter.spent_this_month(time(now)));
        assert_eq!(spent, [7, 107, 200]);
    }
}
