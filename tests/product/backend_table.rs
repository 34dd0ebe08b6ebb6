//! docs/backends.md, generated from each backend's abilities.

use bb_box_backends::proxmox::{self, Flavor};
use bb_box_backends::{boat, docker, local, microsandbox, providers, tart};
use bb_box_protocol::model::{Abilities, RestoreMethod, Size, Taking};

/// No column depends on it.
const ANY_SIZE: Size = Size { cores: 1, memory_mib: 1024, disk_gib: 8 };

struct Row {
    backend: &'static str,
    /// Its page in docs.
    page: &'static str,
    abilities: Abilities,
    tested_on: &'static str,
}

fn rows() -> Vec<Row> {
    vec![
        Row {
            backend: "local",
            page: "local.md",
            abilities: local::abilities(Ok(()), ANY_SIZE),
            tested_on: "real boxes, on Debian 12 with cgroup v1 and v2",
        },
        Row {
            backend: "docker",
            page: "docker.md",
            abilities: docker::abilities(true, ANY_SIZE),
            tested_on: "a real Docker 20.10 daemon, with overlay2 and cgroup v1",
        },
        Row {
            backend: "proxmox-lxc",
            page: "proxmox.md",
            abilities: proxmox::abilities(Flavor::Lxc, ANY_SIZE),
            tested_on: "a stand-in, with real ext4 and LVM-thin; no real node",
        },
        Row {
            backend: "proxmox-qemu",
            page: "proxmox.md",
            abilities: proxmox::abilities(Flavor::Qemu, ANY_SIZE),
            tested_on: "a stand-in, and its image under QEMU; no real node",
        },
        Row {
            backend: "microsandbox",
            page: "microsandbox.md",
            abilities: microsandbox::abilities(true, ANY_SIZE),
            tested_on: "the store of the real msb 0.7.7 and 0.7.11, with a stand-in for every boot",
        },
        Row {
            backend: "boat",
            page: "boat.md",
            abilities: boat::abilities(vec![ANY_SIZE], None),
            tested_on: "a stand-in held to its API's schemas, and never boat.dev",
        },
        Row {
            backend: "tart",
            page: "tart.md",
            abilities: tart::abilities(&["macos", "linux-arm64"], true, ANY_SIZE),
            tested_on: "a stand-in on Linux, and no Mac",
        },
    ]
}

const HEAD: &str = "# Backends

The table is generated from the abilities that each backend declares, which are all that BB Box's rules
know of it. Some depend on a backend's settings or storage, as its page says. A stand-in is a program in
the tests that plays the provider and runs the real guest program. It cannot show that the provider
behaves as it does.

| Backend | Kinds | A snapshot holds | Taken | Restores | Forks | Keeps past a release | Diff, get, export and move | Tested on |
|---|---|---|---|---|---|---|---|---|
";

fn cells(abilities: &Abilities, kind: &str) -> String {
    let of_kind = abilities.of_kind(kind);
    let (holds, taken) = match of_kind.taking {
        Taking::BySuspending => ("the disk and memory", "by suspending the box"),
        Taking::WhileStopped => ("the disk", "while the box is stopped"),
        Taking::Live if abilities.memory_snapshots.is_ok() => {
            ("the disk, or the disk and memory", "live")
        }
        Taking::Live => ("the disk", "live"),
    };
    let restores = match &abilities.restore {
        Ok(RestoreMethod::InPlace) => "in place",
        Ok(RestoreMethod::ReplaceGuest) => "into a new guest; the old one goes once that runs",
        Err(why) => &format!("no: {why}"),
    };
    let forks = match &of_kind.no_forks {
        Some(why) => &format!("no: {why}"),
        None if abilities.forks_share_data => "by sharing the snapshot's data",
        None => "by a full copy",
    };
    let keeps = match &abilities.price {
        _ if of_kind.no_forks.is_some() => "no",
        _ if abilities.held_copies => "by a held copy",
        Some(_) => "as it is, at the provider's price",
        None => "as it is",
    };
    let contents =
        abilities.contents.as_ref().map_or_else(|why| format!("no: {why}"), |()| "yes".to_owned());
    [holds, taken, restores, forks, keeps, &contents].join(" | ")
}

/// One line for each run of kinds that are alike.
fn lines(Row { backend, page, abilities, tested_on }: &Row) -> String {
    let alike =
        abilities.kinds.chunk_by(|one, other| cells(abilities, one) == cells(abilities, other));
    let line = |kinds: &[String]| {
        let (names, cells) = (kinds.join("`, `"), cells(abilities, &kinds[0]));
        format!("| [`{backend}`]({page}) | `{names}` | {cells} | {tested_on} |\n")
    };
    alike.map(line).collect()
}

#[test]
fn the_table_of_backends_is_current() {
    let rows = rows();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/backends.md");
    let generated = HEAD.to_owned() + &rows.iter().map(lines).collect::<String>();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == generated,
        "run this test with UPDATE_DOCS=1"
    );
    for provider in providers() {
        let name = provider.described.name;
        assert!(rows.iter().any(|row| row.backend == name), "{name} has no row");
    }
}
