//! The `boat` backend and paid snapshots through the CLI, on a stand-in for boat.dev. The commands
//! that add and change a backend are tested here too.

mod boxes;
mod conformance;
mod costs;
mod failures;
mod settings;
mod stand_in;

use std::ops::Deref;

use bb_box_tests::{Call, Rig, enter_own_network};

use self::stand_in::{Boat, KEY};

/// An install with no `local` backend, and its boat.dev.
struct Cloud {
    /// First, so that its purge still finds the stand-in.
    rig: Rig,
    boat: Boat,
}

impl Cloud {
    fn without_backend() -> Self {
        enter_own_network();
        let (boat, rig) = (Boat::start(), Rig::unstarted());
        rig.ok(&["up", "--no-local"]);
        Self { rig, boat }
    }

    fn up() -> Self {
        let cloud = Self::without_backend();
        let added = cloud.add(&["--secret", "api-key=BOAT_KEY"]);
        assert_eq!(added.status, 0, "{added:#?}");
        cloud
    }

    fn add(&self, flags: &[&str]) -> Call {
        let url = format!("--field=url={}", self.boat.url);
        let trust = format!("--field-file=ca-certificate={}", self.boat.certificate.display());
        let words = [&["backend", "add", "boat", &url, &trust], flags].concat();
        Call::of(self.rig.command(&words).env("BOAT_KEY", KEY))
    }

    /// Returns its ID.
    fn new_box(&self, name: &str) -> String {
        self.acquire(name)["id"].as_str().unwrap().to_owned()
    }

    /// How many sandboxes and saved snapshots the account has.
    fn holds(&self) -> (usize, usize) {
        let world = self.boat.world();
        (world.account.sandboxes.len(), world.account.saved.len())
    }

    /// One field of the box's only sandbox.
    #[track_caller]
    fn shown(&self, id: &str, field: &str) -> serde_json::Value {
        let mut world = self.boat.world();
        let [only] = &world.account.of(id)[..] else { panic!("{id} has not exactly one sandbox") };
        only.shown[field].clone()
    }

    #[track_caller]
    fn assert_doctor_says(&self, words: &str) {
        let doctor = self.call(&["doctor"]).stdout;
        assert!(doctor.contains(words), "{doctor}");
    }
}

impl Deref for Cloud {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}
