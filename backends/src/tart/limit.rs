//! Apple's limit on running macOS guests.

use anyhow::Result;
use bb_box_protocol::model::Failure;
use bb_box_protocol::wire::link::Power;

use super::note::{Note, Wanted};
use super::store::Store;
use super::vm::{Os, Vm};

/// Apple's licence and Virtualization both allow no more.
const MACOS_LIMIT: usize = 2;

/// The macOS VMs besides this one that run, or are about to again.
pub fn other_macos_guests(store: &Store, own: &Vm) -> Result<Vec<(Vm, Option<Note>)>> {
    let mut others = Vec::new();
    for vm in store.all_vms()? {
        if vm != *own && vm.config().is_ok_and(|config| config.os == Os::Darwin) {
            let note = vm.note().ok().flatten();
            let is_due = |note: &Note| {
                note.wanted == Wanted::Paused
                    || vm.power(note).is_ok_and(|power| power != Power::Off)
            };
            if vm.is_up()? || note.as_ref().is_some_and(is_due) {
                others.push((vm, note));
            }
        }
    }
    Ok(others)
}

pub fn require_place(others: &[(Vm, Option<Note>)]) -> Result<(), Failure> {
    if others.len() < MACOS_LIMIT {
        return Ok(());
    }
    let name = |(vm, note): &(Vm, Option<Note>)| {
        note.as_ref().map_or(vm.name.clone(), |note| note.label.name.to_string())
    };
    Err(at_limit(&format!(": {}", others.iter().map(name).collect::<Vec<_>>().join(" and "))))
}

pub fn at_limit(names: &str) -> Failure {
    Failure::later(
        format!("Apple lets a Mac run {MACOS_LIMIT} macOS guests, and this one has as many{names}"),
        "Stop one of them, then try again.",
    )
}
