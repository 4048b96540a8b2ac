//! What each API is sent of a history, against endpoints that keep their providers' rules.

use serde_json::{Value, json};

use super::apis::{Api, Rules, calls, text};
use crate::support::*;

/// An MCP server that offers the tools in its first argument, and answers each call with itself.
const OFFERING: &str = r#"
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": lambda: {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
            "serverInfo": {"name": "offering", "version": "1"}, "instructions": "Search before you answer."},
        "tools/list": lambda: {"tools": json.loads(sys.argv[1])},
        "tools/call": lambda: {"content": [{"type": "text", "text": f"ran {request['params']['name']} {request['params']['arguments']}"}]},
    }
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]()}), flush=True)
"#;

fn offering(tools: &Value) -> Value {
    let connection =
        json!({"kind": "stdio", "command": "python3", "args": ["-c", OFFERING, tools.to_string()]});
    json!({"kind": "mcp", "serverName": "offering", "connection": connection})
}

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({"path": path}))
}

#[test]
fn reasoning_goes_back_to_each_provider_also_from_a_worker_that_has_restarted() {
    let (mut laptop, mut worker) = Machine::pair();
    laptop.write("work/a.txt", "from the file");
    let either = json!({"oneOf": [{"properties": {"query": {"type": "string"}}}, {"properties": {"url": {"type": "string"}}}]});
    let tools = [
        json!({"kind": "filesystem"}),
        offering(&json!([{"name": "web_search", "inputSchema": either}])),
    ];
    let search = ("web_search", json!({"query": "q"}));
    let sessions = Rules::ALL.map(|rules| {
        let script = [
            calls(&[read("a.txt"), read("absent"), search.clone()]),
            text("Done"),
            calls(&[read("a.txt")]),
            text("Again"),
        ];
        let api = Api::start(rules, script);
        let ran = laptop
            .run_agent(&manifest(api.definition(), &tools), &["--model-on", "worker", "-p", "Go"]);
        assert_eq!(ran.ok().stdout.trim(), "Done", "{rules:?}");
        (rules, api, laptop.session("id"))
    });
    for machine in [&mut laptop, &mut worker] {
        machine.run(&["down"]).ok();
        machine.up(&[]);
    }

    for (rules, api, id) in sessions {
        assert_eq!(
            laptop.run(&["send", &id, "--wait", "More"]).ok().stdout.trim(),
            "Again",
            "{rules:?}"
        );
        // The one refusal sends it to Responses, which outlasts the restart.
        assert_eq!(
            api.refusals().len(),
            usize::from(rules == Rules::OpenAi),
            "{rules:?}: {:?}",
            api.refusals()
        );
        let body = api.last_body();
        for part in [
            "from the file",
            "Cannot read absent",
            "ran web_search {'query': 'q'}",
            "Search before you answer.",
        ] {
            assert!(body.contains(part), "{rules:?} lacks {part}: {body}");
        }
        for thought in ["thought-1", "thought-3"] {
            assert_eq!(body.contains(thought), rules != Rules::Mistral, "{rules:?}: {body}");
        }
        assert_eq!(
            body.matches(r#""is_error":true"#).count(),
            usize::from(rules == Rules::Anthropic)
        );
        assert_eq!(
            body.contains("cache_control"),
            [Rules::Anthropic, Rules::OpenRouter].contains(&rules)
        );
    }
}

#[test]
fn a_history_from_another_provider_goes_on_anywhere_without_its_reasoning() {
    let laptop = Machine::founder();
    let odd_call = |id: &str, name: &str, arguments: &str| json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let thought = json!({"content": " \n", "reasoning_content": "", "reasoning_details": [{"type": "reasoning.encrypted", "data": "foreign"}]});
    let step = |call| super::apis::chat::completion(&[thought.clone(), call], "tool_calls");
    let first = Model::start([
        step(odd_call("functions.read:0", "no such.tool", "{")),
        step(odd_call("same", "list_directory", "")),
        step(odd_call("same", "list_directory", "[]")),
        Reply::refusal(401, "It ends after a result."),
    ]);
    laptop
        .run_agent(&manifest(first.definition(), &[json!({"kind": "filesystem"})]), &["-p", "Go"])
        .exits(1);
    assert!(first.requests().pop().unwrap().body.to_string().contains("foreign"));
    let archive = values(&laptop.run(&["export", &laptop.session("id")]).ok().stdout);

    for rules in Rules::ALL {
        let api = Api::start(rules, [calls(&[read("absent")]), text("Done")]);
        let mut archive = archive.clone();
        archive[0]["definition"]["model"] = api.definition();
        let file = laptop
            .write("archive.jsonl", String::from_iter(archive.iter().map(|it| format!("{it}\n"))));
        let id = laptop.run(&["import", &file]).ok().stdout;
        assert_eq!(
            laptop.run(&["send", id.trim(), "--wait", "More"]).ok().stdout.trim(),
            "Done",
            "{rules:?}"
        );
        let body = api.last_body();
        assert!(
            body.contains("no tool of that name") && !body.contains("foreign"),
            "{rules:?}: {body}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn thinking_is_left_out_once_what_came_before_it_has_changed() {
    let laptop = Machine::founder();
    let draw = ("draw", json!({"bytes": 10}));
    let script = [
        calls(&[("grow", json!({}))]),
        calls(&[draw]),
        text("One"),
        calls(&[("greet", json!({}))]),
        text("Two"),
    ];
    let api = Api::start(Rules::Anthropic, script);
    let (_, mut viewer) = laptop.open(&manifest(api.definition(), &[fixture(&laptop)])).await;
    let thoughts = || {
        Vec::from_iter((1..5).filter(|step| api.last_body().contains(&format!("thought-{step}"))))
    };

    assert_eq!(turn(&mut viewer, "Go").await.final_text, "One");
    assert_eq!(thoughts(), [2], "the first came before the list of tools grew");
    assert_eq!(turn(&mut viewer, "More").await.final_text, "Two");
    assert_eq!(thoughts(), [2, 4], "the third came after an image that is now left out");
    assert_eq!(api.refusals(), [""; 0]);
}

#[test]
fn a_turn_of_fifty_steps_costs_at_most_a_quarter_of_its_uncached_price() {
    let laptop = Machine::founder();
    let step = |number: usize| {
        let path = laptop.write(
            &format!("work/{number}.txt"),
            format!("Line {number} of a source file.\n").repeat(60),
        );
        // One step has more blocks than the API looks back over.
        calls(&vec![read(&path); if number == 25 { 12 } else { 1 }])
    };
    let api = Api::start(Rules::Anthropic, (1..50).map(step).chain([text("Done")]));
    let endpoint = format!("{}/v1", api.model.url);
    let ran = laptop
        .run(&[
            "run",
            "--model",
            "anthropic/m",
            "--endpoint",
            &endpoint,
            "--json",
            "-p",
            "Read them all",
        ])
        .ok();

    let state = api.state.lock().unwrap();
    let share = state.cache.billed / state.cache.uncached;
    println!("{} steps cost {share:.3} of their uncached price", state.steps);
    assert!(state.steps == 50 && state.refusals.is_empty() && share <= 0.25, "{share}");
    let usage = ran.frames("turnCompleted").remove(0)["usage"].take();
    assert_eq!(usage["inputTokens"], state.cache.uncached.to_string());
    assert!(usage["cacheReadTokens"].is_string() && usage["cacheWriteTokens"].is_string());
}

#[test]
fn tools_past_the_limit_of_chat_completions_can_still_be_called() {
    let laptop = Machine::founder();
    let tools = Value::from_iter(
        (0..200)
            .map(|number| json!({"name": format!("t{number}"), "inputSchema": {"type": "object"}})),
    );
    let far = ("call_tool", json!({"name": "t199", "arguments": {"n": 1}}));
    let api = Api::start(Rules::DeepSeek, [calls(&[("t0", json!({})), far]), text("Done")]);
    let ran =
        laptop.run_agent(&manifest(api.definition(), &[offering(&tools)]), &["-p", "Go"]).ok();

    assert!(ran.stderr.contains("→ t199 {\"n\":1}") && api.refusals().is_empty(), "{ran:#?}");
    let request = api.model.requests().pop().unwrap();
    assert_eq!(request.said("tool"), ["ran t0 {}", "ran t199 {'n': 1}"]);
    assert!(request.said("system")[0].contains("- t199"));
}

#[test]
fn an_option_that_a_model_lacks_is_sent_in_its_own_form_or_not_at_all() {
    let laptop = Machine::founder();
    let run = |mut definition: Value, options: Value| {
        definition["options"] = options;
        for _ in 0..2 {
            assert_eq!(
                laptop.run_agent(&manifest(definition.clone(), &[]), &["-p", "Go"]).ok().stdout,
                "Done\n"
            );
        }
    };
    let claude = Api::start(Rules::Anthropic, [text("Done"), text("Done")]);
    run(
        claude.definition(),
        json!({"temperature": 0.2, "additionalProperties": {"thinking": false}}),
    );
    assert_eq!(claude.refusals(), ["`temperature` is deprecated for this model."]);

    let reasoner = Api::start(Rules::OpenAi, [text("Done"), text("Done")]);
    run(reasoner.definition(), json!({"maxOutputTokens": 99}));
    assert!(
        reasoner.refusals().len() == 1
            && reasoner.last_body().contains(r#""max_completion_tokens":99"#)
    );

    let older =
        Model::answering(|Request { body, .. }| match body["thinking"]["budget_tokens"].as_u64() {
            None => Reply::refusal(400, "adaptive thinking is not supported on this model"),
            budget if budget >= body["max_tokens"].as_u64() => {
                Reply::refusal(400, "`max_tokens` must be greater than the budget")
            }
            _ => super::claude_says("Done", "end_turn"),
        });
    let options = json!({"maxOutputTokens": 4000, "additionalProperties": {"thinking": "high"}});
    run(super::at(&older, "anthropic"), options);
    assert_eq!(older.requests().len(), 3);
}

#[test]
fn a_history_that_an_endpoint_rejects_for_no_known_reason_fails_one_turn_only() {
    let laptop = Machine::founder();
    for poison in ["tool_call_id", "\\u0000"] {
        let model = Model::answering(move |request| match request.body["messages"].to_string() {
            all if all.contains(poison) => Reply::refusal(400, "Bad request."),
            all if all.contains("More") => Reply::text("Better."),
            _ => Reply::calls(&[("shell", json!({"command": "printf 'a\\0'"}).to_string())]),
        });
        laptop
            .run_agent(
                &manifest(model.definition(), &[json!({"kind": "shell"})]),
                &["--yes", "-p", "Go"],
            )
            .fails(&["HTTP 400"]);
        for _ in 0..2 {
            assert_eq!(
                laptop.run(&["run", "--continue", "-p", "More"]).ok().stdout,
                "Better.\n",
                "{poison}"
            );
        }
        assert!(model.requests().pop().unwrap().said("user")[0].contains("Go"));
    }
}

#[test]
fn a_model_that_takes_no_images_goes_on_without_them() {
    let laptop = Machine::founder();
    let model = Model::answering(|request| match request.body.to_string() {
        body if body.contains("image_url") => {
            Reply::refusal(400, "This model does not support image input.")
        }
        body if body.contains("image/png") => Reply::text("No picture."),
        _ => Reply::calls(&[("draw", json!({"bytes": 10}).to_string())]),
    });
    let ran = laptop.run_agent(&manifest(model.definition(), &[fixture(&laptop)]), &["-p", "Go"]);
    assert_eq!(ran.ok().stdout, "No picture.\n");
}

#[test]
fn reasoning_that_an_endpoint_no_longer_accepts_is_left_out_and_new_reasoning_is_kept() {
    use super::apis::responses::{message, response};
    let laptop = Machine::founder();
    let mut steps = 0;
    let model = Model::answering(move |request| {
        if request.body.to_string().contains("thought-1") {
            return Reply::refusal(
                400,
                "The encrypted content that you include could not be verified.",
            );
        }
        steps += 1;
        let reasoning =
            json!({"type": "reasoning", "encrypted_content": format!("thought-{steps}")});
        response(&[reasoning, message("m", "Done")], None)
    });
    let mut definition = model.definition();
    definition["connection"]["wireApi"] = "responses".into();
    let mut running = laptop.start_agent(&manifest(definition, &[]), &[]);
    running.write("One\nTwo\nThree\n");
    assert_eq!(running.wait().ok().stdout, "Done\n".repeat(3));
    let body = model.requests().pop().unwrap().body;
    assert!(body["include"].is_array() && body.to_string().contains("thought-2"), "{body}");
}

#[test]
fn ollama_is_asked_for_less_context_if_it_lacks_the_memory() {
    let laptop = Machine::founder();
    let model = Model::answering(|request| match request.body["options"]["num_ctx"].as_u64() {
        Some(..=16_384) => super::apis::ollama::chat(&[json!({"content": "Done"})], "stop"),
        _ => Reply::refusal(500, "model requires more system memory than is available"),
    });
    let model = model.describing("/api/show", json!({"model_info": {"m.context_length": 262_144}}));
    laptop.run_agent(&manifest(super::at(&model, "ollama"), &[]), &["-p", "Go"]).ok();
    let asked =
        model.requests().into_iter().map(|it| it.body["options"]["num_ctx"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(asked), [65_536, 32_768, 16_384]);
}

#[test]
fn a_picture_and_the_history_after_it_follow_a_session_from_each_api_to_the_next() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let laptop = Machine::founder();
    let path = picture(&laptop, "shot.png", 4);
    let data = BASE64_STANDARD.encode(std::fs::read(&path).unwrap());
    laptop.run(&["run", "--model", "echo/echo", "--attach", &path, "-p", "Look"]).ok();
    // Our OpenRouter takes the calls of the other scripted Chat Completions APIs for its own.
    let mut order = Rules::ALL;
    order.sort_by_key(|rules| *rules != Rules::OpenRouter);
    for (steps, rules) in order.into_iter().enumerate() {
        let api = Api::start(rules, [calls(&[("list_directory", json!({}))]), text("Went on.")]);
        let definition = api.definition();
        let model = format!("{}/m", definition["provider"].as_str().unwrap());
        let endpoint = definition["connection"]["endpoint"].as_str().unwrap();
        laptop
            .run(&["run", "--continue", "--model", &model, "--endpoint", endpoint, "-p", "More"])
            .ok();
        let body = api.last_body();
        assert!(body.contains(&data), "{rules:?}: {body}");
        assert_eq!(body.matches("Went on.").count(), steps, "{rules:?}");
    }
}
