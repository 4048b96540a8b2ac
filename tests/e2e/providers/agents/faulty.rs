//! An agent that misbehaves on request, and makes no connection of its own.

use serde_json::{Value, json};
use v1::{ToolOutcome, TurnOutcome};

use super::{attended, calls, launches};
use crate::support::*;

const SOURCE: &str = include_str!("../../support/agent.py");

pub(crate) fn model() -> Value {
    let sign_in = json!({"args": ["-c", SOURCE, "login"], "files": [".odd/token"], "hosts": []});
    let agent = json!({
        "name": "odd",
        "install": "pip install odd",
        "mode": "asks",
        "asksBeforeCommands": true,
        "reset": [".odd"],
        "keep": [".odd/chat"],
        "settings": {"files": {".odd/settings": "ask"}},
        "signIn": sign_in,
    });
    let connection = json!({"kind": "stdio", "command": "python3", "args": ["-c", SOURCE]});
    json!({"id": "default", "provider": "acp", "connection": connection, "options": {"agent": agent}})
}

fn under(profile: Value, model: Value) -> Value {
    let mut agent = manifest(model, &[]);
    agent["template"]["metadata"] = json!({"trust-profile": profile});
    agent
}

pub(crate) fn contained() -> Value {
    under("workspace".into(), model())
}

/// Runs a turn, and returns what the agent says of itself.
async fn state(viewer: &mut Attachment, text: &str) -> Value {
    let turn = turn(viewer, text).await;
    serde_json::from_str(&turn.final_text).unwrap_or_else(|_| panic!("{turn:?}"))
}

#[tokio::test]
async fn an_agent_that_crashes_floods_hangs_or_sends_nonsense_harms_only_its_turn() {
    let laptop = Machine::founder();
    let mut model = model();
    model["options"]["timeoutSeconds"] = 10.into();
    let (_, mut viewer) = laptop.open(&under("workspace".into(), model)).await;
    for (word, code) in [
        ("crash", "unavailable"),
        ("flood", "limit-exceeded"),
        ("line", "limit-exceeded"),
        ("nonsense", "unsupported"),
        ("requests", "limit-exceeded"),
        ("calls", "limit-exceeded"),
        ("hang", "unavailable"),
    ] {
        let failed = turn(&mut viewer, word).await;
        assert_eq!(failed.error.unwrap().code, code, "{word}");
        assert_eq!(state(&mut viewer, "Well?").await["mode"], "asks", "{word}");
        eventually("one agent runs", || launches(&laptop).len() == 1);
    }
}

#[tokio::test]
async fn an_agent_that_ignores_an_interrupt_is_replaced_and_the_next_message_is_answered() {
    let laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&contained()).await;
    viewer
        .command(Do::SetApprovals(v1::SetApprovals { approvals: v1::Approvals::Allow.into() }))
        .await
        .unwrap();
    viewer.enqueue("$touch started; sleep 9999").await.unwrap();
    until(&mut viewer, |seen| matches!(seen, Seen::BusyChanged(_)).then_some(())).await;
    eventually("the command runs", || laptop.path("work/started").exists());
    let before = descendants(laptop.pid());
    viewer.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
    assert_eq!(next!(viewer, TurnCompleted).outcome(), TurnOutcome::Interrupted);
    let turn = turn(&mut viewer, "$echo next").await;
    assert_eq!(turn.outcome(), TurnOutcome::Completed, "{turn:?}");
    assert!(!before.into_iter().any(is_alive));
}

#[tokio::test]
async fn thoughts_plans_and_costs_are_ordinary_items() {
    let laptop = Machine::founder();
    let (client, mut viewer) = laptop.open(&contained()).await;
    let turn = turn(&mut viewer, "plan").await;
    assert_eq!(turn.usage.unwrap().cost_usd, Some(0.5));
    let id = laptop.session("id");
    let [(plan, ToolOutcome::Succeeded, text)] = &calls(&client, &id).await[..] else { panic!() };
    assert_eq!((&*plan.name, &**text), ("plan", "[>] Test it\n"));
    assert!(laptop.run(&["export", &id]).ok().stdout.contains("Hm."));
}

#[tokio::test]
async fn a_model_that_is_chosen_lasts_and_a_mode_or_a_setting_that_stops_it_asking_does_not() {
    let laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&contained()).await;
    let names = |state: &v1::Snapshot| {
        Vec::from_iter(
            state.information.iter().flat_map(|it| &it.commands).map(|it| it.name.clone()),
        )
    };
    until_state(&mut viewer, |state| names(state) == ["mode", "model", "review"]).await;
    attended(&mut viewer, "$cd ~/.odd; touch chat hook", |_| Some("once")).await;
    assert!(turn(&mut viewer, "/model huge").await.final_text.contains("small, large"));
    let chosen = attended(&mut viewer, "/model", |_| Some("large")).await;
    assert_eq!(chosen.final_text, "The model is now large.");
    turn(&mut viewer, "/mode careless").await;
    let files = [".odd/chat", ".odd/hook", ".odd/settings"];
    let expected =
        json!({"mode": "careless", "model": "large", "prompt": "/review it", "files": files});
    assert_eq!(state(&mut viewer, "/review it").await, expected);

    state(&mut viewer, "Hello").await;
    laptop.run(&["stop", &laptop.session("id")]).ok();
    let again = laptop.run(&["run", "--continue", "-p", "Again"]).ok().json();
    let files = [".odd/chat", ".odd/settings"];
    assert_eq!(again, json!({"mode": "asks", "model": "large", "prompt": "Again", "files": files}));
}

