//! What `bb-box image draft` and the tool share around the crate `drafts`, which knows no box.

use std::io::{Cursor, ErrorKind};
use std::time::Duration;

use anyhow::Result;
use bb_box_drafts::{Draft, Sources, survey};
use bb_box_protocol::api::{BoxRef, OpenSession};
use bb_box_protocol::model::{Failure, Script};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::pump::{no_controls, pump};
use bb_box_protocol::wire::session::{Program, Session};
use tokio::io::{empty, sink};

// Each draft can be tried and set.
const _: () = assert!(bb_box_drafts::SCRIPT_LIMIT == Script::LIMIT);

const SURVEY_TIME: Duration = Duration::from_secs(120);

pub fn draft(sources: &Sources) -> Result<Draft, Failure> {
    bb_box_drafts::draft(sources).map_err(|error| {
        Failure::refused(
            error.to_string(),
            "Draft from a copy of the project without its largest files.",
        )
    })
}

pub fn survey_of(r#box: BoxRef) -> OpenSession {
    let program = Program::Argv(["/bin/bash", "-c", survey::SCRIPT].map(str::to_owned).into());
    OpenSession { r#box, session: Session::Run { program, directory: None, terminal: None } }
}

/// A box may answer for ever, or never.
pub async fn read_survey(stream: impl Duplex) -> Result<Vec<u8>> {
    let mut buffer = vec![0; survey::OUTPUT_LIMIT];
    let mut output = Cursor::new(buffer.as_mut_slice());
    let reading = pump(stream, empty(), &mut output, sink(), no_controls());
    let is_full = |error: &anyhow::Error| {
        error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::WriteZero)
    };
    let why = match tokio::time::timeout(SURVEY_TIME, reading).await {
        Ok(Ok(_)) => {
            let length = output.position().try_into()?;
            buffer.truncate(length);
            return Ok(buffer);
        }
        Ok(Err(error)) if !is_full(&error) => return Err(error),
        Ok(Err(_)) => format!("is longer than {} KiB", survey::OUTPUT_LIMIT >> 10),
        Err(_) => format!("took over {} s", SURVEY_TIME.as_secs()),
    };
    let message = format!("the list of what the box has beyond its image {why}");
    Err(Failure::refused(message, "Draft from the project's files, or from another box.").into())
}
