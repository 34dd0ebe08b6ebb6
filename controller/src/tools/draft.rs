//! `box_image_draft`. The controller opens no path for an agent. It drafts from the files in the call,
//! and if the draft looked for others, it sends the front end to read those and call again.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bb_box_drafts::{FILE_LIMIT, Project, Sources, Unreadable};
use bb_box_protocol::api::{Errand, Found, FrontEnd, ToolAnswer, ToolStep};
use bb_box_protocol::model::Failure;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, Effect, Tool, answer, box_named};
use crate::drafting;

/// Draft the script of this project's image from its devcontainer.json, Dockerfile, mise.toml,
/// .tool-versions, .nvmrc, .python-version, rust-toolchain.toml, flake.nix or shell.nix, or from what a box has
/// beyond its image. It gives the script and what it could not translate, and changes nothing. With no
/// arguments it reads your workspace. Over HTTP there is no workspace: give `files`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// The project's top folder, in your workspace. The workspace itself by default.
    folder: Option<String>,
    /// Each file's text, by its path from the project's top. Without `folder`, no others are read.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    files: Option<BTreeMap<String, Option<Found>>>,
    /// Which devcontainer.json to take, if there are several. Under BB, one in a subfolder of .devcontainer is found only so.
    config: Option<String>,
    /// The name or ID of a running box to draft from.
    r#box: Option<String>,
}

/// The files of a call. It notes what the draft asks for beyond them.
#[derive(Default)]
struct Given {
    files: BTreeMap<String, Vec<u8>>,
    /// Each path that the front end has answered for with anything but a file. A folder's ends in a slash.
    others: BTreeMap<String, Option<Found>>,
    wanted: RefCell<BTreeSet<String>>,
}

impl Given {
    fn of(found: BTreeMap<String, Option<Found>>) -> Result<Self> {
        let mut given = Self::default();
        for (path, found) in found {
            let plain = bb_box_drafts::plain_path(&path).ok_or_else(|| {
                let message = format!(
                    "{:?} is outside the project",
                    path.chars().take(200).collect::<String>()
                );
                Failure::usage(message, "Give each path from the project's top.")
            })?;
            match found {
                Some(Found::Text(text)) => drop(given.files.insert(plain, text.into())),
                Some(Found::Bytes { base64 }) => {
                    drop(given.files.insert(plain, BASE64_STANDARD.decode(base64)?))
                }
                other => drop(given.others.insert(path, other)),
            }
        }
        Ok(given)
    }

    fn answer_for(&self, path: &str) -> Option<&Found> {
        if !self.others.contains_key(path) {
            self.wanted.borrow_mut().insert(path.to_owned());
        }
        self.others.get(path)?.as_ref()
    }
}

impl Project for Given {
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>, Unreadable> {
        match self.files.get(path).ok_or_else(|| self.answer_for(path)) {
            Ok(bytes) => Ok(Some(bytes.clone())),
            Err(Some(Found::Refused { refused })) => Err(Unreadable::Other(refused.clone())),
            Err(_) => Ok(None),
        }
    }

    fn list(&self, folder: &str) -> BTreeSet<String> {
        match self.answer_for(&format!("./{folder}/")) {
            Some(Found::Folder { names }) => names.clone(),
            _ => self.files.list(folder),
        }
    }
}

impl Tool for Draft {
    const NAME: &str = "box_image_draft";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let id = self.r#box.map(|name| cx.own_box(&name)).transpose()?;
        let by_default = self.files.is_none() && (id.is_none() || self.config.is_some());
        let folder = self.folder.or(by_default.then(|| ".".to_owned()));
        let has_project = folder.is_some() || self.files.is_some();
        let given = Given::of(self.files.unwrap_or_default())?;
        let draft_with = async |given: Given, survey: Option<Vec<u8>>| {
            let config = self.config.clone();
            tokio::task::spawn_blocking(move || {
                let project = has_project.then_some(&given as &dyn Project);
                let sources =
                    Sources { project, config: config.as_deref(), survey: survey.as_deref() };
                anyhow::Ok((drafting::draft(&sources)?, given))
            })
            .await?
        };

        let (mut draft, given) = draft_with(given, None).await?;
        let paths = given.wanted.take();
        if let Some(folder) = folder.filter(|_| !paths.is_empty()) {
            return errand(cx, folder, paths);
        }
        if let Some(id) = id {
            let call = drafting::survey_of(box_named(id.as_str()));
            let (stream, _) = cx.controller.open_session(&cx.caller, call).await?;
            draft = draft_with(given, Some(drafting::read_survey(stream).await?)).await?.0;
        }
        let left: String = draft.left.iter().map(|left| format!("\n- {left}")).collect();
        let text = format!(
            "{}\nLeft to you:{}",
            draft.script,
            if left.is_empty() { " nothing." } else { &left }
        );
        let next = "See to each LEFT and CHECK, write .bb/box-setup.sh and a .bb/box-check.sh, and call box_image_try.";
        answer(text, serde_json::to_value(&draft)?, next)
    }
}

fn errand(cx: &Context, folder: String, paths: BTreeSet<String>) -> Result<ToolStep> {
    let unread = Failure::refused(
        "there is no workspace to read here",
        "Give the project's files in `files`.",
    );
    match &cx.front_end {
        FrontEnd::Http => return Err(unread.into()),
        FrontEnd::Stdio => {}
        FrontEnd::Bb { workspace } => {
            super::copy::allow_in_bb(workspace.as_deref(), &folder, cx.controller.home.path())
                .map_err(|refusal| Failure { next: unread.next.clone(), ..refusal })?;
        }
    }
    let errand = Errand::Read { folder, paths, most_bytes: FILE_LIMIT };
    Ok(ToolStep::Errand { errand, answer: ToolAnswer::of_failure(unread) })
}
