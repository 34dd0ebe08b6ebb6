//! The tools for a box's life.

use anyhow::Result;
use bb_box_protocol::api::{
    AcquireRequest, BoxState, Change, Check, ListBoxes, ListImages, OperationRequest, Plan, Preset,
    ShowBox, SizeRequest, ToolStep,
};
use bb_box_protocol::model::{BackendId, BoxName, HostName};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::wording::{box_line, with_notes};
use super::{Context, Effect, Tool, answer, box_named, change_of};

const USE_IT: &str =
    "Run commands with box_run. Take a box_snapshot before a change that you cannot undo.";

async fn change(
    cx: &Context,
    name: &str,
    change: Change,
    done: &str,
    next: &str,
) -> Result<ToolStep> {
    let report = cx.operate(change_of(name, change)).await?;
    let text = with_notes(format!("{done} {}.", box_line(&report.r#box)), &report);
    answer(text, json!({ "box": report.r#box, "notes": report.notes }), next)
}

/// Get a new machine for this thread, with a `box` user who has sudo. It is yours until you release it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acquire {
    /// The kind of box: linux by default.
    kind: Option<String>,
    /// Lower-case letters, digits and hyphens, up to 32. One is made up by default.
    name: Option<BoxName>,
    /// A preset. By default small is 2 cores and 4 GiB, medium 4 and 8, large 8 and 16.
    size: Option<Preset>,
    /// How many cores' worth of time it may use.
    cores: Option<u32>,
    /// Its memory, such as 8 or 0.5.
    memory_gib: Option<f64>,
    /// How much its disk may hold.
    disk_gib: Option<u32>,
    /// An image from box_list, or standard. By default this project's, if it has one for the kind.
    image: Option<String>,
    /// The backend to make it on.
    on: Option<BackendId>,
    /// The host to make it on.
    host: Option<HostName>,
    /// Whether to wait until it is ready, as by default.
    wait: Option<bool>,
}

impl Tool for Acquire {
    const NAME: &str = "box_acquire";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let size = SizeRequest::in_gib(self.size, self.cores, self.memory_gib, self.disk_gib);
        let Self { kind, name, image, on: backend, host, .. } = self;
        let request = OperationRequest::Acquire(AcquireRequest {
            kind,
            name,
            image,
            backend,
            host,
            size,
            ..Default::default()
        });
        if self.wait == Some(false) {
            let id = cx.controller.set_going(&cx.caller, cx.controller.new_call(request)).await?;
            return Status { r#box: id.to_string() }.call(cx).await;
        }
        let report = cx.operate(request).await?;
        let text = with_notes(format!("Acquired {}.", box_line(&report.r#box)), &report);
        answer(text, json!({ "box": report.r#box, "notes": report.notes }), USE_IT)
    }
}

/// List this thread's boxes, and the box that it runs on, if it runs on one. Also the images that new
/// boxes can start from.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

impl Tool for List {
    const NAME: &str = "box_list";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let boxes = cx.controller.list_boxes(&cx.caller, ListBoxes::default()).await?;
        let (mut text, next) = match boxes.is_empty() {
            true => ("This thread has no boxes.".to_owned(), "Get one with box_acquire."),
            false => (
                boxes.iter().map(box_line).collect::<Vec<_>>().join("\n"),
                "Run commands with box_run, and free a box that you are done with by box_release.",
            ),
        };
        let mut images = Vec::new();
        for view in cx.controller.images_for(&cx.caller, ListImages::default(), &[])? {
            let (name, kinds) = (view.name, view.image.kinds);
            let whose = if view.is_projects { ", this project's" } else { "" };
            text += &format!("\nImage {name}, for {}{whose}.", kinds.join(" and "));
            images.push(json!({ "name": name, "kinds": kinds, "isProjects": view.is_projects }));
        }
        answer(text, json!({ "boxes": boxes, "images": images }), next)
    }
}

/// Show a box's state, size, use of disk and memory, and how many snapshots it has.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {
    /// The box's name or ID.
    r#box: String,
}

impl Tool for Status {
    const NAME: &str = "box_status";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let details =
            cx.controller.show_box(&cx.caller, ShowBox { r#box: box_named(&self.r#box) }).await?;
        let mut text = format!(
            "{}. Snapshots: {}. Undos: {}.",
            box_line(&details.view),
            details.snapshots,
            details.undos
        );
        text.extend(details.usage.disk.map(|used| format!(" Disk used: {used}.")));
        text.extend(details.usage.memory.map(|used| format!(" Memory used: {used}.")));
        let next = match details.view.state {
            _ if details.view.thread.is_none() => {
                "Take a box_snapshot before a change that you cannot undo."
            }
            BoxState::Ready => USE_IT,
            BoxState::Stopped => "Start it with box_start.",
            BoxState::Failed => "Try box_start, or box_restore to a snapshot.",
            BoxState::Gone => "Remove it with box_release.",
            _ => "Call box_status again in a moment.",
        };
        answer(text, json!({ "box": details }), next)
    }
}

/// Start a stopped box, and wait until it is ready.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// The box's name or ID.
    r#box: String,
}

impl Tool for Start {
    const NAME: &str = "box_start";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        change(cx, &self.r#box, Change::Start, "Started", USE_IT).await
    }
}

/// Shut a box down. Its processes end; its disk and snapshots stay.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// The box's name or ID.
    r#box: String,
}

impl Tool for Stop {
    const NAME: &str = "box_stop";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        change(
            cx,
            &self.r#box,
            Change::Stop { force: false },
            "Stopped",
            "Start it again with box_start.",
        )
        .await
    }
}

/// Delete a box for good, with its disk and the snapshots that the person has not kept. Copy out what
/// you need first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// The box's name or ID.
    r#box: String,
}

impl Tool for Release {
    const NAME: &str = "box_release";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let release = Change::Release { delete_kept: false, force: false };
        change(cx, &self.r#box, release, "Released", "Nothing more is needed.").await
    }
}

/// Change a box's cores, memory or disk.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    /// The box's name or ID.
    r#box: String,
    /// A preset. By default small is 2 cores and 4 GiB, medium 4 and 8, large 8 and 16.
    size: Option<Preset>,
    /// How many cores' worth of time it may use.
    cores: Option<u32>,
    /// Its memory, such as 8 or 0.5.
    memory_gib: Option<f64>,
    /// How much its disk may hold.
    disk_gib: Option<u32>,
    /// Stop the box and start it again, if its backend resizes only stopped boxes.
    #[serde(default)]
    restart: bool,
    /// Only say what would change.
    #[serde(default)]
    check: bool,
}

fn must_stop_to_resize(cx: &Context, name: &str) -> Result<bool> {
    let (id, controller) = (cx.own_box(name)?, &cx.controller);
    let record = controller.database.read(|records| records.get_box(&id))?;
    let abilities = controller
        .hosts
        .if_online(&record.host)
        .and_then(|host| host.abilities(&record.backend).ok());
    Ok(record.state == BoxState::Ready
        && abilities.is_some_and(|able| able.sizing.changes_only_while_stopped))
}

impl Tool for Resize {
    const NAME: &str = "box_resize";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let resize = Change::Resize(SizeRequest::in_gib(
            self.size,
            self.cores,
            self.memory_gib,
            self.disk_gib,
        ));
        if !self.check && self.restart && must_stop_to_resize(cx, &self.r#box)? {
            cx.operate(change_of(&self.r#box, Change::Stop { force: false })).await?;
            let resized = cx.operate(change_of(&self.r#box, resize)).await;
            let started =
                change(cx, &self.r#box, Change::Start, "Resized and restarted", USE_IT).await;
            return resized.and(started);
        }
        if !self.check {
            return change(cx, &self.r#box, resize, "Resized", USE_IT).await;
        }
        let checked = cx
            .controller
            .check(&cx.caller, Check { request: change_of(&self.r#box, resize) })
            .await?;
        let Plan::Resize(plan) = checked.plan else { anyhow::bail!("the plan is not a resize's") };
        let text = format!("It would go from {} to {}.", plan.from, plan.to);
        answer(text, json!({ "plan": plan }), "Call box_resize without check to do it.")
    }
}
