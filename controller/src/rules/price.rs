//! The ceiling on paid snapshots. It bounds the monthly rate of what is held, not the bill.

use bb_box_protocol::model::{Account, Failure, Price};

use super::Offer;
use crate::config::{CEILING, Config};

const DAYS_A_MONTH: u64 = 30;
const MICROS: u32 = 1_000_000;

pub fn money(price: &Price, micros: u64) -> String {
    let cents = micros.saturating_add(5_000) / 10_000;
    format!("{}{}.{:02}", price.currency, cents / 100, cents % 100)
}

fn monthly_rate(daily_micros: u64, account: Account) -> u64 {
    daily_micros
        .saturating_mul(account.held.saturating_sub(account.included).into())
        .saturating_mul(DAYS_A_MONTH)
}

/// The rate with `adding` more snapshots and the ceiling, in words, if the rate is past it.
pub fn past_ceiling(offer: &Offer, config: &Config, adding: u32) -> Option<String> {
    let (price, account) = (offer.abilities.price.as_ref()?, offer.room.account?);
    let rate = monthly_rate(
        price.daily_micros?,
        Account { held: account.held.saturating_add(adding), ..account },
    );
    let ceiling = config.scaled(&CEILING, offer.backend.as_str(), MICROS);
    (rate > ceiling).then(|| {
        format!(
            "about {} a month, past your ceiling of {}",
            money(price, rate),
            money(price, ceiling)
        )
    })
}

/// A price that is not known does not stop the person.
pub fn require_affordable(offer: &Offer, config: &Config) -> Result<(), Failure> {
    let backend = &offer.backend;
    if offer.abilities.price.is_some() && offer.room.account.is_none() {
        // An older count says nothing of what others on the account have added since.
        return Err(Failure::later(
            format!("{backend} did not say how many snapshots its account holds"),
            "Try again later.",
        ));
    }
    match past_ceiling(offer, config, 1) {
        Some(rate) => Err(Failure::refused(
            format!("it would bring snapshots held on {backend} to {rate}"),
            format!(
                "Delete some, or raise general.snapshots.ceilings.{backend} with `bb-box option set`."
            ),
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples;

    fn check(held: Option<u32>, daily_micros: Option<u64>, ceiling: &str) -> Result<(), String> {
        let mut offer = examples::offer();
        offer.abilities.price = Some(Price { currency: "$".to_owned(), daily_micros });
        offer.room.account = held.map(|held| Account { held, included: 10 });
        require_affordable(
            &offer,
            &Config::example(&[("general.snapshots.ceilings.local", ceiling)]),
        )
        .map_err(|failure| failure.message)
    }

    #[test]
    fn only_snapshots_past_the_included_ones_count() {
        let price = Some(56_000);
        assert_eq!(check(Some(9), price, "0"), Ok(()));
        assert_eq!(check(Some(11), price, "5"), Ok(()));
        assert!(
            check(Some(12), price, "5")
                .unwrap_err()
                .ends_with("about $5.04 a month, past your ceiling of $5.00")
        );
        assert_eq!(check(Some(12), price, "5.04"), Ok(()));
    }

    #[test]
    fn an_unread_count_refuses_and_an_unknown_price_does_not() {
        assert!(check(None, Some(1), "5").unwrap_err().contains("did not say"));
        assert_eq!(check(Some(99), None, "5"), Ok(()));
    }
}
