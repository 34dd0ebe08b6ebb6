//! The reset itself. It is written down before anything goes, and each part can be repeated, so the
//! next boot finishes one that was cut short.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bb_box_protocol::model::{Fingerprints, ForkSafety, Printable, RESET_VERSION};

use super::marker::Marker;
use super::{ARMED, LOG, MARKER, PENDING, RACED, RUN_FOLDER, decide, machine, traces};
use crate::root::Style;
use crate::{Root, macos};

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

/// All that an export leaves out.
pub fn private_files(root: &Root, wiped: &[String]) -> Result<Vec<PathBuf>> {
    Ok([identifying_files(root)?, crate::wiped::find(root, wiped)?, vec![MARKER.into()]].concat())
}

/// Whatever an imported disk held or claimed, it now has no identity, and its first boot resets.
pub fn prepare_import(root: &Root) -> Result<ForkSafety> {
    prepare_image(root)?;
    root.write(ARMED, "", Style::DURABLE)?;
    let fingerprints =
        Fingerprints { machine_id: None, host_keys: Vec::new(), dhcp_client_id: None };
    Ok(ForkSafety::Safe { reset_version: RESET_VERSION, fingerprints })
}

/// For a copy's disk that has not booted. Its marker stays, so its first boot still resets.
pub fn clean_before_boot(root: &Root) -> Result<()> {
    root.remove(identifying_files(root)?)?;
    let left = identifying_files(root)?;
    ensure!(left.is_empty(), "{left:?} cannot be removed");
    root.remove([RUN_FOLDER])
}

pub fn run(root: &Root, why: &str, own: &Marker) -> Result<()> {
    let doomed = identifying_files(root)?;
    // On macOS nothing waits for the reset, and a login starts BB's daemon as the source.
    let is_at_stake = root.is_macos() && !traces::find(root)?.is_empty();
    let note_any_login = || match is_at_stake && macos::someone_is_at_the_console(root) {
        true => root.write(RACED, "", Style::DURABLE),
        false => Ok(()),
    };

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
    if !is_repeat {
        root.remove([RACED])?;
    }
    root.write(PENDING, format!("{entry}\n{list}"), Style::DURABLE)?;

    note_any_login()?;
    root.remove(&doomed)?;
    note_any_login()?;
    machine::make_missing(root)?;
    own.save(root)?;

    let entry = match root.exists(RACED)? {
        true => format!("{entry}; someone was logged in at the console before they were"),
        false => entry,
    };
    let log = root.read_text(LOG).ok().flatten().unwrap_or_default();
    if !(is_repeat && log.lines().last() == Some(&entry)) {
        root.write(LOG, format!("{log}{entry}\n"), Style::DURABLE)?;
    }
    root.remove([PENDING])
}
