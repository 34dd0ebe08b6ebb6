//! The HTTP API. It holds no rules: each route hands one call to the controller.

use std::sync::Arc;

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Extension, Json, Router};
use bb_box_protocol::api::{
    BACKUP_PATH, Call, HoldCheckpoint, MCP_PATH, METRICS_PATH, OpenSession, THREAD_HEADER, openapi,
};
use bb_box_protocol::model::{Failure, FailureKind};
use bb_box_protocol::wire::session;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;

use crate::access::Pass;
use crate::{Caller, Controller};

/// Room for the longest command line that Linux takes.
pub const BODY_LIMIT: usize = 4 << 20;

type Shared = Arc<Controller>;

pub fn router(controller: &Shared, credential: String) -> Router {
    let routes = Routes(Router::new())
        .add_for_agents_too(|controller, caller, call| async move {
            controller.status(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.list_boxes(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.show_box(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.read_log(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.list_snapshots(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.check(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.begin(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.follow(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.read_events(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.show_tree(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.set_secret(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.list_secrets(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.remove_secret(&caller, call).await
        })
        .add_for_agents_too(Controller::fork_many)
        .add_for_agents_too(Controller::diff_snapshot)
        .add_for_agents_too(Controller::diff_file)
        .add_for_agents_too(Controller::list_files)
        .add_for_agents_too(Controller::move_snapshot)
        .add(|controller, call| async move { controller.forget_snapshots(call).await })
        .add(|controller, call| async move { controller.show_costs(call).await })
        .add(|controller, call| async move { controller.show_config(call).await })
        .add(|controller, call| async move { controller.change_config(call).await })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.list_images(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.show_image(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.set_image(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.remove_image(&caller, call).await
        })
        .add(|controller, call| async move { controller.list_builds(call).await })
        .add(|controller, call| async move { controller.next_to_refresh(call).await })
        .add(|controller, call| async move { controller.list_versions(call).await })
        .add(|controller, call| async move { controller.set_project(call).await })
        .add(|controller, call| async move { controller.sweep(call).await })
        .add(|controller, call| async move { controller.examine(call).await })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.call_tool(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.answer_form(&caller, call).await
        })
        .add_for_agents_too(|controller, caller, call| async move {
            controller.enrol(&caller, call).await
        })
        .add(|controller, call| async move { controller.forget_machine(call).await })
        .add(|controller, call| async move { controller.take_bb_report(call).await })
        .add(|controller, call| async move { controller.prepare_machine(call).await })
        .add(|controller, call| async move { controller.abandon_machine(call).await })
        .add(|controller, call| async move { controller.remove_machine(call).await })
        .add(|controller, call| async move { controller.add_host(call).await })
        .add(|controller, call| async move { controller.list_hosts(call).await })
        .add(|controller, call| async move { controller.drain_host(call).await })
        .add(|controller, call| async move { controller.remove_host(call).await })
        .add(|controller, call| async move { controller.listen(call).await })
        .add(|controller, call| async move { controller.add_remote(call).await })
        .add(|controller, call| async move { controller.list_remotes(call).await })
        .add(|controller, call| async move { controller.remove_remote(call).await })
        .add(|controller, call| async move { controller.find_page(call).await })
        .add(|controller, call| async move { controller.make_sign_in_link(call).await })
        .add(|controller, call| async move { controller.issue_credential(call).await })
        .add(|controller, call| async move { controller.list_credentials(call).await })
        .add(|controller, call| async move { controller.revoke_credentials(call).await });
    routes
        .0
        .route(OpenSession::PATH, post(open_session))
        .route(HoldCheckpoint::PATH, post(hold_checkpoint))
        .merge(crate::contents::http::routes())
        .route(BACKUP_PATH, post(backup))
        .route_service(MCP_PATH, crate::tools::mcp::over_http(controller))
        .route(METRICS_PATH, get(metrics))
        .fallback(async || {
            refusal(Failure::not_found(
                "the controller has no such call",
                "It may be older than this program. Upgrade it, and restart it with `bb-box down` and `bb-box up`.",
            ))
        })
        .layer(middleware::from_fn_with_state(
            (Arc::clone(controller), Arc::from(credential)),
            require_credential,
        ))
        .merge(crate::web::routes(controller))
.route(openapi::PATH, get(async || Json(openapi::document())))
        .with_state(Arc::clone(controller))
}

/// Without TLS, so only for loopback.
pub async fn serve(router: Router, listener: std::net::TcpListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?
        .tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}

struct Routes(Router<Shared>);

impl Routes {
    /// A call that only the person may make. Its type gives the path.
    fn add<C: Call, F>(self, handle: fn(Shared, C) -> F) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        self.route(Caller::require_person, move |controller, _, call| handle(controller, call))
    }

    fn add_for_agents_too<C: Call, F>(self, handle: fn(Shared, Caller, C) -> F) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        self.route(|_| Ok(()), handle)
    }

    fn route<C: Call, F>(
        self,
        allow: fn(&Caller) -> Result<(), Failure>,
        handle: impl Fn(Shared, Caller, C) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        let answer = async move |State(controller): State<Shared>,
                                 Extension(pass): Extension<Pass>,
                                 body: Body| {
            let reply = async {
                allow(&pass.caller)?;
                handle(controller, pass.caller, parse(body).await?).await
            }
            .await;
            reply.map_or_else(|error| refusal(error.into()), |reply| Json(reply).into_response())
        };
        Self(self.0.route(C::PATH, post(answer)))
    }
}

/// Even on loopback, where any user and any web page can connect.
async fn require_credential(
    State((controller, persons)): State<(Shared, Arc<str>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let token =
        text(header::AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
    let admitted = text(THREAD_HEADER).map(str::parse).transpose().and_then(|acting_for| {
        let path = request.uri().path();
        controller.admit_caller(token.unwrap_or_default(), &persons, path, acting_for).transpose()
    });
    let pass = match admitted {
        Ok(Some(pass)) => pass,
        Ok(None) => return unauthorized(),
        Err(failure) => return refusal(failure),
    };
    request.extensions_mut().insert(pass.clone());
    tokio::select! {
        response = next.run(request) => response,
        () = controller.when_revoked(&pass) => unauthorized(),
    }
}

fn unauthorized() -> Response {
    let failure = Failure::refused(
        "the call has no valid credential",
        "Send one as a bearer token: from `bb-box remote add` or `credential issue`, or the home's controller/client.json.",
    );
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Json(failure))
        .into_response()
}

pub async fn parse<C: DeserializeOwned>(body: Body) -> Result<C, Failure> {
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

pub fn refusal(failure: Failure) -> Response {
    (status_of(&failure), Json(failure)).into_response()
}

pub fn status_of(failure: &Failure) -> StatusCode {
    match failure.kind {
        FailureKind::Usage => StatusCode::BAD_REQUEST,
        FailureKind::NotFound => StatusCode::NOT_FOUND,
        FailureKind::Refused => StatusCode::CONFLICT,
        FailureKind::Later => StatusCode::SERVICE_UNAVAILABLE,
        FailureKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

async fn backup(State(controller): State<Shared>, Extension(pass): Extension<Pass>) -> Response {
    let archive = async {
        pass.require_own()?;
        tokio::task::spawn_blocking(move || controller.backup()).await?
    }
    .await;
    archive.map_or_else(
        |error| refusal(error.into()),
        |bytes| ([(header::CONTENT_TYPE, "application/x-tar")], bytes).into_response(),
    )
}

async fn metrics(State(controller): State<Shared>, Extension(pass): Extension<Pass>) -> Response {
    let text = async {
        pass.caller.require_person()?;
        controller.metrics().await
    };
    text.await.map_or_else(
        |error| refusal(error.into()),
        |text| ([(header::CONTENT_TYPE, crate::metrics::CONTENT_TYPE)], text).into_response(),
    )
}

async fn hold_checkpoint(
    State(controller): State<Shared>,
    Extension(pass): Extension<Pass>,
    body: Body,
) -> Response {
    let taken = async {
        let (report, hold) = controller.hold_checkpoint(&pass.caller, parse(body).await?).await?;
        anyhow::Ok((serde_json::to_string(&report)? + "\n", hold))
    };
    let (line, hold) = match taken.await {
        Ok(taken) => taken,
        Err(error) => return refusal(error.into()),
    };
    // The server drops the body, and with it the hold, when the connection closes.
    let holding = stream::once(async move {
        controller.when_revoked(&pass).await;
        drop(hold);
        String::new()
    });
    let body = Body::from_stream(stream::iter([line]).chain(holding).map(Ok::<_, Failure>));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}

async fn open_session(
    State(controller): State<Shared>,
    Extension(pass): Extension<Pass>,
    mut request: Request,
) -> Response {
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
    let (guest, listed) = match async {
        controller.open_session(&pass.caller, parse(request.into_body()).await?).await
    }
    .await
    {
        Ok(opened) => opened,
        Err(error) => return refusal(error.into()),
    };
    tokio::spawn(async move {
        if let Ok(client) = upgrade.await {
            tokio::select! {
                () = session::relay(hyper_util::rt::TokioIo::new(client), guest) => {}
                () = controller.when_revoked(&pass) => {}
            }
        }
        drop(listed);
    });
    (
        StatusCode::SWITCHING_PROTOCOLS,
        [(header::CONNECTION, "upgrade"), (header::UPGRADE, OpenSession::PROTOCOL)],
    )
        .into_response()
}
