//! Images as a part of the configuration's document.

use std::collections::BTreeSet;

use bb_box_protocol::api::{Bake, Image, SetImage, ValueChange};
use bb_box_protocol::model::{Failure, ImageName, Project, Script};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Config;
use crate::{Caller, rules};

/// As much of an [`Image`] as a document gives.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Entry {
    kinds: Option<Vec<String>>,
    script: Option<Script>,
    /// `Some(None)` for a null, which removes it.
    #[serde(default, deserialize_with = "given")]
    check: Option<Option<Script>>,
    bake: Option<Bake>,
    projects: Option<Vec<Project>>,
    script_path: Option<String>,
    check_path: Option<String>,
    spares: Option<u32>,
    timeout_seconds: Option<u32>,
    updated: Option<Timestamp>,
}

fn given<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Option<Script>>, D::Error> {
    Option::deserialize(from).map(Some)
}

impl Entry {
    fn into_call(self, name: ImageName) -> SetImage {
        SetImage {
            name,
            kinds: self.kinds,
            script: self.script,
            script_path: self.script_path,
            no_check: self.check == Some(None),
            check: self.check.flatten(),
            check_path: self.check_path,
            bake: self.bake,
            projects: self.projects,
            spares: self.spares,
            timeout_seconds: self.timeout_seconds,
            project: None,
        }
    }
}

/// For a list of changes, where a script is named by its digest.
fn in_brief(image: &Image) -> Value {
    let brief = |script: &Script| format!("sha256:{:.12}", script.sha256());
    let mut fields = json!(image);
    fields["script"] = json!(brief(&image.script));
    fields["check"] = json!(image.check.as_ref().map(brief));
    let values = fields.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
    values.filter(|value| value.is_null()).for_each(|value| *value = json!("none"));
    fields
}

impl Config {
    /// `None` removes it. The new revision keeps an older document from undoing this unseen.
    pub fn put_image(&mut self, name: &ImageName, image: Option<Image>) {
        self.revision += 1;
        self.images.remove(name);
        self.images.extend(image.map(|image| (name.clone(), image)));
    }

    /// An entry of `None` removes its image.
    pub(super) fn apply_images(
        &mut self,
        listed: Vec<(ImageName, Option<Entry>)>,
        replace: bool,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let before = self.images.clone();
        self.images.retain(|_, _| !replace);
        for (name, entry) in listed {
            let Some(entry) = entry else {
                self.images.remove(&name);
                continue;
            };
            // The date decides between a project's images, so only a change moves it.
            let old = before.get(&name);
            let date = old.map(|old| old.updated).or(entry.updated).map_or(now, |it| it.min(now));
            let call = entry.into_call(name.clone());
            let mut image = rules::images::plan_set(self, &Caller::Person, None, call, date)
                .map_err(|failure| failure.during(format!("images.{name}")))?;
            if old.is_some_and(|old| *old != image) {
                image.updated = now;
            }
            self.images.insert(name, image);
        }
        Ok(())
    }

    pub(super) fn image_changes_since(&self, before: &Self) -> Vec<ValueChange> {
        let mut changes = Vec::new();
        for name in before.images.keys().chain(self.images.keys()).collect::<BTreeSet<_>>() {
            let key = format!("images.{name}");
            match (before.images.get(name), self.images.get(name)) {
                (Some(old), Some(new)) if old == new => {}
                (Some(old), Some(new)) => {
                    let (old, new) = (in_brief(old), in_brief(new));
                    for (field, to) in new.as_object().into_iter().flatten() {
                        let (key, from) = (format!("{key}.{field}"), old[field].clone());
                        if from != *to && field != "updated" {
                            changes.push(ValueChange { key, from, to: to.clone() });
                        }
                    }
                }
                (old, new) => changes.push(ValueChange {
                    key,
                    from: json!(old.is_some()),
                    to: json!(new.is_some()),
                }),
            }
        }
        changes
    }
}
