//! The web console, in headless Chromium and Firefox. The steps in the browser are in `console/*.mjs`.

mod access;
mod day;

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::*;

fn link(machine: &Machine) -> String {
    machine.run(&["console"]).ok().stdout.trim().into()
}

/// Plays a scenario to its end. `outside` does what it asks for on the way.
fn play(name: &str, link: &str, outside: impl FnMut(&str) -> String) {
    play_in(&["chromium"], name, link, outside);
}

/// The browser is the first of these programs that is installed.
fn play_in(programs: &[&str], name: &str, link: &str, mut outside: impl FnMut(&str) -> String) {
    let script =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/e2e/console/{name}.mjs"));
    let path = std::env::var_os("PATH").unwrap();
    let mut on_path =
        std::env::split_paths(&path).flat_map(|it| programs.iter().map(move |name| it.join(name)));
    let mut node = Command::new(tool("conda/bin/node"));
    node.arg(script).arg(link).env("BROWSER", on_path.find(|it| it.exists()).unwrap());
    let mut browser = Running::start(&mut node);
    while let asked = browser.line()
        && asked != "passed"
    {
        browser.write(&format!("{}\n", outside(&asked)));
    }
    browser.wait().ok();
}

#[test]
fn a_session_is_launched_approved_steered_edited_and_reloaded_and_a_phone_agrees() {
    let (laptop, worker) = Machine::pair();
    worker.write("work/greet.sh", "name=world\necho 'Helo, world'\n");
    let edit = json!({"path": "greet.sh", "old_text": "name=world\necho 'Helo, world'", "new_text": "name=world\necho 'Hello, world'"});
    let model = Model::start([
        Reply::calls(&[("read_file", json!({"path": "greet.sh"}).to_string())]),
        Reply::calls(&[("edit_file", edit.to_string())]),
        Reply::calls(&[("shell", json!({"command": "sh greet.sh"}).to_string())]),
        Reply::text(
            "The typo was in ⏸ `greet.sh`, which **now** prints:\n\n```\nHello, world\n```",
        ),
        Reply::text("All done."),
    ]);
    let tools = ["filesystem", "shell"].map(|kind| json!({"kind": kind, "executor": "there"}));
    let mut agent = manifest(model.definition(), &tools);
    agent["displayName"] = "Builder".into();
    let place = json!({"name": "place", "kind": "executor", "required": true, "description": "Where its tools run."});
    agent["parameters"] = json!({"properties": [place]});
    agent["resources"] = json!([{"kind": "executor", "id": "parameter", "name": "there", "options": {"parameter": "place"}}]);
    laptop.apply("laptop", "builder", &agent).ok();

    play("work", &link(&laptop), |_| {
        model.go_on();
        String::new()
    });

    let requests = model.requests();
    assert_eq!(requests[3].said("user")[1], "Say which file it was, too.");
    assert_eq!(requests[3].said("tool")[2].trim(), "Hello, world");
    let record = values(&laptop.run(&["export", &laptop.session("id")]).ok().stdout).remove(0);
    assert_eq!(
        record["parameter-selections"]["place"],
        json!({"user-computer-profile": worker.ready["machineId"]})
    );
}

