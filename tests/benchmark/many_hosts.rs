//! One controller with 200 real agents on the real link, whose backends are simulated.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bb_box_backends::{Backend, local};
use bb_box_host_agent::{Agent, Journal};
use bb_box_protocol::api::{AcquireRequest, Call as _, Check, ClientFile, OperationRequest};
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::stored;
use bb_box_tests::{Call, Rig, enter_own_network, program};

use crate::daemons::megabytes;
use crate::figures::{Spread, timed, verdict};
use crate::still_backend::Still;

const HOSTS: usize = 200;
const BOXES_A_HOST: u8 = 50;
const SNAPSHOTS_A_BOX: usize = 10;

pub fn measure(rounds: usize) {
    enter_own_network();
    let rig = Rig::unstarted();
    rig.ok(&["up", "--no-local"]);
    // Its threads begin in this thread's network.
    let agents = tokio::runtime::Runtime::new().unwrap();
    eprintln!("Joining {HOSTS} hosts");
    for number in 0..HOSTS {
        let (agent, home) = join(&rig, &format!("host-{number}"));
        agents.spawn(async move { agent.serve(&home, std::future::pending()).await.unwrap() });
    }
    until_all_are_online(&rig);
    rig.ok(&["sweep"]);

    println!("| Measure | Result | Target |\n|---|--:|---|");
    let row = |title: &str, time: Spread, most_ms: f64| {
        println!("| {title} | {time} | under {most_ms} ms, {} |", verdict(time.median < most_ms));
    };
    let list = ["snapshot", "list", "host-77-7", "--thread", "host-77-7"];
    assert_eq!(rig.column(&list, "name").len(), SNAPSHOTS_A_BOX);
    row("A box's `snapshot list`", Spread::of_runs(rounds, || rig.ok(&list)), 20.0);
    let boxes = ["list", "--thread", "host-77-7"];
    row("A thread's `list`", Spread::of_runs(rounds, || rig.ok(&boxes)), 20.0);
    row("`sweep`", Spread::of_runs(3, || rig.ok(&["sweep"])), 10_000.0);
    row("`doctor`", Spread::of_runs(3, || rig.ok(&["doctor"])), 2_000.0);
    let fork = ["snapshot", "fork", "host-77-7", "step 3", "--thread", "host-77-7", "--check"];
    let ClientFile { url, credential } =
        stored::load(&Home::at(rig.home()).unwrap().client_file()).unwrap().unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let acquire = || {
        let call = Check { request: OperationRequest::Acquire(AcquireRequest::default()) };
        let request = client.post(format!("{url}{}", Check::PATH)).bearer_auth(&credential);
        agents.block_on(async { request.json(&call).send().await?.error_for_status() }).unwrap()
    };
    println!("| The plan of a fork | {} | |", Spread::of_runs(rounds, || rig.ok(&fork)));
    println!(
        "| The plan of an acquire, which asks every host | {} | |",
        Spread::of_runs(rounds, acquire)
    );
    let peak = megabytes(&rig, "controller", "VmHWM");
    let tree = ["snapshot", "tree", "host-77-7", "--thread", "host-77-7"];
    println!("| A box's `snapshot tree` | {} | |", Spread::of_runs(rounds, || rig.ok(&tree)));
    let with_page = megabytes(&rig, "controller", "VmRSS");

    let restart = |_| {
        rig.kill("controller");
        let took = timed(|| {
            rig.ok(&["up"]);
            until_all_are_online(&rig);
        });
        rig.ok(&["sweep"]);
        took
    };
    row("Every agent back after `kill -9`", Spread::of(&[0; 3].map(restart)), 10_000.0);
    let peak = peak.max(megabytes(&rig, "controller", "VmHWM"));
    println!(
        "| The controller's most memory | {peak:.0} MB | under 300 MB, {} |",
        verdict(peak < 300.0)
    );

    println!(
        "| Its memory once the page or `snapshot tree` has been used | {with_page:.0} MB | under 300 MB, {} |",
        verdict(with_page < 300.0)
    );

    let records = rusqlite::Connection::open(rig.home().join("snapshots.db")).unwrap();
    let count = records.query_row("SELECT count(*) FROM snapshots", [], |row| row.get::<_, u32>(0));
    assert_eq!(count.unwrap() as usize, HOSTS * usize::from(BOXES_A_HOST) * SNAPSHOTS_A_BOX);
    agents.shutdown_background();
    // Or the purge would ask these hosts to delete what they hold.
    for number in 0..HOSTS {
        rig.ok(&["host", "remove", &format!("host-{number}"), "--force"]);
    }
}

fn join(rig: &Rig, name: &str) -> (Agent, Home) {
    let home = Home::at(&rig.scratch(name)).unwrap();
    let mut join = std::process::Command::new(program("bb-box-agent"));
    join.args(["join", &rig.token_for(name, &[]), "--no-local", "--home"]).arg(home.path());
    Call::ok(&mut join);
    let install = rig.install_id().parse().unwrap();
    let backend: Arc<dyn Backend> =
        Arc::new(Still::new(&install, name, BOXES_A_HOST, SNAPSHOTS_A_BOX));
    let journal = Journal::open(&home.agent().join("journal.db")).unwrap();
    (Agent::new(journal, [(local::BACKEND_ID.parse().unwrap(), backend)].into()).unwrap(), home)
}

fn until_all_are_online(rig: &Rig) {
    let began = Instant::now();
    while rig.column(&["host", "list"], "state").iter().any(|state| state != "online") {
        assert!(began.elapsed() < Duration::from_secs(120), "some agents stay away");
        std::thread::sleep(Duration::from_millis(200));
    }
}
