//! What a button does.

use anyhow::Result;
use bb_box_protocol::api::{ChangeConfig, ConfigEdit, Sweep};
use bb_box_protocol::model::Failure;
use serde::Serialize;

use super::pages::secrets;
use super::sign_in::Session;
use super::{Visit, dialogs};

/// What the page's script does next.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// The dialog's markup.
    Dialog(String),
    Done(String),
    Go(String),
    Problem(String),
}

pub async fn perform(visit: &Visit, session: &Session) -> Result<Outcome> {
    let Visit { controller, query, .. } = visit;
    if query.has("dialog") {
        return dialogs::show_or_run(visit).await;
    }
    match query.get("action") {
        Some("sign-out") => {
            controller.browsers.sign_out(session).map(|()| Outcome::Go("?".to_owned()))
        }
        Some("sweep") => {
            controller.sweep(Sweep::default()).await.map(|_| Outcome::Done("Checked.".to_owned()))
        }
        Some("set-secret") => secrets::set(visit).await.map(Outcome::Done),
        Some("settings") => {
            let options = query.pairs().filter(|(key, _)| key.starts_with("general."));
            let edits =
                options.map(|(key, text)| (key.to_owned(), Some(text.to_owned()))).collect();
            let change = ChangeConfig {
                edit: ConfigEdit::Options(edits),
                check: false,
                revision: None,
                operation: None,
            };
            controller.change_config(change).await.map(|_| Outcome::Done("Saved.".to_owned()))
        }
        _ => {
            Err(Failure::usage("the page asked for nothing that is known", "Load it again.").into())
        }
    }
}
