//! Removing a secret.

use anyhow::Result;
use bb_box_protocol::api::RemoveSecret;
use maud::html;

use super::{Dialog, Task};
use crate::Caller;
use crate::web::Visit;
use crate::web::pages::secrets::chosen;

pub fn remove(visit: &Visit) -> Result<Dialog> {
    let (name, target) = chosen(visit)?;
    let scope = visit.controller.scope_meant(&Caller::Person, target.clone())?;
    Ok(Dialog {
        title: format!("Remove {name}?"),
        fields: html! { @for key in ["name", "scope", "owner"] { input type="hidden" name=(key) value=[visit.query.get(key)]; } },
        plan: html! { ul {
            li { "It goes from " (scope) " at once. Programs that have read it still know it." }
            li { "This cannot be undone: BB Box keeps no copy of the value." }
        } },
        submit: "Remove".to_owned(),
        is_dangerous: true,
        task: Some(Task::RemoveSecret(RemoveSecret { name, target })),
        ..Dialog::default()
    })
}
