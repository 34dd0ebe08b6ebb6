//! HTTP to boat.dev: the key, retries, and its errors in our words.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::{Failure, Fields, Secret};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use crate::guest_client::clip;

const REQUEST_DEADLINE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The request was not acted on, and will be if it is sent again soon.
const NOT_YET: [&str; 7] = [
    "boat_starting",
    "sandbox_starting",
    "idempotency_in_progress",
    "rate_limited",
    "IP_RATE_LIMIT_EXCEEDED",
    "save_in_progress",
    "ssh_host_key_unavailable",
];
/// Nothing was made, and this may last for many minutes.
const NO_CAPACITY: [&str; 2] = ["out_of_capacity", "no_ready_machine"];

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    key: Secret,
    /// How long a call goes on being tried.
    patience: Duration,
}

/// A call that did not end well.
pub struct Refusal {
    /// `None` if no answer came.
    status: Option<StatusCode>,
    code: String,
    message: String,
    retry_after: Option<Duration>,
}

impl Client {
    pub fn new(fields: &Fields) -> Result<Self> {
        let (base, key): (Url, Secret) = (fields.get("url")?, fields.get("api-key")?);
        ensure!(base.scheme() == "https", "its url must be HTTPS, as the key is sent there");
        let bearer = HeaderValue::from_str(&format!("Bearer {}", key.expose()));
        let mut bearer = bearer.context("its api-key holds characters that no key has")?;
        bearer.set_sensitive(true);
        let wallet = HeaderValue::from_bytes(fields.get::<String>("org")?.as_bytes())?;
        let mut builder = reqwest::Client::builder()
            .default_headers(HeaderMap::from_iter([
                (AUTHORIZATION, bearer),
                ("x-boat-org".parse()?, wallet),
            ]))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10));
        if let Some(pem) = fields.text("ca-certificate") {
            let found = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            ensure!(!found.is_empty(), "its ca-certificate holds no certificate in PEM");
            builder = builder.tls_certs_only(found);
        }
        Ok(Self { http: builder.build()?, base, key, patience: Duration::from_secs(90) })
    }

    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        self.http.request(method, url).timeout(REQUEST_DEADLINE.min(self.patience))
    }

    /// For a request that does no harm if it is acted on twice.
    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send_if_present(request).await?.context("boat.dev no longer has it")
    }

    pub async fn send_if_present<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<Option<T>> {
        match self.keep_trying(request, || async { Ok(false) }).await? {
            Err(refusal) if refusal.is_not_found() => Ok(None),
            answer => Ok(Some(
                serde_json::from_value(answer.map_err(Failure::from)?)
                    .context("boat.dev's answer cannot be read")?,
            )),
        }
    }

    /// After an attempt whose outcome is not known, looks before it sends the request again.
    pub async fn send_once<Look: Future<Output = Result<bool>>>(
        &self,
        request: RequestBuilder,
        has_happened: impl Fn() -> Look,
    ) -> Result<()> {
        Ok(self.keep_trying(request, has_happened).await?.map(drop).map_err(Failure::from)?)
    }

    async fn keep_trying<Look: Future<Output = Result<bool>>>(
        &self,
        request: RequestBuilder,
        has_happened: impl Fn() -> Look,
    ) -> Result<Result<Value, Refusal>> {
        let (deadline, mut pauses) = (Instant::now() + self.patience, Pauses::default());
        loop {
            let refusal = match self.attempt(request.try_clone().context("no request")?).await {
                Ok(answer) => return Ok(Ok(answer)),
                Err(refusal) => refusal,
            };
            let pause = pauses.next().max(refusal.retry_after.unwrap_or_default());
            let may_pass = refusal.is_uncertain() || NOT_YET.contains(&refusal.code.as_str());
            if !may_pass || pause > deadline.saturating_duration_since(Instant::now()) {
                return Ok(Err(refusal));
            }
            tokio::time::sleep(pause).await;
            let may_have = refusal.is_uncertain() || refusal.code == "save_in_progress";
            if may_have && has_happened().await? {
                return Ok(Ok(Value::Null));
            }
        }
    }

    async fn attempt(&self, request: RequestBuilder) -> Result<Value, Refusal> {
        // Whatever answers may quote the request.
        let tidy = |text: &str| clip(&text.replace(self.key.expose(), "(the key)"));
        let silence = |error: reqwest::Error| Refusal {
            status: None,
            code: String::new(),
            message: tidy(&anyhow::Error::from(error).root_cause().to_string()),
            retry_after: None,
        };
        let response = request.send().await.map_err(silence)?;
        let (status, header) = (response.status(), response.headers().get(RETRY_AFTER).cloned());
        let body = response.bytes().await.map_err(silence)?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() && body.is_object() && body["ok"] != false {
            return Ok(body);
        }
        let said = |name: &str| body[name].as_str().or(body["error"][name].as_str()).map(tidy);
        let in_body = [&body, &body["error"]["details"]]
            .into_iter()
            .find_map(|part| part["retryAfterSeconds"].as_f64().or(part["retryAfter"].as_f64()));
        let seconds = header.and_then(|value| seconds_in(value.to_str().ok()?)).or(in_body);
        Err(Refusal {
            status: Some(status),
            code: said("code").unwrap_or_default(),
            message: said("message").unwrap_or_else(|| status.to_string()),
            retry_after: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        })
    }
}

