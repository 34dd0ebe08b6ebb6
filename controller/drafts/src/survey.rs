//! A draft from a box: what it has beyond its image. The box's answer is untrusted text.

use std::collections::BTreeMap;

use crate::script::{Part, Script};
use crate::shell;
use crate::tools::{Toolchain, Tools, is_well_known};

/// For bash, as the box user.
pub const SCRIPT: &str = include_str!("survey.sh");
pub const OUTPUT_LIMIT: usize = 512 << 10;

const SOURCE: &str = "the box";

pub(crate) fn read(output: &[u8], script: &mut Script, tools: &mut Tools) {
    let output = String::from_utf8_lossy(output);
    let mut records: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (kind, name) in output.split('\0').filter_map(|record| record.split_once(' ')) {
        records.entry(kind).or_default().push(name);
    }
    let all = |kind| records.get(kind).into_iter().flatten().copied();
    if !records.contains_key("end") {
        let why = if records.contains_key("unrecorded") {
            "Its image has no lists in /usr/share/bb-box to compare with. Use a box of a current image."
        } else {
            "Its survey did not finish. Check that bash, find and dpkg work in it."
        };
        return script.leave_file(SOURCE, why);
    }

    script.begin(Part::Packages, SOURCE);
    for image in all("image").filter(|image| *image != "standard") {
        script.leave(image, "The box began with this image, and the draft has only what came later. Add it to that image's script.");
    }
    for source in all("source") {
        script.leave(source, "Packages may come from this source. Add it here: it is not copied, as it may hold a token.");
    }
    let (packages, odd): (Vec<_>, Vec<_>) = all("package").partition(|name| is_package(name));
    tools.need_packages(SOURCE, &packages);
    odd.iter().for_each(|name| script.leave(name, "This is not a package's name."));

    script.begin(Part::Rest, SOURCE);
    let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    for path in all("mise") {
        let name = last(crate::project::folder_of(path));
        if is_well_known(&name) {
            tools.want(script, SOURCE, &name, &last(path));
        } else {
            script.leave(
                path,
                "mise installed it, but the folder does not say from where. See `mise ls`.",
            );
        }
    }
    for name in ["node", "python"] {
        all(name).for_each(|path| tools.want(script, SOURCE, name, &last(path)));
    }
    for name in all("rustup").map(last) {
        // The script must also run on another architecture.
        let host = ["-x86_64-", "-aarch64-"].iter().find_map(|arch| name.find(arch));
        let channel = name.get(..host.unwrap_or(name.len())).unwrap_or_default().to_owned();
        tools.want_rust(script, SOURCE, Toolchain { channel, ..Toolchain::default() });
    }
    for (kind, why) in [
        (
            "tool",
            "It is not in the box's image, and no package made it. Add the commands that install it.",
        ),
        (
            "profile",
            "It is not copied, as it may hold a token. Add the variables that all boxes need.",
        ),
    ] {
        all(kind).for_each(|path| script.leave(path, why));
    }
    if records.contains_key("removed") {
        script.leave(shell::join(all("removed")), "The box has lost these packages of its image. Remove them only if the project needs that.");
    }
    let why = "Only packages and tools are compared. No file's content is read, so that no key or token is copied.";
    script.leave("Settings and other files", why);
}

fn is_package(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.:".contains(letter))
}
