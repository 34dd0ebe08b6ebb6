//! Runs a script in a guest for the controller, and keeps the end of what it prints.

use std::time::{Duration, Instant};

use anyhow::Result;
use bb_box_backends::Backend;
use bb_box_protocol::model::BoxId;
use bb_box_protocol::wire::clipped::Clipped;
use bb_box_protocol::wire::command::Ran;
use bb_box_protocol::wire::pump::{no_controls, pump};
use bb_box_protocol::wire::session::Session;
use tokio_util::io::InspectWriter;

const KEPT_LINES: usize = 200;
const KEPT_BYTES: usize = 64 << 10;

type Kept = Clipped<0, KEPT_BYTES>;

/// Of a line that was drawn again and again, as a progress bar is, only the last stays.
fn last_lines(output: &Kept) -> String {
    let text = output.text();
    let drawn = text.lines().filter_map(|line| line.trim_end_matches('\r').rsplit('\r').next());
    let lines: Vec<_> = drawn.collect();
    lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")
}

/// Closing the session is what ends a script at its time limit.
pub async fn run(
    backend: &dyn Backend,
    id: &BoxId,
    session: &Session,
    input: &str,
    seconds: u32,
) -> Result<Ran> {
    let stream = backend.open(id, session.clone()).await?;
    let (began, mut stdout, mut stderr) = (Instant::now(), Kept::default(), Kept::default());
    let running = pump(
        stream,
        input.as_bytes(),
        InspectWriter::new(tokio::io::sink(), |bytes| stdout.push(bytes)),
        InspectWriter::new(tokio::io::sink(), |bytes| stderr.push(bytes)),
        no_controls(),
    );
    let status = tokio::time::timeout(Duration::from_secs(seconds.into()), running).await;
    Ok(Ran {
        status: status.ok().transpose()?,
        stdout: last_lines(&stdout),
        stderr: last_lines(&stderr),
        millis: began.elapsed().as_millis().try_into()?,
    })
}
