//! The `bb-box-identity` command.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::{BoxId, RESET_VERSION, Verdict};

use super::{Evidence, Source, VALUE, boot, decide, status};
use crate::Root;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the state of the identity reset, as key=value lines.
    Status,
    /// Remove the marker. Copies of this box will not reset, and its new snapshots will not fork.
    Unarm,
    /// Remove this machine's IDs, keys and marker, as the last step in making an image of it.
    Finalize,
    /// Mark this disk as the given box's, on this machine.
    Write {
        #[arg(long = "box")]
        box_id: BoxId,
        /// eth, device or value.
        #[arg(long)]
        source: Source,
    },
    /// Decide as each boot does, and reset if this is a copy.
    Boot {
        /// The identity value, in place of BBBOX_IDENTITY.
        #[arg(long)]
        value: Option<String>,
    },
    /// Look again until there is a verdict.
    Settle,
    /// Wait until there is a verdict.
    Wait,
    /// Print the version of the identity reset.
    Version,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let root =
            std::env::var_os("BBBOX_IDENTITY_ROOT").map_or_else(|| "/".into(), PathBuf::from);
        let root = Root::open(&root)?;
        let evidence = || Evidence::given(&root, root.read_text(VALUE)?);
        let report = |verdict| {
            writeln!(std::io::stdout(), "{verdict}")?;
            ensure!(verdict != Verdict::Failed, "{}", boot::why_it_failed(&root));
            Ok(())
        };
        let mut stdout = std::io::stdout();
        match self {
            Self::Status => {
                write!(stdout, "{}", status(&root, &evidence()?, decide::last_verdict(&root)))?
            }
            Self::Unarm => decide::unarm(&root).context("could not unarm (did you use sudo?)")?,
            Self::Finalize => super::prepare_image(&root)?,
            Self::Write { box_id, source } => {
                decide::arm(&root, box_id.as_str(), source, &evidence()?)?
            }
            Self::Boot { value } => report(boot::at_boot(&root, value)?)?,
            Self::Settle => report(boot::settle(&root)?)?,
            Self::Wait => report(boot::wait(&root))?,
            Self::Version => writeln!(stdout, "{RESET_VERSION}")?,
        }
        Ok(())
    }
}
