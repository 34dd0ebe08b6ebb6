//! The `bb-box-identity` command.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::{BoxId, RESET_VERSION, Verdict};

use super::{Evidence, Source, decide, status};
use crate::Root;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the state of the identity reset, as key=value lines.
    Status,
    /// Remove the marker. Copies of this box will not reset, and its new snapshots will not fork.
    Unarm,
    /// Mark this disk as the given box's, on this machine.
    Write {
        #[arg(long = "box")]
        box_id: BoxId,
        #[arg(long)]
        source: Source,
    },
    /// Decide as each boot does, and reset if this is a copy.
    Boot {
        /// The identity value, in place of BBBOX_IDENTITY.
        #[arg(long)]
        value: Option<String>,
    },
    /// Print the version of the identity reset.
    Version,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let root =
            std::env::var_os("BBBOX_IDENTITY_ROOT").map_or_else(|| "/".into(), PathBuf::from);
        let root = Root::open(&root)?;
        let evidence = |value: Option<String>| {
            Evidence::gather(&root, value.or(std::env::var("BBBOX_IDENTITY").ok()))
        };
        let mut stdout = std::io::stdout();
        match self {
            Self::Status => {
                write!(stdout, "{}", status(&root, &evidence(None)?, decide::last_verdict(&root)))?
            }
            Self::Unarm => decide::unarm(&root).context("could not unarm (did you use sudo?)")?,
            Self::Write { box_id, source } => {
                decide::arm(&root, box_id.as_str(), source, &evidence(None)?)?
            }
            Self::Boot { value } => {
                let (verdict, why) = decide::decide(&root, &evidence(value)?);
                writeln!(stdout, "{verdict}")?;
                ensure!(verdict != Verdict::Failed, "{why}");
            }
            Self::Version => writeln!(stdout, "{RESET_VERSION}")?,
        }
        Ok(())
    }
}
