use bb_box_tests::Rig;

use crate::contender::{CORES, Contender, DISK_GIB, MEMORY_GIB};

impl Contender for Rig {
    fn acquire(&self, name: &str) {
        self.ok(&[
            "acquire",
            &format!("--name={name}"),
            &format!("--cores={CORES}"),
            &format!("--memory-gib={MEMORY_GIB}"),
            &format!("--disk-gib={DISK_GIB}"),
        ]);
    }

    fn run(&self, name: &str, argv: &[&str]) -> String {
        self.ok(&[&["run", name, "--"], argv].concat())
    }

    fn take(&self, name: &str, snapshot: &str) {
        let taken = Rig::take(self, name, snapshot);
        assert!(taken["unflushed"].is_null(), "the take skipped its flush: {taken}");
    }

    fn restore(&self, name: &str, snapshot: &str) -> String {
        Rig::restore(self, name, snapshot)["undo"]["name"].as_str().unwrap().to_owned()
    }

    fn fork(&self, name: &str, snapshot: &str, fork: &str) {
        Rig::fork(self, name, snapshot, fork);
    }

    fn delete(&self, name: &str, snapshot: &str) {
        self.ok(&["snapshot", "delete", name, snapshot]);
    }

    fn release(&self, name: &str) {
        self.ok(&["release", name]);
    }

    fn boxes(&self) -> Vec<String> {
        self.column(&["list"], "name")
    }

    fn snapshots(&self, name: &str) -> Vec<String> {
        self.column(&["snapshot", "list", name], "name")
    }

    fn has_disk_limit(&self, name: &str) -> bool {
        let status = self.json(&["status", name]);
        status["noDiskLimit"].is_null() && status["size"]["diskGib"] == DISK_GIB
    }
}
