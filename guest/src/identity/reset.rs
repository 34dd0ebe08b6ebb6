//! The reset itself. It is written down before anything goes, and each part can be repeated, so the
//! next boot finishes one that was cut short.

use std::path::PathBuf;

use anyhow::Result;
use bb_box_protocol::model::Printable;

use super::marker::Marker;
use super::{LOG, PENDING, decide, machine, traces};
use crate::Root;
use crate::root::Style;

/// All that a reset removes.
pub fn identifying_files(root: &Root) -> Result<Vec<PathBuf>> {
    let traces = traces::find(root)?.into_iter().map(|trace| trace.path);
    Ok(traces.chain(machine::files(root)?).collect())
}

/// An image may be made of a used machine, whose identity all its boxes would otherwise share.
pub fn prepare_image(root: &Root) -> Result<()> {
    root.remove(identifying_files(root)?)?;
    decide::unarm(root)?;
    decide::enable(root)
}

pub fn run(root: &Root, why: &str, own: &Marker) -> Result<()> {
    let doomed = identifying_files(root)?;

    // The first line is the log's entry. An earlier attempt's names machines that are now gone.
    let earlier = root
        .read_text(PENDING)
        .ok()
        .flatten()
        .and_then(|text| text.lines().next().map(str::to_owned));
    let is_repeat = earlier.is_some();
    let entry = match earlier {
        Some(entry) => entry,
        None => {
            let hosts: Vec<_> =
                doomed.iter().filter_map(|path| traces::bb_host_id(root, path)).collect();
            let hosts = if hosts.is_empty() { "none".to_owned() } else { hosts.join(" ") };
            format!("{:.0} {why}; BB machines removed: {hosts}", jiff::Timestamp::now())
        }
    };
    let list: String = doomed
        .iter()
        .map(|path| format!("remove {}\n", Printable(&path.to_string_lossy())))
        .collect();
    root.write(PENDING, format!("{entry}\n{list}"), Style::DURABLE)?;

    root.remove(&doomed)?;
    machine::make_missing(root)?;
    own.save(root)?;

    let log = root.read_text(LOG).ok().flatten().unwrap_or_default();
    if !(is_repeat && log.lines().last() == Some(&entry)) {
        root.write(LOG, format!("{log}{entry}\n"), Style::DURABLE)?;
    }
    root.remove([PENDING])
}
