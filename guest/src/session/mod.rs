//! The box's end of a session. What the API can ask for happens as the `box` user.

mod channel;
mod run;

use std::io::{self, BufWriter, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bb_box_protocol::archive;
use bb_box_protocol::wire::session::{CHUNK, Output, Program, Session};

use self::channel::{Channel, Control};
use crate::account::Account;
use crate::{Root, secrets, wiped};

pub fn serve(root: &Root, session: Session, connection: UnixStream) -> Result<()> {
    let account = Account::find(root);
    let mut channel = Channel::new(connection)?;
    let status = match session {
        Session::Run { program, directory, terminal } => {
            let directory = in_home(&account, directory.as_deref().unwrap_or("~"));
            run::run(root, &account, program, directory, terminal, &mut channel)
        }
        Session::RunAsRoot { argv } => {
            let account = Account::root();
            run::run(root, &account, Program::Argv(argv), account.home.clone(), None, &mut channel)
        }
        Session::PlaceSecrets(values) => secrets::place(root, &account, &values).map(|()| 0),
        Session::Wipe(paths) => wiped::wipe(root, &paths).map(|()| 0),
        Session::Pack { path } => pack(&account, &path, &mut channel).map(|()| 0),
        Session::Unpack { path, name } => unpack(&account, &path, &name, &mut channel).map(|()| 0),
        Session::Connect { port } => connect(port, &mut channel).map(|()| 0),
        Session::Forward { .. } => wait_for_client(&mut channel).map(|()| 0),
    };
    channel.finish(&status.map_or_else(|error| Output::Failed(format!("{error:#}")), Output::Exit));
    Ok(())
}

fn in_home(account: &Account, path: &str) -> PathBuf {
    account.home.join(if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) })
}

fn pack(account: &Account, path: &str, channel: &mut Channel) -> Result<()> {
    account.assume()?;
    let output = BufWriter::with_capacity(CHUNK, channel.sender());
    for path in archive::pack(&in_home(account, path), output)? {
        let notice = format!("Left out {path:?}, which is a device, FIFO or socket.\n");
        channel.sender().send(&Output::Stderr(notice.into_bytes().into()))?;
    }
    Ok(())
}

fn unpack(account: &Account, path: &str, name: &str, channel: &mut Channel) -> Result<()> {
    account.assume()?;
    archive::unpack(channel.listen(|_| ())?, &in_home(account, path), name.as_ref())
}

fn wait_for_client(channel: &mut Channel) -> Result<()> {
    io::copy(&mut channel.listen(|_| ())?, &mut io::sink())?;
    Ok(())
}

fn connect(port: u16, channel: &mut Channel) -> Result<()> {
    let loopback: [SocketAddr; 2] =
        [(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()];
    let mut socket = TcpStream::connect(&loopback[..])
        .with_context(|| format!("nothing answers on port {port} in the box"))?;
    socket.set_nodelay(true)?;
    let closer = socket.try_clone()?;
    let mut input = channel.listen(move |control| {
        if matches!(control, Control::Disconnected) {
            closer.shutdown(Shutdown::Both).ok();
        }
    })?;
    let mut writer = socket.try_clone()?;
    let uploading = std::thread::spawn(move || {
        io::copy(&mut input, &mut writer).and_then(|_| writer.shutdown(Shutdown::Write)).ok();
    });
    let mut output = channel.sender();
    io::copy(&mut io::BufReader::with_capacity(CHUNK, &mut socket), &mut output)?;
    output.flush()?;
    output.send(&Output::StdoutEnd)?;
    uploading.join().ok();
    Ok(())
}
