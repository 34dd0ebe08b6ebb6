//! Proxmox's HTTP, by hand: its errors are reason phrases, and a reply must be able to get lost.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, thread};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{Busy, Node, routes};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub parameters: Vec<(String, String)>,
    pub user: String,
}

impl Request {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.parameters.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }
}

#[derive(Debug)]
pub struct Refusal {
    /// 0 drops the connection in place of an answer.
    pub status: u16,
    pub reason: String,
    pub errors: Option<Value>,
}

impl Refusal {
    pub fn new(status: u16, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), errors: None }
    }

    pub fn parameter(name: &str, problem: impl Into<String>) -> Self {
        Self {
            errors: Some(json!({ name: problem.into() })),
            ..Self::new(400, "Parameter verification failed.")
        }
    }
}

impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self::new(500, reason)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.reason,
            self.errors.as_ref().map(Value::to_string).unwrap_or_default()
        )
    }
}

pub fn new_certificate(file: &Path) -> Arc<ServerConfig> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(file, made.cert.pem()).unwrap();
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap())
}

/// Gives each connection a thread, for as long as the test's process lives.
pub fn listen(port: u16, node: &Arc<Node>, converse: fn(&Arc<Node>, TcpStream) -> io::Result<()>) {
    let (listener, node) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), Arc::clone(node));
    thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            let node = Arc::clone(&node);
            connection.set_nodelay(true).unwrap();
            thread::spawn(move || converse(&node, connection));
        }
    });
}

pub fn serve(node: &Arc<Node>) {
    listen(8006, node, |node, connection| {
        node.state().connections.push(connection.try_clone()?);
        let tls = ServerConnection::new(Arc::clone(&node.tls.lock().unwrap())).unwrap();
        let mut stream = BufReader::new(StreamOwned::new(tls, connection));
        while exchange(node, &mut stream).unwrap_or(false) {}
        stream.get_ref().sock.shutdown(std::net::Shutdown::Both)
    });
}

/// Returns whether the connection stays open, which it does not after an error.
fn exchange(node: &Arc<Node>, stream: &mut BufReader<impl Read + Write>) -> io::Result<bool> {
    let lines = stream.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<io::Result<Vec<_>>>()?;
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let Some([method, target, _]) =
        head.first().and_then(|line| <[_; 3]>::try_from(Vec::from_iter(line.split(' '))).ok())
    else {
        return Ok(false);
    };
    let began = Instant::now();
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;

    let user = node.state().access.holder_of(header("authorization").unwrap_or_default());
    let has_bad_body = header("transfer-encoding").is_some()
        || (["GET", "DELETE"].contains(&method) && !body.is_empty());
    let answer = match user {
        None => Err(Refusal::new(401, "Authentication failed!")),
        Some(_) if has_bad_body => Err(Refusal::new(501, "Unexpected content")),
        Some(user) => routes::answer(node, &Request::parse(method, target, &body, user)),
    };
    let (status, reason, body) = match answer {
        Ok(data) => (200, "OK".to_owned(), json!({ "data": data })),
        Err(Refusal { status: 0, .. }) => return Ok(false),
        Err(Refusal { status, reason, errors: None }) => (status, reason, json!({ "data": null })),
        Err(Refusal { status, reason, errors }) => {
            (status, reason, json!({ "data": null, "errors": errors }))
        }
    };
    let (body, close) =
        (body.to_string(), if status == 200 { "" } else { "Connection: close\r\n" });
    let reply = format!(
        "HTTP/1.1 {status} {reason}\r\n{close}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    node.state().busy.push(Busy::Answer(began, Instant::now()));
    stream.get_mut().write_all(reply.as_bytes())?;
    stream.get_mut().flush().map(|()| status == 200)
}

impl Request {
    pub fn parse(method: &str, target: &str, body: &[u8], user: String) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        // Proxmox splits a form at a semicolon too.
        let form = format!("{query}&{}", String::from_utf8_lossy(body)).replace(';', "&");
        Self {
            method: method.to_owned(),
            path: path.trim_start_matches("/api2/json").to_owned(),
            parameters: url::form_urlencoded::parse(form.as_bytes()).into_owned().collect(),
            user,
        }
    }
}
