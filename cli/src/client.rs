//! Calls the controller of this home.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bb_box_protocol::api::*;
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Failure, OperationId, Printable, ThreadName};
use reqwest::{RequestBuilder, Response, StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::arguments::Repeatable;
use crate::ui::Ui;

/// How long a call in flight waits for a controller that went away.
const RESTART_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Client {
    home: Home,
    http: reqwest::Client,
    /// The thread whose agent the calls are made as.
    pub agent_of: Option<ThreadName>,
}

impl Client {
    pub fn new() -> Result<Self> {
        Ok(Self {
            home: Home::from_environment()?,
            http: reqwest::Client::builder().no_proxy().build()?,
            agent_of: thread_of_environment()?,
        })
    }

    /// `None` while no controller runs: its port may then be another program's, which must not get
    /// the credential.
    fn post(&self, path: &str) -> Result<Option<RequestBuilder>> {
        if Daemon::Controller.pid(&self.home)?.is_none() {
            return Ok(None);
        }
        let file: Option<ClientFile> = stored::load(&self.home.client_file())?;
        let request = file.map(|file| self.http.post(file.url + path).bearer_auth(file.credential));
        Ok(request.map(|request| self.as_caller(request)))
    }

    fn as_caller(&self, request: RequestBuilder) -> RequestBuilder {
        self.agent_of
            .iter()
            .fold(request, |request, thread| request.header(THREAD_HEADER, thread.as_str()))
    }

    fn not_running(&self) -> Failure {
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
        Ok(exchange(request, call).await.map_err(no_answer)??)
    }

    /// Repeats a call until the controller answers it. `None` if it stays away.
    async fn call_across_restarts<C: Call>(&self, call: &C) -> Result<Option<C::Reply>> {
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

    /// Runs an operation to its end, showing its progress if it is slow.
    pub async fn operate(
        &self,
        ui: &Ui,
        request: OperationRequest,
        repeatable: &Repeatable,
    ) -> Result<Report> {
        Daemon::Controller.pid(&self.home)?.ok_or_else(|| self.not_running())?;
        let key =
            repeatable.request.clone().unwrap_or_else(|| format!("{:016x}", rand::random::<u64>()));
        let id = OperationId::from_key(&key);
        let unknown = || {
            let next = format!(
                "Run `bb-box up`. Then repeat this call with `--request {}` to learn the outcome.",
                Printable(&key)
            );
            Failure::later("the controller stopped answering, so the outcome is not known", next)
        };
        let mut standing = self
            .call_across_restarts(&Begin { id: id.clone(), request, fingerprint: None })
            .await?;
        let mut seen = None;
        loop {
            match standing.ok_or_else(unknown)? {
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

    pub async fn backup(&self) -> Result<Vec<u8>> {
        let response = self
            .post(BACKUP_PATH)?
            .ok_or_else(|| self.not_running())?
            .send()
            .await
            .map_err(no_answer)?;
        if !response.status().is_success() {
            return Err(refusal_in(response).await.map_err(no_answer)?.into());
        }
        Ok(response.bytes().await.map_err(no_answer)?.into())
    }

    pub async fn open(&self, call: &OpenSession) -> Result<reqwest::Upgraded> {
        let request = self.post(OpenSession::PATH)?.ok_or_else(|| self.not_running())?;
        let request = request
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, OpenSession::PROTOCOL);
        let response = request.json(call).send().await.map_err(no_answer)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(refusal_in(response).await.map_err(no_answer)?.into());
        }
        response.upgrade().await.context("cannot open the session")
    }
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

fn no_answer(error: reqwest::Error) -> Failure {
    let cause = anyhow::Error::new(error.without_url());
    Failure::later(
        format!("the controller did not answer: {}", cause.root_cause()),
        "Run `bb-box up`, then try again.",
    )
}
