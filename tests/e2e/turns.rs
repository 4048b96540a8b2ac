//! The course of a turn: the order of its calls, what the model is told of them, and its guards.

use outrigger_client::v1::modal_response::Answer;
use serde_json::{Value, json};

use crate::support::*;

fn step(calls: &[(&str, Value)]) -> Reply {
    Reply::calls(&Vec::from_iter(
        calls.iter().map(|(name, arguments)| (*name, arguments.to_string())),
    ))
}

fn choose(modal: &v1::Modal, option: &str) -> Do {
    let answer = Some(Answer::OptionId(option.into()));
    Do::ModalResponse(v1::ModalResponse { modal_id: modal.id.clone(), answer })
}

fn files_and_shell() -> [Value; 2] {
    [json!({"kind": "filesystem"}), json!({"kind": "shell"})]
}

fn shell_then_edit() -> Reply {
    step(&[
        ("shell", json!({"command": "echo first > a.txt"})),
        ("edit_file", json!({"path": "a.txt", "old_text": "first", "new_text": "second"})),
        ("read_file", json!({"path": "a.txt"})),
    ])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_waits_for_the_ones_before_it() {
    let laptop = Machine::founder();
    for is_copilot in [false, true] {
        laptop.write("work/a.txt", "first, but old");
        let model = Model::start([shell_then_edit(), Reply::text("Done")]);
        let definition = if is_copilot { model.copilot() } else { model.definition() };
        let (_, mut viewer) = laptop.open(&manifest(definition, &files_and_shell())).await;
        viewer.enqueue("Go").await.unwrap();
        let modal = next!(viewer, ModalRaised);
        viewer.command(choose(&modal, "once")).await.unwrap();
        assert_eq!(next!(viewer, TurnCompleted).final_text, "Done");
        let request = model.requests().pop().unwrap();
        assert!(!request.said("tool")[1].contains("Cannot"), "{:?}", request.said("tool"));
        assert_eq!(request.said("tool")[2].trim(), "second");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn read_only_calls_overlap() {
    let laptop = Machine::founder();
    let model =
        Model::start([step(&[("glob", json!({"pattern": "*"})), ("list_directory", json!({}))])]);
    let guarded = json!({"kind": "filesystem", "approvalMode": {"kind": "always"}});
    let (_, mut viewer) = laptop.open(&manifest(model.definition(), &[guarded])).await;
    viewer.enqueue("Go").await.unwrap();
    until_state(&mut viewer, |state| state.modals.len() == 2).await;
    assert_eq!(viewer.state().history.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_was_never_approved_did_not_run_and_one_that_was_sent_may_have_acted() {
    let mut laptop = Machine::founder();
    for (is_approved, crashes) in [(false, false), (true, false), (false, true), (true, true)] {
        let calls = [
            ("shell", json!({"command": "sleep 600"})),
            ("write_file", json!({"path": "a", "content": ""})),
        ];
        let model = Model::start([step(&calls), Reply::text("Noted.")]);
        let (_, mut viewer) = laptop.open(&manifest(model.definition(), &files_and_shell())).await;
        viewer.enqueue("Go").await.unwrap();
        let modal = next!(viewer, ModalRaised);
        if is_approved {
            viewer.command(choose(&modal, "once")).await.unwrap();
        }
        if crashes {
            laptop.node = None;
            laptop.up(&[]);
        } else {
            viewer.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
        }
        laptop.run(&["send", viewer.session_id(), "--wait", "What happened?"]).ok();

        let request = model.requests().pop().unwrap();
        let told = request.said("tool");
        assert!(
            told[0].contains(if is_approved { "may have acted" } else { "did not run" }),
            "{told:?}"
        );
        assert!(told[1].contains("did not run") && !laptop.path("work/a").exists(), "{told:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_on_a_machine_that_is_lost_may_have_acted_and_the_next_did_not_run() {
    let (laptop, mut worker) = Machine::pair();
    let command = json!({"command": "touch began; sleep 600"});
    let model = Model::start([
        step(&[("shell", command.clone()), ("shell", command)]),
        Reply::text("Noted."),
    ]);
    let agent = manifest(model.definition(), &[json!({"kind": "shell", "executor": "far"})]);
    let mut running =
        laptop.start_agent(&agent, &["--yes", "--cwd", &worker.text_path("work"), "-p", "Go"]);
    eventually("the command has begun", || worker.path("work/began").exists());
    worker.node = None;
    running.wait();
    let request = model.requests().pop().unwrap();
    let told = request.said("tool");
    assert!(told[0].contains("may have acted") && told[1].contains("did not run"), "{told:?}");
}

#[test]
fn a_call_with_no_result_is_cancelled_at_its_time_limit_unless_it_reports_progress() {
    let laptop = Machine::founder();
    let calls = [("plod", json!({"seconds": 4})), ("hang", json!({})), ("cancelled", json!({}))];
    let model = Model::start([step(&calls), Reply::text("Noted.")]);
    let mut tool = fixture(&laptop);
    tool["timeoutSeconds"] = 3.into();
    laptop.run_agent(&manifest(model.definition(), &[tool]), &["-p", "Go"]).ok();
    let request = model.requests().pop().unwrap();
    let told = request.said("tool");
    assert!(told[1].contains("for 3 s") && told[1].contains("may have acted"), "{told:?}");
    assert_eq!([told[0], told[2]], ["arrived", "1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_call_shows_its_wait_and_a_persons_time_does_not_count_against_a_limit() {
    let laptop = Machine::founder();
    let mut tool = fixture(&laptop);
    let (_, mut waiting) = laptop.open(&manifest(echo(), std::slice::from_ref(&tool))).await;
    tool["timeoutSeconds"] = 3.into();
    let (_, mut asked) = laptop.open(&manifest(echo(), &[tool])).await;
    asked.enqueue(r#"/tool form {"type": "object", "properties": {}}"#).await.unwrap();
    let modal = next!(asked, ModalRaised);

    waiting.enqueue("/tool hang {}").await.unwrap();
    let wait = next!(waiting, WaitChanged);
    assert_eq!((wait.kind(), wait.seconds, &*wait.tool_name), (v1::WaitKind::Tool, 30, "hang"));
    asked.command(choose(&modal, "1")).await.unwrap();
    assert!(next!(asked, TurnCompleted).final_text.contains("accept"));
}

fn stuck() -> Model {
    Model::answering(|_| step(&[("list_directory", json!({}))]))
}

#[test]
fn a_turn_that_repeats_itself_fails_where_nobody_can_be_asked() {
    let laptop = Machine::founder();
    for flags in [&["-p", "Go"][..], &["--yes", "-p", "Go"]] {
        let model = stuck();
        let agent = manifest(model.definition(), &files_and_shell());
        laptop.run_agent(&agent, flags).fails(&[
            "limit-exceeded",
            "10 times in a row",
            "ask-after-repeats",
        ]);
        assert_eq!(model.requests().len(), 10);
    }
}

#[test]
fn a_call_whose_result_changes_is_no_repeat_and_runs_until_the_limit_of_steps() {
    let laptop = Machine::founder();
    let model = Model::answering(|_| step(&[("shell", json!({"command": "echo >> a; wc -l a"}))]));
    let mut agent = manifest(model.definition(), &files_and_shell());
    agent["template"]["metadata"] =
        json!({"budget": {"ask-after-steps": 12, "ask-after-repeats": 2}});
    laptop.run_agent(&agent, &["--yes", "-p", "Go"]).fails(&["taken 12 steps", "ask-after-steps"]);
    assert_eq!(model.requests().len(), 12);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_person_is_asked_whether_to_go_on_also_when_all_calls_are_approved() {
    let laptop = Machine::founder();
    let model = stuck();
    let (client, id) = laptop.create(&manifest(model.definition(), &files_and_shell())).await;
    let (intent, approvals) = (AttachIntent::Start.into(), v1::Approvals::Allow.into());
    let request =
        v1::AttachRequest { session_id: id, intent, interactive: true, ..Default::default() };
    let mut viewer = client.attach_with(request).await.unwrap();
    viewer.command(Do::SetApprovals(v1::SetApprovals { approvals })).await.unwrap();
    viewer.enqueue("Go").await.unwrap();
    for (option, requests) in [("continue", 10), ("stop", 20)] {
        let modal = next!(viewer, ModalRaised);
        assert_eq!(model.requests().len(), requests);
        viewer.command(choose(&modal, option)).await.unwrap();
    }
    assert_eq!(next!(viewer, TurnCompleted).error.unwrap().code, "limit-exceeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_model_is_not_called_while_no_tool_can_start() {
    let laptop = Machine::founder();
    let model = Model::answering(|_| Reply::text("Here."));
    let tool = fixture(&laptop);
    std::fs::remove_file(laptop.path("work/server.py")).unwrap();
    let (_, mut viewer) =
        laptop.open(&manifest(model.definition(), std::slice::from_ref(&tool))).await;
    let error = turn(&mut viewer, "Go").await.error.unwrap();
    assert!(
        error.message.contains("No tool could start") && model.requests().is_empty(),
        "{error:?}"
    );

    let some = manifest(model.definition(), &[tool, json!({"kind": "filesystem"})]);
    assert_eq!(laptop.run_agent(&some, &["-p", "Go"]).exits(1).stdout, "Here.\n");
    fixture(&laptop);
    assert_eq!(turn(&mut viewer, "Again").await.final_text, "Here.");
}

#[test]
fn run_with_no_model_is_a_wrong_call_unless_the_users_own_coder_has_one() {
    let laptop = Machine::founder();
    for args in [&["run", "-p", "Hi"][..], &["run", "coder", "-p", "Hi"], &["run"]] {
        let ran = laptop.run(args).exits(2);
        assert!(ran.stdout.is_empty() && ran.stderr.contains("--model PROVIDER/ID"), "{ran:#?}");
    }
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json(), json!([]));

    let model = Model::start([Reply::text("Mine.")]);
    let names = json!([["defaults", "agent-manifests", "coder"]]);
    let own = json!({"entity-types": ["entity", "agent-manifest"], "names": names, "manifest": manifest(model.definition(), &[])});
    laptop.apply("laptop", "coder", &own).ok();
    assert_eq!(laptop.run(&["run", "-p", "Hi"]).ok().stdout, "Mine.\n");
}

#[test]
fn piped_input_follows_the_prompt_and_is_never_dropped_in_silence() {
    let laptop = Machine::founder();
    let piped = |script: &str, flags: &str| {
        let line = format!("{script} | {} run echo {flags}", env!("CARGO_BIN_EXE_outrigger"));
        let like = laptop.command(&[]);
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", &line])
            .env_clear()
            .envs(like.get_envs().map(|(name, it)| (name, it.unwrap())));
        Running::start(&mut shell).wait()
    };
    assert_eq!(piped(r"printf '+a\n-b\n'", "-p Review").ok().stdout, "Review\n\n+a\n-b\n");
    assert_eq!(piped(r"printf '\n'", "-p Review").ok().stdout, "Review\n");
    assert_eq!(piped("(sleep 4; echo late)", "--stdin -p Review").ok().stdout, "Review\n\nlate\n");
    assert_eq!(
        piped("(echo one; sleep 4; echo two)", "-p Review").ok().stdout,
        "Review\n\none\ntwo\n"
    );
    piped("true", "--stdin").fails(&["blank"]);
    piped(r"printf 'caf\351'", "-p Review").fails(&["not UTF-8, from byte 3"]);
    piped("yes", "-p Review").fails(&["limit-exceeded", "1 MiB"]);

    let mut idle = Running::start(&mut laptop.command(&["run", "echo", "-p", "Alone"]));
    idle.expect("Alone");
    assert!(idle.wait().ok().stderr.contains("nothing came on standard input in 3 s"));
}
