//! The `${…}` variables of `devcontainer.json`.

use crate::script::Script;
use crate::shell::{self, Value};

/// `None`, and listed, if the value is known only on the person's machine or in a checkout.
pub fn substitute(script: &mut Script, name: &str, text: &str) -> Option<Value> {
    let what = format!("{name}={text}");
    let (mut value, mut rest, mut took_default) = (Value::default(), text, false);
    while let Some((before, (inside, after))) =
        rest.split_once("${").and_then(|(before, open)| Some((before, open.split_once('}')?)))
    {
        value.push_text(before);
        match inside.splitn(3, ':').collect::<Vec<_>>()[..] {
            ["localEnv" | "env", _, default] => {
                value.push_text(default);
                took_default = true;
            }
            ["containerEnv", name, ref default @ ..] if shell::is_name(name) => {
                let default = default.first().copied().unwrap_or_default();
                // Quotes within a default differ between shells.
                if !default.is_empty() && shell::quote(default) != default {
                    script.leave(
                        what,
                        "Its default cannot be written for every shell. Set it in the script.",
                    );
                    return None;
                }
                value.push(Value::expansion(format!("${{{name}-{default}}}")));
            }
            ["localEnv" | "env", _] => {
                script.leave(what, "It comes from the environment of the person's machine, which a draft does not read.");
                return None;
            }
            [
                "localWorkspaceFolder"
                | "localWorkspaceFolderBasename"
                | "containerWorkspaceFolder"
                | "containerWorkspaceFolderBasename"
                | "devcontainerId",
            ] => {
                script.leave(
                    what,
                    "It depends on the checkout, which the build box lacks. Set it in the thread.",
                );
                return None;
            }
            _ => value.push_text(&format!("${{{inside}}}")),
        }
        rest = after;
    }
    value.push_text(rest);
    if took_default {
        script.doubt(
            &what,
            &format!(
                "{name} takes its default, as a draft does not read the person's environment."
            ),
        );
    }
    Some(value)
}

/// For where the container's own variables have no meaning yet.
pub fn substitute_text(script: &mut Script, name: &str, text: &str) -> Option<String> {
    let known = substitute(script, name, text)?.text();
    if known.is_none() {
        script.leave(format!("{name}={text}"), "It needs a variable of the running container.");
    }
    known
}
