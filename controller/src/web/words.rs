//! Times, counts and refusals in words.

use bb_box_protocol::model::{Failure, Owner, Taker};
use jiff::civil::Date;
use jiff::{Timestamp, ZonedDateTime};
use maud::{Markup, html};

/// Such as "today 10:42", "yesterday 23:39" or "12 Oct 09:15".
pub fn when(time: Timestamp, now: &ZonedDateTime) -> String {
    let time = time.to_zoned_datetime(now.time_zone().clone());
    let day = match time.date() {
        date if date == now.date() => "today",
        date if now.date().yesterday().is_ok_and(|yesterday| yesterday == date) => "yesterday",
        date if date.year() == now.year() => "%-d %b",
        _ => "%-d %b %Y",
    };
    time.strftime(&format!("{day} %H:%M")).to_string()
}

/// Such as "Sun 29 Nov".
pub fn day(date: Date, now: &ZonedDateTime) -> String {
    date.strftime(if date.year() == now.year() { "%a %-d %b" } else { "%a %-d %b %Y" }).to_string()
}

pub fn count(number: usize, one: &str) -> String {
    let ending = if one.ends_with('x') { "es" } else { "s" };
    format!("{number} {one}{}", if number == 1 { "" } else { ending })
}

pub fn taker(taker: &Taker) -> String {
    match taker {
        Taker::Person => "you".to_owned(),
        Taker::Agent(thread) => format!("an agent of {thread}"),
    }
}

pub fn owner(owner: &Owner) -> String {
    match owner {
        Owner::Person => "Your machine".to_owned(),
        Owner::Thread(thread) => format!("Thread {thread}"),
        Owner::Spare => "Spare".to_owned(),
        Owner::Build => "Building an image".to_owned(),
    }
}

/// A failure's message as a sentence. A name at its start keeps its case.
pub fn sentence(message: &str) -> String {
    const COMMON: [&str; 12] = [
        "a ", "an ", "the ", "it ", "its ", "no ", "nothing ", "there ", "this ", "that ", "only ",
        "another ",
    ];
    let mut text = format!("{}.", message.trim_end_matches('.'));
    if COMMON.iter().any(|word| text.starts_with(word)) {
        text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    }
    text
}

pub fn failure(failure: &Failure) -> String {
    format!("{} {}", sentence(&failure.message), failure.next)
}

/// What is between backticks is a command.
pub fn with_code(text: &str) -> Markup {
    html! { @for (place, part) in text.split('`').enumerate() { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}
