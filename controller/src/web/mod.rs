//! The web page, rendered here. It holds no rules: a dialog shows the controller's plan, and runs only
//! the plan that it showed.
//!
//! All of it is at one path, and each link is only a query, so that one proxied route can carry it.

mod actions;
mod dialogs;
mod layout;
mod pages;
mod query;
mod rows;
mod sign_in;
mod words;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bb_box_protocol::model::{Failure, Project};
use jiff::ZonedDateTime;

use self::query::Query;
pub use self::sign_in::Browsers;
use crate::Controller;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'";

/// An open page is drawn again this often anyway, for its times.
const LONGEST_QUIET: Duration = Duration::from_secs(60);

/// One request of a browser that has signed in.
struct Visit {
    controller: Arc<Controller>,
    query: Query,
    /// The one that `bb-box web` was run in.
    project: Option<Project>,
    now: ZonedDateTime,
}

impl Visit {
    fn new(controller: Arc<Controller>, query: Query, project: Option<Project>) -> Self {
        Self { now: controller.now(), controller, query, project }
    }
}

pub(crate) fn routes(controller: &Arc<Controller>) -> Router<Arc<Controller>> {
    Router::new()
        .route("/", get(show))
        .route(&controller.page_path(), get(show).post(act))
        .layer(middleware::from_fn(sign_in::refuse_other_sites))
        .layer(middleware::map_response(async |mut response: Response| {
            for (name, value) in [
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::REFERRER_POLICY, "same-origin"),
                (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
                (header::CACHE_CONTROL, "no-store"),
            ] {
                response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
            }
            response
        }))
}

async fn show(
    State(controller): State<Arc<Controller>>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Response {
    let query = Query::parse(query.unwrap_or_default().as_bytes());
    if let Some(name) = query.get("asset") {
        return layout::asset(name);
    }
    if let Some(code) = query.get("signin") {
        return controller.sign_in(code);
    }
    let Some(session) = controller.session_in(&headers) else { return sign_in::page(None) };
    if query.has("events") {
        return changes(controller, headers);
    }
    if let Some(id) = query.get("picture") {
        return picture(&controller, id);
    }
    let visit = Visit::new(controller, query, session.project.clone());
    let download = match visit.query.get("view") {
        Some("download") => Some(pages::contents::download(&visit).await),
        Some("export") => Some(pages::contents::export(&visit).await),
        _ => None,
    };
    let page = match download {
        Some(Ok(download)) => return download,
        Some(Err(error)) => Err(error),
        None => pages::render(&visit).await,
    };
    let (status, page) = match page {
        Ok(page) => (StatusCode::OK, page),
        Err(error) => {
            let failure = Failure::from(error);
            (crate::api::status_of(&failure), pages::of_failure(&failure))
        }
    };
    (status, layout::html(layout::frame(&page, &session))).into_response()
}

async fn act(
    State(controller): State<Arc<Controller>>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
    body: Body,
) -> Response {
    let Some(session) = controller.session_in(&headers) else { return sign_in::page(None) };
    // An upload has the file as its body, and so its fields in the query.
    let (query, file) = match Query::parse(query.unwrap_or_default().as_bytes()) {
        query if query.has("upload") => (query, Some(body)),
        _ => match to_bytes(body, crate::api::BODY_LIMIT).await {
            Ok(form) => (Query::parse(&form), None),
            Err(_) => return StatusCode::PAYLOAD_TOO_LARGE.into_response(),
        },
    };
    if !session.has_sent(&query) {
        return sign_in::page(None);
    }
    let visit = Visit::new(controller, query, session.project.clone());
    // Apart from the request, so that a closed tab leaves no selection half done.
    let outcome = tokio::spawn(async move {
        match file {
            Some(file) => dialogs::upload(&visit, file).await,
            None => actions::perform(&visit, &session).await,
        }
    })
    .await;
    let outcome: Result<_> = outcome.map_err(Into::into).flatten();
    axum::Json(
        outcome.unwrap_or_else(|error| actions::Outcome::Problem(words::failure(&error.into()))),
    )
    .into_response()
}

fn picture(controller: &Controller, id: &str) -> Response {
    match controller.database.read(|records| records.picture(id)) {
        Ok(Some(jpeg)) => (
            [
                (header::CONTENT_TYPE, "image/jpeg"),
                (header::CACHE_CONTROL, "private, max-age=86400"),
            ],
            jpeg,
        )
            .into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

/// Says only that something has changed. The browser then asks for its page again.
fn changes(controller: Arc<Controller>, headers: HeaderMap) -> Response {
    let mut writes = controller.database.watch_writes();
    // For what changed between the page and this request.
    writes.mark_changed();
    let events = futures_util::stream::unfold(
        (controller, headers, writes),
        async |(controller, headers, mut writes)| {
            controller.session_in(&headers)?;
            tokio::select! {
                _ = writes.changed() => {}
                () = controller.hosts.next_change() => {}
                () = tokio::time::sleep(LONGEST_QUIET) => {}
            }
            let event = Event::default().data("changed").retry(Duration::from_secs(1));
            Some((Ok::<_, Infallible>(event), (controller, headers, writes)))
        },
    );
    Sse::new(events).into_response()
}
