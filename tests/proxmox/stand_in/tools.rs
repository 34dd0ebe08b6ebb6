//! Root's tools on the node. Each is a script that asks the stand-in what to do, and does it.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use serde_json::json;

use super::{Busy, Disks, Node, http};

const SCRIPT: &str = r#"#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/8007
printf '%s\0' "$#" "$PWD" "${0##*/}" "$@" >&3
IFS= read -r -d '' answer <&3
exec 3<&-
eval "$answer"
"#;

pub fn install(node: &Arc<Node>) {
    // Written by another process, so that no child of this one holds it open for writing.
    let script = node.path("usr/tool");
    fs::write(node.path("usr/tool.text"), SCRIPT).unwrap();
    bb_box_tests::tool(&format!("cp {0}.text {0}", script.display()));
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    for tool in [
        "bin/lxc-attach",
        "bin/ssh",
        "sbin/ifup",
        "sbin/lvchange",
        "sbin/lvs",
        "sbin/nft",
        "sbin/pct",
        "sbin/pveum",
        "sbin/qm",
    ] {
        let is_real = node.disks == Disks::LvmThin && tool.starts_with("sbin/lv");
        symlink(
            if is_real { Path::new("/usr").join(tool) } else { script.clone() },
            node.path("usr").join(tool),
        )
        .unwrap();
    }
    http::listen(8007, node, converse);
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn converse(node: &Arc<Node>, mut connection: TcpStream) -> io::Result<()> {
    let mut words =
        BufReader::new(&connection).split(0).map(|word| String::from_utf8(word.unwrap()).unwrap());
    let count: usize = words.next().unwrap().parse().unwrap();
    let words: Vec<_> = words.take(count + 2).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    node.state().busy.push(Busy::Tool(words[1].to_owned(), std::time::Instant::now()));
    let print = |text: String| format!("printf %s {}", quoted(&text));
    let script = match &words[1..] {
        ["lxc-attach", "--clear-env", name, "--", argv @ ..] => attach(node, name, argv).map(exec),
        ["ssh", rest @ ..] => ssh(node, Path::new(words[0]), rest).map(exec),
        ["pveum", rest @ ..] => node.state().access.pveum(rest).map(print),
        ["pct", verb, vmid, rest @ ..] => {
            manage(node, "lxc", verb, vmid, rest).map(|()| String::new())
        }
        ["qm", verb, vmid, rest @ ..] => {
            manage(node, "qemu", verb, vmid, rest).map(|()| String::new())
        }
        ["lvs", .., what] => Ok(print(lvs(node, what))),
        ["ifup", bridge] => fs::create_dir_all(node.path("sys/class/net").join(bridge))
            .map(|()| String::new())
            .map_err(|error| error.to_string()),
        ["nft", "-f", _] => Ok(String::new()),
        other => Err(format!("the stand-in does not play {other:?}")),
    };
    connection
        .write_all(script.unwrap_or_else(|why| format!("{} >&2; exit 255", print(why))).as_bytes())
}

fn exec(command: Command) -> String {
    let variables = command
        .get_envs()
        .map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display()));
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_str().unwrap().to_owned());
    format!(
        "exec env -i {}",
        variables.chain(words).map(|word| quoted(&word)).collect::<Vec<_>>().join(" ")
    )
}

fn attach(node: &Node, name: &str, argv: &[&str]) -> Result<Command, String> {
    let vmid = name.trim_start_matches("--name=").parse().unwrap();
    node.state().guests.get(&vmid).and_then(|guest| guest.pid).ok_or("Failed to get init pid")?;
    Ok(node.machine(vmid).command(argv))
}

