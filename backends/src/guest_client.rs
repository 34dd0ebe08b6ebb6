//! Asks the guest program for something. The guest may stall or lie, so every call has a deadline.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bb_box_protocol::wire::frame::{self, Duplex};
use bb_box_protocol::wire::guest::{Reply, Request};
use bb_box_protocol::wire::handshake;

pub async fn call(
    connection: &mut impl Duplex,
    request: &Request,
    deadline: Duration,
) -> Result<Reply> {
    let exchange = async {
        handshake::exchange(connection).await?;
        frame::write(connection, request).await?;
        frame::read(connection).await
    };
    let reply = tokio::time::timeout(deadline, exchange).await;
    let reply =
        reply.map_err(|_| anyhow!("the box did not answer within {} s", deadline.as_secs()))?;
    match reply.context("the box's guest program did not answer")? {
        Reply::Failed(why) => bail!(clip(&why)),
        Reply::Decided { verdict, why } => Ok(Reply::Decided { verdict, why: clip(&why) }),
        Reply::Admitted { warnings } => Ok(Reply::Admitted {
            warnings: warnings.iter().take(8).map(|text| clip(text)).collect(),
        }),
        Reply::Done => Ok(Reply::Done),
    }
}

/// A guest's words end up in records and logs.
fn clip(text: &str) -> String {
    text.chars().take(500).collect()
}
