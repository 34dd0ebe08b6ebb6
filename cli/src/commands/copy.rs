use std::path::Path;

use anyhow::Result;
use bb_box_protocol::archive::name_of;
use bb_box_protocol::model::Failure;

use crate::arguments::Whose;
use crate::client::Client;
use crate::transfer::{download, upload};
use crate::ui::Ui;

#[derive(clap::Args)]
pub struct Copy {
    /// A local path, or BOX:PATH. A path in a box starts from the user's home.
    from: String,
    /// The same, for the other side.
    to: String,
    #[command(flatten)]
    whose: Whose,
}

/// Splits `box:path`. A slash before the colon, as in `./a:b`, makes it a local path.
pub fn in_box(text: &str) -> Option<(&str, &str)> {
    text.split_once(':').filter(|(name, _)| !name.is_empty() && !name.contains('/'))
}

impl Copy {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match (in_box(&self.from), in_box(&self.to)) {
            (None, Some((name, path))) => {
                let (target, from) = (self.whose.box_named(name), Path::new(&self.from));
                for notice in upload(client, target, from, name_of(&self.from), path).await? {
                    ui.note(notice);
                }
            }
            (Some((name, path)), None) => {
                download(client, self.whose.box_named(name), path, self.to.clone().into()).await?
            }
            _ => {
                return Err(Failure::usage(
                    "exactly one side of a copy must be in a box",
                    "Write that side as BOX:PATH, such as amber-fox:work.",
                )
                .into());
            }
        }
        ui.result(&serde_json::json!({ "from": self.from, "to": self.to }), String::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_after_a_slash_is_part_of_a_local_path() {
        assert_eq!(
            ["fox:a:b", "fox:", "./fox:a", ":a"].map(in_box),
            [Some(("fox", "a:b")), Some(("fox", "")), None, None]
        );
    }
}
