use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::api::{ConfigEdit, ShowConfig};
use bb_box_protocol::model::Failure;

use super::Save;
use crate::client::Client;
use crate::ui::Ui;

const FILE_LIMIT: u64 = 2 << 20;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Config {
    /// Print the whole configuration as JSON.
    Show,
    /// Say what applying a file would change, or why it cannot be applied.
    Check(File),
    /// Apply a JSON file like the one that `config show` prints. It may hold only some of the options.
    Apply {
        #[command(flatten)]
        file: File,
        #[command(flatten)]
        save: Save,
    },
}

#[derive(clap::Args)]
pub struct File {
    /// The file, or - for stdin.
    file: PathBuf,
    /// Give all that the file leaves out its default, whatever the file's revision.
    #[arg(long)]
    replace: bool,
}

impl Config {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let (File { file, replace }, save) = match self {
            Self::Show => {
                return Ui { json: true }
                    .result(&client.call(&ShowConfig {}).await?.document, String::new);
            }
            Self::Check(file) => (file, Save { check: true, ..Save::default() }),
            Self::Apply { file, save } => (file, save),
        };
        save.apply(ConfigEdit::Document { text: read_text(&file)?, replace }, ui, client).await
    }
}

pub fn read_text(path: &Path) -> Result<String, Failure> {
    let unusable = |why: String| {
        Failure::refused(
            format!("cannot read {}: {why}", path.display()),
            "Give a text file saved as UTF-8.",
        )
    };
    let mut bytes = Vec::new();
    let file = std::fs::File::open(if path == "-" { "/dev/stdin".as_ref() } else { path });
    file.and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| unusable(error.to_string()))?;
    if bytes.len() as u64 > FILE_LIMIT {
        return Err(unusable("it is larger than 2 MiB".to_owned()));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => {
            Err(unusable("its encoding is not UTF-8, nor UTF-16 with a byte order mark".to_owned()))
        }
    }
}
