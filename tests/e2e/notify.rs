//! Calling a person back to a session.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::support::*;
use crate::tui::pane::Pane;

const COMMAND: &str = r#"/tool shell {"command": "echo private"}"#;

#[test]
fn notify_runs_a_command_when_a_session_waits_and_when_it_has_finished() {
    let laptop = Machine::founder();
    let log = laptop.write("log", "");
    let command = format!(r#"echo "$OUTRIGGER_EVENT $OUTRIGGER_MESSAGE $OUTRIGGER_LINK" >>{log}"#);
    laptop.run(&["config", "set", "notify", &command]).ok();
    let id = laptop.run(&["run", "--model", "echo/echo", "--detach", "-p", COMMAND]).ok().stdout;
    let id = id.trim();
    eventually("it calls", || laptop.read("log").ends_with('\n'));
    let mut viewer = laptop.start(&["attach", id]);
    viewer.write("1\n");
    viewer.wait().ok();

    let console = laptop.ready["console"].as_str().unwrap().split('#').next().unwrap();
    let line = |event, what| {
        format!("{event} Session {} on laptop {what}. {console}#session={id}\n", &id[..8])
    };
    eventually("it calls again", || laptop.read("log").matches('\n').count() == 2);
    assert_eq!(
        laptop.read("log"),
        line("waiting", "waits for you") + &line("finished", "has finished")
    );
}

#[test]
fn notify_outlasts_a_slip_elsewhere_in_the_settings() {
    let laptop = Machine::founder();
    let log = laptop.write("log", "");
    laptop.run(&["config", "set", "notify", &format!("echo $OUTRIGGER_EVENT >>{log}")]).ok();
    let gate = laptop.path("work/gate");
    let call = shell_call(&format!("until [ -e {} ]; do sleep 0.05; done", gate.display()));
    laptop.run(&["run", "echo", "-p", "Hi"]).ok();
    laptop.run(&["run", "--model", "echo/echo", "--detach", "--yes", "-p", &call]).ok();
    eventually("it calls", || laptop.read("log") == "finished\n");

    let settings = laptop.read("home/config.toml");
    laptop.write("home/config.toml", format!("no-such-key = 1\n{settings}"));
    laptop.write("work/gate", "");
    eventually("it calls again", || laptop.read("log") == "finished\nfinished\n");
    laptop.write("home/config.toml", settings);
}

#[test]
fn notify_posts_neither_content_nor_the_token_and_a_failure_is_logged_without_the_url() {
    let laptop = Machine::founder();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hidden-topic", listener.local_addr().unwrap());
    laptop.run(&["config", "set", "notify", &url]).ok();
    laptop.run(&["run", "echo", "-p", "private"]).ok();
    let id = laptop.session("id");

    let (mut server, _) = listener.accept().unwrap();
    let mut request = String::new();
    while !request.ends_with(&id) {
        let mut bytes = [0; 1024];
        let length = server.read(&mut bytes).unwrap();
        assert!(length > 0, "{request}");
        request += str::from_utf8(&bytes[..length]).unwrap();
    }
    assert!(request.starts_with("POST /hidden-topic ") && request.contains("has finished.\nhttp"));
    assert!(
        !request.contains("private") && !request.contains(laptop.read("home/console-token").trim())
    );
    server.write_all(b"HTTP/1.1 429 No\r\ncontent-length: 0\r\n\r\n").unwrap();
    eventually("it is logged", || laptop.run(&["logs"]).stdout.contains("answered 429"));
    assert!(!laptop.run(&["logs"]).stdout.contains("hidden-topic"));
}

#[test]
fn the_terminal_rings_only_for_a_person_who_has_looked_away() {
    let laptop = Machine::founder();
    let pane = Pane::start(&laptop, &["run", "--model", "echo/echo"]);
    pane.shows(&["Type a message"]);
    pane.say(COMMAND);
    pane.shows(&["Number or"]);
    assert!(!pane.raw("Approval").contains('\x07'));

    // This is how a terminal says that it has lost the focus.
    pane.press(&["-H", "1b", "5b", "4f"]);
    let id = laptop.session("id");
    laptop.run(&["interrupt", &id]).ok();
    pane.raw("\x1b]9;Outrigger: A session has finished\x1b\\\x07");
    laptop.run(&["send", &id, COMMAND]).ok();
    pane.raw("\x1b]9;Outrigger: A session waits for you\x1b\\\x07");
}
