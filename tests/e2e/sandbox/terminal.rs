//! `exec` at a terminal.

use crate::support::*;
use crate::tui::pane::Pane;

#[test]
fn a_shell_gets_a_terminal_of_its_own_with_job_control_and_the_right_size() {
    for (backend, profile) in [("mxc", "dev"), ("landlock", "dev-open"), ("mxc", "unconfined")] {
        let machine = Machine::new();
        machine.set_backends(&[backend]);
        let pane =
            Pane::start(&machine, &["exec", "--trust-profile", profile, "--", "bash", "--norc"]);
        pane.shows(&["bash-"]);
        pane.say("echo \"size $(stty size) on $(tty) as $TERM\" >/dev/tty; trap 'stty size' WINCH");
        assert!(!pane.shows(&["size 24 80 on /dev/pts/"]).contains("job control"));
        pane.resize(90, 30);
        pane.say("until stty size | grep '30 90'; do sleep 0.1; done; sh -c 'echo sleep''ing; sleep 600'");
        pane.shows(&["\n30 90", "\nsleeping"]);
        pane.press(&["C-c"]);
        pane.say("exit 7");
        pane.exits(7);
    }
}

#[test]
fn a_program_cannot_type_into_the_users_terminal() {
    // It types a line wherever it can.
    const TYPIST: &str = "import fcntl, termios
for name in 0, 1, 2, '/dev/tty':
    try:
        with open(name, 'wb', closefd=name == '/dev/tty') as terminal:
            for key in b'typed\\n':
                fcntl.ioctl(terminal, termios.TIOCSTI, bytes([key]))
        break
    except OSError:
        pass";
    let machine = Machine::new();
    let script = r#""$@"; echo ready; read line; echo "got [$line]""#;
    let outrigger = env!("CARGO_BIN_EXE_outrigger");
    for profile in ["dev", "unconfined"] {
        let words = [
            "sh",
            "-c",
            script,
            "sh",
            outrigger,
            "exec",
            "--trust-profile",
            profile,
            "--",
            "python3",
            "-c",
            TYPIST,
        ];
        let pane = Pane::of(&machine, &words);
        pane.shows(&["ready"]);
        pane.say("mine");
        pane.shows(&["got [mine]"]);
    }
    // Only root may always type, so only root can show that this would work.
    if rustix::process::geteuid().is_root() {
        Pane::of(&machine, &["sh", "-c", script, "sh", "python3", "-c", TYPIST])
            .shows(&["got [typed]"]);
    }
}

#[test]
fn exec_asks_at_its_terminal_also_when_its_input_is_a_pipe() {
    let (machine, site) = (Machine::new(), Site::at("127.0.0.1"));
    let fetch = format!("curl -sf http://{}/ || echo refused", site.address);
    let script =
        format!("{fetch}; {fetch}; echo x >.mcp.json; echo over; read line; echo \"read $line\"");
    let pane =
        Pane::start(&machine, &["exec", "--trust-profile", "dev", "--", "sh", "-c", &script]);
    pane.shows(&[&format!("to connect to {}?", site.address), "4  Refuse"]);
    pane.say("yes");
    pane.shows(&["from 1 to 4"]);
    assert_eq!(site.heard(), [""; 0]);
    pane.say("2");
    pane.shows(&["to change `.mcp.json`", "3  Refuse"]);
    pane.say("3");
    pane.shows(&["over"]);
    pane.say("keys");
    assert!(pane.exits(0).contains("read keys") && site.heard().len() == 2);
    assert!(!machine.path("work/.mcp.json").exists());

    let piped = r#"echo input | "$0" exec --trust-profile dev -- sh -c "$1; cat""#;
    let pane = Pane::of(&machine, &["sh", "-c", piped, env!("CARGO_BIN_EXE_outrigger"), &fetch]);
    pane.shows(&["4  Refuse"]);
    pane.say("1");
    assert!(pane.exits(0).contains("helloinput"));
}
