//! The `docker` backend, on a real daemon that each test starts for itself.

mod boxes;
mod extras;
mod images;
mod inner_docker;

use bb_box_backends::{Opening, conformance, docker};
use bb_box_host_agent::GUEST_PROGRAM;
use bb_box_protocol::model::{Fields, InstallId};
use bb_box_tests::{DockerDaemon, enter_own_network};

/// With the image [`images::SMALL`].
fn daemon() -> DockerDaemon {
    enter_own_network();
    let daemon = DockerDaemon::in_memory();
    images::import_small(&daemon);
    daemon
}

/// The names of all that BB Box has on the daemon.
fn holdings(daemon: &DockerDaemon) -> Vec<String> {
    let lists = [
        daemon.ok(&["ps", "--all", "--format={{.Names}}"]),
        daemon.ok(&["images", "--format={{.Repository}}:{{.Tag}}"]),
        daemon.ok(&["volume", "ls", "--quiet"]),
        daemon.ok(&["network", "ls", "--format={{.Name}}"]),
    ];
    let names = lists.iter().flat_map(|list| list.lines());
    names
        .filter(|name| name.starts_with("bb-box-") || name.starts_with("<none>"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_docker_backend_conforms() {
    let daemon = daemon();
    let (state, install) = (tempfile::tempdir().unwrap(), InstallId::random(&mut rand::rng()));
    let opening = Opening {
        site: None,
        id: "docker".parse().unwrap(),
        install: install.clone(),
        state: state.path().join("docker"),
        guest_program: GUEST_PROGRAM,
        native_guest_program: GUEST_PROGRAM,
        fields: Fields::from_iter([
            ("host", daemon.host().as_str()),
            ("linux-image", images::SMALL),
        ]),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let backend = docker::provider().open(opening).await.unwrap();
        assert_eq!(
            conformance::check(&*backend, &install).await.unwrap(),
            [
                "hostname: the provider names the guest",
                "memory snapshots: a container's snapshot holds its disk only"
            ]
        );
        assert_eq!(holdings(&daemon).len(), 1, "more than the network is left");
        backend.purge().await.unwrap();
    });
    assert_eq!(holdings(&daemon), [""; 0]);
}
