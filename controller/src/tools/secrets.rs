//! The tool for a thread's secrets.

use anyhow::Result;
use bb_box_protocol::api::{ListSecrets, RemoveSecret, SecretTarget, SetSecret, ToolStep};
use bb_box_protocol::model::{Failure, SecretName};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Context, Effect, Tool, answer, box_named};

/// List, set or remove the secrets of this thread's boxes. With no name it lists them, without values. A
/// secret is an environment variable of box_run and a file in /run/bb-box-secrets, and is in no disk snapshot.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// The variable's name.
    name: Option<SecretName>,
    /// Set it to this. A secret of the person's should come from them, by `bb-box secret set`.
    value: Option<String>,
    /// Remove it.
    #[serde(default)]
    remove: bool,
    /// It is for this box alone, and not for all of this thread's.
    r#box: Option<String>,
}

impl Tool for Secret {
    const NAME: &str = "box_secret";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, Context { controller, caller, thread, .. }: &Context) -> Result<ToolStep> {
        let of_box = self.r#box.map(|name| SecretTarget::Box(box_named(&name)));
        let target = of_box.unwrap_or_else(|| SecretTarget::Thread(thread.clone()));
        let notes = match (self.name, self.value, self.remove) {
            (None, None, false) => Vec::new(),
            (Some(name), Some(value), false) => {
                let call = SetSecret { name, value: value.into(), target };
                controller.set_secret(caller, call).await?.notes
            }
            (Some(name), None, true) => {
                controller.remove_secret(caller, RemoveSecret { name, target }).await?.notes
            }
            _ => {
                let next = "Give a name with a value or with remove, or give nothing.";
                return Err(Failure::usage("the arguments do not go together", next).into());
            }
        };
        let secrets = controller.list_secrets(caller, ListSecrets {}).await?;
        let mut lines = vec![format!("This thread's boxes get {} secrets.", secrets.len())];
        lines.extend(secrets.iter().map(|view| format!("{}, of {}", view.name, view.scope)));
        lines.extend(notes.iter().cloned());
        let next = "Use one as $NAME in box_run, and write it to no file.";
        answer(lines.join("\n"), json!({ "secrets": secrets, "notes": notes }), next)
    }
}