#[tokio::test]
async fn call_rules_are_applied_to_what_it_asks_for_and_refused_for_the_rest() {
    let laptop = Machine::founder();
    let restricting = |tool: &str| {
        let input = json!({"properties": {"command": {"pattern": "^rm"}}});
        let rule = json!({"properties": {"toolName": {"const": tool}, "input": input}});
        under(json!({"restricted-mcp-tool-call-schemas": [rule]}), model())
    };
    for agent in [restricting("read_file"), under("no-tool".into(), model())] {
        laptop.run_agent(&agent, &["-p", "Hello"]).fails(&["cannot be held", "`read_file`"]);
    }
    let mut always = contained();
    always["template"]["tools"] = json!([{"kind": "agent", "approvalMode": {"kind": "always"}}]);
    laptop.run_agent(&always, &["-p", "Hello"]).fails(&["cannot be held"]);

    let (client, mut viewer) = laptop.open(&restricting("shell")).await;
    attended(&mut viewer, "$touch kept", |_| Some("once")).await;
    attended(&mut viewer, "$rm kept", |_| panic!("a denied call is not asked for")).await;
    let outcomes =
        Vec::from_iter(calls(&client, &laptop.session("id")).await.iter().map(|it| it.1));
    assert_eq!(outcomes, [ToolOutcome::Succeeded, ToolOutcome::Denied]);
    assert!(laptop.path("work/kept").exists());
    assert_eq!(turn(&mut viewer, "/mode careless").await.error.unwrap().code, "unauthorized");

    let error = turn(&mut viewer, "unasked $rm kept").await.error.unwrap();
    assert!(error.message.contains("did not ask"), "{error:?}");
}

#[test]
fn on_another_machine_it_is_told_the_history_and_deleting_clears_both() {
    let laptop = Machine::founder();
    let server = laptop.enrol(Machine::new(), &["server", "--mine"]);
    laptop.write("work/README", "");
    laptop.run_agent(&contained(), &["--cwd", &laptop.text_path("work"), "-p", "First"]).ok();
    let id = laptop.session("id");
    let prompt = |text: &str| {
        let said = laptop.run(&["send", &id, "--wait", text]).ok().json();
        said["prompt"].as_str().unwrap().to_owned()
    };
    assert_eq!(prompt("Second"), "Second");
    server.run(&["takeover", &id]).ok();
    let told = prompt("Third");
    assert!(
        told.contains("[user] First") && told.contains("[user] Second") && told.ends_with("Third")
    );
    laptop.run(&["takeover", &id]).ok();
    let told = prompt("Fourth");
    assert!(told.contains("\n[user] Third") && !told.contains("\n[user] Second"), "{told}");

    let kept = |machine: &Machine| {
        machine.sh("find ../home/agents -name 'resumption.json'").lines().count()
    };
    assert_eq!([&laptop, &server].map(kept), [1, 1]);
    laptop.run(&["sessions", "delete", &id]).ok();
    assert_eq!([&laptop, &server].map(kept), [0, 0]);
}

#[test]
fn an_agent_that_is_missing_or_has_no_key_says_what_to_run() {
    let mut laptop = Machine::new();
    laptop.write_script("bin/codex-acp", "exit 1");
    laptop.search_first(&laptop.path("bin"));
    laptop.up(&["--name", "laptop"]);
    let missing = laptop.run(&["run", "claude", "-p", "Hello"]).exits(1).stderr;
    assert_eq!(missing.matches("`claude` on `laptop` is not installed").count(), 1, "{missing}");
    assert!(missing.contains("npm install -g @agentclientprotocol/claude-agent-acp"), "{missing}");
    laptop
        .run(&["run", "codex", "-p", "Hello"])
        .fails(&["outrigger secret set OPENAI_API_KEY", "outrigger login codex --on laptop"]);
    laptop.set_secret("key", "sk-0123456789");
    laptop
        .run(&[
            "run",
            "codex",
            "--endpoint",
            "http://model.invalid/v1",
            "--key-secret",
            "key",
            "-p",
            "Hello",
        ])
        .fails(&["plain HTTP"]);
    laptop.run(&["run", "codex", "--model", "a\"b", "-p", "Hello"]).fails(&["only letters"]);
    let doctor = laptop.run(&["doctor"]).stdout;
    assert!(doctor.contains("`codex` is") && !doctor.contains("`claude` is"), "{doctor}");
}

#[test]
fn a_sign_in_is_kept_for_its_user_and_machine_and_renewed_until_it_is_removed() {
    let (laptop, worker) = Machine::pair();
    let file = laptop.write("odd.json", contained());
    let token = |machine: &str, command: &str| {
        let flags = ["--model-on", machine, "--yes", "--json", "-p", command];
        let frames = laptop.run_agent(&contained(), &flags).ok().frames("historyAppended");
        frames
            .iter()
            .filter(|item| item["role"] == "ROLE_TOOL")
            .map(Value::to_string)
            .collect::<String>()
    };
    let mut login = laptop.start(&["login", &file, "--on", "worker"]);
    login.write("first-token\n");
    let ran = login.wait().ok();
    assert!(ran.stderr.contains("held by") && ran.stderr.contains("Code:"), "{ran:?}");
    assert_eq!(worker.audited("signed-in").len(), 1);

    let show = "$cat ~/.odd/token";
    assert!(!token("laptop", show).contains("first-token"));
    assert!(
        token("worker", &format!("{show}; echo second-token >~/.odd/token"))
            .contains("first-token")
    );
    eventually("the agent has ended", || launches(&worker).is_empty());
    assert!(token("worker", show).contains("second-token"));
    laptop.run(&["login", &file, "--on", "worker", "--remove"]).ok();
    assert!(!token("worker", show).contains("-token"));
    laptop.run(&["login", "echo"]).fails(&["no ACP agent"]);
}
