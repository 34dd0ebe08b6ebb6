//! The image that new boxes start from, built or imported when the first one needs it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_guest::{Root, identity};
use bb_box_protocol::model::{BaseImage, BaseRecord, Failure, IMAGE_RECORD};
use parking_lot::Mutex;

use super::{ROOT, btrfs, is_complete, list, make_folder, remove_labelled};
use crate::local::Settings;
use crate::{Progress, program, standard_image};

pub const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Images {
    folder: PathBuf,
    settings: Settings,
    building: Mutex<()>,
}

impl Images {
    pub fn new(folder: PathBuf, settings: Settings) -> Self {
        Self { folder, settings, building: Mutex::default() }
    }

    fn name(&self) -> &str {
        self.settings.image_archive.as_ref().map_or("standard", |archive| &archive.key)
    }

    pub fn describe(&self) -> BaseImage {
        let read = |root: Root| {
            let text = root.read_text(IMAGE_RECORD).ok().flatten();
            let record = text.and_then(|text| serde_json::from_str(&text).ok());
            record.map_or(BaseRecord::Missing, BaseRecord::Found)
        };
        let root = Root::open(&self.folder.join(self.name()).join(ROOT));
        BaseImage {
            id: self.name().to_owned(),
            wants_first_build: self.settings.image_archive.is_none(),
            record: root.map_or(BaseRecord::Unread, read),
        }
    }

    /// Returns the folder around the image's subvolume.
    pub fn ensure(&self, progress: &Progress) -> Result<PathBuf> {
        let archive = self.settings.image_archive.as_ref();
        let image = self.folder.join(self.name());
        if is_complete(&image)? {
            return Ok(image);
        }
        progress.send_replace("Preparing the image, which happens once".to_owned());
        let _building = self.building.lock();
        if !is_complete(&image)? {
            // Boxes do not depend on their image, so earlier ones and cut-short builds can go.
            list(&self.folder)?.iter().try_for_each(|old| remove_labelled(old))?;
            let unfinished = self.folder.join("unfinished");
            make_folder(&unfinished)?;
            btrfs::create(&unfinished, ROOT)?;
            make_folder(&unfinished.join(ROOT))?;
            let filled = match archive {
                Some(archive) => import(&archive.path, &unfinished.join(ROOT)),
                None => {
                    standard_image::build(&unfinished.join(ROOT), &self.settings.proxies, progress)
                }
            };
            let filled = filled.and_then(|()| generalise(&Root::open(&unfinished.join(ROOT))?));
            filled.or_else(|error| remove_labelled(&unfinished).and(Err(error)))?;
            rustix::fs::syncfs(File::open(&self.folder)?)?;
            fs::rename(&unfinished, &image)?;
        }
        Ok(image)
    }
}

/// Takes out what belongs to the machine that the image was made on.
fn generalise(root: &Root) -> Result<()> {
    root.remove(["/etc/resolv.conf"])?;
    identity::prepare_image(root)
}

fn import(archive: &Path, root: &Path) -> Result<()> {
    let unusable = |why: String| {
        let next = "Give `bb-box up --image-archive` a tar archive of a root filesystem.";
        Failure::refused(format!("cannot make an image of {}: {why}", archive.display()), next)
    };
    let flags = [
        "--extract",
        "--same-permissions",
        "--numeric-owner",
        "--xattrs",
        "--xattrs-include=*",
        "--force-local",
    ];
    let mut arguments: Vec<&dyn AsRef<std::ffi::OsStr>> =
        vec![&"--file", &archive, &"--directory", &root];
    arguments.extend(flags.iter().map(|flag| flag as &dyn AsRef<std::ffi::OsStr>));
    program::run("tar", &arguments)
        .map_err(|error| unusable(error.to_string().chars().take(300).collect()))?;
    if !Root::open(root)?.exists("/etc/passwd")? {
        return Err(unusable("it has no /etc/passwd".to_owned()).into());
    }
    Ok(())
}
