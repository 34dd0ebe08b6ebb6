//! A picture of the screen for each snapshot of a desktop. It is no part of the saga: one that fails
//! or is late costs nothing but itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bb_box_protocol::api::{BoxRef, Change, OpenSession, OperationRequest, Standing};
use bb_box_protocol::model::OperationId;
use bb_box_protocol::wire::pump::{no_controls, pump};
use bb_box_protocol::wire::session::{Program, Session};
use tokio::io::sink;
use tokio::sync::watch;

use crate::config::PICTURES;
use crate::records::BoxRecord;
use crate::{Caller, Controller};

/// A desktop's image has this program, which writes a JPEG to stdout.
const PROGRAM: &str = "/usr/local/bin/bb-box-picture";
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_SIDE: usize = 320;
const MOST_BYTES: usize = 200_000;

/// Its sender goes when there is a picture or will be none.
pub struct Picture(watch::Receiver<Option<Vec<u8>>>);

impl Controller {
    pub(crate) fn keeps_pictures_of(&self, record: &BoxRecord) -> bool {
        record.label.kind.contains("desktop") && self.config.current().get::<bool>(&PICTURES, "")
    }

    /// A take goes on meanwhile. A restore waits, as it is about to stop the box.
    pub(crate) async fn begin_picture(
        self: &Arc<Self>,
        caller: &Caller,
        request: &OperationRequest,
    ) -> Option<Picture> {
        let OperationRequest::Change { r#box, change } = request else { return None };
        let is_undo = matches!(change, Change::Restore(restore) if !restore.no_undo);
        (is_undo || matches!(change, Change::Take(_))).then_some(())?;
        let record =
            self.database.read(|records| caller.find_box(r#box, change.snapshot(), records)).ok();
        let record = record.filter(|record| self.keeps_pictures_of(record))?;

        let ((sender, mut picture), controller) = (watch::channel(None), Arc::clone(self));
        tokio::spawn(async move {
            let jpeg = tokio::time::timeout(PATIENCE, controller.photograph(&record)).await;
            sender.send_replace(jpeg.ok().and_then(Result::ok));
        });
        if is_undo {
            picture.changed().await.ok();
        }
        Some(Picture(picture))
    }

    async fn photograph(&self, record: &BoxRecord) -> Result<Vec<u8>> {
        let session = Session::Run {
            program: Program::Argv(vec![PROGRAM.to_owned()]),
            directory: None,
            terminal: None,
        };
        let r#box = BoxRef { name: record.id().to_string(), thread: None };
        let (stream, _) =
            self.open_session(&Caller::Person, OpenSession { r#box, session }).await?;
        let mut jpeg = std::io::Cursor::new(vec![0; MOST_BYTES].into_boxed_slice());
        ensure!(
            pump(stream, tokio::io::empty(), &mut jpeg, sink(), no_controls()).await? == 0,
            "it failed"
        );
        let length = usize::try_from(jpeg.position())?;
        let jpeg: Vec<u8> = jpeg.into_inner().into_iter().take(length).collect();
        // The box is hostile, and the person's browser decodes this.
        let size = imagesize::blob_size(&jpeg)?;
        ensure!(size.width.max(size.height) <= LONGEST_SIDE, "it is too large");
        Ok(jpeg)
    }

    /// Stores the picture once the operation has made its snapshot.
    pub(crate) fn keep_picture(
        self: &Arc<Self>,
        operation: OperationId,
        Picture(mut picture): Picture,
    ) {
        let controller = Arc::clone(self);
        tokio::spawn(async move {
            let jpeg = picture.wait_for(Option::is_some).await.ok()?.clone()?;
            if let Some(mut standing) = controller.underway.watch(&operation) {
                standing.wait_for(|standing| matches!(standing, Standing::Done(_))).await.ok()?;
            }
            let saved = controller.database.write(|records| {
                match records.ended_operation(&operation)?.map(|ended| ended.standing) {
                    Some(Standing::Done(report)) => report
                        .undo
                        .or(report.snapshot)
                        .map_or(Ok(()), |view| records.save_picture(&view.id, &jpeg)),
                    _ => Ok(()),
                }
            });
            saved.inspect_err(|error| tracing::warn!("a picture was not kept: {error:#}")).ok()
        });
    }
}