#[test]
fn what_a_model_or_a_tool_says_stays_inert_and_a_page_with_no_token_is_locked() {
    let laptop = Machine::founder();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let pixel = format!("http://{}/pixel.png", listener.local_addr().unwrap());
    let text = format!(
        "<script>window.owned = 1</script> <img src={pixel} onerror='window.owned = 2'>\n\n\
         [run me](javascript:window.owned=3) ![seen]({pixel}) <iframe src={pixel}></iframe> the end"
    );
    laptop.write("work/note", &text);
    let model = Model::calling("read_file", json!({"path": laptop.text_path("work/note")}));
    let mut agent = manifest(
        model.definition(),
        &[json!({"kind": "filesystem", "trust-profile": "unconfined"})],
    );
    agent["displayName"] = "<img src=x onerror='window.owned = 4'>".into();
    laptop.apply("laptop", "teller", &agent).ok();

    play("inert", &link(&laptop), |asked| match asked {
        "rotate" => laptop.run(&["console", "--rotate"]).ok().stdout.trim().into(),
        _ => text.replace('\n', " "),
    });
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn an_agent_acts_on_the_tabs_and_closing_its_own_detaches_at_once() {
    let mut laptop = Machine::new();
    laptop.write("home/config.toml", "reconnect-grace = '1h'");
    laptop.up(&["--name", "laptop"]);
    let mut agent = crate::subagents::parent_of(echo(), &[]);
    agent["template"]["tools"].as_array_mut().unwrap().push(json!({"kind": "workspace-gui"}));
    laptop.apply("laptop", "tabs", &agent).ok();
    let runtime = tokio::runtime::Runtime::new().unwrap();

    play("tabs", &link(&laptop), |asked| {
        let (client, session_id) = (laptop.client(), laptop.session("id"));
        runtime.block_on(async {
            for number in (0..130).filter(|_| asked == "fill the history") {
                let (session_id, text) = (session_id.clone(), format!("turn {number}"));
                client
                    .prompt(v1::PromptRequest { session_id, text, ..Default::default() })
                    .await
                    .unwrap();
            }
            client.status(&session_id).await.unwrap().epoch.to_string()
        })
    });
}

#[test]
fn a_session_elsewhere_can_be_watched_or_taken_and_lost_connections_mend() {
    let mut laptop = Machine::founder();
    let mut desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    desk.run(&["run", "echo", "--background", "-p", "first"]).ok();

    play("moves", &link(&laptop), |asked| {
        let machine = if asked.ends_with("desk") { &mut desk } else { &mut laptop };
        match asked.starts_with("kill") {
            true => machine.node = None,
            false => machine.up(&[]),
        }
        String::new()
    });
}

#[test]
fn reasoning_cost_images_progress_questions_and_refusals_are_shown() {
    let laptop = Machine::founder();
    let thought = |text| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"index": 0, "delta": {"reasoning_content": text}}]})
        )
    };
    let mut reply = Reply::text("| n |\n|--:|\n| 42 |");
    reply.chunks.splice(1..1, [thought("At first"), "⏸".into(), thought(", then")]);
    let model = Model::start([reply]);
    let mut priced = model.definition();
    priced["options"] = json!({"pricing": {"input": 100, "output": 100}});
    laptop.apply("laptop", "thinker", &manifest(priced, &[])).ok();
    let odd = json!({"kind": "mcp", "serverName": "odd", "connection": teller(&[], "")});
    laptop.apply("laptop", "odd", &manifest(echo(), &[odd])).ok();

    play("parts", &link(&laptop), |_| {
        model.go_on();
        String::new()
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let status = runtime.block_on(laptop.client().status(&laptop.session("id"))).unwrap();
    assert!(status.continue_in_background && status.state() == v1::SessionState::Running);
}

#[test]
fn coder_is_launched_with_a_model_and_a_key_and_its_wait_is_shown() {
    let laptop = Machine::founder();
    laptop.set_secret("gateway", "k3y");
    let model = Model::start([Reply { retry_after: "100", ..Reply::refusal(429, "Slow down.") }]);
    play("waits", &link(&laptop), |_| model.url.clone());
    assert_eq!(model.requests()[0].headers["authorization"], "Bearer k3y");
}

#[test]
fn nothing_is_done_that_the_user_did_not_choose_and_nothing_typed_is_lost() {
    let mut laptop = Machine::new();
    laptop.write("home/config.toml", "reconnect-grace = '1h'");
    laptop.up(&["--name", "laptop"]);
    let _desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let profile = json!({"entity-types": ["llm-trust-profile"], "names": [["trust-profiles", "only-here"]], "base-trust-profiles": ["read-only"]});
    laptop.apply("laptop", "only-here", &profile).ok();
    let model = Model::answering(|request| {
        let read = |name| ("read_file", json!({"path": name}).to_string());
        match *request.said("user").last().unwrap() {
            "Read both." if request.said("tool").is_empty() => {
                Reply::calls(&[read("a"), read("b")])
            }
            "Take your time." => Reply::text("Slowly ⏸ does it."),
            _ => Reply::text("Noted."),
        }
    });
    let tools = [json!({"kind": "filesystem", "approvalMode": {"kind": "always"}})];
    laptop.apply("laptop", "pair", &manifest(model.definition(), &tools)).ok();
    let inputs = || model.requests().last().unwrap().said("user").join("|").replace("\n\n", "|");

    play("choices", &link(&laptop), |_| {
        eventually("both have arrived", || inputs().ends_with("ok"));
        String::new()
    });
    assert_eq!(inputs(), "Read both.|two|one|yes|ok|Take your time.");
}

#[test]
fn resume_here_asks_for_a_folder_instead_of_starting_in_an_empty_one() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    desk.run_agent(&manifest(echo(), &[json!({"kind": "filesystem"})]), &["-p", "Hi"]).ok();
    play("folder", &link(&laptop), |_| laptop.text_path("work"));
}

#[test]
fn a_session_is_launched_in_a_copy_and_its_changes_are_shown_by_file() {
    let laptop = Machine::founder();
    crate::project::repository(&laptop);
    play("copy", &link(&laptop), |wanted| {
        let is_changed = || laptop.run(&["diff", &laptop.session("id")]).stdout.contains("new");
        eventually("the file is written", || wanted == "the folder" || is_changed());
        laptop.text_path("work")
    });
    assert!(laptop.read("work/a").starts_with("1\n"));
}

#[test]
fn a_link_opens_a_session_and_one_that_is_out_of_sight_calls_the_user_back() {
    let laptop = Machine::founder();
    let id = laptop.run(&["run", "--model", "echo/echo", "--detach"]).ok().stdout.trim().to_owned();
    let call = r#"/tool shell {"command": "until [ -e go ]; do sleep .1; done"}"#;
    play("attention", &link(&laptop), |asked| {
        match asked {
            "a call" => drop(laptop.run(&["send", &id, call]).ok()),
            "its end" => drop(laptop.write("work/go", "")),
            _ => {}
        }
        id.clone()
    });
}

#[test]
fn resume_here_brings_the_copy_along() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    crate::project::repository(&laptop);
    let call = r#"/tool shell {"command": "echo 0 >a"}"#;
    laptop
        .run(&["run", "--model", "echo/echo", "--copy", "--on", "desk", "--yes", "-p", call])
        .ok();
    play("resume", &link(&laptop), |_| String::new());

    drop(desk);
    laptop.run(&["pull", &laptop.session("id")]).ok();
    assert_eq!(laptop.read("work/a"), "0\n");
}

#[test]
fn a_guest_watches_then_steers_and_is_then_shut_out() {
    let laptop = Machine::founder();
    let bob = laptop.enrol(Machine::new(), &["bobs", "--user", "bob"]);
    let id =
        laptop.run(&["run", "echo", "--detach", "-p", "The plan"]).ok().stdout.trim().to_owned();
    laptop.run(&["share", &id, "bob"]).ok();
    play("shared", &link(&bob), |asked| {
        laptop.run(&["share", &id, "bob", &format!("--{asked}")]).ok();
        String::new()
    });
}
