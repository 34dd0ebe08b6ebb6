//! An install's place on the host. Installs share a machine without meeting: each has a run folder,
//! and a slot that gives it a range of user IDs, a subnet and a prefix for its links.
//!
//! ```text
//! /run/bb-box/slots/<n>       a link that names the install
//! /run/bb-box/<install>/      a tmpfs, which only root and the boxes' root can enter
//!     bb-box-guest            mounted in each box
//!     disks/                  the pool's boxes, ID-mapped
//!     private/pool/           the pool; root only, as it holds guests' setuid files
//!     private/containers/
//!     private/state           a link to the state folder of the agent that made all this
//! ```
//!
//! Disks hold unshifted IDs and boxes get their address at each start, so the slot may change when
//! the host reboots.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::host::home::{create_private_folder, if_present, write_private};
use bb_box_protocol::model::{Failure, InstallId};
use ipnet::Ipv4Net;
use nix::libc;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::mount::{self, MountFlags, UnmountFlags};

const RUN: &str = "/run/bb-box";
const STATE_LINK: &str = "private/state";
const SLOTS: u8 = 64;

/// Above the ranges that useradd and systemd give to containers.
const FIRST_ID: u32 = 0x7000_0000;
pub const IDS_PER_BOX: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Slot(u8);

impl Slot {
    /// The host's user and group ID for root in a box.
    pub fn root_id(self) -> u32 {
        FIRST_ID + u32::from(self.0) * IDS_PER_BOX
    }

    pub fn subnet(self) -> Ipv4Net {
        Ipv4Net::new_assert(Ipv4Addr::new(10, 187, self.0 * 4, 0), 22)
    }

    pub fn link_prefix(self) -> String {
        format!("bbx{:02x}", self.0)
    }

    fn claim_file(self) -> PathBuf {
        format!("{RUN}/slots/{}", self.0).into()
    }
}

pub struct Site {
    pub install: InstallId,
    pub slot: Slot,
    folder: PathBuf,
}

impl Site {
    /// `routed` are the subnets that the host already uses.
    pub fn claim(
        install: &InstallId,
        state: &Path,
        routed: &[Ipv4Net],
        guest_program: &[u8],
    ) -> Result<Self> {
        if let Some(other) = other_state(install, state) {
            let message = format!(
                "this home is a copy of an install that is in use, with its agent in {}",
                other.display()
            );
            return Err(Failure::refused(
                message,
                "Use that home. Purging this one leaves it alone.",
            )
            .into());
        }
        let slot = claimed_slot(install)?.map_or_else(|| claim_slot(install, routed), Ok)?;
        let site = Self { install: install.clone(), slot, folder: run_folder(install) };
        create_private_folder(&site.folder)?;
        if !is_mount(&site.folder)? {
            // A filesystem of its own, as /run forbids programs.
            let options =
                std::ffi::CString::new(format!("mode=0710,gid={},size=256m", slot.root_id()))?;
            mount::mount(
                "bb-box",
                &site.folder,
                "tmpfs",
                MountFlags::NODEV | MountFlags::NOSUID,
                options.as_c_str(),
            )
            .with_context(|| format!("cannot mount {}", site.folder.display()))?;
        }
        [site.pool(), site.containers(), site.mapped_disks()]
            .iter()
            .try_for_each(|path| create_private_folder(path))?;
        if_present(fs::remove_file(site.folder.join(STATE_LINK)))?;
        std::os::unix::fs::symlink(state, site.folder.join(STATE_LINK))?;
        write_private(&site.guest_program(), guest_program)?;
        page_out(guest_program);
        fs::set_permissions(site.guest_program(), fs::Permissions::from_mode(0o755))?;
        Ok(site)
    }

    pub fn guest_program(&self) -> PathBuf {
        self.folder.join("bb-box-guest")
    }

    pub fn mapped_disks(&self) -> PathBuf {
        self.folder.join("disks")
    }

    pub fn pool(&self) -> PathBuf {
        self.folder.join("private/pool")
    }

    pub fn containers(&self) -> PathBuf {
        containers_of(&self.install)
    }
}

/// The guest program is a sixth of an idle agent's memory, and is not read again.
#[expect(unsafe_code, reason = "advice on memory has no safe wrapper")]
fn page_out(bytes: &[u8]) {
    const LARGEST_PAGE: usize = 64 << 10;
    if let Some(pages) = bytes.get(bytes.as_ptr().align_offset(LARGEST_PAGE)..) {
        // SAFETY: this advice changes no content. A page that is read again comes back.
        unsafe { libc::madvise(pages.as_ptr().cast_mut().cast(), pages.len(), libc::MADV_PAGEOUT) };
    }
}

pub fn containers_of(install: &InstallId) -> PathBuf {
    run_folder(install).join("private/containers")
}

/// The name of the install's cgroup, firewall table, and folder on a person's filesystem.
pub fn own_name(install: &InstallId) -> String {
    format!("bb-box-{install}")
}

fn run_folder(install: &InstallId) -> PathBuf {
    Path::new(RUN).join(install.as_str())
}

/// The state folder of another home with the same install, as a backup or a copy makes, if that one
/// is what the host's mounts and boxes belong to.
pub fn other_state(install: &InstallId, state: &Path) -> Option<PathBuf> {
    let owner = run_folder(install).join(STATE_LINK).canonicalize().ok()?;
    (owner != state.canonicalize().ok()?).then_some(owner)
}

pub fn claimed_slot(install: &InstallId) -> Result<Option<Slot>> {
    for slot in (0..SLOTS).map(Slot) {
        if if_present(slot.claim_file().read_link())?
            .is_some_and(|owner| owner == Path::new(install.as_str()))
        {
            return Ok(Some(slot));
        }
    }
    Ok(None)
}

fn claim_slot(install: &InstallId, routed: &[Ipv4Net]) -> Result<Slot> {
    for folder in [Path::new(RUN), &Path::new(RUN).join("slots")] {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
    }
    // Starting from the install's own number, it mostly gets the same slot after a reboot.
    let first = install.as_str().bytes().fold(0, u8::wrapping_add);
    let slots = (0..SLOTS).map(|step| Slot(first.wrapping_add(step) % SLOTS));
    // A route as wide as 10.0.0.0/8, such as a VPN's, says nothing of what is in use.
    let is_routed = |slot: &Slot| {
        routed.iter().any(|net| {
            net.prefix_len() > 8 && (net.contains(&slot.subnet()) || slot.subnet().contains(net))
        })
    };
    for slot in slots.filter(|slot| !is_routed(slot)) {
        match std::os::unix::fs::symlink(install.as_str(), slot.claim_file()) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            claimed => return Ok(claimed.map(|()| slot)?),
        }
    }
    let next = "Purge a home that you no longer use, or remove the host's routes to that range.";
    Err(Failure::refused("no part of 10.187.0.0/16 is free for boxes", next).into())
}

pub fn give_up_slot(install: &InstallId) -> Result<()> {
    Ok(claimed_slot(install)?.map_or(Ok(()), |slot| fs::remove_file(slot.claim_file()))?)
}

/// Takes away the run folder with every mount below it.
pub fn unmount(install: &InstallId) -> Result<()> {
    let folder = run_folder(install);
    if folder.exists() && is_mount(&folder)? {
        mount::unmount(&folder, UnmountFlags::DETACH)
            .with_context(|| format!("cannot unmount {}", folder.display()))?;
    }
    if_present(fs::remove_dir(folder))?;
    Ok(())
}

pub fn is_mount(path: &Path) -> Result<bool> {
    let status = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty())?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
