//! Dockerfiles: which one, and which of its stages.

mod base;
mod checkout;
mod parse;
mod steps;
mod words;

use std::collections::{BTreeMap, BTreeSet};

pub use self::base::Base;
use self::parse::{Instruction, Kind};
use self::steps::Steps;
use crate::Drafter;
use crate::script::{Broken, Part};

/// In order of preference. Of the others in the top folder, only the names are listed.
const FILES: [&str; 5] =
    ["Dockerfile", "Containerfile", "Dockerfile.dev", "dev.Dockerfile", ".devcontainer/Dockerfile"];

/// How a dev container builds its Dockerfile.
#[derive(Default)]
pub struct Build {
    pub args: BTreeMap<String, String>,
    pub target: Option<String>,
}

struct Stage<'a> {
    image: String,
    name: Option<&'a str>,
    /// FROM is the first.
    instructions: &'a [Instruction],
}

/// `container` holds the Dockerfiles that a dev container uses, if the project has one.
pub fn read_others(cx: &mut Drafter, container: Option<BTreeSet<String>>) {
    let is_dockerfile = |name: &String| {
        name.split('.').any(|part| part.eq_ignore_ascii_case("Dockerfile"))
            && !name.ends_with("ignore")
    };
    let known = FILES.into_iter().filter(|file| cx.has(file)).map(str::to_owned);
    let listed = cx
        .project
        .list("")
        .into_iter()
        .filter(|name| is_dockerfile(name) && !FILES.contains(&name.as_str()));
    let mut files: Vec<_> = known.chain(listed).collect();
    let why = match &container {
        Some(used) => {
            files.retain(|file| !used.contains(file));
            "The dev container does not use it.".to_owned()
        }
        None if files.is_empty() => return,
        None => {
            let file = files.remove(0);
            if let Some(text) = cx.read(&file) {
                translate(cx, &file, &text, None);
            }
            format!("A draft takes one Dockerfile, and took {file}.")
        }
    };
    files.iter().for_each(|file| cx.script.leave_file(file, &why));
}

pub fn translate(cx: &mut Drafter, file: &str, text: &str, build: Option<&Build>) {
    if let Err(broken) = try_to_translate(cx, file, text, build) {
        cx.script.broken(file, broken);
    }
}

fn try_to_translate(
    cx: &mut Drafter,
    file: &str,
    text: &str,
    build: Option<&Build>,
) -> Result<(), Broken> {
    let dockerfile = parse::parse(text)?;
    let no_build = Build::default();
    let Build { args, target } = build.unwrap_or(&no_build);
    let mut steps = Steps::new(dockerfile.escape, args);
    let mut stages = Vec::new();
    for instructions in
        dockerfile.instructions.chunk_by(|_, next| !matches!(next.kind, Kind::From { .. }))
    {
        match &instructions[0] {
            from @ Instruction { kind: Kind::From { image, name }, .. } => {
                stages.push(Stage {
                    image: steps.image(from, image)?,
                    name: name.as_deref(),
                    instructions,
                });
            }
            _ => steps.read_global_args(instructions)?,
        }
    }

    let named = |stages: &[Stage], name: &str| {
        stages
            .iter()
            .rposition(|stage| stage.name.is_some_and(|own| own.eq_ignore_ascii_case(name)))
    };
    let last = match target {
        Some(target) => named(&stages, target).ok_or_else(|| {
            Broken::at(text, 0, format!("it has no stage {target}, which the dev container builds"))
        })?,
        None => stages.len() - 1,
    };
    let mut chain: Vec<_> =
        std::iter::successors(Some(last), |index| named(&stages[..*index], &stages[*index].image))
            .collect();
    chain.reverse();
    let instructions: Vec<_> =
        chain.iter().flat_map(|index| &stages[*index].instructions[1..]).collect();
    let image = &stages[chain[0]].image;
    let base = Base::of(image);
    let uses_apt = instructions
        .iter()
        .any(|one| one.source.contains("apt-get ") || one.source.contains("apt install"));

    // Without a dev container to choose one, the last stage is what the project ships, not what builds it.
    let obstacle = if build.is_none() && stages.len() > 1 {
        Some("It is a stage of a multi-stage build. Take the steps that install the project's tools.".to_owned())
    } else if !base.is_debian_family(uses_apt) {
        Some(format!(
            "Its base, {image}, is not known to be Debian or Ubuntu. Do the same with Debian's packages."
        ))
    } else {
        None
    };
    if obstacle.is_none() {
        let planned = steps.plan(&instructions)?;
        let part =
            if base.language().is_some() { Part::DockerfileOnTools } else { Part::Dockerfile };
        cx.script.begin(part, file);
        base.translate(cx, file);
        planned.write(&mut cx.script);
    }
    cx.script.begin(Part::Rest, file);
    for (_, stage) in
        stages.iter().enumerate().filter(|(index, _)| obstacle.is_some() || !chain.contains(index))
    {
        let source: Vec<_> = stage.instructions.iter().map(|one| one.source.as_str()).collect();
        cx.script.leave(
            source.join("\n"),
            obstacle.as_deref().unwrap_or("The dev container is not built on this stage."),
        );
    }
    Ok(())
}
