//! What the figures were measured on.

use std::fs;

/// A value from a file of `key: value` lines, as /proc has.
pub fn field(path: &str, key: &str) -> String {
    let text = fs::read_to_string(path).unwrap();
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|(k, _)| k.trim() == key);
    found.map_or("unknown", |(_, value)| value.trim()).to_owned()
}

pub fn megabytes(path: &str, key: &str) -> f64 {
    field(path, key).trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn describe() -> String {
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let is_unified = fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap();
    format!(
        "{} cores ({}), {} GiB of memory, Linux {}, cgroup v{}",
        std::thread::available_parallelism().unwrap(),
        field("/proc/cpuinfo", "model name"),
        (megabytes("/proc/meminfo", "MemTotal") * 1e6 / f64::from(1 << 30)).ceil(),
        kernel.trim().split('-').next().unwrap(),
        if is_unified { 2 } else { 1 },
    )
}
