//! Streaming, steering, interrupts, failures and resuming.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn text_and_reasoning_stream_and_usage_is_counted() {
    let mut first = Reply::text("Hello ⏸ there");
    let thought = json!({"choices": [{"index": 0, "delta": {"reasoning_content": "Hmm."}}]});
    first.chunks.insert(1, format!("data: {thought}\n\n"));
    let (model, laptop) = (Model::start([first, Reply::text("Again")]), Machine::founder());
    let mut agent = manifest(model.copilot(), &[]);
    agent["template"]["instructions"] = "Speak like a sailor.".into();
    let (client, mut viewer) = laptop.open(&agent).await;

    viewer.enqueue("One").await.unwrap();
    let delta = |update: v1::StreamingUpdated| update.kind.unwrap();
    use v1::streaming_updated::Kind::{Reasoning, Text};
    assert_eq!(delta(next!(viewer, StreamingUpdated)), Reasoning("Hmm.".into()));
    assert!(
        matches!(delta(next!(viewer, StreamingUpdated)), Text(text) if text.starts_with("Hello"))
    );
    model.go_on();
    let usage = next!(viewer, TurnCompleted).usage.unwrap();
    assert_eq!(
        (usage.input_tokens, usage.output_tokens, usage.cost_usd),
        (Some(11), Some(7), None)
    );

    turn(&mut viewer, "Two").await;
    assert_eq!(texts(&client, viewer.session_id()).await, ["One", "Hello there", "Two", "Again"]);
    let [first, second] = &model.requests()[..] else { panic!("not two requests") };
    assert!(first.body["messages"][0].to_string().contains("Speak like a sailor."));
    assert_eq!((first.path.as_str(), roles(second).as_str()), ("/v1/chat/completions", "uau"));
    assert_eq!(laptop.audited("launched").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn steering_joins_the_turn_after_a_result_and_queued_input_waits() {
    let wait =
        bash("echo first; until [ -e go ]; do echo waiting; sleep 0.05; done; echo finished");
    let replies =
        [calls(&[wait]), calls(&[bash("true")]), Reply::text("Turned"), Reply::text("Later")];
    let (model, laptop) = (Model::start(replies), Machine::founder());
    let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &[unasked()])).await;
    viewer.enqueue("Go").await.unwrap();
    while next!(viewer, ToolProgress).message != "waiting" {}
    viewer.command(input("next", "Afterwards")).await.unwrap();
    viewer.command(input("immediate", "Turn left")).await.unwrap();
    laptop.write("work/go", "");

    assert_eq!(next!(viewer, TurnCompleted).final_text, "Turned");
    assert_eq!(next!(viewer, TurnCompleted).final_text, "Later");
    let requests = model.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(roles)), ["u", "uatu", "uatuat", "uatuatau"]);
    assert!(requests[1].said("tool")[0].contains("finished"));
    assert!(requests[1].said("user")[1].contains("Turn left"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupt_ends_a_stream_or_a_command_and_the_model_sees_what_was_kept() {
    let replies = [Reply::text("Half ⏸ done"), calls(&[bash("sleep 86401")]), Reply::text("Fine")];
    let (model, laptop) = (Model::start(replies), Machine::founder());
    let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &[unasked()])).await;
    viewer.enqueue("One").await.unwrap();
    next!(viewer, StreamingUpdated);
    viewer.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
    assert_eq!(next!(viewer, TurnCompleted).outcome(), v1::TurnOutcome::Interrupted);

    viewer.enqueue("Two").await.unwrap();
    eventually("the command runs", || !running(&laptop, "86401").is_empty());
    viewer.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
    next!(viewer, TurnCompleted);
    eventually("the command ends", || running(&laptop, "86401").is_empty());

    assert_eq!(turn(&mut viewer, "Three").await.final_text, "Fine");
    let last = model.requests().pop().unwrap();
    assert_eq!((roles(&last).as_str(), last.said("assistant")[0].trim()), ("uauatu", "Half"));
    assert_eq!(laptop.audited("launched").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_fails_the_turn_in_our_words_and_no_redirect_is_followed() {
    let model = Model::answering(|request| match request.said("user").len() {
        1 => Reply::refusal(401, "PROVIDER-WORDS"),
        2 => Reply::refusal(307, ""),
        _ => Reply::text("Fine"),
    });
    let laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &[])).await;
    let error = turn(&mut viewer, "One").await.error.unwrap();
    assert_eq!(error.code, "unauthorized");
    assert!(error.message.contains("HTTP 401") && !error.message.contains("PROVIDER-WORDS"));
    assert!(turn(&mut viewer, "Two").await.error.unwrap().message.contains("HTTP 307"));
    assert_eq!(turn(&mut viewer, "Three").await.final_text, "Fine");
    assert!(model.requests().iter().all(|request| request.path == "/v1/chat/completions"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_is_filtered_or_cut_off_fails_the_turn_and_says_which() {
    let model = Model::answering(|request| {
        let function = json!({"name": "bash", "arguments": bash("touch made").1.to_string()});
        let call = json!({"index": 0, "id": "a", "type": "function", "function": function});
        let messages = request.said("user");
        // The CLI asks for the rest of an answer that was cut off, in a message of its own.
        let ours = messages.iter().rev().find_map(|message| message.split('«').nth(1)).unwrap();
        let is_rest = !messages.last().unwrap().contains('«');
        match ours {
            "filtered" => finishing(&json!({"content": "Well"}), "content_filter"),
            "blocked" => finishing(&json!({}), "content_filter"),
            "refused" => finishing(&json!({"refusal": "No"}), "stop"),
            "thought" => finishing(&json!({}), "length"),
            "call" => finishing(&json!({"tool_calls": [call]}), "length"),
            "continued" if is_rest => Reply::text("the rest"),
            _ => finishing(&json!({"content": "Half, "}), "length"),
        }
    });
    let laptop = Machine::founder();
    let (client, mut viewer) = laptop.open(&manifest(model.copilot(), &[unasked()])).await;
    for (text, words) in [
        ("filtered", "content filter"),
        ("blocked", "content filter"),
        ("refused", "it refused"),
        ("thought", "output limit"),
        ("call", "output limit"),
        ("endless", "output limit"),
    ] {
        let error = turn(&mut viewer, &format!("«{text}")).await.error;
        assert!(error.as_ref().is_some_and(|it| it.message.contains(words)), "{text}: {error:?}");
    }
    assert!(!laptop.path("work/made").exists());
    let continued = turn(&mut viewer, "«continued").await;
    assert_eq!((continued.error, continued.final_text.as_str()), (None, "Half, the rest"));
    let history = client.history(viewer.session_id(), 0..u64::MAX).await.unwrap();
    let answers = history.iter().filter(|item| item.role() == v1::Role::Assistant);
    assert_eq!(
        Vec::from_iter(answers.map(v1::HistoryItem::text)),
        ["Well", "Half, Half, Half, ", "Half, the rest"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cli_that_is_missing_or_dies_is_named_and_the_next_turn_starts_it() {
    let replies = [Reply::text("Half ⏸ done"), calls(&[bash("sleep 86402")]), Reply::text("Back")];
    let (model, laptop) = (Model::start(replies), Machine::founder());
    let mut definition = model.copilot();
    definition["options"]["additionalProperties"]["cliPath"] = laptop.text_path("copilot").into();
    let (_, mut viewer) = laptop.open(&manifest(definition, &[unasked()])).await;
    let error = turn(&mut viewer, "One").await.error.unwrap();
    assert!(error.message.contains("npm install -g @github/copilot"), "{error:?}");

    std::os::unix::fs::symlink(copilot_cli(), laptop.path("copilot")).unwrap();
    let kill = || {
        for pid in running(&laptop, "--stdio")
            .into_iter()
            .filter(|pid| !running(&laptop, "__").contains(pid))
        {
            let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
        }
    };
    viewer.enqueue("Two").await.unwrap();
    next!(viewer, StreamingUpdated);
    kill();
    let error = next!(viewer, TurnCompleted).error.unwrap();
    assert!(error.message.contains("Copilot on `laptop` ended"), "{error:?}");

    viewer.enqueue("Three").await.unwrap();
    eventually("the command runs", || !running(&laptop, "86402").is_empty());
    kill();
    assert_eq!(next!(viewer, TurnCompleted).error.unwrap().code, "unavailable");
    assert!(running(&laptop, "86402").is_empty());
    assert_eq!(turn(&mut viewer, "Four").await.final_text, "Back");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_resumes_from_the_owners_history_here_and_on_a_new_host() {
    let replies =
        [calls(&[bash("echo $((6 * 7))")]), Reply::text("A"), Reply::text("B"), Reply::text("C")];
    let (model, laptop, other) = (Model::start(replies), Machine::founder(), Machine::founder());
    let mut agent = manifest(model.copilot(), &[unasked()]);
    agent["template"]["model"]["options"]["additionalProperties"]["working-directory"] = "/".into();
    let (_, mut viewer) = laptop.open(&agent).await;
    let id = viewer.session_id().to_owned();
    turn(&mut viewer, "One").await;
    laptop.run(&["stop", &id]).ok();
    assert!(running(&laptop, "--stdio").is_empty());
    laptop.run(&["send", &id, "--wait", "Two"]).ok();

    let archive = other.write("session.jsonl", laptop.run(&["export", &id]).ok().stdout);
    other.run(&["import", &archive]).ok();
    other.run(&["send", &other.session("id"), "--wait", "Three"]).ok();
    let requests = model.requests();
    assert_eq!([roles(&requests[2]), roles(&requests[3])], ["uatau", "uatauau"]);
    assert!(requests[3].said("tool")[0].contains("42"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_history_that_does_not_fit_is_summarised_without_tools() {
    let mut has_refused = false;
    let model = Model::answering(move |request| match roles(request).len() {
        _ if offered(request).is_empty() => Reply::text("The gist"),
        5 if !std::mem::replace(&mut has_refused, true) => {
            Reply::refusal(400, "maximum context length")
        }
        _ => Reply::text(&"word ".repeat(300)),
    });
    let laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &[])).await;
    for text in ["One", "Two", "Three"] {
        assert_eq!(turn(&mut viewer, text).await.error, None);
    }
    assert!(model.requests().pop().unwrap().said("user")[0].contains("The gist"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cli_that_writes_a_summary_is_closed_and_is_gone_before_a_stop_returns() {
    for summary in ["GIST", "Never ⏸ ends"] {
        let model = Model::answering(move |request| match request.body.to_string() {
            text if text.contains("Summarise this record") => Reply::text(summary),
            text if text.contains("GIST") || !text.contains("SECOND") => Reply::text("Fine"),
            _ => Reply::refusal(400, "This model's maximum context length is 4000 tokens."),
        });
        let laptop = Machine::founder();
        let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &[])).await;
        turn(&mut viewer, &"A long story. ".repeat(500)).await;
        viewer.enqueue("SECOND").await.unwrap();
        let is_summary = |it: &Request| it.body.to_string().contains("Summarise this record");
        eventually("a summary is asked for", || model.requests().iter().any(is_summary));
        if summary == "GIST" {
            assert_eq!(next!(viewer, TurnCompleted).final_text, "Fine");
        }
        let processes = descendants(laptop.pid());
        laptop.run(&["stop", viewer.session_id()]).ok();
        assert!(!processes.into_iter().any(is_alive));

        let series = r#"rpcs_total{method="outrigger.v1.ModelService.Converse",code="Ok"}"#;
        let launched = laptop.audited("launched").len() as f64;
        assert_eq!(crate::telemetry::sample(&laptop, series), Some(launched), "{summary}");
    }
}
