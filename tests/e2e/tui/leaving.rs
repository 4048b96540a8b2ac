//! Every way out gives the terminal back, and says what becomes of the session.

use rustix::process::Signal;

use super::pane::Pane;
use crate::support::*;

#[test]
fn one_key_chooses_whether_the_session_goes_on() {
    let laptop = Machine::founder();
    let pane = Pane::start(&laptop, &["run", "echo"]);
    pane.shows(&["Type a message"]);
    pane.press(&["C-d"]);
    pane.shows(&["Leave: it stops"]);
    pane.press(&["Enter"]);
    assert!(pane.exits(0).contains("The session has stopped."));
    assert_eq!(laptop.session("state"), "stopped");

    let attach = |keys: &[&str]| {
        let pane = Pane::start(&laptop, &["attach", &laptop.session("id")]);
        pane.shows(&["Type a message"]);
        pane.press(keys);
        pane
    };
    assert!(attach(&["last words", "Enter", "C-d", "b"]).exits(0).contains("The session goes on."));
    assert_eq!(laptop.session("state"), "running");
    let pane = attach(&["C-c"]);
    pane.shows(&["› last words", "Leave: it goes on in the background"]);
    pane.press(&["C-c"]);
    assert!(pane.exits(130).contains("The session goes on."));
    assert!(attach(&["C-d", "s"]).exits(0).contains("The session has stopped."));
    assert_eq!(laptop.session("state"), "stopped");
}

#[test]
fn a_signal_gives_the_terminal_back_and_prints_the_draft() {
    let laptop = Machine::founder();
    for (signal, status) in
        [(Signal::TERM, 143), (Signal::HUP, 129), (Signal::INT, 130), (Signal::QUIT, 131)]
    {
        let pane = Pane::run(&laptop, &manifest(echo(), &[]));
        pane.press(&["half a thought"]);
        pane.shows(&["› half a thought"]);
        pane.signal(signal);
        let said = pane.exits(status);
        assert!(
            said.contains("Not sent:\nhalf a thought") && said.contains("has stopped"),
            "{said}"
        );
    }
}

#[test]
fn a_terminal_that_closes_ends_the_viewer() {
    let laptop = Machine::founder();
    let pane = Pane::run(&laptop, &manifest(echo(), &[]));
    let pid = pane.pid();
    drop(pane);
    eventually("the viewer has ended", || !is_alive(pid));
    assert_eq!(laptop.session("state"), "stopped");
}

#[test]
fn a_dumb_terminal_gets_plain_lines() {
    let laptop = Machine::founder();
    let dumb = laptop.write_script(
        "dumb",
        &format!("TERM=dumb exec {} run echo", env!("CARGO_BIN_EXE_outrigger")),
    );
    let pane = Pane::of(&laptop, &[&dumb]);
    pane.shows(&["Type a message and press Enter."]);
    pane.say("plain");
    pane.shows(&["plain\nplain\n"]);
    pane.press(&["C-d"]);
    pane.exits(0);
    assert!(!pane.raw("exit 0").contains('\x1b'));
}
