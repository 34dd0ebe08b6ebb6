//! `image draft`.

use std::path::PathBuf;

use anyhow::Result;
use bb_box_controller::drafting;
use bb_box_drafts::{Folder, Project, Sources};
use bb_box_protocol::model::Failure;

use crate::arguments::Whose;
use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Args)]
pub struct Draft {
    /// The project's top folder. The current one by default, and none with --box.
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Draft from this running box.
    #[arg(long = "box", value_name = "BOX")]
    from_box: Option<String>,
    /// Which devcontainer.json to take, as a path in the project, if it has several.
    #[arg(long, value_name = "PATH")]
    config: Option<String>,
    #[command(flatten)]
    whose: Whose,
}

impl Draft {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let reads_files = self.from_box.is_none() || self.config.is_some();
        let open = |path: PathBuf| {
            Folder::open(&path).map_err(|error| {
                let message = format!("cannot read the folder {path:?}: {error}");
                Failure::failed(message, "Name the project's top folder.")
            })
        };
        let folder = self.folder.or(reads_files.then(|| ".".into())).map(open).transpose()?;
        let mut survey = None;
        if let Some(name) = &self.from_box {
            let stream = client.open(&drafting::survey_of(self.whose.box_named(name))).await?;
            survey = Some(drafting::read_survey(stream).await?);
        }
        let draft = drafting::draft(&Sources {
            project: folder.as_ref().map(|folder| folder as &dyn Project),
            config: self.config.as_deref(),
            survey: survey.as_deref(),
        })?;
        ui.result(&draft, || draft.script.trim_end().to_owned())?;
        if !ui.json {
            draft.left.iter().for_each(|left| ui.note(format!("Left: {left}")));
        }
        ui.hint(
            "Save it as .bb/box-setup.sh, see to each LEFT and CHECK, then run `bb-box image try`.",
        );
        Ok(0)
    }
}
