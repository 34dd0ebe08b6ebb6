//! Completions and man pages, made from the commands' own definitions.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell.
    shell: clap_complete::Shell,
    /// For bb-box-agent, and not for bb-box.
    #[arg(long)]
    agent: bool,
}

impl Completions {
    pub fn run(self) -> Result<u8> {
        let mut command = match self.agent {
            true => bb_box_host_agent::program::command(),
            false => crate::Cli::command(),
        };
        let (name, mut script) = (command.get_name().to_owned(), Vec::new());
        // With a hyphen in the name, the bash script that clap writes completes no subcommand's words.
        let plain = name.replace('-', "_");
        clap_complete::generate(self.shell, &mut command, &plain, &mut script);
        let script = String::from_utf8(script)?.replace(&plain, &name);
        match std::io::stdout().write_all(script.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(0),
        }
    }
}

#[derive(clap::Args)]
pub struct ManPages {
    /// Where to write them, such as ~/.local/share/man/man1.
    folder: PathBuf,
}

impl ManPages {
    pub fn run(self) -> Result<u8> {
        let programs = [
            crate::Cli::command(),
            bb_box_host_agent::program::command(),
            bb_box_controller::program::command(),
        ];
        let write = || {
            std::fs::create_dir_all(&self.folder)?;
            programs.into_iter().try_for_each(|one| clap_mangen::generate_to(one, &self.folder))
        };
        write().with_context(|| format!("cannot write in {}", self.folder.display())).map(|()| 0)
    }
}
