//! What the figures were measured on.

use std::fs;

/// A value from a file of `key: value` lines, as /proc has.
pub fn field(path: &str, key: &str) -> String {
    let text = fs::read_to_string(path).unwrap();
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|(k, _)| k.trim() == key);
    found.map_or("unknown", |(_, value)| value.trim()).to_owned()
}

pub fn describe() -> String {
    let memory_kib: u64 =
        field("/proc/meminfo", "MemTotal").trim_end_matches(" kB").parse().unwrap();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let is_unified = fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap();
    format!(
        "{} cores ({}), {} GiB of memory, Linux {}, cgroup v{}",
        std::thread::available_parallelism().unwrap(),
        field("/proc/cpuinfo", "model name"),
        memory_kib.div_ceil(1 << 20),
        kernel.trim().split('-').next().unwrap(),
        if is_unified { 2 } else { 1 },
    )
}
