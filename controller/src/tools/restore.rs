//! An agent's restore, and the form that asks for a yes. Forms are in memory only, so that a restart
//! restores nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{
    AnswerForm, Begin, Change, Check, Form, OperationRequest, Plan, PutBackPlan, RestorePlan,
    RestoreRequest, ToolStep,
};
use bb_box_protocol::model::{BoxId, Failure, OperationId, ThreadName};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::wording::with_notes;
use super::{Context, Effect, Tool, answer, as_step, change_of};
use crate::{Caller, Controller, operations, rules};

const FORM_SECONDS: u32 = 600;

#[derive(Default)]
pub struct Forms(Mutex<BTreeMap<String, OpenForm>>);

struct OpenForm {
    thread: ThreadName,
    subject: BoxId,
    /// With the fingerprint of the plan that the form shows.
    call: Begin,
    ends_at: Timestamp,
}

/// Put a box's disk back as it was in a snapshot. All that was written since is replaced, and its
/// processes end. An undo is always taken first. The person may be asked for a yes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    /// The box's name or ID.
    r#box: String,
    /// The snapshot's name or ID.
    snapshot: String,
    /// Must be true: it confirms that the box's disk is replaced.
    replace: bool,
    /// Any text. A repeat with the same text gives the first answer, and does not restore again.
    request: Option<String>,
}

