//! `copy` and `run` with much to carry, beside LXD's `file push`, `file pull` and `exec`.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use bb_box_tests::{Call, Rig};

use crate::contender::Contender;
use crate::daemons::{DAEMONS, megabytes};
use crate::figures::{Spread, timed, verdict};
use crate::lxd::Lxd;

const MAKE_INPUTS: &str = "head -c 1000000000 /dev/urandom >large
for n in {1..100}; do mkdir -p many/$n; head -c 1000000 /dev/urandom | split -b 2000 -a 3 - many/$n/; done
mkdir some; cp -r many/{1..10} some";
const DIGEST: &str = "find \"$0\" -type f -print0 | sort -z | xargs -0 cat | cksum";

/// Paths in a box are names in the user's home.
trait Carrier: Contender {
    fn push(&self, name: &str, from: &str) -> Command;
    fn pull(&self, name: &str, what: &str, into: &str) -> Command;
    fn exec(&self, name: &str, argv: &[&str]) -> Command;
}

impl Carrier for Rig {
    fn push(&self, name: &str, from: &str) -> Command {
        self.command(&["copy", from, &format!("{name}:")])
    }

    fn pull(&self, name: &str, what: &str, into: &str) -> Command {
        self.command(&["copy", &format!("{name}:{what}"), into])
    }

    fn exec(&self, name: &str, argv: &[&str]) -> Command {
        self.command(&[&["run", name, "--"], argv].concat())
    }
}

impl Carrier for Lxd {
    fn push(&self, name: &str, from: &str) -> Command {
        self.client(&["file", "push", "--quiet", "--recursive", from, &format!("{name}/home/box/")])
    }

    fn pull(&self, name: &str, what: &str, into: &str) -> Command {
        let from = format!("{name}/home/box/{what}");
        self.client(&["file", "pull", "--quiet", "--recursive", &from, into])
    }

    fn exec(&self, name: &str, argv: &[&str]) -> Command {
        self.client(&[&["exec", name, "--"], argv].concat())
    }
}

pub fn compare(name: &str, rounds: usize) {
    let (rig, lxd) = (Rig::up(), Lxd::start(name));
    let carriers: [&dyn Carrier; 2] = [&rig, &lxd];
    let here = |folder: &str, words: &[&str]| {
        Call::ok(Command::new("bash").arg("-c").args(words).current_dir(rig.scratch(folder)))
    };
    here("", &[MAKE_INPUTS]);
    carriers.iter().for_each(|carrier| carrier.acquire(name));

    println!("| Job | BB Box | LXD | Times faster | At least as fast |\n|---|--:|--:|--:|---|");
    let row = |title: &str, rounds: usize, sides: usize, job: &dyn Fn(&dyn Carrier) -> Duration| {
        eprintln!("{title}");
        let mut times = vec![Vec::new(); sides];
        for side in (0..sides).cycle().take(rounds * sides) {
            times[side].push(job(carriers[side]));
        }
        let ours = Spread::of(&times[0]);
        let theirs = times.get(1).map(|times| Spread::of(times)).map(|theirs| {
            let ratio = theirs.median / ours.median;
            format!("{theirs} | {ratio:.1}x | {}", verdict(ratio >= 1.0))
        });
        println!("| {title} | {ours} | {} |", theirs.as_deref().unwrap_or("| |"));
    };
    let time = |mut command: Command| {
        rustix::fs::sync();
        timed(|| assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{command:?}"))
    };
    // LXD needs minutes for the 50,000.
    let inputs = [
        ("large", "1 GB file", rounds, 2),
        ("some", "5,000 files", 1, 2),
        ("many", "50,000 files", 1, 1),
    ];
    for (what, title, rounds, sides) in inputs {
        let digest = here("", &[DIGEST, what]);
        row(&format!("copy in, {title}"), rounds, sides, &|carrier| {
            carrier.shell(name, &format!("sudo rm -rf {what}"));
            let took = time(carrier.push(name, rig.scratch(what).to_str().unwrap()));
            assert_eq!(carrier.run(name, &["sudo", "bash", "-c", DIGEST, what]), digest);
            took
        });
        row(&format!("copy out, {title}"), rounds, sides, &|carrier| {
            fs::create_dir(rig.scratch("out")).unwrap();
            let took = time(carrier.pull(name, what, rig.scratch("out").to_str().unwrap()));
            assert_eq!(here("out", &[DIGEST, what]), digest);
            fs::remove_dir_all(rig.scratch("out")).unwrap();
            took
        });
    }
    row("run, 1 GB of output", rounds, 2, &|carrier| {
        let mut cat = carrier.exec(name, &["cat", "/home/box/large"]);
        timed(|| {
            let mut cat = cat.stdout(Stdio::piped()).spawn().unwrap();
            let count = Call::ok(Command::new("wc").arg("-c").stdin(cat.stdout.take().unwrap()));
            assert!(cat.wait().unwrap().success() && count == "1000000000");
        })
    });
    row("run, 1 GB of input", rounds, 2, &|carrier| {
        let mut counting = carrier.exec(name, &["bash", "-c", "(($(wc -c) == 1000000000))"]);
        counting.stdin(fs::File::open(rig.scratch("large")).unwrap());
        time(counting)
    });

    let peak_of = |arguments: &[&str]| {
        let mut command = rig.command_through(&["time", "--format=%M"], arguments);
        let kib = command.stdout(Stdio::null()).output().unwrap().stderr;
        String::from_utf8(kib).unwrap().trim().parse::<f64>().unwrap() * 1024.0 / 1e6
    };
    let cli =
        peak_of(&["copy", "large", &format!("{name}:")]).max(peak_of(&["run", name, "cat large"]));
    let [controller, agent] = DAEMONS.map(|daemon| megabytes(&rig, daemon, "VmHWM"));
    println!(
        "\nThe most memory: {cli:.0} MB in the CLI, {controller:.0} MB in the controller, {agent:.0} MB in the agent."
    );
}
