//! One controller, one agent and its host, on a runtime whose clock jumps to the next timer.

use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bb_box_backends::Backend;
use bb_box_controller::{Controller, Surroundings};
use bb_box_host_agent::{Agent, Journal};
use bb_box_protocol::host::home::Home;
use bb_box_protocol::model::RestoreMethod;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rusqlite::{Connection, Params};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::backend::Simulated;
use crate::faults::{Fault, Faults, LONGEST_DELAY_MILLIS, Point};
use crate::machine::Machine;
use crate::model::Model;
use crate::network;
use crate::process::{Folder, Process, unless};

/// A run that needs more simulated time than this hangs.
const DEADLINE: Duration = Duration::from_hours(48);
const JOURNAL: &str = "journal.db";

pub struct World {
    pub machine: Mutex<Machine>,
    pub model: Mutex<Model>,
    pub faults: Mutex<Faults>,
    pub controller: Mutex<Option<Arc<Process<Arc<Controller>>>>>,
    pub agent: Mutex<Option<Arc<Process<Agent>>>>,
    /// Cancelling it breaks the present link.
    pub link: Mutex<CancellationToken>,
    /// The faults that have struck.
    pub struck: Mutex<Vec<(Option<Point>, Fault)>>,
    rng: Mutex<StdRng>,
    trace: Mutex<Vec<String>>,
    controller_home: Mutex<Folder>,
    agent_home: Mutex<Folder>,
    /// The test's own connection to the running controller's database.
    records: Mutex<Option<Connection>>,
    /// Killed processes may still write in these.
    old_homes: Mutex<Vec<Folder>>,
    began: (Timestamp, Instant),
}

/// All that outlives the processes. Any number of runs can begin from it.
pub struct Saved {
    machine: Machine,
    model: Model,
    controller_home: Folder,
    agent_home: Folder,
    time: Timestamp,
}

impl Saved {
    pub fn empty(method: RestoreMethod) -> Self {
        Self {
            machine: Machine::new(method),
            model: Model::default(),
            controller_home: Folder::new(),
            agent_home: Folder::new(),
            time: "2026-10-29T08:00:00Z".parse().unwrap(),
        }
    }

    /// Plays a story from here. The same seed gives the same run. If it fails, its trace is printed,
    /// and the panic names it by `title`.
    pub fn run<T>(&self, seed: u64, title: &str, story: impl AsyncFnOnce(&Arc<World>) -> T) -> T {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.unwrap();
        let world = runtime.block_on(async { World::start(self, seed) });
        let told = async { timeout(DEADLINE, story(&world)).await.expect("the run hangs") };
        let result = catch_unwind(AssertUnwindSafe(|| runtime.block_on(told)));
        // Both point back at the world, through the link and the backend.
        world.controller.lock().take();
        world.agent.lock().take();
        result.unwrap_or_else(|panic| {
            println!("{}", world.trace().join("\n"));
            let why = panic.downcast_ref::<String>().map(String::as_str);
            panic!("{title}: {}", why.or(panic.downcast_ref::<&str>().copied()).unwrap_or("?"))
        })
    }
}

impl World {
    fn start(saved: &Saved, seed: u64) -> Arc<Self> {
        let world = Arc::new(Self {
            machine: Mutex::new(saved.machine.clone()),
            model: Mutex::new(saved.model.clone()),
            faults: Mutex::default(),
            controller: Mutex::default(),
            agent: Mutex::default(),
            link: Mutex::default(),
            struck: Mutex::default(),
            rng: Mutex::new(StdRng::seed_from_u64(seed)),
            trace: Mutex::default(),
            controller_home: Mutex::new(saved.controller_home.copy()),
            agent_home: Mutex::new(saved.agent_home.copy()),
            records: Mutex::default(),
            old_homes: Mutex::default(),
            began: (saved.time, Instant::now()),
        });
        tokio::spawn(Arc::clone(&world).keep_controller_up());
        tokio::spawn(Arc::clone(&world).keep_agent_up());
        world
    }

