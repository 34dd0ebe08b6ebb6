//! Arguments that several commands share.

use bb_box_protocol::api::{BoxRef, Change, OperationRequest, Preset, SizeRequest};
use bb_box_protocol::model::ThreadName;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

#[derive(Args, Clone, Default)]
pub struct Whose {
    /// Mean this thread's boxes, not your own machines.
    #[arg(long, display_order = 800)]
    pub thread: Option<ThreadName>,
    /// Mean your own machines, as by default.
    #[arg(long, conflicts_with = "thread", display_order = 801)]
    machine: bool,
}

impl Whose {
    pub fn box_named(&self, name: &str) -> BoxRef {
        BoxRef { name: name.to_owned(), thread: self.thread.clone() }
    }
}

#[derive(Args, Clone)]
pub struct Target {
    /// The box's name or ID.
    #[arg(value_name = "BOX")]
    target: String,
    #[command(flatten)]
    whose: Whose,
}

impl Target {
    pub fn reference(&self) -> BoxRef {
        self.whose.box_named(&self.target)
    }

    pub fn request(&self, change: Change) -> OperationRequest {
        OperationRequest::Change { r#box: self.reference(), change }
    }
}

#[derive(Args, Default)]
pub struct Repeatable {
    /// Any text of your choice. The same call with the same text gives the first one's answer, and is
    /// not done twice.
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new(), display_order = 850)]
    pub request: Option<String>,
}

impl Repeatable {
    /// The caller's text, or else a new one.
    pub fn key(&self) -> String {
        self.request.clone().unwrap_or_else(|| format!("{:016x}", rand::random::<u64>()))
    }
}

#[derive(Args)]
pub struct SizeFlags {
    /// A preset. By default small is 2 cores and 4 GiB, medium 4 and 8, large 8 and 16.
    #[arg(long, value_parser = preset_parser())]
    size: Option<Preset>,
    /// How many cores' worth of time it may use.
    #[arg(long)]
    cores: Option<u32>,
    /// Its memory, such as 8 or 0.5.
    #[arg(long = "memory-gib", value_name = "GIB", value_parser = gib_as_mib)]
    memory_mib: Option<u32>,
    /// How much its disk may hold, its system included.
    #[arg(long, value_name = "GIB")]
    disk_gib: Option<u32>,
}

impl SizeFlags {
    pub fn request(&self) -> SizeRequest {
        SizeRequest {
            preset: self.size,
            cores: self.cores,
            memory_mib: self.memory_mib,
            disk_gib: self.disk_gib,
        }
    }
}

pub fn preset_parser() -> impl TypedValueParser<Value = Preset> {
    PossibleValuesParser::new(Preset::VARIANTS).try_map(|name| name.parse::<Preset>())
}

fn gib_as_mib(text: &str) -> Result<u32, &'static str> {
    let mib = text.parse::<f64>().ok().and_then(|gib| format!("{:.0}", gib * 1024.0).parse().ok());
    mib.ok_or("give a number of GiB, such as 8 or 0.5")
}
