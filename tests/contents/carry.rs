use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use bb_box_tests::{Background, Host, Rig, tool, wait_until};

use crate::{disk_of, id_of, names_in, survey};

const IDENTITY: &str = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub";

pub fn an_export_forks_as_its_source_without_its_secrets(rig: &Rig) {
    rig.run(
        "fox",
        r"sudo rm -rf /usr/share/{doc,man,locale,perl} /var/cache/* /var/lib/apt /usr/lib/git-core /usr/lib/*/{perl,gconv}
          mkdir -p w .claude && cd w && echo text >file && ln file hard && ln -s file soft && mkfifo fifo
          echo odd >$'\xff\n'$(printf 'x%.0s' {1..200}) && truncate -s 1T holes && printf mid | dd of=holes bs=1 seek=5G conv=notrunc status=none
          sudo install -o 7 -g 8 -m 6711 file owned
          echo sign-in-$((6*7)) >~/.claude/.credentials.json && ln ~/.claude/.credentials.json ~/other-name",
    );
    let original = rig.take("fox", "work");
    rig.ok(&["snapshot", "export", "fox", "work", "--to", "fox.tar.zst"]);
    let file = rig.scratch("fox.tar.zst");
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    rig.refused(&["snapshot", "export", "fox", "work", "--to", "fox.tar.zst"], 1, "exists");

    let by_tar = rig.scratch("by-tar");
    fs::create_dir(&by_tar).unwrap();
    tool(&format!(
        "tar --zstd --numeric-owner -xpf {} -C {} ./home ./etc",
        file.display(),
        by_tar.display()
    ));
    for private in [
        "etc/machine-id",
        "etc/ssh/ssh_host_ed25519_key",
        "etc/bb-box/identity",
        "home/box/.claude/.credentials.json",
        "home/box/other-name",
    ] {
        assert!(disk_of(&rig.pool(), &original).join(private).exists(), "{private}");
        assert!(!by_tar.join(private).exists(), "{private}");
    }

    let imported = rig.json(&["snapshot", "import", "fox.tar.zst"]);
    let [then, now] = [&original, &imported].map(|side| disk_of(&rig.pool(), side));
    for disk in [&by_tar, &now] {
        assert_eq!(survey(disk, "/home/box/w"), survey(&then, "/home/box/w"));
        let mut middle = [0; 3];
        fs::File::open(disk.join("home/box/w/holes"))
            .unwrap()
            .read_exact_at(&mut middle, 5 << 30)
            .unwrap();
        assert_eq!(&middle, b"mid");
    }
    rig.fork("fox-import", "work", "twin");
    let facts = "sudo stat -c '%n %h %y' w/file w/hard w";
    assert_eq!(rig.run("twin", facts), rig.run("fox", facts));
    let [source, twin] = ["fox", "twin"].map(|name| rig.run(name, IDENTITY));
    assert!(twin.lines().count() == 2 && twin.lines().all(|line| !source.contains(line)));
}

pub fn a_move_goes_on_after_a_cut_or_a_crash(rig: &Rig, far: &Host) {
    let pool = far.pool();
    let r#move = ["snapshot", "move", "fox", "work", "--host", "far"];
    rig.refused(&["snapshot", "move", "fox", "work", "--host", "local"], 2, "another host");
    let kept = rig.json(&["snapshot", "keep", "fox", "work"]);
    let before = survey(&disk_of(&rig.pool(), &kept), "/home/box");

    let cut_after = |bytes, crash: &dyn Fn(), mend: &dyn Fn()| {
        let incoming = || {
            names_in(&pool.join("incoming")).first().map(|name| pool.join("incoming").join(name))
        };
        let moving = Background::start(&mut rig.command(&r#move));
        wait_until("some has arrived", || {
            incoming().is_some_and(|file| file.metadata().is_ok_and(|file| file.len() > bytes))
        });
        crash();
        drop(moving);
        mend();
        ["local", "far"].into_iter().for_each(|host| rig.wait_for_host(host, "online"));
        wait_until("the host has given up", || names_in(&pool.join("scratch")).is_empty());
        assert_eq!(rig.column(&["snapshot", "list", "fox"], "state"), ["ready"]);
        assert!(names_in(&pool.join("snapshots")).is_empty());
        incoming().unwrap()
    };
    // What a power cut could leave. It must not end up in the snapshot.
    let spoiled = cut_after(0, &|| (), &|| ());
    fs::write(&spoiled, vec![0; 1000]).unwrap();
    let (up, mut expected) = (&|| drop(rig.ok(&["up"])), vec![0, 1000, 0]);
    let crashes: [[&dyn Fn(); 2]; 4] = [
        [&|| (), &|| ()],
        [&|| rig.kill("agent"), up],
        [&|| far.kill(), &|| far.start()],
        [&|| rig.kill("controller"), up],
    ];
    for [crash, mend] in crashes {
        let more = expected.last().unwrap() + (1 << 20);
        expected.push(cut_after(more, crash, mend).metadata().unwrap().len());
    }

    let moved = rig.json(&r#move);
    let log = fs::read_to_string(rig.home().join("controller.log")).unwrap();
    let starts: Vec<_> = log
        .lines()
        .filter_map(|line| line.split_once("from byte ")?.1.parse::<u64>().ok())
        .collect();
    assert_eq!(starts, expected);
    assert_eq!((&moved["box"], &moved["keptUntil"]), (&"fox-on-far".into(), &kept["keptUntil"]));
    assert_eq!(survey(&disk_of(&pool, &moved), "/home/box"), before);
    assert!(
        rig.column(&["snapshot", "list", "fox"], "id").is_empty()
            && !disk_of(&rig.pool(), &kept).exists()
    );
    assert!(names_in(&pool.join("incoming")).is_empty());

    let purge = ["down", "--purge", "--yes", "--delete-kept"];
    rig.refused(&purge, 1, "the snapshot \"work\" of fox-on-far on far");
    assert_eq!(rig.fork("fox-on-far", id_of(&moved), "afar")["host"], "far");
    rig.refused(&purge, 1, "afar on far");
    assert_eq!(rig.run("afar", "cat w/hard"), "text");
    assert_ne!(rig.run("afar", IDENTITY), rig.run("fox", IDENTITY));
}
