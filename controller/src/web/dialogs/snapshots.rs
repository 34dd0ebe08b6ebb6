//! The dialogs for one snapshot, but for Restore.

use anyhow::Result;
use bb_box_protocol::api::{
    Begin, BoxRef, BoxState, Change, Edit, ForkMany, ForkRequest, Plan, TakeRequest,
};
use bb_box_protocol::model::{Abilities, Failure, Taking};
use jiff::civil::Date;
use maud::{Markup, html};

use super::{Dialog, Ending, Task, change_of, quoted, text_field, tick};
use crate::config::PER_BOX;
use crate::records::{BoxRecord, SnapshotRecord};
use crate::rules;
use crate::web::{Visit, words};

fn note_field(value: Option<&str>) -> Markup {
    // A browser drops one line break at the start.
    html! { label.field { span { "Note" } textarea name="note" rows="3" { "\n" (value.unwrap_or_default()) } } }
}

fn abilities_of(visit: &Visit, record: &BoxRecord) -> Option<Abilities> {
    visit.controller.hosts.if_online(&record.host)?.abilities(&record.backend).ok()
}

pub async fn take(visit: &Visit) -> Result<Dialog> {
    let (Visit { controller, query, .. }, record) = (visit, visit.chosen_box()?);
    let abilities = abilities_of(visit, &record);
    let taking = abilities.as_ref().map(|able| able.of_kind(&record.label.kind).taking);
    let may_choose_memory = taking == Some(Taking::Live)
        && abilities.as_ref().is_some_and(|able| able.memory_snapshots.is_ok());
    let mut dialog = Dialog {
        title: format!("Take a snapshot of {}", record.label.name),
        fields: html! {
            (text_field("Name", "name", query.get("name"), "The time, if you leave it empty"))
            (note_field(query.get("note")))
            @if may_choose_memory { (tick("With its memory", "memory", query.has("memory"))) }
        },
        submit: "Take snapshot".to_owned(),
        done: "Snapshot taken.".to_owned(),
        ..Dialog::default()
    };
    let request = || {
        let request = TakeRequest {
            name: query.checked("name")?,
            note: query.checked("note")?,
            memory: query.has("memory"),
            checkpoint: false,
        };
        Ok(change_of(&record, Change::Take(request)))
    };
    let Some(Plan::Take(plan)) = dialog.plan(visit, request()).await else { return Ok(dialog) };
    let snapshots = controller.database.read(|records| records.snapshots_of(record.id()))?;
    let held = snapshots.iter().filter(|snapshot| snapshot.counts()).count();
    let price = abilities.and_then(|able| able.price);
    dialog.plan = html! {
        ul {
            li { @if plan.memory { "It holds the disk and the memory, so apps come back running. It may hold the box’s secrets." } @else { "It holds the disk. Running apps and their memory are left out." } }
            li { @match (taking, plan.memory, &price) {
                (Some(Taking::BySuspending), ..) => "The box is suspended for some seconds.",
                (_, true, _) => "It takes about a second for each GiB of memory.",
                (.., Some(_)) => "It can take a minute or more.",
                _ => "It takes a moment.",
            } }
            li { (record.label.name) " then has " (held + 1) " of " (controller.config.current().number(&PER_BOX)) " snapshots." }
            @if controller.keeps_pictures_of(&record) { li { "A picture of its screen is kept." } }
            li { "It is held " (rules::charge(price.as_ref())) "." }
        }
    };
    Ok(dialog)
}