    pub fn save(&self) -> Saved {
        Saved {
            machine: self.machine.lock().clone(),
            model: self.model.lock().clone(),
            controller_home: self.controller_home.lock().copy(),
            agent_home: self.agent_home.lock().copy(),
            time: self.now(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.began.0 + self.began.1.elapsed()
    }

    pub fn note(&self, text: impl Display) {
        self.trace.lock().push(format!("{:9.3} {text}", self.began.1.elapsed().as_secs_f64()));
    }

    pub fn trace(&self) -> Vec<String> {
        self.trace.lock().clone()
    }

    pub fn random<T>(&self, draw: impl FnOnce(&mut StdRng) -> T) -> T {
        draw(&mut self.rng.lock())
    }

    /// Sleeps for a random time, as likely to be short as long on a scale of powers.
    pub async fn pause(&self, millis: Range<u32>) {
        let powers = f64::from(millis.start).ln()..f64::from(millis.end).ln();
        let millis = self.random(|rng| rng.random_range(powers)).exp();
        sleep(Duration::from_millis(millis as u64)).await;
    }

    /// Waits for a condition. The run's deadline ends a wait in vain.
    pub async fn until<T>(&self, mut condition: impl AsyncFnMut() -> Option<T>) -> T {
        let mut pause = Duration::from_millis(50);
        loop {
            if let Some(found) = condition().await {
                return found;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(20));
        }
    }

    /// Lets a fault strike here. The caller acts on those that only it can: fail, lose and repeat.
    pub async fn pass(&self, point: Point) -> Option<Fault> {
        let fault = self.random(|rng| self.faults.lock().at(&point, rng))?;
        self.strike(Some(point), fault);
        if fault == Fault::Delay {
            self.pause(2_000..LONGEST_DELAY_MILLIS).await;
        }
        // If the caller was killed, it ends here.
        tokio::task::yield_now().await;
        Some(fault)
    }

    pub fn strike(&self, point: Option<Point>, fault: Fault) {
        self.note(format_args!("FAULT {fault:?} at {point:?}"));
        self.struck.lock().push((point, fault));
        match fault {
            Fault::CutLink => self.link.lock().cancel(),
            Fault::CrashAgent => self.kill(&self.agent, &self.agent_home),
            Fault::CrashController => self.kill(&self.controller, &self.controller_home),
            Fault::RebootHost => {
                self.kill(&self.agent, &self.agent_home);
                self.machine.lock().lose_power(|_| true);
            }
            Fault::LoseDatabase => {
                self.kill(&self.controller, &self.controller_home);
                self.controller_home.lock().remove_files("snapshots.db");
                self.machine.lock().history.databases_lost += 1;
            }
            Fault::Fail | Fault::Lose | Fault::Repeat | Fault::Delay => {}
        }
    }

    fn kill<T>(&self, process: &Mutex<Option<Arc<Process<T>>>>, home: &Mutex<Folder>) {
        let Some(process) = process.lock().take() else { return };
        process.killed.cancel();
        self.link.lock().cancel();
        let mut home = home.lock();
        let copy = home.copy();
        self.old_homes.lock().push(std::mem::replace(&mut home, copy));
    }

    async fn keep_controller_up(self: Arc<Self>) {
        loop {
            let (time, instant) = self.began;
            let surroundings = Surroundings {
                clock: Box::new(move || {
                    (time + instant.elapsed()).to_zoned_datetime(TimeZone::UTC)
                }),
                rng: self.random(StdRng::from_rng),
            };
            let home = Home::at(self.controller_home.lock().path()).unwrap();
            let install = "inaaaaaaaaaaaa".parse().unwrap();
            let program = Controller::open(home.path(), install, surroundings).unwrap();
            *self.records.lock() = Some(Connection::open(home.database()).unwrap());
            let killed = CancellationToken::new();
            *self.controller.lock() = Some(Arc::new(Process { program, killed: killed.clone() }));
            self.note("the controller starts");
            killed.cancelled().await;
            self.pause(20..60_000).await;
        }
    }

    async fn keep_agent_up(self: Arc<Self>) {
        loop {
            let killed = CancellationToken::new();
            let backend: Arc<dyn Backend> = Arc::new(Simulated::new(&self, killed.clone()));
            let journal = Journal::open(&self.agent_home.lock().path().join(JOURNAL)).unwrap();
            let program = Agent::new(journal, [("simulated".parse().unwrap(), backend)].into());
            let agent = Arc::new(Process { program: program.unwrap(), killed });
            *self.agent.lock() = Some(Arc::clone(&agent));
            self.note("the agent starts");
            while !agent.killed.is_cancelled() {
                network::connect(&self, &agent).await;
                unless(&agent.killed, self.pause(20..2_000)).await;
            }
            self.pause(20..60_000).await;
        }
    }

    /// Counts rows in the controller's database, or gives `None` while it is down.
    pub fn count_records(&self, rows: &str, params: impl Params) -> Option<u32> {
        self.controller.lock().as_ref()?;
        Some(count(self.records.lock().as_ref()?, rows, params))
    }

    pub fn count_journal_entries(&self) -> u32 {
        let journal = Connection::open(self.agent_home.lock().path().join(JOURNAL)).unwrap();
        count(&journal, "commands", [])
    }
}

fn count(database: &Connection, rows: &str, params: impl Params) -> u32 {
    let mut statement = database.prepare_cached(&format!("SELECT count(*) FROM {rows}")).unwrap();
    statement.query_row(params, |row| row.get(0)).unwrap()
}
