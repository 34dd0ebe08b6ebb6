//! Reading and writing snapshots' files from outside, for a backend that can. All of it blocks.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::model::{BoxId, DiskPath, SnapshotId};
use bb_box_protocol::wire::command::SetAside;
use bb_box_protocol::wire::contents::{PIECE, Piece, Task};
use bb_box_protocol::wire::frame::{self, Duplex};
use tokio_util::io::SyncIoBridge;

pub trait Contents: Send + Sync {
    fn serve(&self, task: Task, channel: &mut Channel) -> Result<()>;

    /// Writes into the box what `from` has at the path and `saved`, just taken of the box, has not.
    /// It deletes only what `saved` holds.
    fn put_back(
        &self,
        id: &BoxId,
        from: &SnapshotId,
        saved: &SnapshotId,
        path: &DiskPath,
    ) -> Result<SetAside>;
}

/// Does a task on a stream that has been opened for it, and says how it ended.
pub async fn serve(contents: Arc<dyn Contents>, task: Task, stream: Box<dyn Duplex>) -> Result<()> {
    let stream = SyncIoBridge::new(stream);
    let mut channel = Channel { stream, unread: Cursor::default(), input: Input::Open };
    crate::blocking(move || {
        let done = contents.serve(task, &mut channel);
        Ok(channel.send(&done.map_or_else(|error| Piece::Failed(error.into()), |()| Piece::End))?)
    })
    .await
}

/// A task's stream. Reading it gives the controller's data.
pub struct Channel {
    stream: SyncIoBridge<Box<dyn Duplex>>,
    unread: Cursor<Vec<u8>>,
    input: Input,
}

#[derive(PartialEq)]
enum Input {
    Open,
    Ended,
    Cut,
}

impl Channel {
    pub fn send(&mut self, piece: &Piece) -> io::Result<()> {
        frame::write_blocking(&mut self.stream, piece)
    }

    /// Sends what is written as data, but for its first `skip` bytes.
    pub fn data_after(&mut self, skip: u64) -> impl Write {
        BufWriter::with_capacity(PIECE, Data { channel: self, skip })
    }

    /// Whether the data stopped before the controller had said that it was all.
    pub fn was_cut(&self) -> bool {
        self.input == Input::Cut
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.unread.read(buffer)?;
            match self.input {
                _ if count > 0 || buffer.is_empty() => return Ok(count),
                Input::Ended => return Ok(0),
                Input::Cut => return Err(io::ErrorKind::ConnectionAborted.into()),
                Input::Open => {}
            }
            match frame::read_blocking(&mut self.stream) {
                Ok(Piece::Data(bytes)) => self.unread = Cursor::new(bytes.into_vec()),
                Ok(Piece::End) => self.input = Input::Ended,
                _ => self.input = Input::Cut,
            }
        }
    }
}

struct Data<'a> {
    channel: &'a mut Channel,
    skip: u64,
}

impl Write for Data<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(PIECE)];
        let skipped = usize::try_from(self.skip).unwrap_or(usize::MAX).min(bytes.len());
        self.skip -= skipped as u64;
        if skipped < bytes.len() {
            self.channel.send(&Piece::Data(bytes[skipped..].to_vec().into()))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
