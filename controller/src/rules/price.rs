//! What providers charge for: starts, and snapshots. The ceiling on snapshots
//! bounds the monthly rate of what is held, not the bill.

use bb_box_protocol::model::{Account, Failure, Price, Starts};

use super::Offer;
use crate::config::{CEILING, Config};

pub const DAYS_A_MONTH: u64 = 30;
const MICROS: u32 = 1_000_000;

/// What holding one snapshot costs, in words.
pub fn charge(price: Option<&Price>) -> String {
    match price.map(|price| (price, price.daily_micros)) {
        None => "at no charge".to_owned(),
        Some((_, None)) => "at a price that is not known".to_owned(),
        Some((price, Some(daily))) => format!(
            "at {} a day past the plan's included ones, which counts against your ceiling",
            exactly(price, daily)
        ),
    }
}

pub fn money(price: &Price, micros: u64) -> String {
    let cents = micros.saturating_add(5_000) / 10_000;
    format!("{}{}.{:02}", price.currency, cents / 100, cents % 100)
}

/// `None` if the price is not known.
pub fn daily_rate(offer: &Offer, account: Account) -> Option<u64> {
    Some(offer.abilities.price.as_ref()?.daily_micros?.saturating_mul(account.billed().into()))
}

pub fn monthly_rate(offer: &Offer, account: Account) -> Option<u64> {
    daily_rate(offer, account).map(|daily| daily.saturating_mul(DAYS_A_MONTH))
}

pub fn ceiling(offer: &Offer, config: &Config) -> u64 {
    config.scaled(&CEILING, offer.backend.as_str(), MICROS)
}

/// The rate with `adding` more snapshots and the ceiling, in words, if the rate is past it.
pub fn past_ceiling(offer: &Offer, config: &Config, adding: u32) -> Option<String> {
    let (price, account) = (offer.abilities.price.as_ref()?, offer.room.account?);
    let rate =
        monthly_rate(offer, Account { held: account.held.saturating_add(adding), ..account })?;
    let ceiling = ceiling(offer, config);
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

/// Says what one start costs, where they are counted. `spare` more must be there to go back with.
pub fn require_start(offer: &Offer, spare: u32) -> Result<Option<String>, Failure> {
    let (backend, needed) = (&offer.backend, spare + 1);
    match offer.room.starts {
        Starts::Unlimited => Ok(None),
        Starts::Unread => Err(Failure::later(
            format!("{backend} did not say how many starts its account has left"),
            "Try again later.",
        )),
        Starts::Counted { available, .. } if available < needed => Err(Failure::later(
            format!("it needs {needed} of the starts of {backend}, and {available} can be had now"),
            "Wait, or add to the account's wallet. `bb-box doctor` shows its limits.",
        )),
        Starts::Counted { next_micros, .. } => {
            let price = match (next_micros, &offer.abilities.price) {
                (Some(0), _) => "free within the plan".to_owned(),
                (Some(micros), Some(price)) => {
                    format!("{} from the wallet", exactly(price, micros))
                }
                _ => "at a price that is not known".to_owned(),
            };
            Ok(Some(format!("It uses one of the starts of {backend}: {price}.")))
        }
    }
}

/// For a unit price, which may be a fraction of a cent.
pub fn exactly(price: &Price, micros: u64) -> String {
    let (whole, fraction) = (micros / u64::from(MICROS), micros % u64::from(MICROS));
    format!("{}{whole}.{:0<2}", price.currency, format!("{fraction:06}").trim_end_matches('0'))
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
