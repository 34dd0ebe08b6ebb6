//! Plays boat.dev over HTTPS on loopback. Its sandboxes are real processes over real folders, behind
//! a real SSH server. It has the quirks that are known of the real one, and fails on demand.

mod account;
mod contract;
mod machine;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, Method, Response, Uri};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub use self::account::Account;
use self::contract::Contract;

pub const KEY: &str = "boat_the0nly5ecretKey";

pub struct Request {
    /// Such as "POST /sandboxes/*/stop".
    pub route: String,
    /// What the `*` stands for.
    pub id: String,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Value,
    pub at: Instant,
}

pub type Answer = (u16, Value);

pub fn error(status: u16, code: &str) -> Answer {
    let message = code.replace('_', " ");
    let inner = json!({ "code": code, "message": message, "status": status });
    let body = json!({ "ok": false, "type": "error", "status": status, "code": code, "message": message, "requestId": "req_1", "error": inner });
    (status, body)
}

#[derive(Clone)]
pub enum Fault {
    /// In place of acting, with this `Retry-After`.
    Answer(Answer, Option<u32>),
    /// After acting.
    LoseReply,
    Kill(Pid),
}

pub struct World {
    pub account: Account,
    pub requests: Vec<Request>,
    /// Each strikes the next request of its route.
    faults: VecDeque<(String, Fault)>,
    /// These routes fail until they are taken out.
    pub broken: Vec<(&'static str, Answer)>,
    contract: Option<Contract>,
    breaches: Vec<String>,
}

/// Dropping it fails the test if either side has broken the API's contract.
pub struct Boat {
    world: Arc<Mutex<World>>,
    pub url: String,
    pub certificate: PathBuf,
    runtime: Option<tokio::runtime::Runtime>,
    _folder: tempfile::TempDir,
}

impl Boat {
    /// The calling thread must be in a network namespace that the test made.
    pub fn start() -> Self {
        let folder =
            tempfile::Builder::new().prefix("bb-box-test-").tempdir_in("/var/tmp").unwrap();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificate = folder.path().join("certificate.pem");
        std::fs::write(&certificate, made.cert.pem()).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(vec![made.cert.der().clone()], key).unwrap());

        let world = Arc::new(Mutex::new(World {
            account: Account::new(folder.path()),
            requests: Vec::new(),
            faults: VecDeque::new(),
            broken: Vec::new(),
            contract: Contract::find(),
            breaches: Vec::new(),
        }));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}/api/v1", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(serve).with_state(Arc::clone(&world));
        runtime.spawn(axum::serve(Https(listener, tls.into()), router).into_future());
        Self { world, url, certificate, runtime: Some(runtime), _folder: folder }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn inject(&self, route: &str, fault: Fault) {
        self.world().faults.push_back((route.to_owned(), fault));
    }

    pub fn count(&self, route: &str) -> usize {
        self.world().requests.iter().filter(|request| request.route == route).count()
    }

    #[track_caller]
    pub fn assert_every_fault_struck(&self) {
        let left: Vec<_> = self.world().faults.drain(..).map(|(route, _)| route).collect();
        assert_eq!(left, [""; 0]);
    }
}

impl Drop for Boat {
    fn drop(&mut self) {
        drop(self.runtime.take());
        let mut world = self.world();
        world.account.sandboxes.clear();
        assert!(world.breaches.is_empty() || std::thread::panicking(), "{:#?}", world.breaches);
    }
}

struct Https(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Https {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response<Body> {
    let mut path: Vec<_> = uri.path().strip_prefix("/api/v1/").unwrap().split('/').collect();
    let id = path.get_mut(1).map(|id| std::mem::replace(id, "*")).unwrap_or_default().to_owned();
    let request = Request {
        route: format!("{method} /{}", path.join("/")),
        id,
        query: axum::extract::Query::try_from_uri(&uri).unwrap().0,
        headers,
        body: serde_json::from_str(&body).unwrap_or_default(),
        at: Instant::now(),
    };
    tokio::task::spawn_blocking(move || world.lock().unwrap().answer(request)).await.unwrap()
}

impl World {
    fn answer(&mut self, request: Request) -> Response<Body> {
        let place = self.faults.iter().position(|(route, _)| *route == request.route);
        let broken = self.broken.iter().find(|(route, _)| *route == request.route);
        let fault = place.and_then(|place| Some(self.faults.remove(place)?.1));
        let fault = fault.or(broken.map(|(_, answer)| Fault::Answer(answer.clone(), None)));
        let bearer = request.headers["authorization"].to_str().unwrap();
        let (status, mut body) = match &fault {
            _ if bearer != format!("Bearer {KEY}") => {
                let (status, mut body) = error(401, "unauthorized");
                body["message"] = format!("{bearer} is not valid").into();
                (status, body)
            }
            Some(Fault::Answer(answer, _)) => answer.clone(),
            _ => self.account.answer(&request),
        };
        if let Some(contract) = &mut self.contract {
            self.breaches.extend(contract.breaches(&request, status, &body));
        }
        self.requests.push(request);

        // What a later version of the API might say.
        if body.is_object() {
            body["somethingNew"] = json!([1]);
        }
        let text = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
        let text = text.replace(r#""state":"cloning""#, r#""state":"warming""#);
        let response = Response::builder().status(status);
        match fault {
            Some(Fault::Answer(_, Some(seconds))) => {
                response.header("retry-after", seconds).body(text.into())
            }
            Some(Fault::LoseReply) => {
                let cut = futures_util::stream::iter([Err::<String, _>("the connection is lost")]);
                response.body(Body::from_stream(cut))
            }
            Some(Fault::Kill(pid)) => {
                kill_process(pid, Signal::KILL).unwrap();
                response.body(text.into())
            }
            _ => response.body(text.into()),
        }
        .unwrap()
    }
}
