//! Tokens, certificates and revocation. These hosts have no backend.

use std::fs;

use bb_box_protocol::host::token::{Purpose, Token};
use bb_box_tests::{Host, Rig, cases, tool, wait_until};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::{controller_alone, edit_stored, finding, read_stored};

const BARE: &[&str] = &["--no-local"];

#[test]
fn hosts_join_renew_and_are_revoked() {
    cases!(controller_alone();
        the_controller_listens_on_loopback_until_asked_for_more,
        a_token_works_once_and_says_what_is_wrong_with_it,
        a_token_is_for_its_own_name_and_controller,
        a_certificate_renews_itself_when_due,
        a_host_that_was_off_for_months_gets_back_in,
        a_host_that_was_off_for_years_is_told_how,
        a_revocation_is_immediate_and_outlasts_the_database,
        a_host_is_cleared_only_when_told_so,
        a_login_for_a_thread_has_only_its_rights,
    );
}

#[track_caller]
fn refuses(host: &Host, token: &str, words: &str) {
    let call = host.call(&["join", token, "--no-local"]);
    assert!(call.status == 1 && call.stderr.contains(words), "{words}: {call:#?}");
    assert!(call.stderr.contains("\nNext: "), "{call:#?}");
}

fn enrolment(host: &Host) -> Value {
    read_stored(&host.home().join("agent/setup.json"))["enrolment"].take()
}

fn edit_enrolment(host: &Host, edit: impl FnOnce(&mut Value)) {
    edit_stored(&host.home().join("agent/setup.json"), |setup| edit(&mut setup["enrolment"]));
}

/// Gives a stopped host a certificate for its key that ended long ago.
fn let_expire(rig: &Rig, host: &Host) {
    let install = read_stored(&rig.home().join("controller/install.json"));
    let key = |pem: &Value| KeyPair::from_pem(pem.as_str().unwrap()).unwrap();
    let mut authority = CertificateParams::default();
    let subject = format!("BB Box install {}", rig.install_id());
    authority.distinguished_name.push(DnType::CommonName, subject);
    let issuer = Issuer::new(authority, key(&install["authorityKey"]));
    let mut params = CertificateParams::new([format!("{}.host.bb-box", host.name)]).unwrap();
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    edit_enrolment(host, |enrolment| {
        let own = &mut enrolment["credentials"];
        own["certificate"] = params.signed_by(&key(&own["key"]), &issuer).unwrap().pem().into();
    });
}

fn the_controller_listens_on_loopback_until_asked_for_more(rig: &Rig) {
    let outside = || {
        let sockets = tool("ss --no-header --numeric --listening --tcp --udp");
        let addresses =
            sockets.lines().map(|line| line.split_whitespace().nth(4).unwrap().to_owned());
        addresses.filter(|address| !address.starts_with("127.")).collect::<Vec<_>>()
    };
    assert_eq!(outside(), [""; 0]);
    assert!(rig.call(&["host", "add", "far"]).stderr.contains("bb-box host listen"));
    assert_eq!(rig.host("far")["state"], "invited");
    rig.ok(&["host", "remove", "far"]);

    rig.refused(&["host", "listen", "192.168.70.1"], 1, "cannot listen on 192.168.70.1:7436");
    assert_eq!(rig.json(&["host", "listen"])["address"], Value::Null);
    tool("ip address add 192.168.70.1/32 dev lo");
    rig.ok(&["host", "listen", "192.168.70.1"]);
    assert_eq!(outside(), ["192.168.70.1:7436"; 2]);
    rig.ok(&["host", "listen", "localhost"]);
    assert_eq!(outside(), ["0.0.0.0:7436"; 2]);
    drop(Host::joined(rig, "by-name", BARE));
    rig.ok(&["host", "remove", "by-name"]);

    rig.ok(&["host", "listen", "--off"]);
    wait_until("the port is closed", || outside().is_empty());
}

fn a_token_works_once_and_says_what_is_wrong_with_it(rig: &Rig) {
    let (host, other) = (Host::unjoined("once"), Host::unjoined("other"));
    let brief = rig.json(&["host", "add", "brief", "--expires-in", "1s"]);
    let (replaced, token) = (rig.token_for("once", &[]), rig.token_for("once", &[]));
    refuses(&host, &token[..token.len() - 3], "mistyped");
    refuses(&host, &replaced, "withdrawn");

    let pasted = host.path().join("token");
    fs::write(&pasted, format!("\u{feff}{token}\r\n")).unwrap();
    let mut join = host.command(&["join", "-", "--no-local"]);
    bb_box_tests::Call::ok(join.stdin(fs::File::open(pasted).unwrap()));
    refuses(&other, &token, "has been used");
    host.start();
    rig.wait_for_host("once", "online");
    let up = bb_box_tests::Call::of(rig.command(&["up"]).env("BB_BOX_HOME", host.home()));
    assert!(up.stderr.contains("the host once") && !host.home().join("controller").exists());
    rig.refused(&["host", "add", "once"], 1, "--again");
    rig.refused(&["host", "add", "local"], 1, "another name");

    // The key was made on the host, and the controller keeps no secret that it gave out.
    let kept = fs::read_to_string(rig.home().join("controller/fleet.json")).unwrap();
    let secret = Token::parse(&token, Purpose::Host).unwrap().secret;
    let renewal = enrolment(&host)["renewal"]["secret"].take();
    for text in ["PRIVATE", &secret, renewal.as_str().unwrap()] {
        assert!(!kept.contains(text), "{text}");
    }

    let expiry: jiff::Timestamp = brief["expiresAt"].as_str().unwrap().parse().unwrap();
    wait_until("the token has expired", || jiff::Timestamp::now() > expiry);
    refuses(&other, brief["token"].as_str().unwrap(), "expired");
}

