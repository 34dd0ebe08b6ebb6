//! Names that BB Box makes up.

use bb_box_protocol::model::{BoxName, Failure, SnapshotName};
use jiff::{Timestamp, ZonedDateTime};
use rand::Rng;
use rand::seq::IteratorRandom;

use crate::records::SnapshotRecord;

const COLOURS: &str = "amber ashen azure beige black blue bronze brown cedar cobalt copper coral cream cyan ebony \
    fawn gold green grey hazel indigo ivory jade lemon lilac lime maple mauve mint navy ochre olive pearl pine plum \
    red rose ruby rust sage sand sepia silver slate tawny teal umber violet";
const ANIMALS: &str = "badger bear bison crane crow deer dove eagle elk falcon ferret finch fox gecko goose hare \
    hawk heron ibis koala lark lemur lynx marten mole moose moth newt otter owl panda puffin quail raven robin seal \
    shrew stoat stork swan swift tapir tiger toad trout vole wolf wren";

/// Such as `amber-fox`. After many tries it adds a number, so a crowded owner still gets one.
pub fn made_up_box_name(rng: &mut impl Rng, attempt: u32) -> Result<BoxName, Failure> {
    let [colour, animal] =
        [COLOURS, ANIMALS].map(|words| words.split_whitespace().choose(rng).unwrap_or_default());
    if attempt < 20 { format!("{colour}-{animal}") } else { format!("{colour}-{animal}-{attempt}") }
        .parse()
}

pub fn unique_among(name: SnapshotName, others: &[SnapshotRecord]) -> SnapshotName {
    name.made_unique(|name| others.iter().any(|other| other.exists() && other.label.name == *name))
}

/// Such as "Thu 10:42".
pub fn time_name(now: &ZonedDateTime) -> Result<SnapshotName, Failure> {
    now.strftime("%a %H:%M").to_string().parse()
}

pub fn checkpoint_name(now: &ZonedDateTime) -> Result<SnapshotName, Failure> {
    now.strftime("checkpoint at %H:%M:%S").to_string().parse()
}

pub fn undo_name(now: &ZonedDateTime, others: &[SnapshotRecord]) -> Result<SnapshotName, Failure> {
    Ok(unique_among(now.strftime("before the restore at %H:%M").to_string().parse()?, others))
}

/// A time for text that is kept, such as "2 Jan 2027 23:39".
pub fn in_words(time: Timestamp, now: &ZonedDateTime) -> String {
    time.to_zoned_datetime(now.time_zone().clone()).strftime("%-d %b %Y %H:%M").to_string()
}
