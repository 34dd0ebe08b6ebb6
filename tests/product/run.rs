//! `bb-box run`.

use std::fs::{self, File};
use std::process::Stdio;

use bb_box_tests::{Background, Call, Rig, cases, wait_until};
use rustix::process::Signal;

use crate::inspect::SERVER;

#[test]
fn run_behaves_as_the_command_itself_would() {
    let rig = Rig::up();
    rig.acquire("one");
    cases!(rig;
        it_exits_as_the_command_did,
        its_own_failures_are_125,
        stdout_and_stderr_stay_apart,
        arguments_stay_text,
        it_runs_as_the_box_user_in_the_chosen_folder,
        large_binary_input_comes_back_unchanged,
        a_command_may_ignore_its_input,
        piped_input_ends_on_a_terminal_too,
        output_streams_before_the_command_ends,
        signals_reach_the_command,
        a_signal_overtakes_input_that_is_not_read,
        the_command_ends_when_its_caller_is_killed,
        background_processes_stay_and_may_go_on_writing,
        a_timeout_ends_even_a_command_that_ignores_signals,
        commands_work_after_the_guest_server_was_killed,
        commands_work_after_the_box_user_ended_all_its_processes,
    );
}

fn it_exits_as_the_command_did(rig: &Rig) {
    let status = |arguments: &[&str]| rig.call(&[&["run", "one"], arguments].concat()).status;
    assert_eq!(
        ["true", "exit 7", "exit 255", "kill -9 $$"].map(|script| status(&[script])),
        [0, 7, 255, 137]
    );
    assert_eq!(status(&["--", "no-such-program"]), 127);
    assert_eq!(status(&["--", "/etc/passwd"]), 126);
}

fn its_own_failures_are_125(rig: &Rig) {
    rig.refused(&["run", "nobody", "true"], 125, "nobody");
    rig.refused(&["run", "one", "--cwd", "/nowhere", "true"], 125, "not a folder");
    rig.refused(&["run", "one", "--cwd", "/root", "true"], 125, "/root");
    rig.refused(&["run", "one", "ls", "/"], 125, "exactly one");
}

fn stdout_and_stderr_stay_apart(rig: &Rig) {
    let call = rig.call(&["run", "one", "printf out; printf err >&2; printf put"]);
    assert_eq!((&*call.stdout, &*call.stderr), ("output", "err"));
    // Programs often reach their streams by path.
    let call =
        rig.call(&["run", "one", "echo out >/dev/stdout; echo err >/dev/stderr; cat /dev/stdin"]);
    assert_eq!((call.status, &*call.stdout, &*call.stderr), (0, "out\n", "err\n"));
}

fn arguments_stay_text(rig: &Rig) {
    let words = ["$(echo no)", "a  b", "", "*", "'\"`", "--json", "line\nbreak", "é😀"];
    let printed = rig.ok(&[&["run", "one", "--", "printf", "<%s>"], &words[..]].concat());
    assert_eq!(printed, words.map(|word| format!("<{word}>")).concat());
}

fn it_runs_as_the_box_user_in_the_chosen_folder(rig: &Rig) {
    assert_eq!(
        rig.run("one", "echo $(id -un) $PWD $(umask) $BB_BOX_NAME $(hostname)"),
        "box /home/box 0022 one one"
    );
    assert_eq!(rig.ok(&["run", "one", "--cwd", "/etc", "pwd"]), "/etc");
    assert_eq!(rig.ok(&["run", "one", "--", "ls", "/proc/self/fd"]), "0\n1\n2\n3");
}

fn large_binary_input_comes_back_unchanged(rig: &Rig) {
    let bytes: Vec<u8> =
        (0..3 << 20).flat_map(|n: u32| n.wrapping_mul(0x9e37_79b9).to_le_bytes()).collect();
    fs::write(rig.scratch("input"), &bytes).unwrap();
    let mut cat = rig.command(&["run", "one", "--timeout-seconds=240", "cat"]);
    let output = cat.stdin(File::open(rig.scratch("input")).unwrap()).output().unwrap();
    assert!(
        output.status.success() && output.stdout == bytes,
        "{} bytes came back",
        output.stdout.len()
    );
}

