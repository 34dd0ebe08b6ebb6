//! Shells and forwards, and what they mean for a restore.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use bb_box_tests::{Background, Rig, cases, wait_until};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

#[test]
fn shells_and_forwards_work_and_hold_off_a_restore() {
    let rig = Rig::up();
    rig.acquire("one");
    rig.take("one", "clean");
    cases!(rig;
        a_shell_has_a_terminal_that_follows_the_callers,
        a_shell_without_a_terminal_reads_a_script,
        a_forward_carries_both_ways_and_passes_on_a_half_close,
        a_restore_ends_a_shell_or_forward_only_by_force,
        a_closed_shell_holds_off_nothing,
    );
}

/// `bb-box shell` on a terminal whose other side is the test.
struct Terminal {
    master: File,
    shell: Background,
}

impl Terminal {
    fn open(rig: &Rig) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        resize(&master, 30, 100);
        let device = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = rig.command_through(&["setsid", "--ctty"], &["shell", "one"]);
        command.env("TERM", "vt100").stdin(device()).stdout(device()).stderr(device());
        let shell = Background::reading(command.spawn().unwrap(), master.try_clone().unwrap());
        shell.wait_for("box@one");
        Self { master, shell }
    }

    fn type_in(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON)
    }
}

fn resize(master: &File, ws_row: u16, ws_col: u16) {
    tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

/// Returns the local address too.
fn forward(rig: &Rig, port: u16) -> (Background, String) {
    let forward = Background::start(&mut rig.command(&["forward", "one", &format!("0:{port}")]));
    let address = forward.wait_for("\n").split(' ').nth(1).unwrap().to_owned();
    (forward, address)
}

fn a_shell_has_a_terminal_that_follows_the_callers(rig: &Rig) {
    let mut terminal = Terminal::open(rig);
    assert!(terminal.is_raw());
    terminal.type_in("echo \"<$TERM $(stty size) $(sudo id -un) $(stat -c %U $(tty))>\"\r");
    terminal.shell.wait_for("<vt100 30 100 root box>");

    resize(&terminal.master, 50, 132);
    terminal
        .type_in("until [ \"$(stty size)\" = '50 132' ]; do sleep 0.05; done; echo re''sized\r");
    terminal.shell.wait_for("resized");

    terminal.type_in("sh -c 'echo as''leep; exec sleep 1000'\r");
    terminal.shell.wait_for("asleep");
    terminal.type_in("\x03");
    wait_until("Ctrl-C has ended the command", || !rig.succeeds("one", "pgrep -f '[s]leep 1000'"));
    terminal.type_in("exit $(($? - 100))\r");
    assert_eq!(terminal.shell.status(), Some(30));
    assert!(!terminal.is_raw());
}

fn a_shell_without_a_terminal_reads_a_script(rig: &Rig) {
    let mut shell = Background::start(rig.command(&["shell", "one"]).stdin(Stdio::piped()));
    shell.child.stdin.take().unwrap().write_all(b"echo $((6 * 7)); (exit 5)").unwrap();
    assert_eq!(shell.wait_for("\n"), "42\n");
    assert_eq!(shell.status(), Some(5));
}

fn a_forward_carries_both_ways_and_passes_on_a_half_close(rig: &Rig) {
    let (_forward, address) = forward(rig, 8000);
    let exchange = |sent: &[u8]| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(sent).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        answer
    };
    // Nothing listens yet, which ends the connection and not the forward.
    assert_eq!(exchange(b""), b"");

    let reverse = r#"$| = 1; $l = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9) or die;
        print "ready"; undef $/; while ($c = $l->accept) { print $c scalar reverse <$c>; close $c }"#;
    let server = Background::start(&mut rig.command(&[
        "run",
        "one",
        "--",
        "perl",
        "-MIO::Socket::INET",
        "-e",
        reverse,
    ]));
    server.wait_for("ready");
    let large: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
    for sent in [&b"short"[..], &large] {
        assert!(exchange(sent).iter().eq(sent.iter().rev()), "{} bytes", sent.len());
    }
}

fn a_restore_ends_a_shell_or_forward_only_by_force(rig: &Rig) {
    let restore = ["snapshot", "restore", "one", "clean", "--replace"];
    rig.run("one", "touch work");
    let mut terminal = Terminal::open(rig);
    rig.refused(&restore, 1, "a shell");
    let (mut forward, _) = forward(rig, 3000);
    rig.refused(&restore, 1, "a forward of port 3000");
    terminal.type_in("ls -d $PWD/wor?\r");
    terminal.shell.wait_for("/home/box/work");

    rig.ok(&[&restore[..], &["--force"]].concat());
    assert!(!rig.succeeds("one", "test -e work"));
    assert_ne!(terminal.shell.status(), Some(0));
    assert_ne!(forward.status(), Some(0));
    assert!(!terminal.is_raw());
}

fn a_closed_shell_holds_off_nothing(rig: &Rig) {
    drop(Terminal::open(rig));
    drop(forward(rig, 3000));
    wait_until("a restore is allowed", || {
        rig.call(&["snapshot", "restore", "one", "clean", "--check"]).status == 0
    });
    wait_until("the shell has ended", || !rig.succeeds("one", "pgrep -fx '/bin/bash -l'"));
}
