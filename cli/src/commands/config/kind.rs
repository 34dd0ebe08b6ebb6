use anyhow::Result;
use bb_box_protocol::api::{ConfigEdit, KindView, Preset, ShowConfig};
use bb_box_protocol::model::Failure;

use super::{Save, switch, typed};
use crate::arguments::preset_parser;
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Kind {
    /// Change a kind's sizes and spares.
    Set(Set),
}

#[derive(clap::Args)]
pub struct Set {
    kind: String,
    /// Allow new boxes of this kind.
    #[arg(long, conflicts_with = "off")]
    on: bool,
    /// Refuse new boxes of this kind.
    #[arg(long)]
    off: bool,
    /// Make it the kind of an acquire that names none.
    #[arg(long)]
    make_default: bool,
    /// The size of an acquire that names none.
    #[arg(long, value_name = "PRESET", value_parser = preset_parser())]
    default_preset: Option<Preset>,
    /// The preset that --cores, --memory-gib and --disk-gib change: the default one unless given.
    #[arg(long, value_parser = preset_parser())]
    preset: Option<Preset>,
    /// The preset's cores.
    #[arg(long)]
    cores: Option<String>,
    /// The preset's memory.
    #[arg(long, value_name = "GIB")]
    memory_gib: Option<String>,
    /// The preset's disk.
    #[arg(long, value_name = "GIB")]
    disk_gib: Option<String>,
    /// The most cores that can be asked for.
    #[arg(long, value_name = "CORES")]
    largest_cores: Option<String>,
    /// The most memory that can be asked for.
    #[arg(long, value_name = "GIB")]
    largest_memory_gib: Option<String>,
    /// The most disk that can be asked for.
    #[arg(long, value_name = "GIB")]
    largest_disk_gib: Option<String>,
    /// How many boxes to keep running, ready for an acquire at the default size: 0 to 10.
    #[arg(long, value_name = "COUNT")]
    spares: Option<String>,
    /// First give all of the kind's options their defaults.
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    save: Save,
}

impl Kind {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let Self::Set(set) = self;
        let prefix = format!("kinds.{}", set.kind);
        let options = client.call(&ShowConfig {}).await?.options;
        let unknown = || {
            Failure::not_found(
                format!("there is no kind \"{}\"", set.kind),
                "See them with `bb-box kinds`.",
            )
        };
        let default = options
            .iter()
            .find(|option| option.key == format!("{prefix}.default"))
            .ok_or_else(unknown)?;
        let default = typed(if set.reset { &default.default } else { &default.value });
        let preset = set.preset.or(set.default_preset).map_or(default, |preset| preset.to_string());
        let given = [
            ("enabled".to_owned(), switch(set.on, set.off)),
            ("default".to_owned(), set.default_preset.map(|preset| preset.to_string())),
            (format!("presets.{preset}.cores"), set.cores),
            (format!("presets.{preset}.memoryGib"), set.memory_gib),
            (format!("presets.{preset}.diskGib"), set.disk_gib),
            ("largest.cores".to_owned(), set.largest_cores),
            ("largest.memoryGib".to_owned(), set.largest_memory_gib),
            ("largest.diskGib".to_owned(), set.largest_disk_gib),
            ("spares".to_owned(), set.spares),
        ];
        let mut edits: Vec<_> = set.reset.then(|| (prefix.clone(), None)).into_iter().collect();
        edits.extend(
            given
                .into_iter()
                .filter(|(_, value)| value.is_some())
                .map(|(key, value)| (format!("{prefix}.{key}"), value)),
        );
        edits.extend(set.make_default.then(|| ("general.defaultKind".to_owned(), Some(set.kind))));
        set.save.apply(ConfigEdit::Options(edits), ui, client).await
    }
}

pub async fn list_kinds(ui: &Ui, client: &Client) -> Result<u8> {
    let kinds = client.call(&ShowConfig {}).await?.kinds;
    let row = |kind: &KindView| {
        let state = if kind.is_default {
            "default"
        } else if kind.enabled {
            "on"
        } else {
            "off"
        };
        let backends: Vec<_> = kind.backends.iter().map(|id| id.as_str()).collect();
        vec![
            kind.id.clone(),
            state.to_owned(),
            kind.size.to_string(),
            format!("{} of {}", kind.spares_ready, kind.spares),
            backends.join(", "),
        ]
    };
    ui.result(&kinds, || {
        ui::table(&["KIND", "STATE", "DEFAULT SIZE", "SPARES", "BACKENDS"], kinds.iter().map(row))
    })
}