fn a_token_is_for_its_own_name_and_controller(rig: &Rig) {
    let other_install = Rig::unstarted();
    other_install.ok(&["up", "--no-local"]);
    let read = |rig: &Rig, name| Token::parse(&rig.token_for(name, &[]), Purpose::Host).unwrap();
    let (own, _, foreign) = (read(rig, "own"), read(rig, "next"), read(&other_install, "own"));
    let (host, text) =
        (Host::unjoined("own"), |token: Token| token.to_text(Purpose::Host).unwrap());

    refuses(&host, &text(Token { name: "next".parse().unwrap(), ..own.clone() }), "withdrawn");
    let elsewhere = Token { controller: foreign.controller.clone(), ..own.clone() };
    refuses(&host, &text(elsewhere), "another controller answers");
    host.join(&text(own), BARE);
    refuses(&host, &text(foreign), "belongs to another install");
    refuses(&host, &rig.token_for("next", &[]), "already the host own");
}

fn a_certificate_renews_itself_when_due(rig: &Rig) {
    let host = Host::joined(rig, "due", BARE);
    assert_eq!(finding(rig, "due", "certificate")["status"], "ok");
    host.stop();
    let before = enrolment(&host);
    edit_enrolment(&host, |enrolment| enrolment["renewal"]["due"] = json!("2020-01-01T00:00:00Z"));
    host.start();
    host.wait_for_log("renewed the certificate");
    assert_ne!(enrolment(&host)["credentials"]["key"], before["credentials"]["key"]);

    // Once the new key has been used, a copy of the old one is of no use.
    for state in ["offline", "online", "offline"] {
        if state == "online" {
            host.start()
        } else {
            host.stop()
        }
        rig.wait_for_host("due", state);
    }
    edit_enrolment(&host, |enrolment| *enrolment = before);
    host.start();
    host.wait_for_log("by another key");
    assert_eq!(rig.host("due")["state"], "offline");
}

fn a_host_that_was_off_for_months_gets_back_in(rig: &Rig) {
    let host = Host::unjoined("months");
    host.join(&rig.token_for("months", &[]), BARE);
    let_expire(rig, &host);
    host.start();
    rig.wait_for_host("months", "online");
    assert!(host.log().contains("renewed the certificate"));
}

fn a_host_that_was_off_for_years_is_told_how(rig: &Rig) {
    let host = Host::joined(rig, "years", BARE);
    host.stop();
    let_expire(rig, &host);
    rig.ok(&["down"]);
    edit_stored(&rig.home().join("controller/fleet.json"), |fleet| {
        fleet["hosts"]["years"]["passes"][0]["issuedAt"] = json!("2019-10-01T00:00:00Z");
    });
    rig.ok(&["up"]);
    host.start();
    host.wait_for_log("bb-box host add years --again");
    let certificate = finding(rig, "years", "certificate");
    assert!(certificate["status"] == "fail" && certificate["fix"].to_string().contains("--again"));

    host.join(&rig.token_for("years", &["--again"]), BARE);
    rig.wait_for_host("years", "online");
}

fn a_revocation_is_immediate_and_outlasts_the_database(rig: &Rig) {
    let (host, stays) = (Host::joined(rig, "gone", BARE), Host::joined(rig, "stays", BARE));
    rig.ok(&["host", "remove", "gone"]);
    assert_eq!(rig.host("gone"), Value::Null);
    host.wait_for_log("the host gone was removed");
    host.stop();

    rig.kill("controller");
    fs::remove_file(rig.home().join("snapshots.db")).unwrap();
    rig.ok(&["up"]);
    rig.wait_for_host(&stays.name, "online");
    let refusals = || host.log().matches("was removed").count();
    let before = refusals();
    host.start();
    wait_until("it is refused again", || refusals() > before);
    assert_eq!(rig.host("gone"), Value::Null);
    rig.refused(&["host", "remove", "gone"], 1, "no host gone");
    rig.refused(&["host", "remove", "local"], 1, "cannot be removed");
}

fn a_host_is_cleared_only_when_told_so(rig: &Rig) {
    let host = Host::joined(rig, "cleared", BARE);
    assert_eq!(host.call(&["uninstall", "--purge"]).status, 1);
    let mut purge = rig.command(&["down", "--purge", "--yes"]);
    let purge = bb_box_tests::Call::of(purge.env("BB_BOX_HOME", host.home()));
    assert!(purge.stderr.contains("the host cleared") && !host.home().join("controller").exists());
    let list = bb_box_tests::Call::of(rig.command(&["list"]).env("BB_BOX_HOME", host.home()));
    assert!(list.stderr.contains("bb-box login") && !list.stderr.contains("bb-box up"), "{list:?}");
    assert_eq!(rig.host("cleared")["state"], "online");
    assert_eq!(host.call(&["uninstall"]).status, 0);
    rig.wait_for_host("cleared", "offline");
    host.start();
    rig.wait_for_host("cleared", "online");
    assert_eq!(host.call(&["uninstall", "--purge", "--yes"]).status, 0);
    assert!(!host.home().join("agent").exists());
}

fn a_login_for_a_thread_has_only_its_rights(rig: &Rig) {
    let (other, token) = (Rig::unstarted(), rig.ok(&["remote", "add", "ci", "--thread", "build"]));
    rig.refused(&["login", &token], 1, "a controller of its own");
    other.ok(&["login", &token]);
    assert_eq!(other.json(&["list"]), json!([]));
    other.refused(&["remote", "add", "more"], 1, "only the person");
    rig.ok(&["credential", "revoke", "--thread", "build"]);
    other.refused(&["list"], 1, "no valid credential");
    other.ok(&["logout"]);
}
