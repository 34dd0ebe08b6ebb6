//! The commands for the images that the configuration holds.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::api::{
    Bake, ImageView, ListImages, RemoveImage, SetImage, SetProject, ShowImage,
};
use bb_box_protocol::model::{Failure, ImageName, Printable, Project, Script, ThreadName};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use crate::client::Client;
use crate::commands::images::describe;
use crate::project;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Stored {
    /// Store a copy of a script as an image, or change one. New boxes of its projects start with it.
    ///
    /// What is left out stays as it was.
    Set(Set),
    /// List the images.
    List,
    /// Show an image's settings, builds and scripts.
    Show {
        /// The image's name.
        name: ImageName,
    },
    /// Remove an image with its builds and spares. Its boxes stay.
    Remove {
        /// The image's name.
        name: ImageName,
    },
    /// Say which project a thread with a credential of its own works in.
    Project {
        /// The thread's name.
        thread: ThreadName,
        /// A folder of its repository, or a BB project's ID.
        #[arg(default_value = ".", value_parser = project::parse)]
        project: Project,
    },
}

#[derive(clap::Args)]
pub struct Set {
    /// Lower-case letters, digits and hyphens, up to 32.
    name: ImageName,
    /// The script, which runs as root. A new image needs one.
    #[arg(long, value_name = "FILE")]
    script_file: Option<PathBuf>,
    /// A script that runs as the box user in each build, and fails if something is missing.
    #[arg(long, value_name = "FILE")]
    check_file: Option<PathBuf>,
    /// Remove the check.
    #[arg(long, conflicts_with = "check_file")]
    no_check: bool,
    /// The kinds of box that it is for. A new image is for the default kind.
    #[arg(long, value_delimiter = ',')]
    kinds: Option<Vec<String>>,
    /// A project that gets it by default: a folder of its repository, or a BB project's ID. A new
    /// image belongs to the project that you are in.
    #[arg(long, value_parser = project::parse)]
    project: Option<Vec<Project>>,
    /// Make it no project's default.
    #[arg(long, conflicts_with = "project")]
    no_project: bool,
    /// auto, the default, builds it on a backend once two boxes have run it there in 14 days.
    #[arg(long, value_parser = PossibleValuesParser::new(Bake::VARIANTS).try_map(|it| it.parse::<Bake>()))]
    bake: Option<Bake>,
    /// How many boxes of each kind to keep ready, once it is baked.
    #[arg(long)]
    spares: Option<u32>,
    /// How long the script may run: 1,800 by default.
    #[arg(long, value_name = "SECONDS")]
    timeout_seconds: Option<u32>,
}

/// `-` is stdin. It reads no more than a script may hold.
pub fn read_script(path: &Path) -> Result<Script, Failure> {
    let mut bytes = Vec::new();
    let mut read = || {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        source.take(Script::LIMIT as u64 + 1).read_to_end(&mut bytes)
    };
    let next = "Check the path. `bb-box image draft` writes a script to start from.";
    read().map_err(|error| Failure::refused(format!("cannot read {path:?}: {error}"), next))?;
    let script = match encoding_rs::UTF_8.decode(&bytes) {
        _ if bytes.len() > Script::LIMIT => Err(Script::too_large()),
        (text, _, false) => text.into_owned().try_into(),
        _ => Err(Failure::usage("it is not UTF-8", "Save it as UTF-8 text.")),
    };
    script.map_err(|failure| failure.during(format!("{path:?}")))
}

/// From the top of its checkout.
fn path_in_repository(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    Some(path.strip_prefix(project::checkout_of(&path)?).ok()?.to_string_lossy().into_owned())
}

impl Stored {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let here = async || client.enter_project(".".as_ref()).await;
        match self {
            Self::Set(command) => {
                let call = command.call()?;
                let view = client.call(&SetImage { project: here().await?, ..call }).await?;
                let printed = ui.result(&view, || format!("Set the image {}.", view.name));
                ui.hint(match view.is_projects {
                    true => "New boxes in this project start with it.".to_owned(),
                    false => {
                        format!("Get a box of it with `bb-box acquire --image {}`.", view.name)
                    }
                });
                printed
            }
            Self::List => {
                let views = client.call(&ListImages { project: here().await? }).await?;
                if views.is_empty() {
                    ui.hint("There are no images. Begin one with `bb-box image draft`.");
                }
                let header = ["NAME", "KINDS", "BAKE", "SET", "PROJECTS"];
                ui.result(&views, || ui::table(&header, views.iter().map(row)))
            }
            Self::Show { name } => {
                let project = here().await?;
                let mut view = client.call(&ShowImage { name }).await?;
                view.is_projects |= project.is_some_and(|it| view.image.projects.contains(&it));
                ui.result(&view, || details(&view))
            }
            Self::Remove { name } => {
                here().await?;
                let view = client.call(&RemoveImage { name }).await?;
                ui.result(&view, || format!("Removed the image {}.", view.name))
            }
            Self::Project { thread, project } => {
                let call = SetProject { thread, project: Some(project.clone()) };
                client.call(&call).await?;
                ui.result(&call, || format!("The thread {} works in {project}.", call.thread))
            }
        }
    }
}

impl Set {
    fn call(self) -> Result<SetImage, Failure> {
        let (script, check) = (self.script_file.as_deref(), self.check_file.as_deref());
        Ok(SetImage {
            name: self.name,
            kinds: self.kinds,
            script: script.map(read_script).transpose()?,
            script_path: script.and_then(path_in_repository),
            check: check.map(read_script).transpose()?,
            check_path: check.and_then(path_in_repository),
            no_check: self.no_check,
            bake: self.bake,
            projects: self.project.or(self.no_project.then(Vec::new)),
            spares: self.spares,
            timeout_seconds: self.timeout_seconds,
            project: None,
        })
    }
}

fn row(ImageView { name, image, .. }: &ImageView) -> Vec<String> {
    let projects: Vec<_> = image.projects.iter().map(Project::to_string).collect();
    let (kinds, set) = (image.kinds.join(", "), ui::when(image.updated));
    vec![name.to_string(), kinds, image.bake.to_string(), set, projects.join(", ")]
}

fn details(view: &ImageView) -> String {
    let image = &view.image;
    let names = ["Name", "Kinds", "Bake", "Set", "Projects", "Spares", "Time limit"];
    let more = [image.spares.to_string(), format!("{} s", image.timeout_seconds)];
    let facts = names.iter().zip(row(view).into_iter().chain(more));
    let mut text = ui::table(&[], facts.map(|(name, fact)| vec![format!("{name}:"), fact]));
    text += &format!("\n\n{}", describe(&view.builds, false));
    let scripts = [
        ("Script", Some(&image.script), &image.script_path),
        ("Check", image.check.as_ref(), &image.check_path),
    ];
    for (what, script, path) in scripts {
        let Some(script) = script else { continue };
        let from = path.as_deref().map(|path| format!(", from {}", Printable(path)));
        text += &format!("\n\n{what}{}:", from.unwrap_or_default());
        for line in script.as_str().lines() {
            text += &format!("\n{}", Printable(&line.replace('\t', "    ")));
        }
    }
    text
}
