//! Programs of other versions, played here with a real install's certificates.

use bb_box_protocol::host::enrol::Enrolment;
use bb_box_protocol::host::tls::{self, Credentials};
use bb_box_protocol::wire::handshake::{SPOKEN, Versions};
use bb_box_tests::{Host, wait_until};
use tokio::io::AsyncWriteExt;

use crate::{controller_alone, finding, read_stored};

const NEWER: Versions = Versions { oldest: SPOKEN.newest + 1, newest: SPOKEN.newest + 1 };
const OLDER: Versions = Versions { oldest: 0, newest: 0 };

#[tokio::test]
async fn each_side_says_which_to_upgrade() {
    let (rig, host) = (controller_alone(), Host::unjoined("other"));
    host.join(&rig.token_for("other", &[]), &["--no-local"]);
    let setup = read_stored(&host.home().join("agent/setup.json"));
    let enrolment: Enrolment = serde_json::from_value(setup["enrolment"].clone()).unwrap();
    let address = enrolment.controller.parse().unwrap();

    let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
    for (versions, side) in [(NEWER, "on the controller"), (OLDER, "on the host other")] {
        let config = enrolment.credentials.client_config().unwrap();
        let dialling = endpoint.connect_with(config, address, tls::CONTROLLER_NAME).unwrap();
        let connection = dialling.await.unwrap();
        let mut control = tls::joined(connection.open_bi().await.unwrap());
        control.write_all(&versions.to_bytes()).await.unwrap();
        connection.closed().await;
        let advice = format!("Upgrade BB Box {side}");
        assert!(finding(&rig, "other", "agent")["fix"].as_str().unwrap().starts_with(&advice));
        assert!(rig.host("other")["problem"]["next"].as_str().unwrap().starts_with(&advice));
        rig.refused(&["acquire", "--host", "other"], 75, &advice);
    }

    rig.ok(&["down"]);
    let install = read_stored(&rig.home().join("controller/install.json"));
    let credentials: Credentials = serde_json::from_value(install["controller"].clone()).unwrap();
    let newer = quinn::Endpoint::server(credentials.server_config().unwrap(), address).unwrap();
    host.start();
    let connection = newer.accept().await.unwrap().await.unwrap();
    let mut control = tls::joined(connection.accept_bi().await.unwrap());
    control.write_all(&NEWER.to_bytes()).await.unwrap();
    connection.closed().await;
    wait_until("the agent says so", || host.log().contains("Upgrade BB Box on this host"));
}
