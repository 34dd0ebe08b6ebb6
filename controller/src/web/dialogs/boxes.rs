//! The dialogs for a box's life.

use anyhow::Result;
use bb_box_protocol::api::{
    AcquireRequest, Change, ClaimPlan, OperationRequest, Plan, Preset, ShowConfig, SizeRequest,
    SnapshotBrief,
};
use bb_box_protocol::model::Failure;
use maud::{Markup, html};

use super::images::image_field;
use super::{Dialog, Ending, change_of, text_field, tick};
use crate::records::BoxRecord;
use crate::web::{Visit, words};

/// Each option is a value and its label.
pub fn choice(label: &str, name: &str, options: &[(String, String)], chosen: &str) -> Markup {
    html! {
        label.field {
            span { (label) }
            select name=(name) { @for (value, text) in options { option value=(value) selected[value == chosen] { (text) } } }
        }
    }
}

pub async fn new(visit: &Visit) -> Result<Dialog> {
    let Visit { controller, query, .. } = visit;
    let (view, config) =
        (controller.show_config(ShowConfig {}).await?, controller.config.current());
    let kinds = view.kinds.iter().filter(|kind| kind.enabled);
    let default = kinds.clone().find(|kind| kind.is_default).map(|kind| kind.id.as_str());
    let kind = query.get("kind").or(default).unwrap_or_default();
    let backends = kinds.clone().filter(|other| other.id == kind).flat_map(|kind| &kind.backends);
    let backend = backends.clone().find(|id| Some(id.as_str()) == query.get("on"));

    let same = |text: &str| (text.to_owned(), text.to_owned());
    let sizes = [Preset::Small, Preset::Medium, Preset::Large].map(|preset| {
        (preset.to_string(), format!("{preset}: {}", config.preset(kind, Some(preset))))
    });
    let default_size = sizes
        .iter()
        .find(|(_, text)| text.ends_with(&config.preset(kind, None).to_string()))
        .map(|(name, _)| name.as_str());
    let places: Vec<_> = [(String::new(), "Wherever there is room".to_owned())]
        .into_iter()
        .chain(backends.map(|id| same(id.as_str())))
        .collect();
    let (image_field, image) = image_field(visit, kind)?;
    let mut dialog = Dialog {
        title: "New box".to_owned(),
        fields: html! {
            (text_field("Name", "name", query.get("name"), "Made up, if you leave it empty"))
            (choice("Kind", "kind", &kinds.map(|kind| same(&kind.id)).collect::<Vec<_>>(), kind))
            (image_field)
            (choice("Size", "size", &sizes, query.get("size").or(default_size).unwrap_or_default()))
            div { @if places.len() > 2 { (choice("Backend", "on", &places, query.get("on").unwrap_or_default())) } }
        },
        submit: "Make box".to_owned(),
        ending: Ending::OpenNewBox,
        ..Dialog::default()
    };
    let request = || {
        Ok(OperationRequest::Acquire(AcquireRequest {
            kind: Some(kind.to_owned()),
            name: query.checked("name")?,
            image: Some(image),
            backend: backend.cloned(),
            size: SizeRequest { preset: query.value("size", "the size")?, ..Default::default() },
            ..Default::default()
        }))
    };
    if let Some(Plan::Acquire(plan) | Plan::Claim(ClaimPlan { r#box: plan, .. })) =
        dialog.plan(visit, request()).await
    {
        dialog.plan = html! { p.quiet { "It is one of your machines, with " (plan.size) ", on " (plan.host) "." }
            @for layer in &plan.layers { p.quiet { "The script of " (layer.of) " runs in it first." } }
        };
    }
    Ok(dialog)
}

pub async fn start(visit: &Visit) -> Result<Dialog> {
    let record = visit.chosen_box()?;
    let title = format!("Start {}", record.label.name);
    let mut dialog = Dialog {
        submit: title.clone(),
        title,
        done: "Started.".to_owned(),
        ending: Ending::AtOnce,
        ..Dialog::default()
    };
    dialog.plan(visit, Ok(change_of(&record, Change::Start))).await;
    Ok(dialog)
}

pub async fn stop(visit: &Visit) -> Result<Dialog> {
    let record = visit.chosen_box()?;
    let open = visit.controller.sessions.open_in(&record);
    let mut dialog = Dialog {
        title: format!("Stop {}?", record.label.name),
        plan: html! {
            p { "Its disk and snapshots stay." }
            @if !open.is_empty() { p.notice.warn { "It ends " (open.join(", ")) "." } }
        },
        submit: "Stop".to_owned(),
        done: "Stopped.".to_owned(),
        ..Dialog::default()
    };
    dialog.plan(visit, Ok(change_of(&record, Change::Stop { force: false }))).await;
    Ok(dialog)
}

pub async fn resize(visit: &Visit) -> Result<Dialog> {
    let (record, query) = (visit.chosen_box()?, &visit.query);
    let size = record.label.size;
    let number = |label: &str, name: &str, now: f64| {
        let value = query.get(name).map_or(now.to_string(), str::to_owned);
        html! { label.field { span { (label) } input type="number" min="0" step="any" name=(name) value=(value); } }
    };
    let mut dialog = Dialog {
        title: format!("Resize {}", record.label.name),
        fields: html! {
            div.columns {
                (number("Cores", "cores", size.cores.into()))
                (number("Memory, GiB", "memory", f64::from(size.memory_mib) / 1024.0))
                (number("Disk, GiB", "disk", size.disk_gib.into()))
            }
        },
        submit: "Resize".to_owned(),
        done: "Resized.".to_owned(),
        ..Dialog::default()
    };
    let request = || {
        let (cores, disk) = (
            query.value("cores", "the number of cores")?,
            query.value("disk", "the disk, as whole GiB,")?,
        );
        let request = SizeRequest::in_gib(
            None,
            cores.or(Some(size.cores)),
            query.value("memory", "the memory")?,
            disk,
        );
        Ok::<_, Failure>(change_of(&record, Change::Resize(request)))
    };
    if let Some(Plan::Resize(plan)) = dialog.plan(visit, request()).await {
        dialog.plan = html! { p.quiet { @if plan.from == plan.to { "It has " (plan.to) "." } @else { "It goes from " (plan.from) " to " (plan.to) "." } } };
    }
    Ok(dialog)
}

fn names(snapshots: &[SnapshotBrief]) -> Markup {
    html! { @for (place, snapshot) in snapshots.iter().enumerate() { @if place > 0 { ", " } "“" bdi { (snapshot.name.as_str()) } "”" } }
}

fn has_keeps(visit: &Visit, record: &BoxRecord) -> Result<bool> {
    let snapshots = visit.controller.database.read(|records| records.snapshots_of(record.id()))?;
    Ok(snapshots.iter().any(|snapshot| snapshot.label.kept_until.is_some()))
}

pub async fn release(visit: &Visit) -> Result<Dialog> {
    let (record, delete_kept) = (visit.chosen_box()?, visit.query.has("kept"));
    let mut dialog = Dialog {
        title: format!("Release {}?", record.label.name),
        submit: if delete_kept { "Release and delete what you kept" } else { "Release" }.to_owned(),
        is_dangerous: true,
        ending: Ending::LeaveBox,
        ..Dialog::default()
    };
    let plan = dialog
        .plan(visit, Ok(change_of(&record, Change::Release { delete_kept, force: false })))
        .await;
    dialog.plan = html! {
        ul {
            li { "The box and its disk are deleted. This cannot be undone." }
            @if let Some(Plan::Release(plan)) = plan {
                @if !plan.deletes.is_empty() { li { "With it go " (words::count(plan.deletes.len(), "snapshot")) ": " (names(&plan.deletes)) "." } }
                @if !plan.keeps.is_empty() { li { "What you kept stays, and can be forked: " (names(&plan.keeps)) "." } }
            }
        }
        @if has_keeps(visit, &record)? { (tick("Delete what you kept too", "kept", delete_kept)) }
    };
    Ok(dialog)
}
