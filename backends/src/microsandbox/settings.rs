//! The backend's fields, and where its store is.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::host::home::create_private_folder;
use bb_box_protocol::model::{Digest, Failure, Field};

use crate::Opening;

/// `msb` makes sockets under its home, and their paths may have 103 bytes on macOS.
const LONGEST_HOME: usize = 51;

pub fn fields() -> Vec<Field> {
    vec![
        Field::text("program", "The msb program: 0.7.7 or 0.7.11.").or("msb"),
        Field::text(
            "home",
            "msb's folder for these boxes, of up to 51 bytes. Without it, one is made.",
        ),
        Field::text("linux-image", "An OCI image with bash and useradd, which msb pulls."),
        Field::text(
            "image-archive",
            "A tar archive of a root filesystem, on the host. With neither, the standard image is built.",
        ),
        Field::switch(
            "docker",
            "Give each box a disk for Docker, and start Docker at its first use.",
        )
        .or(true),
        Field::whole("docker-disk-gib", "The size of that disk.", 1..=1024).or(64),
        Field::text(
            "network",
            "What new boxes may reach: none, or any of public, private and host.",
        )
        .or("public"),
        Field::whole("boxes", "How many boxes it may hold on each host. 0 is no limit.", 0..=1000)
            .or(20),
    ]
}

pub enum Image {
    Named(String),
    Archive(PathBuf),
    Standard,
}

pub struct Settings {
    pub home: PathBuf,
    /// Whether the home is ours alone, so that a purge removes it.
    pub owns_home: bool,
    pub image: Image,
    pub docker_disk_gib: Option<u32>,
    /// A restore forgets the policy, so both it and a create are given these.
    pub network_flags: Vec<String>,
}

impl Settings {
    /// Also makes the home.
    pub fn of(opening: &Opening) -> Result<Self> {
        let fields = &opening.fields;
        let image = match (fields.optional("linux-image")?, fields.optional("image-archive")?) {
            (Some(name), None) => Image::Named(name),
            (None, Some(path)) => Image::Archive(path),
            (None, None) => Image::Standard,
            (Some(_), Some(_)) => {
                return Err(Failure::refused(
                    "it has both linux-image and image-archive",
                    "Unset one of them.",
                )
                .into());
            }
        };
        let network_flags = network_flags(&fields.get::<String>("network")?)?;
        let chosen: Option<PathBuf> = fields.optional("home")?;
        let (owns_home, home) =
            (chosen.is_none(), chosen.map_or_else(|| default_home(opening), Ok)?);
        let unfit = || {
            Failure::refused(
                format!(
                    "its home must be a full path of up to {LONGEST_HOME} bytes, for msb's sockets"
                ),
                "Name a shorter one in the backend's field home.",
            )
        };
        let fits = |home: &PathBuf| home.is_absolute() && home.as_os_str().len() <= LONGEST_HOME;
        ensure!(fits(&home), unfit());
        create_private_folder(&home)?;
        // Through a link, msb takes each snapshot for two.
        let home = Some(home.canonicalize()?).filter(fits).ok_or_else(unfit)?;
        let docker_disk_gib =
            fields.get::<bool>("docker")?.then_some(fields.get("docker-disk-gib")?);
        Ok(Self { home, owns_home, image, docker_disk_gib, network_flags })
    }
}

/// The agent's own folder has too long a path.
fn default_home(opening: &Opening) -> Result<PathBuf> {
    let parent = match rustix::process::geteuid().is_root() {
        true => PathBuf::from("/var/lib/bb-box-msb"),
        false => std::env::home_dir().context("HOME is not set")?.join(".bb-box-msb"),
    };
    let digest = Digest::of(format!("{} {}", opening.install, opening.id));
    Ok(parent.join(format!("{:.10}", digest.as_str())))
}

fn network_flags(profiles: &str) -> Result<Vec<String>, Failure> {
    let mut flags = vec!["--net-default=deny".to_owned()];
    if profiles == "none" {
        return Ok(flags);
    }
    let profiles: Vec<_> = profiles.split(',').map(str::trim).collect();
    if !profiles.iter().all(|profile| ["public", "private", "host"].contains(profile)) {
        let next = "Give none, or any of public, private and host with commas between.";
        return Err(Failure::refused("its field network names something unknown", next));
    }
    flags
        .extend(["dns"].iter().chain(&profiles).map(|target| format!("--net-rule=allow@{target}")));
    Ok(flags)
}
