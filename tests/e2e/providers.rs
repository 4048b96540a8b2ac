//! Each provider, on the request that it really sends. Every endpoint is a loopback fixture.

use serde_json::{Value, json};

use crate::support::*;

fn definition(model: &Model, provider: &str, base: &str) -> Value {
    let connection = json!({
        "kind": "key",
        "endpoint": format!("{}{base}", model.url),
        "apiKey": "${KEY}",
        "headers": {"X-Team": "blue"},
        "wireModel": "org::big-high",
    });
    json!({"id": "m", "provider": provider, "connection": connection, "options": {"temperature": 0.5, "maxOutputTokens": 99}})
}

fn anthropic(block: Value, delta: Value) -> Reply {
    let events = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 11, "output_tokens": 0}}}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}}),
        json!({"type": "message_stop"}),
    ];
    let event =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    Reply::raw(200, "text/event-stream", events.map(event).into())
}

fn ollama(message: Value) -> Reply {
    let end =
        json!({"message": {"content": ""}, "done": true, "prompt_eval_count": 11, "eval_count": 7});
    Reply::raw(
        200,
        "application/x-ndjson",
        vec![format!("{}\n", json!({"message": message, "done": false})), format!("{end}\n")],
    )
}

#[test]
fn each_provider_runs_a_tool_loop_with_its_own_path_key_and_options() {
    let mut laptop = Machine::new();
    laptop.env.push(("KEY", "k3y".into()));
    laptop.up(&[]);
    laptop.write("work/a.txt", "from the file");
    let arguments = json!({"path": "a.txt"});
    let openai = || [Reply::calls(&[("read_file", arguments.to_string())]), Reply::text("Done")];
    let claude = [
        anthropic(
            json!({"type": "tool_use", "id": "t", "name": "read_file", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
        ),
        anthropic(
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "Done"}),
        ),
    ];
    let local = [
        ollama(
            json!({"content": "", "tool_calls": [{"function": {"name": "read_file", "arguments": arguments}}]}),
        ),
        ollama(json!({"content": "Done"})),
    ];
    let bearer = ("authorization", "Bearer k3y");
    let cases = [
        ("openai", "/v1/", "/v1/chat/completions", bearer, openai()),
        ("github-models", "/inference", "/inference/chat/completions", bearer, openai()),
        ("azure-openai", "", "/openai/v1/chat/completions", ("api-key", "k3y"), openai()),
        ("anthropic", "/v1", "/v1/messages", ("x-api-key", "k3y"), claude),
        ("ollama", "", "/api/chat", bearer, local),
    ];
    for (provider, base, path, (header, key), replies) in cases {
        let model = Model::start(replies);
        let mut agent =
            manifest(definition(&model, provider, base), &[json!({"kind": "filesystem"})]);
        agent["template"]["instructions"] = "Be brief.".into();
        let turn = laptop
            .run_agent(&agent, &["--json", "-p", "Go"])
            .ok()
            .frames("turnCompleted")
            .remove(0);

        assert_eq!(turn["finalText"], "Done", "{provider}");
        assert_eq!(turn["usage"], json!({"inputTokens": "22", "outputTokens": "14"}), "{provider}");
        let request = model.requests().remove(1);
        assert_eq!(request.path, path);
        assert!(
            request.headers[header] == key && request.headers["x-team"] == "blue",
            "{provider}"
        );
        assert_eq!(request.body["model"], "org::big-high", "{provider}");
        let body = request.body.to_string();
        for part in ["from the file", "Be brief.", "list_directory", r#""temperature":0.5"#, ":99"]
        {
            assert!(body.contains(part), "{provider} lacks {part}: {body}");
        }
        assert!(!body.contains("effort"), "{provider}: {body}");
    }
}

#[test]
fn a_providers_failure_ends_the_turn_and_not_the_session() {
    let laptop = Machine::founder();
    let refusal = |status| Reply::refusal(status, "private reason");
    let model = Model::start([
        refusal(401),
        refusal(307),
        Reply { retry_after: "3600", ..refusal(500) },
        Reply::text("It breaks off here").cut_after(3),
        Reply::raw(200, "text/html", vec!["<p>A web page</p>".into()]),
        Reply::text("Better."),
    ]);
    let first = laptop
        .run_agent(&manifest(model.definition(), &[]), &["--background", "--json", "-p", "Go"])
        .exits(1);
    let error = first.error();
    assert!(
        laptop
            .run(&["logs", assert_error(&error, "unauthorized", "model")])
            .ok()
            .stdout
            .contains("private reason")
    );
    assert!(!first.stdout.contains("private reason"));

    let id = laptop.session("id");
    let send = || laptop.run(&["send", &id, "--wait", "Again"]);
    send().fails(&["HTTP 307"]);
    send().fails(&["unavailable", "HTTP 500"]);
    assert_eq!(send().fails(&["cut short", "unavailable"]).stdout, "It breaks \n");
    send().fails(&["unavailable"]);
    assert_eq!(send().ok().stdout, "Better.\n");
    assert!(model.requests().iter().all(|request| request.path == "/v1/chat/completions"));
}

#[test]
fn a_busy_provider_is_asked_again_four_times() {
    let laptop = Machine::founder();
    let busy = || [429, 500, 503, 529].map(|status| Reply::refusal(status, "busy"));
    let replies = busy().into_iter().chain([Reply::text("At last.")]).chain(busy()).chain(busy());
    let model = Model::start(replies);
    assert_eq!(
        laptop.run_agent(&manifest(model.definition(), &[]), &["-p", "Go"]).ok().stdout,
        "At last.\n"
    );
    laptop.run(&["run", "--continue", "-p", "Again"]).fails(&["HTTP 429"]);
    let requests = model.requests();
    assert!(requests.len() == 10 && requests[0].body == requests[4].body);
}
