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
    json!({"id": "m", "provider": provider, "connection": connection, "options": {
        "temperature": 0.5, "topP": 0.25, "topK": 7, "frequencyPenalty": 1.5, "presencePenalty": -0.5, "maxOutputTokens": 99,
        "additionalProperties": {"thinking": "low", "num_ctx": 65536, "keep_alive": "5m"},
    }})
}

fn anthropic(blocks: &[(Value, Value)]) -> Reply {
    let block = |(index, (block, delta)): (usize, &(Value, Value))| {
        [
            json!({"type": "content_block_start", "index": index, "content_block": block}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
            json!({"type": "content_block_stop", "index": index}),
        ]
    };
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 11, "output_tokens": 0}}});
    let end = [
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}}),
        json!({"type": "message_stop"}),
    ];
    typed_events([start].into_iter().chain(blocks.iter().enumerate().flat_map(block)).chain(end))
}

/// OpenAI's Responses API.
fn response(item: Value, delta: Value) -> Reply {
    let whole = json!({"id": "r", "status": "completed", "model": "m", "output": [item], "usage": {"input_tokens": 11, "output_tokens": 7}});
    let mut started = item.clone();
    started["arguments"] = "".into();
    typed_events(
        [
            json!({"type": "response.output_item.added", "output_index": 0, "item": started}),
            delta,
            json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
            json!({"type": "response.completed", "response": whole}),
        ]
        .into_iter(),
    )
}

fn typed_events(events: impl Iterator<Item = Value>) -> Reply {
    let event =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    Reply::raw(200, "text/event-stream", events.map(event).collect())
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
        anthropic(&[
            (
                json!({"type": "thinking", "thinking": "", "signature": "signed"}),
                json!({"type": "thinking_delta", "thinking": "Hm."}),
            ),
            (
                json!({"type": "tool_use", "id": "t", "name": "read_file", "input": {}}),
                json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            ),
        ]),
        anthropic(&[(
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "Done"}),
        )]),
    ];
    let responses = [
        response(
            json!({"type": "function_call", "call_id": "c", "name": "read_file", "arguments": arguments.to_string()}),
            json!({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": arguments.to_string()}),
        ),
        response(
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}),
            json!({"type": "response.output_text.delta", "delta": "Done"}),
        ),
    ];
    let local = [
        ollama(
            json!({"content": "", "tool_calls": [{"function": {"name": "read_file", "arguments": arguments}}]}),
        ),
        ollama(json!({"content": "Done"})),
    ];
    let bearer = ("authorization", "Bearer k3y");
    let chat = json!({
        "stream_options": {"include_usage": true}, "temperature": 0.5, "top_p": 0.25, "frequency_penalty": 1.5,
        "presence_penalty": -0.5, "max_tokens": 99, "reasoning_effort": "low",
    });
    let mut compatible = chat.clone();
    compatible["top_k"] = 7.into();
    let for_responses = json!({
        "store": false, "temperature": 0.5, "top_p": 0.25, "max_output_tokens": 99,
        "reasoning": {"effort": "low", "summary": "detailed"}, "include": ["reasoning.encrypted_content"],
    });
    let for_claude = json!({"temperature": 0.5, "top_p": 0.25, "top_k": 7, "max_tokens": 99, "thinking": {"type": "enabled", "budget_tokens": 1024}});
    let for_ollama = json!({"think": "low", "keep_alive": "5m", "options": {
        "temperature": 0.5, "top_p": 0.25, "top_k": 7, "frequency_penalty": 1.5, "presence_penalty": -0.5, "num_predict": 99, "num_ctx": 65536,
    }});
    let cases = [
        ("openai", "/v1/", "/v1/chat/completions", bearer, openai(), compatible),
        ("openai", "/v1", "/v1/responses", bearer, responses, for_responses),
        (
            "github-models",
            "/inference",
            "/inference/chat/completions",
            bearer,
            openai(),
            chat.clone(),
        ),
        ("azure-openai", "", "/openai/v1/chat/completions", ("api-key", "k3y"), openai(), chat),
        ("anthropic", "/v1", "/v1/messages", ("x-api-key", "k3y"), claude, for_claude),
        ("ollama", "", "/api/chat", bearer, local, for_ollama),
    ];
    for (provider, base, path, (header, key), replies, options) in cases {
        let model = Model::start(replies);
        let mut agent =
            manifest(definition(&model, provider, base), &[json!({"kind": "filesystem"})]);
        agent["template"]["instructions"] = "Be brief.".into();
        if path.ends_with("responses") {
            agent["template"]["model"]["connection"]["wireApi"] = "responses".into();
        }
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
        for part in ["from the file", "Be brief.", "list_directory"] {
            assert!(body.contains(part), "{provider} lacks {part}: {body}");
        }
        assert_eq!(
            body.contains(r#"{"type":"thinking","thinking":"Hm.","signature":"signed"}"#),
            provider == "anthropic",
            "{body}"
        );
        let mut sent = request.body.as_object().unwrap().clone();
        sent.retain(|member, _| {
            !["model", "stream", "messages", "input", "system", "instructions", "tools"]
                .contains(&member.as_str())
        });
        assert_eq!(Value::from(sent), options, "{path}");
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

#[test]
fn ollamas_errors_are_retried_or_told_as_the_others_are() {
    let laptop = Machine::founder();
    let midway = Reply::raw(
        200,
        "application/x-ndjson",
        vec!["{\"message\": {\"content\": \"Half\"}}\n{\"error\": \"out of memory\"}\n".into()],
    );
    let model =
        Model::start([Reply::refusal(503, "busy"), Reply::refusal(404, "no such model"), midway]);
    let run = || {
        laptop.run(&["run", "echo", "--model", "ollama/m", "--endpoint", &model.url, "-p", "Go"])
    };
    run().fails(&["HTTP 404"]);
    assert_eq!(run().fails(&["unavailable"]).stdout, "Half\n");
    assert!(laptop.run(&["logs"]).ok().stdout.contains("out of memory"));
    laptop
        .run(&["run", "echo", "--model", "oracle/m", "-p", "Go"])
        .fails(&["unsupported", "`oracle`"]);
}

#[test]
fn each_value_of_thinking_is_sent_in_each_apis_own_terms() {
    let laptop = Machine::founder();
    let model = Model::answering(|_| Reply::refusal(400, "only the request matters"));
    let members = [
        ("openai", "/reasoning_effort"),
        ("anthropic", "/thinking/budget_tokens"),
        ("ollama", "/think"),
    ];
    for (thinking, expected) in [
        (json!(true), json!(["medium", 8000, true])),
        (json!("high"), json!(["high", 24000, "high"])),
        (json!("medium"), json!(["medium", 8000, "medium"])),
        (json!("none"), json!(["none", null, false])),
        (json!(false), json!([null, null, false])),
    ] {
        let sent = members.map(|(provider, member)| {
            let options = json!({"additionalProperties": {"thinking": thinking}});
            let definition = json!({"id": "m", "provider": provider, "connection": {"endpoint": model.url}, "options": options});
            laptop.run_agent(&manifest(definition, &[]), &["-p", "Go"]).fails(&["HTTP 400"]);
            model.requests().pop().unwrap().body.pointer(member).cloned()
        });
        assert_eq!(json!(sent), expected, "{thinking}");
    }
}