impl Tool for Restore {
    const NAME: &str = "box_restore";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        if !self.replace {
            let message =
                "a restore replaces all that the box's disk holds now, and ends its processes";
            return Err(Failure::refused(message, "Give replace: true to go ahead.").into());
        }
        let restore = RestoreRequest { snapshot: self.snapshot, ..Default::default() };
        let mut call = cx.controller.new_call(change_of(&self.r#box, Change::Restore(restore)));
        call.id = self.request.as_deref().map_or(call.id, OperationId::from_key);
        with_any_yes(cx, call).await
    }
}

/// Runs a restore or a put-back, or first asks for the yes that it needs.
pub(super) async fn with_any_yes(cx: &Context, call: Begin) -> Result<ToolStep> {
    let must_ask = rules::agent::needs_yes(&cx.caller, &cx.controller.config.current())
        && !cx.controller.has_begun(&cx.caller, &call)?;
    if must_ask && cx.can_ask { ask(cx, call, None).await } else { restore_now(cx, call).await }
}

async fn restore_now(cx: &Context, call: Begin) -> Result<ToolStep> {
    let report = cx.see_through(call.clone()).await?;
    let (snapshot, undo) = (report.snapshot()?, report.undo()?);
    let by = match &cx.caller {
        Caller::AgentWithYes(thread) => format!(", on a yes given in {thread}"),
        _ => String::new(),
    };
    if let OperationRequest::Change { change: Change::PutBack(request), .. } = call.request {
        let text = format!(
            "Put {} back in {} from \"{}\"{by}.",
            request.path, report.r#box.name, snapshot.name
        );
        let next = format!("To undo this, call box_get again with the snapshot {}.", undo.id);
        return answer(with_notes(text, &report), json!(report), &next);
    }
    let text = format!(
        "Restored {} to \"{}\"{by}. What it held before is in the undo {}.",
        report.r#box.name, snapshot.name, undo.id
    );
    let next = format!(
        "Start again what ran in the box. To undo this, call box_restore with {}.",
        undo.id
    );
    answer(with_notes(text, &report), json!(report), &next)
}

async fn ask(cx: &Context, call: Begin, remark: Option<&str>) -> Result<ToolStep> {
    let (controller, request) = (&cx.controller, call.request.clone());
    let checked =
        controller.check(&Caller::AgentWithYes(cx.thread.clone()), Check { request }).await?;
    let name_of =
        |id| anyhow::Ok(controller.database.read(|records| records.get_box(id))?.label.name);
    let (subject, title, lines) = match &checked.plan {
        Plan::Restore(plan) => {
            let title =
                format!("Restore {} to \"{}\"?", name_of(&plan.box_id)?, plan.snapshot.name);
            (&plan.box_id, title, describe(plan, cx))
        }
        Plan::PutBack(plan) => {
            let title = format!(
                "Put files of \"{}\" back in {}?",
                plan.snapshot.name,
                name_of(&plan.box_id)?
            );
            (&plan.box_id, title, describe_put_back(plan, cx))
        }
        _ => anyhow::bail!("the plan needs no yes"),
    };
    let asker = format!("An agent of {} asks for this.", cx.thread);
    let log = format!("The box's log will say \"on a yes given in {}\".", cx.thread);
    let form = Form {
        id: hex::encode(rand::random::<[u8; 16]>()),
        title,
        lines: remark
            .map(str::to_owned)
            .into_iter()
            .chain([asker])
            .chain(lines)
            .chain([log])
            .collect(),
        timeout_seconds: FORM_SECONDS,
    };
    let now = controller.now().timestamp();
    let open = OpenForm {
        thread: cx.thread.clone(),
        subject: subject.clone(),
        call: Begin { fingerprint: Some(checked.fingerprint), ..call },
        ends_at: now + SignedDuration::from_secs(FORM_SECONDS.into()),
    };
    let mut forms = controller.forms.0.lock();
    forms.retain(|_, other| other.ends_at > now && other.subject != open.subject);
    forms.insert(form.id.clone(), open);
    Ok(ToolStep::Form(form))
}

fn describe(plan: &RestorePlan, cx: &Context) -> Vec<String> {
    let taken = rules::in_words(plan.snapshot.taken_at, &cx.controller.now());
    let mut lines = vec![
        format!(
            "The disk goes back to {taken}. All that was written since is replaced, and its processes end."
        ),
        format!("The box then has {}.", plan.size.to),
        "What it holds now is saved first, as an undo.".to_owned(),
    ];
    lines.extend(
        plan.replaces_undos
            .iter()
            .map(|undo| format!("The older undo \"{}\" is deleted.", undo.name)),
    );
    lines
}

fn describe_put_back(plan: &PutBackPlan, cx: &Context) -> Vec<String> {
    let taken = rules::in_words(plan.snapshot.taken_at, &cx.controller.now());
    let older = plan
        .replaces
        .iter()
        .map(|older| format!("The older checkpoint \"{}\" is deleted.", older.name));
    let lines = [
        format!("{} goes back to {taken}. The box keeps running.", plan.path),
        "What it holds now is saved first, as a checkpoint.".to_owned(),
    ];
    lines.into_iter().chain(older).collect()
}

async fn act_on_answer(cx: Context, call: AnswerForm) -> Result<ToolStep> {
    let now = cx.controller.now().timestamp();
    let is_meant = |id: &String, form: &mut OpenForm| {
        *id == call.form && cx.caller == Caller::Agent(form.thread.clone())
    };
    let form = cx.controller.forms.0.lock().extract_if(.., is_meant).next();
    if !call.yes {
        let next = "Go on without the restore, or ask the person what they want.";
        return answer(
            "No yes was given, so nothing was restored.",
            json!({ "restored": false }),
            next,
        );
    }
    let Some((_, form)) = form.filter(|(_, form)| form.ends_at > now) else {
        let message =
            "nothing was restored: the form has expired or was replaced, or BB Box restarted";
        return Err(Failure::refused(message, "Call the tool again to ask anew.").into());
    };
    let with_yes = Context { caller: Caller::AgentWithYes(form.thread), ..cx.clone() };
    match restore_now(&with_yes, form.call.clone()).await {
        Err(error) if error.downcast_ref() == Some(&operations::plan_changed()) => {
            ask(
                &cx,
                form.call,
                Some("The box has changed since the last form, so nothing was restored."),
            )
            .await
        }
        result => result,
    }
}

impl Controller {
    pub async fn answer_form(
        self: &Arc<Self>,
        caller: &Caller,
        call: AnswerForm,
    ) -> Result<ToolStep> {
        Ok(as_step(act_on_answer(Context::new(self, caller)?, call).await))
    }
}
