//! Who may talk to the controller, and what `up` does on a machine that is not ready.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;

use bb_box_protocol::api::{Call as _, ClientFile, ListBoxes, OpenSession};
use bb_box_protocol::host::enrol::Enrolment;
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::stored;
use bb_box_protocol::host::tls::{self, Credentials};
use bb_box_protocol::wire::handshake;
use bb_box_tests::{Call, Rig, cases, enter_own_network, tool};

struct Installs {
    own: Rig,
    other: Rig,
}

#[test]
fn only_the_installs_own_credentials_are_accepted() {
    cases!(Installs { own: Rig::up(), other: Rig::up_here(&[]) };
        the_link_refuses_a_peer_without_the_installs_certificate,
        an_agent_refuses_another_installs_controller,
        the_api_refuses_a_call_without_the_credential,
        every_file_with_a_secret_is_private,
        up_can_be_repeated_and_raced,
    );
}

fn enrolment(rig: &Rig) -> Enrolment {
    stored::load(&Home::at(rig.home()).unwrap().local_enrolment()).unwrap().unwrap()
}

fn client_file(rig: &Rig) -> ClientFile {
    stored::load(&Home::at(rig.home()).unwrap().client_file()).unwrap().unwrap()
}

/// Goes as far as the version handshake, which the controller answers only to a peer it trusts.
fn greet(controller: &Enrolment, config: quinn::ClientConfig) -> Result<(), String> {
    let exchange = async {
        let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into())?;
        let connection = endpoint
            .connect_with(config, controller.controller.parse()?, tls::CONTROLLER_NAME)?
            .await?;
        let greeted =
            async { handshake::exchange(&mut tls::joined(connection.open_bi().await?)).await };
        match greeted.await {
            Ok(_) => Ok(()),
            Err(_) => Err::<_, Box<dyn std::error::Error>>(connection.closed().await.into()),
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(exchange).map_err(|error| error.to_string())
}

fn the_link_refuses_a_peer_without_the_installs_certificate(Installs { own, other }: &Installs) {
    let (own, other) = (enrolment(own), enrolment(other));
    assert_eq!(greet(&own, own.credentials.client_config().unwrap()), Ok(()));

    let foreign = Credentials { authority: own.credentials.authority.clone(), ..other.credentials };
    let refusal = greet(&own, foreign.client_config().unwrap()).unwrap_err();
    assert!(refusal.contains("aborted by peer") && refusal.contains("UnknownIssuer"), "{refusal}");

    let anonymous = tls::trusting(&own.credentials.pin().unwrap()).unwrap().with_no_client_auth();
    let anonymous = tls::over_quic(anonymous, tls::ALPN).unwrap();
    let refusal = greet(&own, anonymous).unwrap_err();
    assert!(refusal.contains("closed by peer") && refusal.contains("no certificates"), "{refusal}");
}

fn an_agent_refuses_another_installs_controller(Installs { own, other }: &Installs) {
    let refusal =
        greet(&enrolment(other), enrolment(own).credentials.client_config().unwrap()).unwrap_err();
    assert!(!refusal.contains("by peer") && refusal.contains("UnknownIssuer"), "{refusal}");
}

fn the_api_refuses_a_call_without_the_credential(Installs { own, other }: &Installs) {
    let ClientFile { url, credential } = client_file(own);
    let address = url.strip_prefix("http://").unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    let status = |path: &str, header: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: {address}\r\n{header}Content-Length: 2\r\n\r\n{{}}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    let bearer = |token: &str| format!("Authorization: Bearer {token}\r\n");
    assert_eq!(status(ListBoxes::PATH, &bearer(&credential)), "200");
    for header in [
        String::new(),
        bearer(""),
        bearer(&credential[..32]),
        bearer(&client_file(other).credential),
    ] {
        for path in [ListBoxes::PATH, OpenSession::PATH, "/v1/unknown"] {
            assert_eq!(status(path, &header), "401", "{path} {header}");
        }
    }
}

fn every_file_with_a_secret_is_private(Installs { own, .. }: &Installs) {
    let (home, credential) = (own.home().display(), client_file(own).credential);
    let search =
        format!("grep -rlE --exclude=pool.btrfs --devices=skip PRIVATE.KEY|{credential} {home}");
    let holders = tool(&search);
    assert!(holders.lines().count() >= 4, "{holders}");
    for file in holders.lines().chain([&*format!("{home}/agent/pool.btrfs")]) {
        assert!(!file.ends_with(".log"), "{file}");
        assert_eq!(std::fs::metadata(file).unwrap().mode() & 0o7777, 0o600, "{file}");
    }
    assert_eq!(own.home().metadata().unwrap().mode() & 0o7777, 0o700);
}

fn up_can_be_repeated_and_raced(Installs { own, .. }: &Installs) {
    let first = own.json(&["up"]);
    assert_eq!(first["agentPid"], own.pid_of("agent").unwrap().as_raw_pid());
    assert_eq!(own.json(&["up", "--image-archive", &bb_box_tests::test_image()]), first);

    own.ok(&["down"]);
    own.refused(&["list"], 75, "bb-box up");
    let raced = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| own.json(&["up"]))).map(|up| up.join().unwrap())
    });
    assert!(raced.iter().all(|up| *up == raced[0] && up["url"] == first["url"]), "{raced:?}");
}

#[test]
fn up_names_all_that_is_missing_and_makes_nothing() {
    enter_own_network();
    let rig = Rig::unstarted();
    let hide =
        r#"for tool in $(type -ap runc nft); do mount --bind /dev/null "$tool"; done; exec "$@""#;
    let wrapper = ["unshare", "--mount", "bash", "-ec", hide, "bash"];
    let call = Call::of(&mut rig.command_through(&wrapper, &["up"]));
    assert_eq!(call.status, 1, "{call:#?}");
    assert!(
        call.stderr.contains("lacks runc, nft")
            && call.stderr.contains("apt-get install runc nftables"),
        "{call:#?}"
    );

    rig.refused(&["up", "--pool", "/proc"], 1, "btrfs");
    rig.refused(&["up", "--image-archive", "absent.tar"], 1, "absent.tar");
    assert!(!rig.home().exists());
}
