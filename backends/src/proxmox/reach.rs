//! Runs commands in a guest. A container is entered directly. QEMU's guest agent has no streams, so
//! it only sets a VM up for SSH, and says which host key to trust.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::host::home::{if_present, write_private};
use bb_box_protocol::wire::guest::{Check, MarkerSource, Setup};
use reqwest::Method;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::Site;
use super::api::{number, parameter};
use super::config::Guest;
use super::settings::Flavor;
use crate::inside::{ByCommand, Exec, GuestProgram};
use crate::{blocking, program};

/// How long a guest has to boot.
pub const BOOT_DEADLINE: Duration = Duration::from_secs(180);

/// QEMU's guest agent tells of nothing unasked.
const ASK_AGAIN: Duration = Duration::from_millis(20);

const SSH_OPTIONS: [&str; 8] = [
    "BatchMode=yes",
    "IdentitiesOnly=yes",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "ConnectTimeout=10",
    "ServerAliveInterval=15",
    "LogLevel=ERROR",
];

pub fn guest_program(flavor: Flavor, bytes: &'static [u8]) -> Result<GuestProgram> {
    let setup = Setup {
        source: flavor.pick(MarkerSource::Eth, MarkerSource::Device),
        check: Check::AtBoot,
        value_file: None,
        own_kernel: flavor == Flavor::Qemu,
        provider_makes_machine: false,
        provider_names_host: false,
    };
    GuestProgram::new(bytes, setup)
}

impl Site {
    pub(super) fn exec(&self, guest: &Guest) -> Result<impl Exec + use<>> {
        let (flavor, state) = (self.flavor, self.state.clone());
        let program = self.node.path(flavor.pick("/usr/bin/lxc-attach", "/usr/bin/ssh"));
        let mut lead = vec!["--clear-env".to_owned(), format!("--name={}", guest.vmid)];
        if flavor == Flavor::Qemu {
            // ssh splits and expands the paths in its options, so they are relative to the state folder.
            lead = SSH_OPTIONS.map(|option| format!("-o{option}")).into();
            lead.extend(["-Fnone", "-T", "-enone", "-issh-key", "-lroot"].map(str::to_owned));
            lead.push(format!("-oUserKnownHostsFile={}", known_host(guest.vmid)));
            lead.push(self.address(guest)?.addr().to_string());
        }
        Ok(ByCommand(move |argv: &[&str]| {
            let mut command = Command::new(&program);
            command.current_dir(&state).args(&lead).arg("--");
            match flavor {
                Flavor::Lxc => command.args(argv),
                Flavor::Qemu => command
                    .args(argv.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''")))),
            };
            command
        }))
    }

    /// Returns once a guest that Proxmox has started takes commands.
    pub(super) async fn connect(&self, guest: &Guest) -> Result<()> {
        if self.flavor == Flavor::Lxc {
            return Ok(());
        }
        let (address, deadline) = (self.address(guest)?, Instant::now() + BOOT_DEADLINE);
        let card = guest.now.properties("net0");
        let resolvers: Vec<_> = self.node.resolvers().iter().map(ToString::to_string).collect();
        let argv = [
            "/bin/sh",
            "-c",
            include_str!("connect.sh"),
            "connect",
            card.get("virtio").context("the VM has no VirtIO card as net0")?,
            &address.to_string(),
            &self.settings.gateway().to_string(),
            &resolvers.join(" "),
            &self.public_key().await?,
        ];
        let printed = self.through_guest_agent(guest, &argv, deadline).await?;
        let is_base64 = |key: &&str| {
            key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
        };
        let key =
            printed.strip_prefix("ssh-ed25519 ").and_then(|rest| rest.split_whitespace().next());
        let key = key.filter(is_base64).context("the VM did not give its SSH host key")?;
        let line = format!("{} ssh-ed25519 {key}\n", address.addr());
        write_private(&self.state.join(known_host(guest.vmid)), line.as_bytes())?;

        let exec = self.exec(guest)?;
        loop {
            match exec.output(&["true"], b"").await {
                Ok(_) => return Ok(()),
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context("SSH does not answer"));
                }
                Err(_) => sleep(ASK_AGAIN).await,
            }
        }
    }

    pub(super) fn forget_host_key(&self, guest: &Guest) -> Result<()> {
        if_present(std::fs::remove_file(self.state.join(known_host(guest.vmid))))?;
        Ok(())
    }

    async fn public_key(&self) -> Result<String> {
        let _making = self.queue("ssh-key").lock_owned().await;
        let key: PathBuf = self.state.join("ssh-key");
        blocking(move || {
            if !key.exists() {
                program::run(
                    "ssh-keygen",
                    &[&"-q", &"-ted25519", &"-Cbb-box", &"-N", &"", &"-f", &key],
                )?;
            }
            match std::fs::read_to_string(key.with_extension("pub")) {
                Ok(public) if public.ends_with('\n') => Ok(public.trim().to_owned()),
                _ => program::run("ssh-keygen", &[&"-y", &"-f", &key]),
            }
        })
        .await
    }

    async fn through_guest_agent(
        &self,
        guest: &Guest,
        argv: &[&str],
        deadline: Instant,
    ) -> Result<String> {
        let command: Vec<_> = argv.iter().map(|word| parameter("command", word)).collect();
        let pid = loop {
            match self.api.call(Method::POST, &self.path(guest, "/agent/exec"), &command).await {
                Ok(answer) => {
                    break number(&answer["pid"]).context("the guest agent gave no process")?;
                }
                Err(error) if is_still_booting(&error) && Instant::now() < deadline => {
                    sleep(ASK_AGAIN).await
                }
                Err(error) => return Err(error.into()),
            }
        };
        loop {
            match self
                .api
                .get(&self.path(guest, "/agent/exec-status"), &[parameter("pid", pid)])
                .await
            {
                Ok(status) if status["exited"] == true || number(&status["exited"]) == Some(1) => {
                    let text = |key| {
                        crate::guest_client::clip(status[key].as_str().unwrap_or_default().trim())
                    };
                    ensure!(
                        number(&status["exitcode"]) == Some(0),
                        "the VM's set-up failed: {}",
                        text("err-data")
                    );
                    return Ok(text("out-data"));
                }
                Err(error) if !is_still_booting(&error) => return Err(error.into()),
                _ => ensure!(Instant::now() < deadline, "the VM's set-up did not end"),
            }
            sleep(ASK_AGAIN).await;
        }
    }
}

fn is_still_booting(error: &super::api::Error) -> bool {
    error.says("guest agent is not running") || error.says("got timeout")
}

fn known_host(vmid: u32) -> String {
    format!("{vmid}.known-host")
}
