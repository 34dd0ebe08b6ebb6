//! What an image may be, and who may change it.

use bb_box_protocol::api::{Image, SetImage};
use bb_box_protocol::model::{Failure, ImageName, Printable, Project};
use jiff::Timestamp;

use super::recipe::takes_scripts;
use super::{SCRIPT_SECONDS, find, require_seconds};
use crate::Caller;
use crate::config::{Config, DEFAULT_KIND};

const MOST_IMAGES: usize = 100;
const MOST_PROJECTS: usize = 100;
const MOST_SPARES: u32 = 10;
const LONGEST_PATH: usize = 4096;

/// An agent changes only an image that is its own project's and no other's. `old` is `None` for a new one.
pub fn allow_change(
    caller: &Caller,
    project: Option<&Project>,
    name: &ImageName,
    old: Option<&Image>,
) -> Result<(), Failure> {
    let Some(thread) = caller.thread() else { return Ok(()) };
    let Some(project) = project else {
        return Err(Failure::refused(
            format!(
                "the thread {thread} is in no project, and an agent sets only its project's images"
            ),
            format!(
                "Work in a git repository, or ask the person to run `bb-box image project {thread}` in one."
            ),
        ));
    };
    if old.is_some_and(|old| old.projects != std::slice::from_ref(project)) {
        return Err(Failure::refused(
            format!("the image {name} does not belong to this project alone"),
            "Choose another name, or ask the person to change it.",
        ));
    }
    Ok(())
}

/// The image as it will be. `project` is the caller's.
pub fn plan_set(
    config: &Config,
    caller: &Caller,
    project: Option<&Project>,
    call: SetImage,
    now: Timestamp,
) -> Result<Image, Failure> {
    let old = match find(config, &call.name) {
        Err(failure) if call.name.is_standard() => return Err(failure),
        found => found.ok(),
    };
    allow_change(caller, project, &call.name, old)?;
    let is_own = |projects: &Vec<Project>| projects.iter().eq(project);
    if call.spares.is_some() || call.projects.as_ref().is_some_and(|named| !is_own(named)) {
        caller.require_person()?;
    }
    let mut image = match (old, &call.script) {
        (Some(old), _) => old.clone(),
        (None, Some(script)) if config.images.len() < MOST_IMAGES => Image {
            kinds: vec![config.get(&DEFAULT_KIND, "")],
            script: script.clone(),
            check: None,
            bake: Default::default(),
            projects: project.into_iter().cloned().collect(),
            script_path: None,
            check_path: None,
            spares: 0,
            timeout_seconds: SCRIPT_SECONDS,
            updated: now,
        },
        (None, Some(_)) => {
            let next = "Remove one with `bb-box image remove`.";
            return Err(Failure::refused(
                format!("there are {MOST_IMAGES} images, the limit"),
                next,
            ));
        }
        (None, None) => {
            let next = "Give --script-file. `bb-box image draft` writes one to start from.";
            return Err(Failure::usage("a new image needs a script", next));
        }
    };
    if let Some(script) = call.script {
        (image.script, image.script_path) = (script, call.script_path);
    }
    if call.check.is_some() || call.no_check {
        (image.check, image.check_path) = (call.check, call.check_path);
    }
    image.kinds = distinct(call.kinds.unwrap_or(image.kinds));
    image.projects = distinct(call.projects.unwrap_or(image.projects));
    image.bake = call.bake.unwrap_or(image.bake);
    image.spares = call.spares.unwrap_or(image.spares);
    image.timeout_seconds = require_seconds(call.timeout_seconds.unwrap_or(image.timeout_seconds))?;
    image.updated = now;
    require_sound(&image, config).map(|()| image)
}

fn distinct<T: Ord>(mut list: Vec<T>) -> Vec<T> {
    list.sort();
    list.dedup();
    list
}

fn require_sound(image: &Image, config: &Config) -> Result<(), Failure> {
    let known: Vec<_> = config.kinds().into_iter().filter(|kind| takes_scripts(kind)).collect();
    let unknown = image.kinds.iter().find(|kind| !known.contains(&kind.as_str()));
    if unknown.is_some() || image.kinds.is_empty() {
        let kind: String = unknown.into_iter().flat_map(|kind| kind.chars()).take(64).collect();
        return Err(Failure::refused(
            format!("an image cannot be for the kind \"{}\"", Printable(&kind)),
            format!("Choose from: {}.", known.join(", ")),
        ));
    }
    let paths = [&image.script_path, &image.check_path];
    let problem = if image.spares > MOST_SPARES {
        format!("at most {MOST_SPARES} spares")
    } else if image.projects.len() > MOST_PROJECTS {
        format!("at most {MOST_PROJECTS} projects")
    } else if paths.into_iter().flatten().any(|path| path.len() > LONGEST_PATH) {
        format!("paths of at most {LONGEST_PATH} bytes")
    } else {
        return Ok(());
    };
    Err(Failure::usage(format!("an image may have {problem}"), "Give fewer."))
}
