//! The HTTP API. It holds no rules: each route hands one call to the controller.

use std::sync::Arc;

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use bb_box_protocol::api::{BACKUP_PATH, Call, OpenSession};
use bb_box_protocol::model::{Failure, FailureKind};
use bb_box_protocol::wire::session;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;

use crate::Controller;

/// Room for the longest command line that Linux takes.
const BODY_LIMIT: usize = 4 << 20;

type Shared = Arc<Controller>;

pub async fn serve(
    controller: &Shared,
    listener: std::net::TcpListener,
    credential: String,
) -> Result<()> {
    let routes = Routes(Router::new())
        .add(|controller, call| async move { controller.status(call).await })
        .add(|controller, call| async move { controller.list_boxes(call).await })
        .add(|controller, call| async move { controller.show_box(call).await })
        .add(|controller, call| async move { controller.read_log(call).await })
        .add(|controller, call| async move { controller.list_snapshots(call).await })
        .add(|controller, call| async move { controller.check(call).await })
        .add(|controller, call| async move { controller.begin(call).await })
        .add(|controller, call| async move { controller.follow(call).await })
        .add(|controller, call| async move { controller.forget_snapshots(call).await })
        .add(|controller, call| async move { controller.show_config(call).await })
        .add(|controller, call| async move { controller.change_config(call).await })
        .add(|controller, call| async move { controller.sweep(call).await })
        .add(|controller, call| async move { controller.examine(call).await })
        .add(|controller, call| async move { controller.read_events(call).await });
    let router = routes
        .0
        .route(OpenSession::PATH, post(open_session))
        .route(BACKUP_PATH, post(backup))
        .fallback(async || {
            refusal(Failure::not_found(
                "the controller has no such call",
                "Restart it with `bb-box down` and `bb-box up`.",
            ))
        })
        .layer(middleware::from_fn_with_state(
            Arc::from(format!("Bearer {credential}")),
            require_credential,
        ))
        .with_state(Arc::clone(controller));

    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?
        .tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}

struct Routes(Router<Shared>);

impl Routes {
    /// The call's type gives the path.
    fn add<C: Call, F>(self, handle: fn(Shared, C) -> F) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        let answer = async move |State(controller): State<Shared>, body: Body| {
            let reply = async { handle(controller, parse(body).await?).await }.await;
            reply.map_or_else(|error| refusal(error.into()), |reply| Json(reply).into_response())
        };
        Self(self.0.route(C::PATH, post(answer)))
    }
}

/// Even on loopback, where any user and any web page can connect.
async fn require_credential(
    State(expected): State<Arc<str>>,
    request: Request,
    next: Next,
) -> Response {
    let given =
        request.headers().get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    if given.ct_eq(expected.as_bytes()).into() {
        return next.run(request).await;
    }
    let failure = Failure::refused(
        "the call has no valid credential",
        "Send the one in the home's controller/client.json as a bearer token.",
    );
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Json(failure))
        .into_response()
}

async fn parse<C: DeserializeOwned>(body: Body) -> Result<C, Failure> {
    let bytes = to_bytes(body, BODY_LIMIT).await;
    let bytes = bytes.map_err(|_| {
        Failure::usage(
            "the call is cut off or larger than 4 MiB",
            "Send large input through stdin or `bb-box copy`.",
        )
    })?;
    serde_json::from_slice(&bytes).map_err(|error| {
        Failure::usage(format!("the call is malformed: {error}"), "Mend it and send it again.")
    })
}

fn refusal(failure: Failure) -> Response {
    let status = match failure.kind {
        FailureKind::Usage => StatusCode::BAD_REQUEST,
        FailureKind::NotFound => StatusCode::NOT_FOUND,
        FailureKind::Refused => StatusCode::CONFLICT,
        FailureKind::Later => StatusCode::SERVICE_UNAVAILABLE,
        FailureKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(failure)).into_response()
}

async fn backup(State(controller): State<Shared>) -> Response {
    let archive = async { tokio::task::spawn_blocking(move || controller.backup()).await? }.await;
    archive.map_or_else(
        |error| refusal(error.into()),
        |bytes| ([(header::CONTENT_TYPE, "application/x-tar")], bytes).into_response(),
    )
}

async fn open_session(State(controller): State<Shared>, mut request: Request) -> Response {
    if request
        .headers()
        .get(header::UPGRADE)
        .is_none_or(|protocol| protocol != OpenSession::PROTOCOL)
    {
        return refusal(Failure::usage(
            format!("a session needs an upgrade to {}", OpenSession::PROTOCOL),
            "Use the same version of bb-box as the controller.",
        ));
    }
    let upgrade = hyper::upgrade::on(&mut request);
    let (guest, listed) =
        match async { controller.open_session(parse(request.into_body()).await?).await }.await {
            Ok(opened) => opened,
            Err(error) => return refusal(error.into()),
        };
    tokio::spawn(async move {
        if let Ok(client) = upgrade.await {
            session::relay(hyper_util::rt::TokioIo::new(client), guest).await;
        }
        drop(listed);
    });
    (
        StatusCode::SWITCHING_PROTOCOLS,
        [(header::CONNECTION, "upgrade"), (header::UPGRADE, OpenSession::PROTOCOL)],
    )
        .into_response()
}
