//! Docker's Engine API, called bare from this process.

use std::cell::RefCell;
use std::collections::BTreeMap;

use bb_box_tests::DockerDaemon;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::{ContainerConfig, ContainerCreateBody, ExecConfig, HostConfig};
use bollard::query_parameters::{
    CommitContainerOptions, RemoveContainerOptions, RemoveImageOptions,
};
use futures_util::TryStreamExt;
use tokio::runtime::Runtime;

use crate::contender::{CORES, Contender, MEMORY_GIB};

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Calls {
    /// With an exec wherever an identity must be read, and a flush wherever data must last.
    Needed,
    Least,
}

pub struct Engine<'a> {
    daemon: &'a DockerDaemon,
    api: bollard::Docker,
    runtime: Runtime,
    /// Also names its network and its images' repository.
    calls: Calls,
    /// By box name.
    containers: RefCell<BTreeMap<String, String>>,
}

impl<'a> Engine<'a> {
    pub fn new(daemon: &'a DockerDaemon, calls: Calls) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let api =
            bollard::Docker::connect_with_unix(&daemon.host(), 600, bollard::API_DEFAULT_VERSION);
        let api = runtime.block_on(api.unwrap().negotiate_version()).unwrap();
        daemon.ok(&["network", "create", &calls.to_string()]);
        Self { daemon, api, runtime, calls, containers: RefCell::default() }
    }

    fn call<T>(&self, call: impl Future<Output = Result<T, bollard::errors::Error>>) -> T {
        self.runtime.block_on(call).unwrap()
    }

    fn container(&self, name: &str) -> String {
        self.containers.borrow()[name].clone()
    }

    fn image(&self, snapshot: &str) -> String {
        format!("{}:{snapshot}", self.calls)
    }

    fn read_identity(&self, name: &str) {
        if self.calls == Calls::Needed {
            self.run(name, &["true"]);
        }
    }

    fn flush(&self) {
        if self.calls == Calls::Needed {
            rustix::fs::syncfs(std::fs::File::open(self.daemon.data_folder()).unwrap()).unwrap();
        }
    }

    fn launch(&self, name: &str, image: &str) {
        let memory = Some(i64::from(MEMORY_GIB) << 30);
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            hostname: Some(name.to_owned()),
            entrypoint: Some(vec!["sleep".to_owned(), "infinity".to_owned()]),
            host_config: Some(HostConfig {
                nano_cpus: Some(i64::from(CORES) * 1_000_000_000),
                memory,
                memory_swap: memory,
                network_mode: Some(self.calls.to_string()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let id = self.call(self.api.create_container(None, body)).id;
        self.flush();
        self.call(self.api.start_container(&id, None));
        self.containers.borrow_mut().insert(name.to_owned(), id);
        self.read_identity(name);
    }

    fn commit(&self, name: &str, snapshot: &str) {
        let options = CommitContainerOptions {
            container: Some(self.container(name)),
            repo: Some(self.calls.to_string()),
            tag: Some(snapshot.to_owned()),
            pause: true,
            ..Default::default()
        };
        self.call(self.api.commit_container(options, ContainerConfig::default()));
        self.flush();
    }

    fn remove(&self, container: &str) {
        let options = RemoveContainerOptions { force: true, ..Default::default() };
        self.call(self.api.remove_container(container, Some(options)));
    }
}

impl Contender for Engine<'_> {
    fn acquire(&self, name: &str) {
        self.launch(name, DockerDaemon::STANDARD);
    }

    fn run(&self, name: &str, argv: &[&str]) -> String {
        let config = ExecConfig {
            attach_stdout: Some(true),
            user: Some("box".to_owned()),
            working_dir: Some("/home/box".to_owned()),
            cmd: Some(argv.iter().map(ToString::to_string).collect()),
            ..Default::default()
        };
        let id = self.call(self.api.create_exec(&self.container(name), config)).id;
        let started = self.call(self.api.start_exec(&id, Some(StartExecOptions::default())));
        let StartExecResults::Attached { output, .. } = started else { panic!("not attached") };
        let stdout: String = self.call(output.map_ok(|piece| piece.to_string()).try_collect());
        assert_eq!(self.call(self.api.inspect_exec(&id)).exit_code, Some(0), "{argv:?}: {stdout}");
        stdout.trim_end().to_owned()
    }

    fn take(&self, name: &str, snapshot: &str) {
        self.read_identity(name);
        self.commit(name, snapshot);
    }

    fn restore(&self, name: &str, snapshot: &str) -> String {
        let (old, undo) = (self.container(name), format!("undo-{:08x}", rand::random::<u32>()));
        self.read_identity(name);
        self.call(self.api.kill_container(&old, None));
        self.commit(name, &undo);
        self.launch(name, &self.image(snapshot));
        self.remove(&old);
        undo
    }

    fn fork(&self, _: &str, snapshot: &str, fork: &str) {
        self.launch(fork, &self.image(snapshot));
        // A fork is admitted apart from its check.
        self.read_identity(fork);
    }

    /// By force, as the restored container runs on it.
    fn delete(&self, _: &str, snapshot: &str) {
        let options = RemoveImageOptions { force: true, ..Default::default() };
        self.call(self.api.remove_image(&self.image(snapshot), Some(options), None));
    }

    fn release(&self, name: &str) {
        self.remove(&self.containers.borrow_mut().remove(name).unwrap());
    }

    fn boxes(&self) -> Vec<String> {
        let held = self.daemon.ok(&[
            "ps",
            "--all",
            "--quiet",
            &format!("--filter=network={}", self.calls),
        ]);
        let hostname = |id| self.daemon.ok(&["inspect", "--format={{.Config.Hostname}}", id]);
        held.lines().map(hostname).collect()
    }

    fn snapshots(&self, _: &str) -> Vec<String> {
        let tags = self.daemon.ok(&["images", "--format={{.Tag}}", &self.calls.to_string()]);
        tags.lines().map(str::to_owned).collect()
    }

    fn has_disk_limit(&self, _: &str) -> bool {
        false
    }
}
