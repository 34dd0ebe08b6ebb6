//! Turns a session's frames into a reader, a writer and a stream of controls.

use std::io::{self, Cursor, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use bb_box_protocol::wire::frame;
use bb_box_protocol::wire::session::{CHUNK, Input, Output, Signal, WINDOW, Window};
use parking_lot::Mutex;

pub enum Control {
    Signal(Signal),
    Resize(Window),
    Disconnected,
}

pub struct Channel {
    connection: UnixStream,
    sender: Sender,
    /// Threads that the process must outlive.
    threads: Vec<JoinHandle<()>>,
    is_listening: bool,
}

impl Channel {
    pub fn new(connection: UnixStream) -> io::Result<Self> {
        let sender = Sender(Arc::new(Mutex::new(connection.try_clone()?)));
        Ok(Self { connection, sender, threads: Vec::new(), is_listening: false })
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Starts reading the client's frames. Data goes to the returned reader.
    pub fn listen(
        &mut self,
        on_control: impl Fn(Control) + Send + 'static,
    ) -> io::Result<Receiver> {
        let mut connection = self.connection.try_clone()?;
        let (chunks, queue) = mpsc::sync_channel(WINDOW + 1);
        self.is_listening = true;
        self.in_background(move || {
            while let Ok(input) = frame::read_blocking(&mut connection) {
                match input {
                    Input::Data(bytes) => drop(chunks.send(Some(bytes.into_vec()))),
                    Input::End => drop(chunks.send(None)),
                    Input::Signal(signal) => on_control(Control::Signal(signal)),
                    Input::Resize(window) => on_control(Control::Resize(window)),
                }
            }
            connection.shutdown(Shutdown::Both).ok();
            on_control(Control::Disconnected);
        })?;
        Ok(Receiver { queue, chunk: Cursor::default(), has_ended: false, sender: self.sender() })
    }

    pub fn in_background(&mut self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.threads.push(std::thread::Builder::new().spawn(work)?);
        Ok(())
    }

    /// Sends the last frame and lets the client close first: closing on unread input could reset
    /// the connection before that frame arrives.
    pub fn finish(mut self, last: &Output) {
        self.sender.send(last).ok();
        if !self.is_listening {
            self.listen(|_| ()).ok();
        }
        for thread in self.threads {
            thread.join().ok();
        }
    }
}

/// Writes go to the client's stdout.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<UnixStream>>);

impl Sender {
    pub fn send(&self, output: &Output) -> io::Result<()> {
        frame::write_blocking(&mut *self.0.lock(), output)
    }
}

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        self.send(&Output::Stdout(chunk.to_vec().into())).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads the client's data. A client that goes away without ending it is an error, not an end.
pub struct Receiver {
    queue: mpsc::Receiver<Option<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    has_ended: bool,
    sender: Sender,
}

impl Read for Receiver {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            match self.queue.recv().map_err(|_| io::ErrorKind::UnexpectedEof)? {
                Some(chunk) => {
                    self.chunk = Cursor::new(chunk);
                    self.sender.send(&Output::Credit)?;
                }
                None => self.has_ended = true,
            }
        }
        self.chunk.read(buffer)
    }
}