/// `Retry-After` is a number of seconds or a date.
fn seconds_in(header: &str) -> Option<f64> {
    let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok();
    header
        .trim()
        .parse()
        .ok()
        .or_else(|| Some(date()?.duration_since(jiff::Timestamp::now()).as_secs_f64()))
}

/// Pauses that grow, as boat.dev can tell of a change only to a public address.
pub struct Pauses(Duration);

impl Default for Pauses {
    fn default() -> Self {
        Self(FIRST_PAUSE)
    }
}

impl Pauses {
    pub fn next(&mut self) -> Duration {
        let longer = self.0.mul_f32(1.3).min(LONGEST_PAUSE);
        std::mem::replace(&mut self.0, longer)
    }
}

impl Refusal {
    /// Only boat.dev's own word counts. A proxy's 404 must not pass for a deletion.
    fn is_not_found(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND) && self.code.ends_with("not_found")
    }

    fn is_uncertain(&self) -> bool {
        self.status.is_none_or(|status| {
            status.is_server_error() || (status.is_success() && self.code.is_empty())
        }) && !NO_CAPACITY.contains(&self.code.as_str())
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { status, code, message, retry_after }: Refusal) -> Self {
        let Some(status) = status else {
            let next = "Check the host's network, then try again.";
            return Self::later(format!("boat.dev does not answer: {message}"), next);
        };
        let named = if code.is_empty() { String::new() } else { format!(" ({code})") };
        let message = format!("boat.dev said: {}{named}", message.trim_end_matches('.'));
        let wait = retry_after
            .map_or("later".to_owned(), |wait| format!("in {} s", wait.as_secs().max(1)));
        match (status.as_u16(), code.as_str()) {
            (401, _) | (_, "api_key_action_forbidden") => Self::refused(
                message,
                "Make a key with full access in boat.dev's dashboard, and set it with `bb-box backend set <backend> --secret api-key=<VARIABLE>`.",
            ),
            (402, _) => Self::refused(
                message,
                "Pay or add credit in boat.dev's dashboard. The backend's field org names the wallet.",
            ),
            (_, "trial_machine_class_not_allowed" | "machine_class_plan_required") => {
                Self::refused(message, "Ask for a smaller size, or change the plan.")
            }
            (_, "trial_saved_snapshots_not_allowed" | "trial_compute_limit_reached") => {
                Self::refused(message, "Choose a paid plan in boat.dev's dashboard.")
            }
            (_, "limit_reached" | "member_limit_reached") => {
                Self::later(message, "Stop or release a box there, or change the plan.")
            }
            (_, "snapshot_data_expired") => {
                Self::refused(message, "Its disk was erased. Restore or fork one of its snapshots.")
            }
            (404, _) => Self::not_found(message, "Run `bb-box sweep` to see what is still there."),
            (409 | 429 | 500.., _) => Self::later(message, format!("Try again {wait}.")),
            _ => Self::failed(message, "Look at the account in boat.dev's dashboard."),
        }
    }
}
