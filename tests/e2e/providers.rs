//! Each provider, on the request that it really sends. Every endpoint is a loopback fixture.

pub(crate) mod agents;
mod apis;
mod failures;
mod history;
mod listing;

use serde_json::{Value, json};

use self::apis::{anthropic, gemini, ollama, responses};
use crate::support::*;

/// A definition's `model` for this provider at the fixture.
fn at(model: &Model, provider: &str) -> Value {
    json!({"id": "m", "provider": provider, "connection": {"endpoint": model.url}})
}

fn claude_says(text: &str, stop_reason: &str) -> Reply {
    anthropic::message(&json!({"input_tokens": 11}), &[anthropic::text_block(text)], stop_reason)
}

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

#[test]
fn each_provider_runs_a_tool_loop_with_its_own_path_key_and_options() {
    let mut laptop = Machine::new();
    laptop.env.push(("KEY", "k3y".into()));
    laptop.up(&[]);
    laptop.write("work/a.txt", "from the file");
    let arguments = json!({"path": "a.txt"});
    let openai = || [Reply::calls(&[("read_file", arguments.to_string())]), Reply::text("Done")];
    let thinking = (
        json!({"type": "thinking", "thinking": "", "signature": "signed"}),
        vec![json!({"type": "thinking_delta", "thinking": "Hm."})],
    );
    let tool_use = (
        json!({"type": "tool_use", "id": "t", "name": "read_file", "input": arguments}),
        Vec::new(),
    );
    let claude = [
        anthropic::message(&json!({"input_tokens": 11}), &[thinking, tool_use], "tool_use"),
        claude_says("Done", "end_turn"),
    ];
    let call = json!({"type": "function_call", "call_id": "c", "name": "read_file", "arguments": arguments.to_string()});
    let responses =
        [call, responses::message("m", "Done")].map(|item| responses::response(&[item], None));
    let google = [
        json!({"functionCall": {"name": "read_file", "args": arguments}}),
        json!({"text": "Done"}),
    ]
    .map(|part| gemini::candidate(&[part], "STOP"));
    let call = json!({"tool_calls": [{"function": {"name": "read_file", "arguments": arguments}}]});
    let local = [call, json!({"content": "Done"})].map(|message| ollama::chat(&[message], "stop"));
    let bearer = ("authorization", "Bearer k3y");
    let chat = json!({
        "stream_options": {"include_usage": true}, "temperature": 0.5, "top_p": 0.25, "frequency_penalty": 1.5,
        "presence_penalty": -0.5, "reasoning_effort": "low",
    });
    let mut compatible = chat.clone();
    (compatible["top_k"], compatible["max_tokens"]) = (7.into(), 99.into());
    let mut for_azure = chat;
    for_azure["max_completion_tokens"] = 99.into();
    let for_gemini = json!({"generationConfig": {
        "temperature": 0.5, "topP": 0.25, "topK": 7, "frequencyPenalty": 1.5, "presencePenalty": -0.5, "maxOutputTokens": 99,
        "thinkingConfig": {"includeThoughts": true, "thinkingLevel": "low"},
    }});
    let for_responses = json!({
        "store": false, "temperature": 0.5, "top_p": 0.25, "max_output_tokens": 99,
        "reasoning": {"effort": "low", "summary": "auto"}, "include": ["reasoning.encrypted_content"],
    });
    let for_claude = json!({"temperature": 0.5, "top_p": 0.25, "top_k": 7, "max_tokens": 99, "thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "low"}});
    let for_ollama = json!({"truncate": false, "shift": false, "think": "low", "keep_alive": "5m", "options": {
        "temperature": 0.5, "top_p": 0.25, "top_k": 7, "frequency_penalty": 1.5, "presence_penalty": -0.5, "num_predict": 99, "num_ctx": 65536,
    }});
    let cases = [
        ("openai", "/v1/", "/v1/chat/completions", bearer, openai(), compatible.clone()),
        ("openai", "/v1", "/v1/responses", bearer, responses, for_responses),
        ("groq", "/openai/v1", "/openai/v1/chat/completions", bearer, openai(), compatible),
        (
            "azure-openai",
            "",
            "/openai/v1/chat/completions",
            ("api-key", "k3y"),
            openai(),
            for_azure,
        ),
        (
            "gemini",
            "",
            "/v1beta/models/org::big-high:streamGenerateContent?alt=sse",
            ("x-goog-api-key", "k3y"),
            google,
            for_gemini,
        ),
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
        assert!(request.body["model"] == "org::big-high" || provider == "gemini", "{provider}");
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
            ![
                "model",
                "stream",
                "messages",
                "input",
                "system",
                "instructions",
                "tools",
                "contents",
                "systemInstruction",
                "prompt_cache_key",
            ]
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
        ("anthropic", "/output_config/effort"),
        ("ollama", "/think"),
    ];
    for (thinking, expected) in [
        (json!(true), json!(["medium", "medium", true])),
        (json!("high"), json!(["high", "high", "high"])),
        (json!("medium"), json!(["medium", "medium", "medium"])),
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