fn a_command_may_ignore_its_input(rig: &Rig) {
    let endless = || File::open("/dev/zero").unwrap();
    assert_eq!(Call::ok(rig.command(&["run", "one", "echo done"]).stdin(endless())), "done");
    assert_eq!(
        Call::ok(rig.command(&["run", "one", "head -c 300000 | wc -c"]).stdin(endless())),
        "300000"
    );
    let mut never_closed =
        Background::start(rig.command(&["run", "one", "exit 3"]).stdin(Stdio::piped()));
    assert_eq!(never_closed.status(), Some(3));
}

fn piped_input_ends_on_a_terminal_too(rig: &Rig) {
    fs::write(rig.scratch("unfinished"), "no newline").unwrap();
    let mut count = rig.command(&["run", "one", "--tty", "--timeout-seconds=60", "wc -c"]);
    let printed = Call::ok(count.stdin(File::open(rig.scratch("unfinished")).unwrap()));
    assert!(printed.trim().ends_with("10"), "{printed:?}");
}

fn output_streams_before_the_command_ends(rig: &Rig) {
    let mut command =
        Background::start(rig.command(&["run", "one", "printf early; cat"]).stdin(Stdio::piped()));
    command.wait_for("early");
    drop(command.child.stdin.take());
    assert_eq!(command.status(), Some(0));
}

fn signals_reach_the_command(rig: &Rig) {
    for (signal, name) in
        [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")]
    {
        let script = format!("trap 'exit 42' {name}; echo ready; while :; do sleep 0.1; done 2>&-");
        let mut command = Background::start(&mut rig.command(&["run", "one", &script]));
        command.wait_for("ready");
        command.signal(signal);
        assert_eq!(command.status(), Some(42), "{name}");
    }
}

fn a_signal_overtakes_input_that_is_not_read(rig: &Rig) {
    let mut command =
        rig.command(&["run", "one", "head -c 1000000 >/dev/null; echo ready; exec sleep 1000"]);
    let mut command = Background::start(command.stdin(File::open("/dev/zero").unwrap()));
    command.wait_for("ready");
    command.signal(Signal::TERM);
    assert_eq!(command.status(), Some(143));
}

fn the_command_ends_when_its_caller_is_killed(rig: &Rig) {
    let command = Background::start(&mut rig.command(&["run", "one", "echo $$; exec sleep 1000"]));
    let is_running = format!("kill -0 {}", command.wait_for("\n"));
    assert!(rig.succeeds("one", &is_running));
    drop(command);
    wait_until("the command has ended", || !rig.succeeds("one", &is_running));
}

fn background_processes_stay_and_may_go_on_writing(rig: &Rig) {
    rig.run(
        "one",
        "(until [ -e go ]; do sleep 0.05; done; seq 100000 && seq 100000 >&2 && touch wrote) &",
    );
    rig.run("one", "touch go");
    wait_until("it has written all", || rig.succeeds("one", "test -e wrote"));
}

fn a_timeout_ends_even_a_command_that_ignores_signals(rig: &Rig) {
    let call = rig.call(&[
        "run",
        "one",
        "--timeout-seconds=2",
        "sudo timeout 2000 sleep 1001 & (trap '' HUP TERM INT; sleep 1001); :",
    ]);
    assert_eq!(call.status, 124, "{call:#?}");
    wait_until("the command has ended", || !rig.succeeds("one", "pgrep -fx 'sleep 1001'"));
}

fn commands_work_after_the_guest_server_was_killed(rig: &Rig) {
    let mut earlier =
        Background::start(rig.command(&["run", "one", "echo ready; cat"]).stdin(Stdio::piped()));
    earlier.wait_for("ready");
    for _ in 0..2 {
        rig.run(
            "one",
            &format!(
                "pid={SERVER}; sudo kill -9 $pid && while [ -e /proc/$pid ]; do sleep 0.05; done"
            ),
        );
        assert_eq!(rig.run("one", "sudo printenv SUDO_USER; echo $BB_BOX_NAME"), "box\none");
    }
    drop(earlier.child.stdin.take());
    assert_eq!(earlier.status(), Some(0));
}

fn commands_work_after_the_box_user_ended_all_its_processes(rig: &Rig) {
    rig.call(&["run", "one", "kill -9 -1"]);
    assert_eq!(rig.run("one", "echo alive"), "alive");
}
