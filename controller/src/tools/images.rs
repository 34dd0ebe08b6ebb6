//! The tools that try an image's script and register it.

use std::time::Duration;

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{
    Bake, Begin, BuildRequest, OperationRequest, SetImage, ToolAnswer, ToolStep, TryRequest,
};
use bb_box_protocol::model::{BackendId, ImageName, OperationId, Printable, Script};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::wording::{box_line, with_notes};
use super::{Context, Effect, LONGEST_WAIT_SECONDS, Tool, answer};

/// Run an image's setup script as a build would: as root in a clean box with no repository, then
/// finalizing, a restart and the checks. It gives the time, the last 200 lines and each check's result.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Try {
    /// The kind of box: linux by default.
    kind: Option<String>,
    /// The script's text, as in .bb/box-setup.sh.
    script: Script,
    /// A script that runs as the box user and fails if something is missing, as in .bb/box-check.sh.
    check: Option<Script>,
    /// The name that the image will have.
    name: Option<ImageName>,
    /// The backend to try it on.
    on: Option<BackendId>,
    /// Keep the box as one of this thread's, to look inside.
    #[serde(default)]
    keep: bool,
    /// To go on waiting for a long try: the ID that its answer gave, with the same arguments.
    attempt: Option<OperationId>,
}

impl Tool for Try {
    const NAME: &str = "box_image_try";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let Self { kind, script, check, name, on: backend, keep, attempt } = self;
        let call = cx.controller.new_call(OperationRequest::Build(BuildRequest {
            image: name.map_or_else(|| "draft".parse(), Ok)?,
            kind,
            backend,
            r#try: Some(TryRequest { script: Some(script), check, keep, ..Default::default() }),
            ..Default::default()
        }));
        let call = Begin { id: attempt.unwrap_or(call.id), ..call };
        let (id, wait) = (call.id.clone(), Duration::from_secs(LONGEST_WAIT_SECONDS.into()));
        let ended = tokio::time::timeout(wait, cx.controller.operate(&cx.caller, call)).await;
        let Ok(report) = ended else {
            let next = format!("Call box_image_try with the same arguments, and attempt {id}.");
            return answer("The try is still running.", json!({ "attempt": id }), &next);
        };
        let report = report?;
        let outcome = report.build.as_ref().context("the report is not a try's")?;
        let kept = report.r#box.thread.is_some().then_some(&report.r#box);
        let (verdict, next) = match &outcome.problem {
            None => (
                "Passed".to_owned(),
                "Commit the script and the check, and register them with box_image_set.",
            ),
            Some(why) => (
                format!("Failed: {}", Printable(why)),
                "Mend the script or the check, and call box_image_try again.",
            ),
        };
        let mut text = format!("{verdict}. The script took {:.1} s.", outcome.seconds);
        text.extend(kept.map(|view| format!(" Kept {}. Release it when done.", box_line(view))));
        let text = format!("{}\n{}", with_notes(text, &report), outcome.details().trim_end());
        let mut fields = json!(outcome);
        fields["box"] = json!(kept);
        Ok(ToolStep::Answer(ToolAnswer::new(text.trim_end(), fields, next)))
    }
}

/// Register a script as this project's image, or replace it. Every new box in the project's threads
/// then starts with it, so ask the person first unless they asked for that.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Set {
    /// Lower-case letters, digits and hyphens, up to 32, such as rust-tools.
    name: ImageName,
    /// The kinds of box that it is for, such as ["linux"].
    kinds: Vec<String>,
    /// The script's text, which has passed box_image_try. A copy is stored.
    script: Script,
    /// The check's text.
    check: Option<Script>,
    /// auto, the default, bakes it once two boxes have run it. never is for a script that must run
    /// in each box.
    bake: Option<Bake>,
    /// Where the script is in the repository, such as .bb/box-setup.sh.
    script_path: Option<String>,
    /// Where the check is in the repository.
    check_path: Option<String>,
}

impl Tool for Set {
    const NAME: &str = "box_image_set";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let Self { name, kinds, script, check, bake, script_path, check_path } = self;
        let call = SetImage {
            name,
            kinds: Some(kinds),
            script: Some(script),
            no_check: check.is_none(),
            check,
            bake,
            script_path,
            check_path,
            ..Default::default()
        };
        let view = cx.controller.set_image(&cx.caller, call).await?;
        let (name, kinds, bake) = (&view.name, &view.image.kinds, view.image.bake);
        answer(
            format!("{name} is now this project's image for {}.", kinds.join(" and ")),
            json!({ "image": { "name": name, "kinds": kinds, "bake": bake } }),
            "Get a box of it with box_acquire. After a change to the files, call box_image_set again.",
        )
    }
}
