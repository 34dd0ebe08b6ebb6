//! The bytes of wire version 1. If a test here fails, the change needs a new version.

use serde::Serialize;

use super::command::{Command, Envelope, StopManner};
use super::link::{Delivery, Request, Welcome};
use super::{frame, guest, session};

fn bytes(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::write_blocking(&mut bytes, message).unwrap();
    bytes
}

#[test]
fn link_messages() {
    let id = || "cmaaaaaaaaaaaa".parse().unwrap();
    let welcome = Welcome { run: 300, pending: vec![id()] };
    assert_eq!(bytes(&welcome), b"\0\0\0\x12\xac\x02\x01\x0ecmaaaaaaaaaaaa");

    let command = Command::Stop {
        id: "bxbbbbbbbbbbbb".parse().unwrap(),
        manner: StopManner::AtOnce,
        before: None,
    };
    let envelope = Box::new(Envelope { id: id(), backend: "local".parse().unwrap(), command });
    let operation = "opcccccccccccc".parse().unwrap();
    assert_eq!(
        bytes(&Request::Command { run: 7, operation, envelope, delivery: Delivery::Repeat }),
        b"\0\0\0\x39\x00\x07\x0eopcccccccccccc\x0ecmaaaaaaaaaaaa\x05local\x02\x0ebxbbbbbbbbbbbb\x01\x00\x01"
    );
}

#[test]
fn guest_messages() {
    let open = guest::Request::Open(session::Session::Connect { port: 80 });
    assert_eq!(bytes(&open), b"\0\0\0\x03\x03\x03\x50");
    assert_eq!(bytes(&session::Output::Stdout(b"hi".to_vec().into())), b"\0\0\0\x04\x00\x02hi");
    assert_eq!(bytes(&session::Output::Exit(3)), b"\0\0\0\x02\x04\x03");
}
