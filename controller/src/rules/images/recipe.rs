//! What a new box starts from. Each level is a script on the one below, and may have a build:
//!
//! ```text
//! the backend's own image < standard < a layered kind's standard < a project's image
//! ```

use bb_box_protocol::api::{AcquireRequest, Bake};
use bb_box_protocol::model::{
    BaseRecord, BoxImage, Failure, ImageName, ImageRecord, KindLayer, Layer, Printable, Script,
};
use jiff::Timestamp;

use super::{SCRIPT_SECONDS, find};
use crate::config::Config;
use crate::images::scripts;
use crate::records::{Build, Slot};
use crate::rules::{Offer, kind_of};

/// The images on one backend.
#[derive(Clone, Copy)]
pub struct Shelf<'a> {
    pub offer: &'a Offer,
    pub config: &'a Config,
}

/// A disk, and the scripts that it still lacks.
#[derive(Default)]
pub struct Recipe<'a> {
    /// `None` for the backend's own image.
    pub source: Option<&'a Build>,
    pub layers: Vec<Layer>,
}

impl Recipe<'_> {
    /// For the label of a box of the image.
    pub fn label(&self, name: &ImageName) -> Option<BoxImage> {
        let image = BoxImage {
            name: name.clone(),
            build: self.source.map(|build| build.snapshot.clone()),
            built: self.source.map(|build| build.record.built),
            at_start: !self.layers.is_empty(),
        };
        (image != BoxImage::default()).then_some(image)
    }
}

/// The image and the kind that an acquire means. Of a project's images the last one set wins.
pub fn choose(config: &Config, request: &AcquireRequest) -> Result<(ImageName, String), Failure> {
    let kind = kind_of(request, config);
    let Some(name) = &request.image else {
        let own = config.images.iter().filter(|(_, image)| {
            image.kinds.contains(&kind)
                && request.project.as_ref().is_some_and(|project| image.projects.contains(project))
        });
        let newest = own.max_by_key(|(_, image)| image.updated).map(|(name, _)| name.clone());
        return Ok((newest.unwrap_or_default(), kind));
    };
    let name: ImageName = name.parse()?;
    if name.is_standard() {
        return Ok((name, kind));
    }
    match find(config, &name)?.kinds.as_slice() {
        kinds if kinds.contains(&kind) => Ok((name, kind)),
        [first, ..] if request.kind.is_none() => Ok((name, first.clone())),
        kinds => Err(Failure::refused(
            format!("the image {name} is for {}, not {}", kinds.join(" and "), Printable(&kind)),
            format!("Ask for that kind, or add this one with `bb-box image set {name} --kinds`."),
        )),
    }
}

