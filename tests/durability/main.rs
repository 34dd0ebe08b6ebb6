//! Nothing that was acknowledged is lost: not when a daemon is killed, and not when a disk fills.

mod contents;
mod full_disks;
mod kills;
mod leaks;
mod pool_file;
mod small_disk;

#[track_caller]
fn text(value: &serde_json::Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}
