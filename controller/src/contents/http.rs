//! The calls whose body or answer is a stream of bytes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use bb_box_protocol::api::{Destination, ExportSnapshot, GetFiles, IMPORT_PATH, SnapshotView};
use bb_box_protocol::model::{Failure, Printable};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::io::StreamReader;

use super::Answer;
use crate::access::Pass;
use crate::api::{parse, refusal};
use crate::{Caller, Controller};

type Shared = Arc<Controller>;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route(GetFiles::PATH, post(get))
        .route(ExportSnapshot::PATH, post(export))
        .route(IMPORT_PATH, post(import))
}

async fn get(
    State(controller): State<Shared>,
    Extension(pass): Extension<Pass>,
    body: Body,
) -> Response {
    let answer = async { controller.get_files(&pass.caller, parse(body).await?).await }.await;
    download(controller, pass, answer, "application/x-tar").await
}

async fn export(
    State(controller): State<Shared>,
    Extension(pass): Extension<Pass>,
    body: Body,
) -> Response {
    let answer = async { controller.export_snapshot(&pass.caller, parse(body).await?).await }.await;
    download(controller, pass, answer, "application/zstd").await
}

/// The first piece is awaited, so that a failure up to then is answered as any other.
async fn download(
    controller: Shared,
    pass: Pass,
    answer: Result<Answer>,
    kind: &'static str,
) -> Response {
    let begun = async {
        let mut answer = answer?;
        anyhow::Ok((answer.next_data().await?, answer))
    };
    let (first, answer) = match begun.await {
        Ok(begun) => begun,
        Err(error) => return refusal(error.into()),
    };
    let revoked = async move { controller.when_revoked(&pass).await };
    let body = body_of(first.unwrap_or_default(), answer, 0..u64::MAX, revoked);
    ([(header::CONTENT_TYPE, kind)], body).into_response()
}

/// The bytes within `span` of an answer, whose `first` have been read.
pub fn body_of(
    first: Vec<u8>,
    answer: Answer,
    span: Range<u64>,
    revoked: impl Future<Output = ()> + Send + 'static,
) -> Body {
    let rest = stream::try_unfold((answer, Box::pin(revoked)), |(mut answer, mut revoked)| async {
        let next = tokio::select! {
            biased;
            () = &mut revoked => Err(Failure::refused("its credential was revoked", "Get another.")),
            next = answer.next_data() => next,
        };
        next.map(|bytes| bytes.map(|bytes| (bytes, (answer, revoked))))
    });
    let logged = rest.inspect_err(|failure| {
        tracing::warn!("a download was cut off: {}", Printable(&failure.message))
    });
    let mut passed = 0;
    Body::from_stream(stream::iter([Ok(first)]).chain(logged).map_ok(move |bytes| {
        let within = |place: u64| {
            usize::try_from(place.saturating_sub(passed)).unwrap_or(usize::MAX).min(bytes.len())
        };
        let wanted = within(span.start)..within(span.end);
        passed += bytes.len() as u64;
        Bytes::from(bytes).slice(wanted)
    }))
}

async fn import(
    State(controller): State<Shared>,
    Extension(pass): Extension<Pass>,
    to: Result<Query<Destination>, QueryRejection>,
    body: Body,
) -> Response {
    let to =
        to.map_err(|error| Failure::usage(error.body_text(), "Mend the query and send it again."));
    let imported = import_from(body, &controller, &pass.caller, to.map(|Query(to)| to)).await;
    imported.map_or_else(|error| refusal(error.into()), |view| Json(view).into_response())
}

pub async fn import_from(
    body: Body,
    controller: &Shared,
    caller: &Caller,
    to: Result<Destination, Failure>,
) -> Result<SnapshotView> {
    let mut upload =
        StreamReader::<_, Bytes>::new(body.into_data_stream().map_err(io::Error::other));
    let imported = async { controller.import_snapshot(caller, to?, &mut upload).await }.await;
    // A connection that is closed on a client which still sends would lose it the refusal.
    tokio::spawn(async move { tokio::io::copy(&mut upload, &mut tokio::io::sink()).await });
    imported
}
