//! Answers that are none, and the errors that say so.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use super::apis::chat::completion;
use super::apis::{anthropic, events, gemini, ollama, responses};
use super::{at, claude_says};
use crate::support::*;

/// `responses` is `openai` on that wire.
fn agent(model: &Model, wire: &str) -> Value {
    let mut definition = at(model, if wire == "responses" { "openai" } else { wire });
    if wire == "responses" {
        definition["connection"]["wireApi"] = wire.into();
    }
    manifest(definition, &[json!({"kind": "filesystem"})])
}

fn answer(wire: &str) -> Reply {
    match wire {
        "anthropic" => claude_says("Whole.", "end_turn"),
        "responses" => responses::response(&[responses::message("m", "Whole.")], None),
        "gemini" => gemini::candidate(&[json!({"text": "Whole."})], "STOP"),
        "ollama" => ollama::chat(&[json!({"content": "Whole."})], "stop"),
        _ => Reply::text("Whole."),
    }
}

fn without_its_end(mut reply: Reply, chunks: usize) -> Reply {
    reply.chunks.truncate(reply.chunks.len() - chunks);
    reply
}

#[test]
fn a_refusal_a_filter_a_cut_and_an_empty_answer_each_fail_the_turn_and_say_which() {
    let laptop = Machine::founder();
    let thinking = (json!({"type": "thinking", "thinking": "Hm."}), Vec::new());
    let write = json!({"index": 0, "id": "c", "function": {"name": "write_file", "arguments": r#"{"path": "made", "content": ""}"#}});
    let declined = json!({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]});
    let (refused, filter) = (["refused", "refused to answer"], ["refused", "content filter"]);
    let (limit, empty, cut) =
        (["no-answer", "output limit"], ["no-answer", "was empty"], ["unavailable", "cut off"]);
    for (wire, reply, [code, words]) in [
        ("anthropic", anthropic::message(&json!({}), &[], "refusal"), refused),
        ("anthropic", anthropic::message(&json!({}), &[thinking], "max_tokens"), limit),
        ("anthropic", claude_says(" \n", "end_turn"), empty),
        ("anthropic", without_its_end(answer("anthropic"), 2), cut),
        ("responses", responses::response(&[declined], None), refused),
        ("responses", responses::response(&[], Some("content_filter")), filter),
        ("responses", responses::response(&[], Some("max_output_tokens")), limit),
        ("responses", responses::response(&[], None), empty),
        ("responses", without_its_end(answer("responses"), 1), cut),
        ("openai", completion(&[json!({"refusal": "No."})], "stop"), refused),
        ("openai", completion(&[json!({"content": "It"})], "content_filter"), filter),
        ("openai", Reply::refusal(400, "It triggered the content management policy."), filter),
        ("openai", completion(&[json!({"tool_calls": [write]})], "length"), limit),
        ("openai", completion(&[], "stop"), empty),
        ("openai", without_its_end(completion(&[json!({"tool_calls": [write]})], "stop"), 2), cut),
        ("gemini", events([json!({"promptFeedback": {"blockReason": "SAFETY"}})]), filter),
        ("gemini", gemini::candidate(&[json!({"text": "It"})], "RECITATION"), filter),
        ("gemini", gemini::candidate(&[], "MAX_TOKENS"), limit),
        ("gemini", gemini::candidate(&[], "STOP"), empty),
        ("gemini", without_its_end(answer("gemini"), 1), cut),
        ("ollama", ollama::chat(&[json!({"content": "It"})], "length"), limit),
        ("ollama", ollama::chat(&[json!({"thinking": "Hm."})], "stop"), empty),
        ("ollama", without_its_end(answer("ollama"), 1), cut),
    ] {
        let model = Model::start([reply, answer(wire)]);
        laptop
            .run_agent(&agent(&model, wire), &["-p", "First words"])
            .fails(&[&format!("error: {code}:"), words]);
        assert_eq!(
            laptop.run(&["run", "--continue", "-p", "Again"]).ok().stdout,
            "Whole.\n",
            "{wire} {words}"
        );
        let requests = model.requests();
        assert_eq!(requests.len(), 2, "{wire} {words}");
        assert_eq!(
            requests[1].body.to_string().contains("First words"),
            code != "refused",
            "{wire} {words}"
        );
        assert!(!laptop.path("work/made").exists());
    }
}

#[test]
fn overload_inside_a_stream_is_retried_and_the_broken_start_is_not_the_answer() {
    let laptop = Machine::founder();
    let error = |kind| json!({"type": kind, "message": "Please try again in 1ms."});
    for (wire, last_chunks, event) in [
        ("anthropic", 2, json!({"type": "error", "error": error("overloaded_error")})),
        (
            "responses",
            1,
            json!({"type": "response.failed", "response": {"status": "failed", "error": error("server_error")}}),
        ),
        ("openai", 3, json!({"error": {"code": 502, "message": "Please try again in 1ms."}})),
        ("gemini", 1, json!({"error": {"code": 503, "message": "Please retry in 1ms."}})),
    ] {
        let broken = || {
            let mut reply = without_its_end(answer(wire), last_chunks);
            reply.chunks.extend(events([event.clone()]).chunks);
            reply
        };
        let replies = [events([event.clone()]), broken(), answer(wire)];
        let model =
            Model::start(replies.into_iter().chain((0..5).map(|_| broken())).chain([answer(wire)]));
        let ran = laptop.run_agent(&agent(&model, wire), &["--json", "-p", "Go"]).ok();
        assert_eq!(ran.frames("turnCompleted")[0]["finalText"], "Whole.", "{wire}");
        let tries =
            ran.frames("waitChanged").into_iter().filter_map(|wait| wait["nextTry"].as_u64());
        assert_eq!(Vec::from_iter(tries), [2, 3], "{wire}");

        laptop
            .run(&["run", "--continue", "-p", "Again"])
            .fails(&["try 5 of 5 in 0 s", "overloaded"]);
        let requests = model.requests();
        assert!(requests.len() == 8 && requests[0].body == requests[2].body, "{wire}");
        assert_eq!(requests[7].body.to_string().matches("Whole.").count(), 1, "{wire}");
    }
}

#[test]
fn a_connection_that_is_reset_before_or_during_the_answer_is_retried() {
    let laptop = Machine::founder();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/v1", listener.local_addr().unwrap());
    let (seen, may_reset) = std::sync::mpsc::sync_channel(1);
    let server = std::thread::spawn(move || {
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";
        let start = format!("{head}{}", chunk(&json!({"content": "Broken"}), None));
        let whole = format!("{head}{}", Reply::text("Whole.").chunks.concat());
        for (number, response) in [String::new(), start, whole].into_iter().enumerate() {
            let (mut socket, mut request) = (listener.accept().unwrap().0, Vec::new());
            while !request.ends_with(b"}]}") {
                let mut byte = [0];
                socket.read_exact(&mut byte).unwrap();
                request.extend(byte);
            }
            socket.write_all(response.as_bytes()).unwrap();
            if number == 1 {
                may_reset.recv().unwrap();
            }
            if number < 2 {
                rustix::net::sockopt::set_socket_linger(&socket, Some(std::time::Duration::ZERO))
                    .unwrap();
            }
        }
    });
    let mut running =
        laptop.start(&["run", "echo", "--model", "openai/m", "--endpoint", &endpoint, "--stdin"]);
    running.write("Go");
    running.close_input();
    running.expect("Broken");
    seen.send(()).unwrap();
    let ran = running.wait().ok();
    assert!(ran.stdout == "Broken\nWhole.\n" && ran.stderr.contains("try 3 of 5"), "{ran:#?}");
    server.join().unwrap();
}

#[test]
fn no_credit_an_unknown_model_a_refused_key_and_no_key_are_told_apart_and_not_retried() {
    let laptop = Machine::founder();
    laptop.set_secret("gateway", "sk-0123456789abcdef");
    let quota = json!({"type": "insufficient_quota", "message": "Pay up."});
    let no_credit = ["no-credit", "no credit", "cause: Pay up."];
    for (wire, reply, has_key, words) in [
        (
            "openai",
            Reply::raw(429, "application/json", vec![json!({"error": quota}).to_string()]),
            true,
            no_credit,
        ),
        ("responses", events([json!({"type": "error", "error": quota})]), true, no_credit),
        (
            "openai",
            Reply::raw(200, "application/json", vec![json!({"error": quota}).to_string()]),
            true,
            no_credit,
        ),
        (
            "anthropic",
            Reply::refusal(400, "Your credit balance is too low."),
            true,
            ["no-credit", "no credit", "too low"],
        ),
        (
            "openai",
            Reply::refusal(404, "The model `m` does not exist."),
            true,
            ["not-found", "outrigger models", "`m` does not"],
        ),
        (
            "gemini",
            Reply::refusal(400, "API key not valid."),
            true,
            ["unauthorized", "refused the API key", "not valid"],
        ),
        (
            "openai",
            Reply::refusal(401, "Who are you?"),
            false,
            ["No API key was sent", "--key-secret", "Who are you?"],
        ),
    ] {
        let model = Model::start([reply]);
        let key = if has_key { &["--key-secret", "gateway"][..] } else { &[] };
        laptop.run_agent(&agent(&model, wire), &[key, &["-p", "Go"]].concat()).fails(&words);
        let requests = model.requests();
        assert_eq!(requests.len(), 1, "{words:?}");
        let sent = requests[0]
            .headers
            .values()
            .any(|it| it.to_str().unwrap().ends_with("sk-0123456789abcdef"));
        assert_eq!(sent, has_key);
    }
    laptop.run(&["run", "--model", "openai/m", "--key-secret", "a}${b", "-p", "Go"]).exits(2);
}

#[test]
fn a_providers_words_are_shown_only_where_the_request_was_made_and_without_the_key() {
    let (laptop, worker) = Machine::pair();
    let key = "sk-0123456789abcdef";
    let model = Model::answering(move |_| {
        Reply::refusal(401, &format!("Private: {key} or sk-012345***ef\n\u{1b}[2J"))
    });
    let run = |flags: &[&str]| {
        let flags = [&["--key-secret", "gateway", "-p", "Go"], flags].concat();
        laptop.run_agent(&manifest(model.definition(), &[]), &flags).exits(1)
    };
    for machine in [&laptop, &worker] {
        machine.set_secret("gateway", key);
    }

    assert!(run(&[]).stderr.contains("cause: Private: [hidden] or [hidden] \\u001b[2J"));
    let framed = run(&["--json"]);
    assert!(framed.stderr.contains("Private") && !framed.stdout.contains("Private"));
    assert!(!laptop.run(&["export", &laptop.session("id")]).ok().stdout.contains("Private"));
    let far = run(&["--model-on", "worker"]);
    assert!(far.stderr.contains("`worker`") && !far.stderr.contains("Private"), "{far:#?}");
    for machine in [&laptop, &worker] {
        let log = machine.run(&["logs"]).ok().stdout;
        assert!(log.contains("Private") && !log.contains("012345"), "{log}");
    }
}

#[test]
fn an_endpoint_that_hangs_or_only_pings_shows_its_wait_and_ends() {
    let laptop = Machine::founder();
    let pinging =
        |ping: &str| Reply::raw(200, "text/event-stream", vec![FOR_EVER.into(), ping.into()]);
    let cases = [
        ("openai", Reply::text(PAUSE)),
        ("openai", pinging(&chunk(&json!({"content": ""}), None))),
        ("responses", pinging(": keep-alive\n\n")),
        ("anthropic", pinging("event: ping\ndata: {\"type\": \"ping\"}\n\n")),
        ("github-copilot", pinging(": keep-alive\n\n")),
    ];
    let started = Vec::from_iter((0..).zip(cases).map(|(number, (wire, reply))| {
        let model = Model::start([reply]);
        let mut agent = agent(&model, wire);
        if wire == "github-copilot" {
            agent = manifest(model.copilot(), &[]);
        }
        agent["template"]["model"]["options"]["timeoutSeconds"] = 13.into();
        let file = laptop.write(&format!("{number}.json"), agent);
        (laptop.start(&["run", &file, "-p", "Go"]), model)
    }));
    for (mut running, _model) in started {
        running.wait().fails(&["… no answer for 10 s", "no answer for 13 s", "timeoutSeconds"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_viewer_that_comes_during_a_pause_sees_it_and_an_interrupt_ends_it() {
    let laptop = Machine::founder();
    let model = Model::start([Reply { retry_after: "60", ..Reply::refusal(429, "Slow down.") }]);
    let (client, mut first) = laptop.open(&manifest(model.definition(), &[])).await;
    first.enqueue("Go").await.unwrap();
    let wait = next!(first, WaitChanged);
    assert_eq!(
        (wait.kind(), wait.next_try, wait.max_tries, wait.seconds),
        (v1::WaitKind::Retry, 2, 5, 60)
    );

    let mut second = client.attach(first.session_id(), AttachIntent::Attach).await.unwrap();
    assert_eq!(second.state().wait.as_ref().unwrap().next_try, 2);
    second.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
    next!(second, TurnCompleted);
    assert_eq!(second.state().wait, None);
}

#[test]
fn a_huge_event_is_read_if_it_adds_nothing_and_refused_if_it_is_the_answer() {
    let laptop = Machine::founder();
    let in_pieces = |event: String| {
        Vec::from_iter(
            event.as_bytes().chunks(1024).map(|it| String::from_utf8(it.into()).unwrap()),
        )
    };
    let with_event = |delta: Value| {
        let chunks = [in_pieces(chunk(&delta, None)), Reply::text("Whole.").chunks].concat();
        Model::start([Reply::raw(200, "text/event-stream", chunks)])
    };
    let run = |model: Model| laptop.run_agent(&manifest(model.definition(), &[]), &["-p", "Go"]);
    assert_eq!(run(with_event(json!({"padding": "x".repeat(4 << 20)}))).ok().stdout, "Whole.\n");
    run(with_event(json!({"content": "x".repeat(4 << 20)}))).fails(&["limit-exceeded", "1 MiB"]);
    run(with_event(json!({"padding": "x".repeat(17 << 20)}))).fails(&["limit-exceeded", "1 MiB"]);
}

#[test]
fn a_proxy_carries_requests_to_other_hosts_and_not_those_to_loopback() {
    let (proxy, model) =
        (Model::start([Reply::text("By proxy.")]), Model::start([Reply::text("Direct.")]));
    let mut laptop = Machine::new();
    laptop.env.push(("HTTP_PROXY", proxy.url.clone()));
    let run = |endpoint: &str| {
        laptop.run(&["run", "echo", "--model", "openai/m", "--endpoint", endpoint, "-p", "Go"])
    };
    assert_eq!(run(&model.url.replace("127.0.0.1", "localhost")).ok().stdout, "Direct.\n");
    assert_eq!(run("http://model.invalid/v1").ok().stdout, "By proxy.\n");
}

#[test]
fn files_that_name_github_models_still_load_and_a_launch_says_what_to_use() {
    let laptop = Machine::founder();
    let retired = json!({"id": "m", "provider": "github-models"});
    let file = laptop.write("retired.json", manifest(retired.clone(), &[]));
    laptop.run(&["validate", &file]).ok();
    laptop.run(&["apply", &file]).ok();
    let advice = ["unsupported", "retired", "`github-copilot`"];
    laptop.run(&["run", "retired", "-p", "Go"]).fails(&advice);
    assert_eq!(
        laptop.run(&["run", "retired", "--model", "echo/echo", "-p", "Kept"]).ok().stdout,
        "Kept\n"
    );

    let mut archive = values(&laptop.run(&["export", &laptop.session("id")]).ok().stdout);
    archive[0]["definition"]["model"] = retired;
    let file = laptop
        .write("archive.jsonl", String::from_iter(archive.iter().map(|it| format!("{it}\n"))));
    let id = laptop.run(&["import", &file]).ok().stdout;
    assert!(laptop.run(&["export", id.trim()]).ok().stdout.contains("Kept"));
    laptop.run(&["send", id.trim(), "--wait", "Go"]).fails(&advice);
}

#[test]
fn an_overflow_that_comes_as_an_event_leads_to_a_summary() {
    let laptop = Machine::founder();
    let error = json!({"code": "context_length_exceeded", "message": "Your input exceeds the context window."});
    let usage = json!({"input_tokens": 0, "output_tokens": 0});
    for event in [
        json!({"type": "error", "error": error}),
        json!({"type": "response.failed", "response": {"status": "failed", "error": error, "usage": usage}}),
    ] {
        let model =
            Model::answering(move |request| match request.body["input"].to_string().len() {
                ..10_000 => answer("responses"),
                _ => events([json!({"type": "response.created"}), event.clone()]),
            });
        let mut running = laptop.start_agent(&agent(&model, "responses"), &[]);
        running.write(&format!("{}\n", "word ".repeat(600)).repeat(6));
        assert_eq!(running.wait().ok().stdout, "Whole.\n".repeat(6));
        assert!(model.requests().pop().unwrap().body.to_string().contains("[A summary"));
    }
}
