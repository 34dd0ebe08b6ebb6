//! Asks the guest program for something. The guest may stall or lie, so every call has a deadline.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bb_box_protocol::wire::frame::{self, Duplex};
use bb_box_protocol::wire::guest::{Reply, Request};
use bb_box_protocol::wire::handshake;

const NO_ANSWER: &str = "the box's guest program did not answer";

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only `local` calls it"))]
pub async fn call(
    connection: &mut impl Duplex,
    request: &Request,
    deadline: Duration,
) -> Result<Reply> {
    let exchange = async {
        handshake::exchange(connection).await.context(NO_ANSWER)?;
        ask(connection, request).await
    };
    within(deadline, exchange).await?
}

/// The part of a call that follows the handshake.
pub async fn ask(connection: &mut impl Duplex, request: &Request) -> Result<Reply> {
    frame::write(connection, request).await.context(NO_ANSWER)?;
    vetted(frame::read(connection).await.context(NO_ANSWER)?)
}

pub async fn within<T>(deadline: Duration, work: impl Future<Output = T>) -> Result<T> {
    let done = tokio::time::timeout(deadline, work).await;
    done.map_err(|_| anyhow!("the box did not answer within {} s", deadline.as_secs()))
}

/// Turns a failure into an error, and cuts the guest's words short.
pub fn vetted(mut reply: Reply) -> Result<Reply> {
    let clip_all = |texts: &mut Vec<String>| {
        *texts = texts.iter().take(8).map(|text| clip(text)).collect();
    };
    match &mut reply {
        Reply::Failed(why) => bail!(clip(why)),
        Reply::Decided { why, .. } => *why = clip(why),
        Reply::Admitted { warnings } => clip_all(warnings),
        Reply::Started(started) => clip_all(&mut started.warnings),
        Reply::ForkSafety(_) | Reply::Done => {}
    }
    Ok(reply)
}

/// A guest's words end up in records and logs.
pub fn clip(text: &str) -> String {
    text.chars().take(500).collect()
}