pub async fn fork(visit: &Visit) -> Result<Dialog> {
    let ((snapshot, source), query) = (visit.snapshot()?, &visit.query);
    let as_machine = query.get("place") == Some("machine");
    let thread = source.label.owner.thread().filter(|_| source.state != BoxState::Released);
    let mut dialog = Dialog {
        title: format!("Fork {}", quoted(&snapshot)),
        fields: html! {
            (text_field("Name of the new box", "name", query.get("name"), "Made up, if you leave it empty"))
            label.field { span { "How many" } input type="number" name="count" min="1" max=(ForkRequest::MOST_AT_ONCE) value=(query.get("count").unwrap_or("1")); }
            @if let Some(thread) = thread {
                fieldset {
                    legend { "Where it goes" }
                    label.tick { input type="radio" name="place" value="thread" checked[!as_machine]; "In the thread " (thread) }
                    label.tick { input type="radio" name="place" value="machine" checked[as_machine]; "As one of your machines" }
                }
            }
        },
        submit: "Fork".to_owned(),
        ending: Ending::OpenNewBox,
        ..Dialog::default()
    };
    let mut fork =
        ForkRequest { snapshot: snapshot.id().to_string(), as_machine, ..Default::default() };
    let mut count = 1;
    let mut all = || {
        (fork.name, count) =
            (query.checked("name")?, query.value("count", "the count")?.unwrap_or(1));
        Ok(change_of(&source, Change::Fork(fork.among(count)?)))
    };
    let Some(Plan::Fork(plan)) = dialog.plan(visit, all()).await else { return Ok(dialog) };
    if let Some(Begin { id, .. }) = dialog.work.pop_if(|_| count > 1) {
        let r#box = BoxRef { name: source.id().to_string(), thread: None };
        dialog.task = Some(Task::Fork(ForkMany { id, r#box, fork, count }));
        dialog.submit = format!("Make {count} forks");
    }
    dialog.plan = html! {
        ul {
            li { "It has the disk of " (source.label.name) " from " (words::when(snapshot.label.taken_at, &visit.now)) ", with any secrets in its files but the wiped paths. It has a new identity, and nothing runs in it." }
            li { "It has " (plan.fork.size) ", on " (plan.fork.host) "." }
            li { @if abilities_of(visit, &source).is_some_and(|able| able.forks_share_data) {
                "It is ready in a moment, and takes space only as it changes."
            } @else {
                "It is a full copy of at most " (snapshot.size.unwrap_or(plan.fork.size.disk())) ", which can take minutes."
            } }
            @if let Some(cost) = &plan.cost { li { (words::sentence(cost)) } }
        }
    };
    Ok(dialog)
}

/// Completes a dialog that changes the snapshot's label.
async fn edit(
    visit: &Visit,
    mut dialog: Dialog,
    edit: Result<Edit, Failure>,
) -> Result<(Dialog, Option<Date>)> {
    let (snapshot, source) = visit.snapshot()?;
    let request = edit
        .map(|edit| change_of(&source, Change::Edit { snapshot: snapshot.id().to_string(), edit }));
    let Some(Plan::Edit(plan)) = dialog.plan(visit, request).await else {
        return Ok((dialog, None));
    };
    dialog.plan = html! { @for remark in &plan.remarks { p { (remark) } } };
    Ok((dialog, plan.kept_until))
}

pub fn keep_edit(visit: &Visit) -> Result<Edit, Failure> {
    Ok(visit.query.value("until", "the date")?.map_or(Edit::KeepFor(None), Edit::KeepUntil))
}

pub fn date_field(label: &str, value: Option<&str>) -> Markup {
    html! { label.field { span { (label) } input type="date" name="until" value=[value]; } }
}

pub async fn keep(visit: &Visit) -> Result<Dialog> {
    let title = format!("Keep {}", quoted(&visit.snapshot()?.0));
    let dialog =
        Dialog { title, submit: "Keep".to_owned(), done: "Kept.".to_owned(), ..Dialog::default() };
    let (dialog, last) = edit(visit, dialog, keep_edit(visit)).await?;
    let last = last.map(|last| last.to_string());
    Ok(Dialog {
        fields: date_field("Keep until (UTC)", visit.query.get("until").or(last.as_deref())),
        ..dialog
    })
}

pub async fn unkeep(visit: &Visit) -> Result<Dialog> {
    let dialog = Dialog {
        title: format!("Stop keeping {}", quoted(&visit.snapshot()?.0)),
        submit: "Stop keeping".to_owned(),
        done: "It goes with its box again.".to_owned(),
        ending: Ending::AtOnce,
        ..Dialog::default()
    };
    Ok(edit(visit, dialog, Ok(Edit::Unkeep)).await?.0)
}

pub async fn rename(visit: &Visit) -> Result<Dialog> {
    let snapshot = visit.snapshot()?.0;
    let name = if visit.is_filled() {
        visit.query.get("name").unwrap_or_default()
    } else {
        snapshot.label.name.as_str()
    };
    let dialog = Dialog {
        title: format!("Rename {}", quoted(&snapshot)),
        fields: text_field("Name", "name", Some(name), ""),
        submit: "Rename".to_owned(),
        done: "Renamed.".to_owned(),
        ..Dialog::default()
    };
    Ok(edit(visit, dialog, name.trim().parse().map(Edit::Rename)).await?.0)
}

pub async fn note(visit: &Visit) -> Result<Dialog> {
    let snapshot = visit.snapshot()?.0;
    let note = if visit.is_filled() {
        visit.query.checked("note")
    } else {
        Ok(snapshot.label.note.clone())
    };
    let dialog = Dialog {
        title: format!("Note on {}", quoted(&snapshot)),
        fields: note_field(
            visit.query.get("note").or(snapshot.label.note.as_ref().map(|note| note.as_str())),
        ),
        submit: "Save note".to_owned(),
        done: "Note saved.".to_owned(),
        ..Dialog::default()
    };
    Ok(edit(visit, dialog, note.map(Edit::Note)).await?.0)
}

/// What a delete frees and ends.
pub fn loss(visit: &Visit, snapshot: &SnapshotRecord) -> Vec<String> {
    let label = &snapshot.label;
    let facts = [
        snapshot.size.map(|size| format!("It frees up to {size}.")),
        label.kept_until.map(|last| format!("You kept it until {}.", words::day(last, &visit.now))),
        label
            .undo
            .then(|| "It is an undo: all that is left of what a restore replaced.".to_owned()),
    ];
    facts.into_iter().flatten().collect()
}

pub async fn delete(visit: &Visit) -> Result<Dialog> {
    let (snapshot, source) = visit.snapshot()?;
    let mut dialog = Dialog {
        title: format!("Delete {}?", quoted(&snapshot)),
        plan: html! { ul { li { "This cannot be undone. " (source.label.name) " and its forks do not change." } @for fact in loss(visit, &snapshot) { li { (fact) } } } },
        submit: "Delete".to_owned(),
        done: "Deleted.".to_owned(),
        is_dangerous: true,
        ..Dialog::default()
    };
    dialog
        .plan(visit, Ok(change_of(&source, Change::Delete { snapshot: snapshot.id().to_string() })))
        .await;
    Ok(dialog)
}
