//! Calls the controller of this home, or the one that it is logged in to.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bb_box_host_agent::program::require_not_joined;
use bb_box_protocol::api::*;
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::token::{Login, Token};
use bb_box_protocol::host::{stored, tls};
use bb_box_protocol::model::{Failure, OperationId, Printable, ThreadName};
use bb_box_protocol::wire::contents::PIECE;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{RequestBuilder, Response, StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::arguments::Repeatable;
use crate::ui::Ui;

/// How long a call in flight waits for a controller that went away.
const RESTART_PATIENCE: Duration = Duration::from_secs(15);

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    home: Home,
    login: Option<Login>,
    http: reqwest::Client,
    /// The thread whose agent the calls are made as.
    pub agent_of: Option<ThreadName>,
}

/// Sends the name in the controller's certificate to the controller's address.
struct Towards(String);

impl Resolve for Towards {
    fn resolve(&self, _: Name) -> Resolving {
        let found = tokio::net::lookup_host(self.0.clone());
        Box::pin(async { Ok(Box::new(found.await?) as Addrs) })
    }
}

impl Client {
    pub fn new() -> Result<Self> {
        let home = Home::from_environment()?;
        Self::through(home.clone(), stored::load(&home.login_file())?)
    }

    pub fn through(home: Home, login: Option<Login>) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().connect_timeout(CONNECT_DEADLINE);
        let http = match &login {
            Some(Login { token, .. }) => http
                .tls_backend_preconfigured(tls::trusting(&token.authority)?.with_no_client_auth())
                .dns_resolver(Towards(token.controller.clone())),
            // Reading the system's CAs would slow every call.
            None => http.tls_certs_only([]),
        };
        Ok(Self { home, login, http: http.build()?, agent_of: thread_of_environment()? })
    }

    /// The way to this home's own controller, if that is a service.
    pub fn service(&self) -> Option<&Token> {
        self.login.as_ref().filter(|login| login.is_own_service).map(|login| &login.token)
    }

    /// The way to the controller, if that is another home's.
    pub fn elsewhere(&self) -> Option<&Token> {
        self.login.as_ref().filter(|login| !login.is_own_service).map(|login| &login.token)
    }

    pub fn require_own(&self) -> Result<(), Failure> {
        let Some(token) = self.elsewhere() else { return Ok(()) };
        Err(Failure::refused(
            format!("this home is logged in to the controller at {}", token.controller),
            "Run this on the controller's machine, or run `bb-box logout` first.",
        ))
    }

    /// `None` while the home's controller does not run: its port may then be another program's, which
    /// must not get the credential. Over TLS the certificate sees to that.
    fn post(&self, path: &str) -> Result<Option<RequestBuilder>> {
        let file = match &self.login {
            Some(Login { token, .. }) => Some(ClientFile {
                url: format!("https://{}", tls::CONTROLLER_NAME),
                credential: token.secret.clone(),
            }),
            None if Daemon::Controller.pid(&self.home)?.is_none() => None,
            None => stored::load(&self.home.client_file())?,
        };
        let request = file.map(|file| self.http.post(file.url + path).bearer_auth(file.credential));
        Ok(request.map(|request| self.as_caller(request)))
    }

    fn no_answer(&self, error: reqwest::Error) -> Failure {
        let cause = anyhow::Error::new(error.without_url());
        let (place, next) = match self.elsewhere() {
            Some(token) => (
                format!(" at {}", token.controller),
                "See that it runs, and that `bb-box host listen` there shows this address.",
            ),
            None => (String::new(), "Run `bb-box up`, then try again."),
        };
        Failure::later(
            format!("the controller{place} did not answer: {}", cause.root_cause()),
            next,
        )
    }

    fn as_caller(&self, request: RequestBuilder) -> RequestBuilder {
        self.agent_of
            .iter()
            .fold(request, |request, thread| request.header(THREAD_HEADER, thread.as_str()))
    }

    fn not_running(&self) -> Failure {
        if let Err(joined) = require_not_joined(&self.home) {
            let next = "Run this on the controller's machine. Or run `bb-box remote add <name>` there, and `bb-box login` here.";
            return Failure { next: next.to_owned(), ..joined };
        }
        Failure::later(
            format!("BB Box is not running in {}", self.home.path().display()),
            "Start it with `bb-box up`.",
        )
    }

    pub async fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        self.call_path(C::PATH, call).await
    }

    pub async fn call_path<R: DeserializeOwned>(
        &self,
        path: &str,
        call: &impl Serialize,
    ) -> Result<R> {
        let request = self.post(path)?.ok_or_else(|| self.not_running())?;
        Ok(exchange(request, call).await.map_err(|error| self.no_answer(error))??)
    }

    /// Repeats a call until the controller answers it. `None` if it stays away.
    pub async fn call_across_restarts<C: Call>(&self, call: &C) -> Result<Option<C::Reply>> {
        let mut away_since = None;
        while away_since.is_none_or(|since: Instant| since.elapsed() < RESTART_PATIENCE) {
            if let Some(request) = self.post(C::PATH)?
                && let Ok(answer) = exchange(request, call).await
            {
                return Ok(Some(answer?));
            }
            away_since.get_or_insert_with(Instant::now);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(None)
    }

    pub async fn check(&self, request: OperationRequest) -> Result<CheckedPlan> {
        self.call(&Check { request }).await
    }

    /// The checkpoint is held until the response is dropped.
    pub async fn hold_checkpoint(&self, call: &HoldCheckpoint) -> Result<(Report, Response)> {
        let mut response = self.send(HoldCheckpoint::PATH, |request| request.json(call)).await?;
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            let more = response.chunk().await.map_err(|error| self.no_answer(error))?;
            line.extend(more.context("the answer was cut off")?);
        }
        Ok((serde_json::from_slice(&line)?, response))
    }

    /// One fork alone shows its progress.
    pub async fn fork(
        &self,
        ui: &Ui,
        r#box: BoxRef,
        fork: ForkRequest,
        count: u32,
        repeatable: &Repeatable,
    ) -> Result<Vec<Report>> {
        if count == 1 {
            let request = OperationRequest::Change { r#box, change: Change::Fork(fork) };
            return Ok(vec![self.operate(ui, request, repeatable).await?]);
        }
        let key = repeatable.key();
        let call = ForkMany { id: OperationId::from_key(&key), r#box, fork, count };
        let reports = self.call_repeatably(&call).await?.ok_or_else(|| unknown_outcome(&key))?;
        reports.iter().take(1).for_each(|report| ui.notes(report));
        Ok(reports)
    }

    /// Fails at once if no controller is there to begin with, and otherwise outlasts its restart.
    async fn call_repeatably<C: Call>(&self, call: &C) -> Result<Option<C::Reply>> {
        let first = self.post(C::PATH)?.ok_or_else(|| self.not_running())?;
        match exchange(first, call).await {
            Ok(answer) => Ok(Some(answer?)),
            // Nothing was sent, so nothing has begun.
            Err(error) if error.is_connect() && self.login.is_some() => {
                Err(self.no_answer(error).into())
            }
            Err(_) => self.call_across_restarts(call).await,
        }
    }

    /// Runs an operation to its end, showing its progress if it is slow.
    pub async fn operate(
        &self,
        ui: &Ui,
        request: OperationRequest,
        repeatable: &Repeatable,
    ) -> Result<Report> {
        let key = repeatable.key();
        let id = OperationId::from_key(&key);
        let begin = Begin { id: id.clone(), request, fingerprint: None };
        let mut standing = self.call_repeatably(&begin).await?;
        let mut seen = None;
        loop {
            match standing.ok_or_else(|| unknown_outcome(&key))? {
                Standing::Done(report) => return Ok(*report).inspect(|report| ui.notes(report)),
                Standing::Failed(failure) => return Err(failure.into()),
                Standing::Running { progress } if seen.as_ref() == Some(&progress) => {}
                Standing::Running { progress } => {
                    ui.note(format!("{}…", Printable(seen.insert(progress))))
                }
            }
            standing =
                self.call_across_restarts(&Follow { id: id.clone(), seen: seen.clone() }).await?;
        }
    }

    /// For a call whose body or answer is not JSON.
    async fn send(
        &self,
        path: &str,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let request = fill(self.post(path)?.ok_or_else(|| self.not_running())?);
        let response = request.send().await.map_err(|error| self.no_answer(error))?;
        if !response.status().is_success() {
            return Err(refusal_in(response).await.map_err(|error| self.no_answer(error))?.into());
        }
        Ok(response)
    }

    pub async fn backup(&self) -> Result<Vec<u8>> {
        let response = self.send(BACKUP_PATH, |request| request).await?;
        Ok(response.bytes().await.map_err(|error| self.no_answer(error))?.into())
    }

    /// Returns how many bytes came.
    pub async fn download(
        &self,
        path: &str,
        call: &impl Serialize,
        mut output: impl AsyncWrite + Unpin,
    ) -> Result<u64> {
        let (mut response, mut size) = (self.send(path, |request| request.json(call)).await?, 0);
        let cut = |_| {
            Failure::failed("the download was cut off", "Try again. The controller's log says why.")
        };
        while let Some(bytes) = response.chunk().await.map_err(cut)? {
            output.write_all(&bytes).await?;
            size += bytes.len() as u64;
        }
        Ok(output.flush().await.map(|()| size)?)
    }

    pub async fn import(&self, to: &Destination, export: tokio::fs::File) -> Result<SnapshotView> {
        let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(export, PIECE));
        let response = self.send(IMPORT_PATH, |request| request.query(to).body(body)).await?;
        Ok(response.json().await.map_err(|error| self.no_answer(error))?)
    }

    pub async fn open(&self, call: &OpenSession) -> Result<reqwest::Upgraded> {
        let request = self.post(OpenSession::PATH)?.ok_or_else(|| self.not_running())?;
        let request = request
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, OpenSession::PROTOCOL);
        let response = request.json(call).send().await.map_err(|error| self.no_answer(error))?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(refusal_in(response).await.map_err(|error| self.no_answer(error))?.into());
        }
        response.upgrade().await.context("cannot open the session")
    }
}

fn unknown_outcome(key: &str) -> Failure {
    let next = format!(
        "Run `bb-box up`. Then repeat this call with `--request {}` to learn the outcome.",
        Printable(key)
    );
    Failure::later("the controller stopped answering, so the outcome is not known", next)
}

fn thread_of_environment() -> Result<Option<ThreadName>, Failure> {
    let text = std::env::var_os("BB_THREAD_ID").filter(|text| !text.is_empty());
    let thread = text.map(|text| text.to_string_lossy().parse()).transpose();
    thread.map_err(|failure: Failure| failure.during("BB_THREAD_ID is not valid"))
}

/// The outer error is the transport's, and the inner one the controller's answer.
async fn exchange<R: DeserializeOwned>(
    request: RequestBuilder,
    call: &impl Serialize,
) -> reqwest::Result<Result<R, Failure>> {
    let response = request.json(call).send().await?;
    if response.status().is_success() {
        response.json().await.map(Ok)
    } else {
        refusal_in(response).await.map(Err)
    }
}

async fn refusal_in(response: Response) -> reqwest::Result<Failure> {
    response.json().await
}
