//! Who may see the page: a browser that has used a link from `bb-box web`.
//!
//! A browser sends a cookie to every port of its host, a box's forwarded ones too. So the page is at a
//! path that they cannot guess, and the cookie is for that path alone.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bb_box_protocol::api::{ClientFile, FindPage, MakeSignInLink, SignInLink};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Digest, Project};
use jiff::{SignedDuration, Timestamp};
use maud::html;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::layout;
use super::query::Query;
use crate::Controller;
use crate::access::{is_same, secret};

const LINK_LIFE: SignedDuration = SignedDuration::from_mins(5);
const SESSION_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);
const COOKIE: &str = "bb-box-session=";

#[derive(Clone, Serialize, Deserialize)]
struct Grant {
    until: Timestamp,
    project: Option<Project>,
}

/// Each by its digest.
pub struct Browsers {
    path: PathBuf,
    links: Mutex<BTreeMap<String, Grant>>,
    sessions: Mutex<BTreeMap<String, Grant>>,
}

pub struct Session {
    digest: String,
    /// Each form carries it, which another site cannot.
    pub proof: String,
    pub project: Option<Project>,
}

impl Session {
    pub fn has_sent(&self, form: &Query) -> bool {
        form.get("proof").is_some_and(|proof| is_same(proof, &self.proof))
    }
}

fn digest(text: &str) -> String {
    Digest::of(text).as_str().to_owned()
}

impl Browsers {
    pub fn open(path: PathBuf) -> Result<Self> {
        Ok(Self {
            sessions: Mutex::new(stored::load(&path)?.unwrap_or_default()),
            links: Mutex::default(),
            path,
        })
    }

    pub fn sign_out(&self, session: &Session) -> Result<()> {
        let mut sessions = self.sessions.lock();
        sessions.remove(&session.digest);
        stored::save(&self.path, &*sessions)
    }

    fn make_link(&self, project: Option<Project>, now: Timestamp) -> String {
        let (code, mut links) = (secret(), self.links.lock());
        links.retain(|_, grant| grant.until > now);
        links.insert(digest(&code), Grant { until: now + LINK_LIFE, project });
        code
    }

    /// Returns the new session's token.
    fn use_link(&self, code: &str, now: Timestamp) -> Option<String> {
        let link = self.links.lock().remove(&digest(code)).filter(|link| link.until > now)?;
        let (token, mut sessions) = (secret(), self.sessions.lock());
        sessions.retain(|_, grant| grant.until > now);
        sessions.insert(digest(&token), Grant { until: now + SESSION_LIFE, ..link });
        // On a full disk the person must still get in, to make room.
        stored::save(&self.path, &*sessions).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        Some(token)
    }

    fn session(&self, token: &str, now: Timestamp) -> Option<Session> {
        let Grant { until, project } = self.sessions.lock().get(&digest(token))?.clone();
        let proof = digest(&format!("proof {token}"));
        (until > now).then(|| Session { digest: digest(token), proof, project })
    }
}

impl Controller {
    pub(super) fn page_path(&self) -> String {
        let tag = hex::encode(self.credentials.derive("the page's path"));
        format!("/page/{}", tag.chars().take(20).collect::<String>())
    }

    pub async fn find_page(&self, _: FindPage) -> Result<String> {
        let file: ClientFile =
            stored::load(&self.home.client_file())?.context("client.json has gone")?;
        Ok(file.url + &self.page_path())
    }

    pub async fn make_sign_in_link(&self, call: MakeSignInLink) -> Result<SignInLink> {
        let (now, page) = (self.now().timestamp(), self.find_page(FindPage {}).await?);
        let url = format!("{page}?signin={}", self.browsers.make_link(call.project, now));
        Ok(SignInLink { url, expires_at: now + LINK_LIFE, page })
    }

    /// `pasted` is the link's code, or all of the link.
    pub(super) fn sign_in(&self, pasted: &str) -> Response {
        let code = pasted.trim().rsplit('=').next().unwrap_or_default();
        let Some(token) = self.browsers.use_link(code, self.now().timestamp()) else {
            return page(Some("That link was used already, or is over five minutes old."));
        };
        let (path, seconds) = (self.page_path(), SESSION_LIFE.as_secs());
        let cookie =
            format!("{COOKIE}{token}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax");
        (StatusCode::SEE_OTHER, [(header::SET_COOKIE, cookie), (header::LOCATION, path)])
            .into_response()
    }

    pub(super) fn session_in(&self, headers: &HeaderMap) -> Option<Session> {
        let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        let mut tokens = lines
            .flat_map(|line| line.split(';'))
            .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE));
        tokens.find_map(|token| self.browsers.session(token, self.now().timestamp()))
    }
}

/// A foreign `Host` is a site that has pointed its own name at this machine.
pub async fn refuse_other_sites(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").unwrap_or_default();
    let is_local = host
        .parse::<Authority>()
        .is_ok_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host()));
    let is_visit = request.method() == Method::GET && text("sec-fetch-dest") == Some("document");
    let is_own = text("sec-fetch-site").is_none_or(|site| ["same-origin", "none"].contains(&site))
        && text("origin").is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
    if !is_local || !(is_own || is_visit) {
        return (
            StatusCode::FORBIDDEN,
            "This page answers only to itself, on loopback. Open it with `bb-box web`.\n",
        )
            .into_response();
    }
    next.run(request).await
}

pub fn page(problem: Option<&str>) -> Response {
    let body = html! {
        main.sign-in {
            img src=(layout::asset_link("icon.svg")) alt="" width="40" height="40";
            h1 { "Sign in to BB Box" }
            p.quiet { "Run " code { "bb-box web" } " in a terminal, then open its link or paste it here." }
            @if let Some(problem) = problem { p.notice.bad role="alert" { (problem) } }
            form {
                label.field { span { "Sign-in link" } input name="signin" required autocomplete="off"; }
                button.primary { "Sign in" }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, layout::html(layout::document("Sign in", &body))).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_works_once_and_not_for_long_and_a_session_outlives_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Browsers::open(folder.path().join("browsers.json")).unwrap();
        let (browsers, now) = (open(), Timestamp::UNIX_EPOCH);
        assert!(browsers.use_link(&browsers.make_link(None, now), now + LINK_LIFE).is_none());
        let code = browsers.make_link(None, now);
        let token = browsers.use_link(&code, now).unwrap();
        assert!(browsers.use_link(&code, now).is_none());
        assert!(open().session(&token, now).is_some());
        assert!(open().session(&token, now + SESSION_LIFE).is_none());
    }
}
