//! `diskutil` and `hdiutil`. Every macOS disk, the Mac's own too, has three containers with the same
//! names and UUIDs. A mount unpacks the disk's Data volume, and an unmount packs it again.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bb_box_tests::Call;

use crate::{disk, fail, is_on, mac, reach};

/// The Mac's own disk is number 0, and its containers follow it, as those of an image do.
const STARTUP_CONTAINER: &str = "disk2";

fn file(number: u32, what: &str) -> PathBuf {
    mac().join(format!("attached/{number}.{what}"))
}

fn attached() -> impl Iterator<Item = (u32, String)> {
    (1..20)
        .map(|place| place * 4)
        .filter_map(|number| Some((number, fs::read_to_string(file(number, "image")).ok()?)))
}

fn text(key: &str, value: impl std::fmt::Display) -> String {
    format!("<key>{key}</key><string>{value}</string>")
}

fn list(key: &str, dicts: impl IntoIterator<Item = String>) -> String {
    let dicts: String = dicts.into_iter().map(|dict| format!("<dict>{dict}</dict>")).collect();
    format!("<key>{key}</key><array>{dicts}</array>")
}

fn print(dict: &str) {
    println!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>{dict}</dict></plist>"
    );
}

fn entities(number: u32, prefix: &str) -> String {
    let hints = ["Apple_APFS_ISC", "Apple_APFS", "Apple_APFS_Recovery"];
    let parts = (1..).zip(hints).flat_map(|(part, hint)| {
        [
            (format!("disk{number}s{part}"), hint),
            (format!("disk{}", number + part), "Apple_APFS_Container"),
        ]
    });
    let all = [(format!("disk{number}"), "GUID_partition_scheme")].into_iter().chain(parts);
    list(
        "system-entities",
        all.map(|(device, hint)| {
            text("dev-entry", format!("{prefix}{device}")) + &text("content-hint", hint)
        }),
    )
}

fn containers(number: u32) -> impl Iterator<Item = String> {
    let roles: [&[&str]; 3] =
        [&["Preboot", "xART"], &["System", "Preboot", "Recovery", "VM", "Data"], &["Recovery"]];
    (1..).zip(roles).map(move |(part, roles)| {
        let is_confused = is_on("confuse-containers") && number > 0 && part == 2;
        let name = if is_confused { STARTUP_CONTAINER.to_owned() } else { format!("disk{}", number + part) };
        let volume = |(place, role): (u32, &&str)| {
            let locked = is_on("filevault") && number > 0 && *role == "Data";
            text("DeviceIdentifier", format!("{name}s{place}"))
                + &text("Name", role)
                + &text("APFSVolumeUUID", format!("{part}-{place}"))
                + &format!("<key>Roles</key><array><string>{role}</string></array><key>Locked</key><{locked}/>")
        };
        text("ContainerReference", &name)
            + &text("APFSContainerUUID", part)
            + &list("PhysicalStores", [text("DeviceIdentifier", format!("disk{number}s{part}"))])
            + &list("Volumes", (1..).zip(roles).map(volume))
    })
}

/// The attached image that a device belongs to. Anything else is the Mac's own, or nothing.
fn image_of(device: &str, spell: fn(u32) -> String) -> (u32, String) {
    attached().find(|(number, _)| spell(*number) == device).unwrap_or_else(|| {
        fs::write(mac().join("harm"), device).unwrap();
        fail(1, &format!("{device} is not an attached image's"))
    })
}

fn data_volume(number: u32) -> String {
    format!("disk{}s5", number + 2)
}

/// Copies a folder's content, and leaves the folder empty.
fn move_content(from: &Path, to: &Path) {
    Call::ok(Command::new("cp").arg("--archive").arg(from.join(".")).arg(to));
    fs::remove_dir_all(from).and_then(|()| fs::create_dir(from)).unwrap();
}

fn unmount(number: u32, image: &str) {
    let Ok(point) = fs::read_to_string(file(number, "point")) else { return };
    move_content(Path::new(&point), &file(number, "rest").join(disk::DATA));
    disk::pack(&file(number, "rest"), Path::new(image));
    fs::remove_dir_all(file(number, "rest")).unwrap();
    fs::remove_file(file(number, "point")).unwrap();
}

pub fn main(program: &str, arguments: &[&str]) {
    match (program, arguments) {
        ("diskutil", ["image", "attach", ..]) if is_on("no-attach") => {
            fail(1, "diskutil: did not recognize verb \"attach\"")
        }
        ("diskutil", ["image", "attach", "--help"]) => {
            println!("USAGE: diskutil image attach [--plist] [--noMount] <image-url>")
        }
        ("diskutil", ["image", "attach", "--noMount", "--plist", image]) => {
            let number = (1..)
                .map(|place| place * 4)
                .find(|number| fs::File::create_new(file(*number, "image")).is_ok())
                .unwrap();
            fs::write(file(number, "image"), image).unwrap();
            reach("attached");
            print(&entities(number, ""));
        }
        ("diskutil", ["image", "info", "--plist", _]) => print(&format!(
            "<key>Size Info</key><dict><key>Total Bytes</key><integer>{}</integer></dict>",
            crate::tart::ASIF_BYTES
        )),
        ("diskutil", ["apfs", "list", "-plist"]) => {
            let disks = [0].into_iter().chain(attached().map(|(number, _)| number));
            print(&list("Containers", disks.flat_map(containers)));
        }
        ("diskutil", ["info", "-plist", "/"]) => {
            print(&text("APFSContainerReference", STARTUP_CONTAINER))
        }
        ("diskutil", ["mount", ..]) if is_on("fail-mount") => fail(1, "Volume failed to mount"),
        ("diskutil", ["mount", "nobrowse", "-mountPoint", point, device]) => {
            let (number, image) = image_of(device, data_volume);
            disk::unpack(Path::new(&image), &file(number, "rest"));
            move_content(&file(number, "rest").join(disk::DATA), Path::new(point));
            fs::write(file(number, "point"), point).unwrap();
            reach("mounted");
        }
        ("diskutil", ["unmount", device]) => {
            let (number, image) = image_of(device, data_volume);
            unmount(number, &image);
            reach("unmounted");
        }
        ("diskutil", ["eject", _]) if is_on("disk-in-use") => {
            fail(1, "Unmount was dissented by PID 321 (mds)")
        }
        ("diskutil", ["eject", device]) | ("hdiutil", ["detach", "-force", device]) => {
            let (number, image) = image_of(device, |number| format!("disk{number}"));
            unmount(number, &image);
            fs::remove_file(file(number, "image")).unwrap();
        }
        ("hdiutil", ["info", "-plist"]) => print(&list(
            "images",
            attached()
                .map(|(number, image)| text("image-path", image) + &entities(number, "/dev/")),
        )),
        _ => fail(1, &format!("the stand-in does not know {program} {arguments:?}")),
    }
}
