//! The node's own API. Every change to a guest goes through it, so that Proxmox's locks and task log
//! stay true.

mod task_log;
mod tasks;
mod tls;

use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_protocol::model::Failure;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Method, StatusCode};
use serde_json::Value;

pub use self::tasks::{Ended, Task, Tasks, Work};
use super::node::Node;

const BASE: &str = "https://127.0.0.1:8006/api2/json";

/// Proxmox gives a call up after 30 s, and closes an idle connection after 5.
const CALL_DEADLINE: Duration = Duration::from_secs(40);
const IDLE_LIMIT: Duration = Duration::from_secs(3);

pub type Parameters = Vec<(String, String)>;

pub fn parameter(name: &str, value: impl ToString) -> (String, String) {
    (name.to_owned(), value.to_string())
}

/// Proxmox sends a number as a string where it likes.
pub fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

#[derive(Debug)]
pub enum Error {
    /// It was never sent.
    Unreachable(anyhow::Error),
    /// It may or may not have had its effect.
    NoAnswer(anyhow::Error),
    Refused {
        status: StatusCode,
        text: String,
    },
}

impl Error {
    pub fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused { text, .. } if text.contains(words))
    }
}

impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        let look = "Look at `systemctl status pveproxy` on the node, then try again.";
        match error {
            Error::Unreachable(why) => {
                Failure::later(format!("Proxmox's API cannot be reached: {why:#}"), look)
            }
            Error::NoAnswer(why) => {
                Failure::later(format!("Proxmox's API did not answer: {why:#}"), look)
            }
            Error::Refused { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, text } => {
                Failure::refused(
                    format!("Proxmox refused BB Box's token: {text}"),
                    "Run `bb-box-agent prepare` on the node again.",
                )
            }
            Error::Refused { text, .. } => complaint(&text),
        }
        .into()
    }
}

/// What Proxmox said, whether at once or at the end of a task.
fn complaint(text: &str) -> Failure {
    let message = format!("Proxmox said: {text}");
    if text.contains("is locked (") || is_lock_timeout(text) {
        return Failure::later(message, "Try again when the other work on the node has ended.");
    }
    Failure::failed(message, "Proxmox's task log may say more. `bb-box doctor` checks the node.")
}

/// Proxmox could not take a file lock, so it has done nothing yet.
fn is_lock_timeout(text: &str) -> bool {
    text.contains("can't lock file") && text.contains("got timeout")
}

#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    /// `user@realm!name`, as tasks name their starter.
    pub token: String,
    pub node: String,
}

impl Api {
    pub fn new(node: &Node, token: &str, secret: &str) -> Result<Self> {
        let mut authorization = HeaderValue::try_from(format!("PVEAPIToken={token}={secret}"))
            .context("the token holds a character that a header cannot")?;
        authorization.set_sensitive(true);
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::pinned_to(node.certificates())?)
            .default_headers([(AUTHORIZATION, authorization)].into_iter().collect())
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(IDLE_LIMIT)
            .timeout(CALL_DEADLINE)
            .build()?;
        Ok(Self { client, token: token.to_owned(), node: node.name.clone() })
    }

    pub fn on_node(&self, path: impl std::fmt::Display) -> String {
        format!("/nodes/{}/{path}", self.node)
    }

    pub async fn get(&self, path: &str, query: &[(String, String)]) -> Result<Value, Error> {
        self.repeatable(Method::GET, path, query).await
    }

    /// For calls that only set values.
    pub async fn put(&self, path: &str, values: &[(String, String)]) -> Result<(), Error> {
        self.repeatable(Method::PUT, path, values).await.map(drop)
    }

    async fn repeatable(
        &self,
        method: Method,
        path: &str,
        parameters: &[(String, String)],
    ) -> Result<Value, Error> {
        match self.call(method.clone(), path, parameters).await {
            Err(Error::NoAnswer(_)) => {}
            Err(Error::Refused { text, .. }) if is_lock_timeout(&text) => {}
            answer => return answer,
        }
        self.call(method, path, parameters).await
    }

    /// Returns the answer's `data`.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        parameters: &[(String, String)],
    ) -> Result<Value, Error> {
        let request = self.client.request(method.clone(), format!("{BASE}{path}"));
        let request = match method {
            Method::GET | Method::DELETE => request.query(parameters),
            _ => request.form(parameters),
        };
        let lost = |error: reqwest::Error| match error.is_connect() {
            true => Error::Unreachable(error.without_url().into()),
            false => Error::NoAnswer(error.without_url().into()),
        };
        let response = request.send().await.map_err(lost)?;
        let status = response.status();
        let reason = response.extensions().get::<hyper::ext::ReasonPhrase>();
        let reason = reason.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()).into_owned());
        let body = serde_json::from_slice::<Value>(&response.bytes().await.map_err(lost)?);
        if status.is_success() {
            return body
                .map(|mut body| body.get_mut("data").map(Value::take).unwrap_or_default())
                .map_err(|error| Error::NoAnswer(error.into()));
        }
        let text = refusal_text(reason.unwrap_or(status.to_string()), &body.unwrap_or_default());
        match status.as_u16() {
            // The proxy's own codes, for a daemon that did not answer it.
            595..=599 => Err(Error::NoAnswer(anyhow::Error::msg(text))),
            _ => Err(Error::Refused { status, text }),
        }
    }
}

/// Before 2025 the reason phrase was all that Proxmox said. It holds only the first line.
fn refusal_text(reason: String, body: &Value) -> String {
    let mut text = body["message"].as_str().map_or(reason, str::to_owned);
    for (name, problem) in body["errors"].as_object().into_iter().flatten() {
        text += &format!(" {name}: {}", problem.as_str().unwrap_or_default());
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
