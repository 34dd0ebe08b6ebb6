//! Drafts the script of a project's image from the files that the project already has, or from what
//! a box holds beyond its image. Nothing is run, and whatever is not translated is listed with why.

mod devcontainer;
mod dockerfile;
mod folder;
mod nix;
mod project;
mod script;
mod shell;
pub mod survey;
mod tools;

use serde::Serialize;

pub use self::folder::Folder;
pub use self::project::{FILE_LIMIT, Project, Unreadable, plain_path};
pub use self::script::SCRIPT_LIMIT;
use self::script::{Part, Script};
use self::tools::Tools;

#[derive(Debug, PartialEq, Serialize)]
pub struct Draft {
    pub script: String,
    pub left: Vec<Left>,
}

/// Something that was not translated, or that needs a second look.
#[derive(Debug, PartialEq, Serialize)]
pub struct Left {
    pub file: String,
    pub what: String,
    pub why: String,
}

impl std::fmt::Display for Left {
    /// On one line.
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { file, what, why } = self;
        let more = if what.contains('\n') { " …" } else { "" };
        match what.lines().next().filter(|first| first != file) {
            Some(first) => write!(formatter, "{file}: {first}{more}: {why}"),
            None => write!(formatter, "{file}: {why}"),
        }
    }
}

#[derive(Default)]
pub struct Sources<'a> {
    pub project: Option<&'a dyn Project>,
    /// Which `devcontainer.json` to use, if not the first that is found.
    pub config: Option<&'a str>,
    /// What `survey::SCRIPT` printed in a box.
    pub survey: Option<&'a [u8]>,
}

#[derive(Debug, thiserror::Error)]
#[error("the draft would be larger than the {} KiB that a script may have", SCRIPT_LIMIT >> 10)]
pub struct TooLarge;

/// What the readers of all formats share.
struct Drafter<'a> {
    project: &'a dyn Project,
    script: Script,
    tools: Tools,
}

pub fn draft(sources: &Sources) -> Result<Draft, TooLarge> {
    let (mut script, mut tools) = (Script::default(), Tools::default());
    if let Some(project) = sources.project {
        let mut cx = Drafter { project, script, tools };
        // In order of precedence: a tool's first version is its default.
        tools::read(&mut cx);
        let container = devcontainer::read(&mut cx, sources.config);
        dockerfile::read_others(&mut cx, container);
        nix::read(&mut cx);
        (script, tools) = (cx.script, cx.tools);
    }
    if let Some(survey) = sources.survey {
        survey::read(survey, &mut script, &mut tools);
    }
    tools.write(&mut script);
    if !script.has_code() {
        outline(&mut script);
    }
    script.finish()
}

fn outline(script: &mut Script) {
    script.begin(Part::Outline, "the project");
    script.leave(
        "The whole script",
        "Nothing was found that a draft can install. Fill in these parts.",
    );
    script.note(include_str!("outline.txt"));
}
