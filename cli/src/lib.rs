//! The `bb-box` command. It parses and prints; the rules are the controller's.

mod arguments;
mod client;
mod commands;
mod project;
mod transfer;
mod ui;

use std::process::ExitCode;

use bb_box_protocol::model::Failure;
use clap::Parser;

use self::commands::Command;
use self::ui::Ui;

/// `run` and `shell` exit as their command did, so their own failures need a status apart.
const OWN_FAILURE: u8 = 125;

/// Machines for coding agents that can be snapshotted, restored with an undo, and forked.
///
/// State lives in BB_BOX_HOME, by default ~/.local/state/bb-box. Exit status 0 is done, 1 refused or
/// failed, 2 bad usage, and 75 try again later.
#[derive(Parser)]
#[command(name = "bb-box", version)]
struct Cli {
    /// Print the result as JSON.
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

pub fn main() -> ExitCode {
    let wraps_command = std::env::args_os()
        .skip(1)
        .find(|word| word != "--json")
        .is_some_and(|word| word == "run" || word == "shell");
    let failed = |status: u8| ExitCode::from(if wraps_command { OWN_FAILURE } else { status });
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            return if error.use_stderr() { failed(2) } else { ExitCode::SUCCESS };
        }
    };
    let ui = Ui { json: cli.json };
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let status = runtime.block_on(cli.command.run(&ui));
        // A read of stdin cannot be cancelled, so it is left behind.
        runtime.shutdown_background();
        status
    };
    run().map_or_else(
        |error| {
            let failure = Failure::from(error);
            ui.note(failure.report());
            failed(failure.exit_status())
        },
        ExitCode::from,
    )
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::*;

    /// Subcommands get their arguments only when they are used. `build` would also rename them.
    fn with_arguments(mut command: clap::Command) -> clap::Command {
        command.render_usage();
        command.mut_subcommands(with_arguments)
    }

    #[test]
    fn the_reference_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cli.md");
        let options = clap_markdown::MarkdownOptions::new()
            .title("Command reference".to_owned())
            .show_footer(false)
            .show_table_of_contents(false);
        let command = <Cli as clap::CommandFactory>::command()
            .disable_help_flag(true)
            .disable_help_subcommand(true)
            .disable_version_flag(true)
            .mut_arg("json", |json| json.global(false));
        let generated =
            clap_markdown::help_markdown_command_custom(&with_arguments(command), &options)
                .replace("\n\n  Default value: `false`", "");
        if env::var_os("UPDATE_DOCS").is_some() {
            fs::write(path, &generated).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == generated, "run the tests with UPDATE_DOCS=1");
    }
}
