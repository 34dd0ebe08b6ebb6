//! The doctor's checks of a Mac.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{CheckStatus, Finding};
use bb_box_protocol::model::Failure;

use super::store::Store;
use super::vm::Os;
use super::{Mac, mac_disk};

/// The oldest release whose output and ways this backend was written against.
const LEAST_VERSION: [u32; 2] = [2, 34];

fn judge(id: &str, name: &str, result: Result<String, Failure>) -> Finding {
    match result {
        Ok(detail) => Finding::ok(id, name, detail),
        Err(failure) => Finding::fail(id, name, failure.message, failure.next),
    }
}

impl Mac {
    pub(super) async fn checks(&self) -> Vec<Finding> {
        let clones = self.with_store(|store| Ok(store.require_clones()?)).await;
        let clones = clones.map(|()| "Snapshots are clones, on the volume of the VMs.".to_owned());
        let mut findings = vec![
            judge("tart-version", "Tart", self.check_version().await.map_err(Failure::from)),
            judge("tart-volume", "Snapshots' volume", clones.map_err(Failure::from)),
            judge("tart-room", "Room on the Mac", self.check_room().await.map_err(Failure::from)),
            judge("tart-images", "Tart images", self.check_images()),
            self.check_keychain().await,
            self.check_local_network().await,
        ];
        if self.images.iter().any(|image| image.os == Os::Darwin) {
            findings.push(self.check_forks().await);
        }
        findings
    }

    async fn check_version(&self) -> Result<String> {
        let version = self.tools.version().await?;
        let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
        if numbers[..] < LEAST_VERSION[..] {
            let [major, minor] = LEAST_VERSION;
            let message = format!("Tart is {version}, and BB Box needs {major}.{minor} or later");
            return Err(Failure::refused(
                message,
                "Upgrade Tart. Memory saved before that will not resume.",
            )
            .into());
        }
        Ok(format!("It is {version}."))
    }

    async fn check_room(&self) -> Result<String> {
        let (free, reserve) = (self.with_store(Store::free).await?, self.reserve);
        if free < reserve {
            let message = format!("{free} is free, and snapshots are refused below {reserve}");
            return Err(Failure::later(
                message,
                "Free space on the Mac, or lower the field reserve-disk-gib.",
            )
            .into());
        }
        Ok(format!("{free} is free, of which {reserve} is kept free."))
    }

    /// Tart pulls an OCI image, whose name has a slash, when it is first cloned.
    fn check_images(&self) -> Result<String, Failure> {
        for image in self.images.iter().filter(|image| !image.name.contains('/')) {
            if !self.store.named(&image.name).config().is_ok_and(|config| config.os == image.os) {
                return Err(Failure::not_found(
                    format!("Tart has no VM {} for {} boxes", image.name, image.os.kind()),
                    format!("Make it with `tart clone <image> {}`, or name another.", image.name),
                ));
            }
        }
        let names: Vec<_> = self.images.iter().map(|image| image.name.as_str()).collect();
        Ok(format!("Boxes are cloned from {}.", names.join(" and ")))
    }

    async fn check_keychain(&self) -> Finding {
        let unlocked = self.tools.run("security", &["show-keychain-info", "login.keychain"]).await;
        let locked = |error| {
            Failure::later(
                format!("Since macOS 15 no VM starts unless it is unlocked: {error:#}"),
                "Have the agent's user log in automatically, or run `security unlock-keychain login.keychain`.",
            )
        };
        judge(
            "tart-keychain",
            "Login keychain",
            unlocked.map(|_| "It is unlocked.".to_owned()).map_err(locked),
        )
    }

    /// macOS shows a missing permission only as "no route to host", so a box's address is dialled.
    async fn check_local_network(&self) -> Finding {
        let (id, name) = ("tart-local-network", "Local network permission");
        let vms = self.store.vms().map(|(vms, _)| vms).unwrap_or_default();
        let running = vms.iter().filter(|(vm, _)| vm.is_up().unwrap_or(false));
        let Some(address) = running.filter_map(|(_, note)| note.address).next() else {
            return Finding {
                status: CheckStatus::Skipped,
                ..Finding::ok(id, name, "No box runs to try it on.")
            };
        };
        let dialled = tokio::time::timeout(
            Duration::from_secs(2),
            tokio::net::TcpStream::connect((address, 22)),
        )
        .await;
        match dialled {
            Ok(Err(error)) if error.kind() == ErrorKind::HostUnreachable => Finding::warn(
                id,
                name,
                format!(
                    "The agent has no route to {address}. Boxes work, but a controller on the local network may be out of its reach."
                ),
                "Allow bb-box-agent in System Settings, Privacy & Security, Local Network.",
            ),
            _ => Finding::ok(id, name, format!("macOS lets the agent dial {address}.")),
        }
    }

    async fn check_forks(&self) -> Finding {
        let host = sysinfo::System::host_name().unwrap_or_default();
        let (id, name) = ("tart-macos-forks", format!("macOS forks on {host}"));
        if mac_disk::can_attach(&self.tools).await {
            return Finding::ok(
                id,
                &name,
                "A fork's disk is attached and cleaned before its first boot.",
            );
        }
        let detail = format!(
            "macOS boxes take and restore snapshots here, but make no forks and keep none: {}.",
            mac_disk::CANNOT_ATTACH
        );
        Finding::warn(id, &name, detail, "Upgrade the Mac to macOS 27.")
    }
}