/// Goes by the address, the link and both keys, as the real one would.
fn ssh(node: &Node, folder: &Path, words: &[&str]) -> Result<Command, String> {
    let (options, remote) = words.split_at(words.iter().position(|word| *word == "--").unwrap());
    let address = options.last().unwrap();
    let option = |flag: &str| options.iter().find_map(|word| word.strip_prefix(flag)).unwrap();
    let text = |path: std::path::PathBuf| fs::read_to_string(path).unwrap_or_default();
    let key = |line: &str| {
        line.split_whitespace().find(|word| word.starts_with("AAAA")).unwrap_or("none").to_owned()
    };

    let guests: Vec<_> = node.state().guests.values().cloned().collect();
    let is_there = |guest: &&super::Guest| {
        let settings = text(node.folder(guest, None).join("etc/systemd/network/10-bb-box.network"));
        guest.pid.is_some()
            && guest.property("net0", "link_down").is_none()
            && settings.contains(&format!("MACAddress={}\n", guest.mac()))
            && settings.contains(&format!("Address={address}/"))
    };
    let guest = guests.iter().find(is_there).ok_or("No route to host")?;
    let root = node.folder(guest, None);
    let host_key = format!(
        "{address} ssh-ed25519 {}\n",
        key(&text(root.join("etc/ssh/ssh_host_ed25519_key.pub")))
    );
    if text(folder.join(option("-oUserKnownHostsFile="))) != host_key {
        return Err("Host key verification failed.".to_owned());
    } else if !text(root.join("root/.ssh/authorized_keys"))
        .contains(&key(&text(folder.join(option("-i")).with_extension("pub"))))
    {
        return Err("Permission denied (publickey).".to_owned());
    }
    Ok(node.machine(guest.vmid).command(&["bash", "-c", &remote[1..].join(" ")]))
}

/// `pct` and `qm` are the API's own calls, made as root.
fn manage(
    node: &Arc<Node>,
    flavor: &str,
    verb: &str,
    vmid: &str,
    rest: &[&str],
) -> Result<(), String> {
    let (archive, options) = rest.split_at(rest.len() % 2);
    let mut parameters: Vec<_> =
        options.chunks(2).map(|pair| (pair[0].trim_start_matches('-'), pair[1])).collect();
    let (all, mounted) =
        (format!("/nodes/{}/{flavor}", node.name), node.path(format!("var/lib/lxc/{vmid}/rootfs")));
    let guest = || node.state().guests[&vmid.parse().unwrap()].clone();
    match verb {
        "create" => {
            parameters.extend(
                archive.iter().map(|archive| ("ostemplate", *archive)).chain([("vmid", vmid)]),
            );
            return node.by_hand("POST", &all, &parameters);
        }
        "template" => return node.by_hand("POST", &format!("{all}/{vmid}/template"), &parameters),
        "destroy" => return node.by_hand("DELETE", &format!("{all}/{vmid}"), &parameters),
        "mount" => {
            node.mount(&guest());
            fs::create_dir_all(mounted.parent().unwrap()).unwrap();
            symlink(node.folder(&guest(), None), mounted).unwrap();
        }
        "unmount" => {
            node.power_off(&guest());
            fs::remove_file(mounted).unwrap();
            if node.disks == Disks::LvmThin {
                bb_box_tests::tool(&format!("lvchange -an pve/{}", guest().volume().unwrap().1));
            }
        }
        _ => return Err(format!("the stand-in does not play {verb}")),
    }
    Ok(())
}

/// As the real one prints it, which the tier on real LVM shows.
fn lvs(node: &Node, what: &str) -> String {
    let state = node.state();
    let rows = match what {
        "pve/data" => vec![json!({
            "lv_name": "data",
            "lv_size": (1000u64 << 30).to_string(),
            "data_percent": format!("{}.00", state.used.get("local-lvm").unwrap_or(&1)),
            "metadata_percent": format!("{:.2}", state.metadata_percent),
        })],
        _ => fs::read_dir(node.path("dev/pve"))
            .unwrap()
            .map(|entry| json!({ "lv_name": entry.unwrap().file_name().to_str() }))
            .collect(),
    };
    json!({ "report": [{ "lv": rows }] }).to_string()
}
