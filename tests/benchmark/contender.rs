//! What the benchmark asks of BB Box and of its peers. Each method panics if a call fails.

pub const CORES: u32 = 2;
pub const MEMORY_GIB: u32 = 4;
pub const DISK_GIB: u32 = 32;

pub trait Contender {
    fn acquire(&self, name: &str);

    /// Runs a program in a box as the user `box`, and returns its stdout.
    fn run(&self, name: &str, argv: &[&str]) -> String;

    fn take(&self, name: &str, snapshot: &str);

    /// Returns the name of the undo.
    fn restore(&self, name: &str, snapshot: &str) -> String;

    fn fork(&self, name: &str, snapshot: &str, fork: &str);

    fn delete(&self, name: &str, snapshot: &str);

    fn release(&self, name: &str);

    fn boxes(&self) -> Vec<String>;

    fn snapshots(&self, name: &str) -> Vec<String>;

    fn has_disk_limit(&self, name: &str) -> bool;

    fn shell(&self, name: &str, script: &str) -> String {
        self.run(name, &["bash", "-euo", "pipefail", "-c", script])
    }
}
