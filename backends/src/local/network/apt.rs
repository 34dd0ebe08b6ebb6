//! Where the host's own apt gets its packages.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::Mutex;
use url::Url;
use walkdir::{DirEntry, WalkDir};

use crate::program;

/// Each of apt's settings files, and when it was written.
type Settings = Vec<(PathBuf, SystemTime)>;

/// Asking apt each minute would be most of what an idle agent does.
static LAST_ANSWER: Mutex<Option<(Settings, BTreeSet<String>)>> = Mutex::new(None);

/// A host without apt has none.
pub fn proxies_and_mirrors() -> BTreeSet<String> {
    let dated = |file: DirEntry| Some((file.path().into(), file.metadata().ok()?.modified().ok()?));
    let files = WalkDir::new("/etc/apt").follow_links(true).into_iter().flatten();
    let (settings, mut last) = (files.filter_map(dated).collect(), LAST_ANSWER.lock());
    if last.as_ref().is_none_or(|(then, _)| *then != settings) {
        *last = ask().map(|answer| (settings, answer));
    }
    last.as_ref().map(|(_, answer)| answer.clone()).unwrap_or_default()
}

fn ask() -> Option<BTreeSet<String>> {
    let proxies = program::run(
        "apt-config",
        &[&"dump", &"--format=%v%n", &"Acquire::http::Proxy", &"Acquire::https::Proxy"],
    );
    // This fetches nothing, and unlike `indextargets` reads no package list, which can take seconds.
    let downloads = program::run("apt-get", &[&"--print-uris", &"update"]).unwrap_or_default();
    let urls = downloads.lines().filter_map(|line| Url::parse(line.split('\'').nth(1)?).ok());
    let mirrors = urls
        .filter(|url| url.scheme().starts_with("http"))
        .map(|it| it.origin().ascii_serialization());
    Some(proxies.ok()?.lines().map(str::to_owned).chain(mirrors).collect())
}
