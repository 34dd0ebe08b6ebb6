use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::api::{BuildRequest, TryRequest};
use bb_box_protocol::model::{BackendId, HostName, ImageName, Printable};
use serde_json::json;

use super::stored::read_script;
use crate::arguments::Whose;
use crate::client::Client;
use crate::commands::images::build;
use crate::project;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Try {
    /// A stored image. With neither this nor a script, the repository's .bb/box-setup.sh and
    /// .bb/box-check.sh are tried.
    name: Option<ImageName>,
    /// The script, which runs as root.
    #[arg(long, value_name = "FILE")]
    script_file: Option<PathBuf>,
    /// A script that runs as the box user afterwards, and fails if something is missing.
    #[arg(long, value_name = "FILE")]
    check_file: Option<PathBuf>,
    /// The kind of box.
    #[arg(long)]
    kind: Option<String>,
    /// The backend to try it on.
    #[arg(long, value_name = "BACKEND")]
    on: Option<BackendId>,
    /// The host to try it on.
    #[arg(long)]
    host: Option<HostName>,
    /// Keep the box, to look inside.
    #[arg(long)]
    keep: bool,
    /// How long the script may run: 1,800 by default.
    #[arg(long, value_name = "SECONDS")]
    timeout_seconds: Option<u32>,
    #[command(flatten)]
    whose: Whose,
}

impl Try {
    pub async fn run(mut self, ui: &Ui, client: &Client) -> Result<u8> {
        if self.name.is_none() && self.script_file.is_none() {
            let folder = project::checkout_of(Path::new(".")).unwrap_or_default().join(".bb");
            let check = Some(folder.join("box-check.sh")).filter(|path| path.exists());
            self.script_file = Some(folder.join("box-setup.sh"));
            self.check_file = self.check_file.or(check);
        }
        let request = BuildRequest {
            image: self.name.map_or_else(|| "draft".parse(), Ok)?,
            kind: self.kind,
            backend: self.on,
            host: self.host,
            r#try: Some(TryRequest {
                script: self.script_file.as_deref().map(read_script).transpose()?,
                check: self.check_file.as_deref().map(read_script).transpose()?,
                timeout_seconds: self.timeout_seconds,
                keep: self.keep,
                thread: self.whose.thread,
            }),
            ..Default::default()
        };
        let (outcome, view) = build(request, ui, client).await?;
        let kept = (!view.building).then_some(&view);
        let mut fields = json!(outcome);
        fields["box"] = json!(kept);
        ui.result(&fields, || {
            let failed =
                outcome.problem.as_deref().map(|why| format!("Failed: {}", Printable(why)));
            let verdict = failed.unwrap_or_else(|| "Passed".to_owned());
            format!("{}{verdict}. The script took {:.1} s.", outcome.details(), outcome.seconds)
        })?;
        ui.hint(match kept {
            Some(view) => format!("Look inside with `bb-box shell {}`.", ui::argument(view)),
            None if outcome.passed => "Store it with `bb-box image set`.".to_owned(),
            None => "To look inside the box, try again with --keep.".to_owned(),
        });
        Ok((!outcome.passed).into())
    }
}