impl<'a> Shelf<'a> {
    pub fn slot(self, image: &ImageName, kind: &str) -> Option<&'a Slot> {
        self.offer.slots.iter().find(|slot| slot.image == *image && slot.kind == kind)
    }

    pub fn root(self) -> Option<&'a String> {
        self.offer.base_image.as_ref().map(|base| &base.id)
    }

    pub fn kind_layer(self, kind: &str) -> Option<&'a KindLayer> {
        self.offer.abilities.by_kind.get(kind)?.layer.as_ref()
    }

    /// Each image with each of its kinds that the backend offers. What is under another comes first.
    pub fn contents(self) -> Vec<(ImageName, &'a String)> {
        let mut kinds: Vec<_> =
            self.offer.abilities.kinds.iter().filter(|kind| takes_scripts(kind)).collect();
        kinds.sort_by_key(|kind| self.kind_layer(kind).is_some());
        let mut contents: Vec<_> =
            kinds.iter().map(|kind| (ImageName::standard(), *kind)).collect();
        for (name, image) in &self.config.images {
            let covered = kinds.iter().filter(|kind| image.kinds.contains(kind));
            contents.extend(covered.map(|kind| (name.clone(), *kind)));
        }
        contents
    }

    /// The build that new boxes can start from. A project's changed script ends it at once.
    pub fn current(self, image: &ImageName, kind: &str) -> Option<&'a Build> {
        let build = self.slot(image, kind)?.build.as_ref()?;
        let is_wanted = image.is_standard()
            || self.config.images.get(image).is_some_and(|image| {
                let layer = build.record.layer.as_ref();
                image.bake != Bake::Never
                    && layer.is_some_and(|layer| layer.sha256 == image.script.sha256())
            });
        (is_wanted && build.root.as_ref() == self.root()).then_some(build)
    }

    /// For a new box.
    pub fn recipe(self, image: &ImageName, kind: &str) -> Result<Recipe<'a>, Failure> {
        match self.current(image, kind) {
            Some(build) => Ok(Recipe { source: Some(build), layers: Vec::new() }),
            // No box waits for the tools that follow upstream.
            None if self.is_lowest(image, kind) => Ok(Recipe::default()),
            None => self.on_level_below(image, kind, false),
        }
    }

    /// Whether it rests on the backend's own image alone.
    pub fn is_lowest(self, image: &ImageName, kind: &str) -> bool {
        image.is_standard() && self.kind_layer(kind).is_none()
    }

    /// A desktop's browser is in its builds alone, so that no box waits for it.
    pub fn recipe_to_build(
        self,
        image: &ImageName,
        kind: &str,
        pinned: bool,
    ) -> Result<Recipe<'a>, Failure> {
        let mut recipe = self.on_level_below(image, kind, pinned)?;
        if image.is_standard() && kind.contains("desktop") && self.kind_layer(kind).is_some() {
            recipe.layers.insert(0, of_standard("browser", scripts::browser(self.config)?));
        }
        Ok(recipe)
    }

    /// Never on the image's own last build.
    fn on_level_below(
        self,
        image: &ImageName,
        kind: &str,
        pinned: bool,
    ) -> Result<Recipe<'a>, Failure> {
        let standard = ImageName::standard();
        let (mut below, layer) = match self.kind_layer(kind) {
            _ if !image.is_standard() => {
                let own = find(self.config, image)?;
                let (script, seconds) = (own.script.clone(), own.timeout_seconds);
                (self.recipe(&standard, kind)?, Layer { of: image.to_string(), script, seconds })
            }
            Some(layer) => (
                Recipe { source: self.current(&standard, &layer.on), layers: Vec::new() },
                of_standard(kind, layer.script.clone().try_into()?),
            ),
            None => {
                (Recipe::default(), of_standard("standard", scripts::refresh(self.config, pinned)?))
            }
        };
        below.layers.push(layer);
        Ok(below)
    }

    /// The name of what a recipe starts from.
    pub fn name_of_source(self, recipe: &Recipe) -> Option<String> {
        let record = recipe.source.map(|build| &build.record).or(self.base_record());
        record.map(|record| record.build.clone()).or(self.root().cloned())
    }

    pub fn base_record(self) -> Option<&'a ImageRecord> {
        match &self.offer.base_image.as_ref()?.record {
            BaseRecord::Found(record) => Some(record),
            _ => None,
        }
    }

    /// For a standard image, what a release of BB Box can change in it.
    pub fn pins(self, image: &ImageName, kind: &str) -> Option<String> {
        let script = self.kind_layer(kind).map(|layer| layer.script.as_str());
        image.is_standard().then(|| scripts::pins(script))
    }
}

fn of_standard(of: &str, script: Script) -> Layer {
    Layer { of: of.to_owned(), script, seconds: SCRIPT_SECONDS }
}

impl Slot {
    pub fn last_wanted(&self) -> Timestamp {
        self.uses.last().copied().unwrap_or(self.since).max(self.since)
    }
}

/// Scripts are for Linux.
pub fn takes_scripts(kind: &str) -> bool {
    kind.starts_with("linux")
}
