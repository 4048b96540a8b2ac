//! What the spans say, and whose children they are.

use super::*;

const ATTACH: &str = "outrigger.v1.SessionService/Attach";
const MUTATE: &str = "outrigger.v1.SessionService/Mutate";
const OPEN: &str = "outrigger.v1.RelayService/Open";
const LAUNCH: &str = "outrigger.v1.ExecutorService/Launch";
const TURN: &str = "invoke_agent test";

fn founder(receiver: &Receiver) -> Machine {
    let mut laptop = receiver.machine(HTTP);
    laptop.up(&["--name", "laptop"]);
    laptop
}

/// Ends the nodes, so that every span has come.
fn assert_nothing_private(receiver: &Receiver, machines: &[&Machine]) {
    machines.iter().for_each(|machine| drop(machine.run(&["down"]).ok()));
    for span in receiver.spans() {
        let (text, folders) = (span.to_string(), machines.iter().map(|it| it.text_path("")));
        for private in folders.chain([PRIVATE.into(), "os error".into()]) {
            assert!(!text.contains(private.trim_end_matches('/')), "{private} in {span:#}");
        }
        assert_eq!(span["events"], 0, "{span:#}");
    }
}

#[test]
fn each_command_has_a_trace_of_all_that_it_caused_and_no_span_has_content() {
    let (receiver, model) = (Receiver::start(&[]), reading_model());
    let laptop = founder(&receiver);
    let worker = laptop.enrol(receiver.machine(GRPC), &["worker", "--mine"]);
    let flags = ["--cwd", &worker.text_path("work"), "--background", "-p", "PRIVATE prompt"];
    let ran = laptop.run_agent(&far_agent(&model, &worker), &flags).ok();
    assert!(ran.stdout.contains("PRIVATE content"), "{ran:#?}");
    let id = laptop.session("id");
    laptop.run(&["send", &id, "--wait", "PRIVATE again"]).ok();

    // The session still runs, and so do its streams.
    let run = receiver.named("outrigger run");
    assert_has(&run, &json!({"parent": "", "outrigger.machine": "laptop", "failed": false}));
    let launch = receiver.below(&run, &[ATTACH, OPEN, LAUNCH, "launch filesystem"]);
    let launch_id = worker.audited("launched")[0]["correlationId"].take();
    assert_has(
        &launch,
        &json!({"outrigger.machine": "worker", "outrigger.sandbox.backend": "mxc", "outrigger.correlation_id": launch_id}),
    );
    for command in [run, receiver.named("outrigger send")] {
        let turn = receiver.find(TURN, |it| it["trace"] == command["trace"]);
        assert_eq!(receiver.find(MUTATE, |it| it["id"] == turn["parent"])["parent"], command["id"]);
        assert_has(
            &turn,
            &json!({"gen_ai.conversation.id": id, "gen_ai.usage.input_tokens": 22, "outrigger.outcome": "completed"}),
        );
        for reason in ["tool_call", "stop"] {
            let step = receiver.find("chat scripted", |it| {
                it["parent"] == turn["id"]
                    && it["gen_ai.response.finish_reasons"] == json!([reason])
            });
            assert_has(
                &step,
                &json!({"kind": "SPAN_KIND_CLIENT", "outrigger.machine": "worker", "gen_ai.provider.name": "openai", "gen_ai.usage.output_tokens": 7}),
            );
        }
        assert_has(
            &receiver.below(&turn, &["execute_tool read_file", "tools/call read_file"]),
            &json!({"kind": "SPAN_KIND_SERVER", "outrigger.machine": "worker", "mcp.method.name": "tools/call", "network.transport": "pipe", "failed": false}),
        );
    }
    assert_nothing_private(&receiver, &[&laptop, &worker]);

    let page = include_str!("../../../docs/reference/telemetry.md");
    for span in receiver.spans() {
        let mut keys = span.as_object().unwrap().keys().filter(|key| key.contains('.'));
        assert_eq!(keys.find(|key| !page.contains(&format!("`{key}`"))), None, "not in the docs");
    }
}

#[test]
fn a_failure_is_a_code_and_an_id_in_its_spans_and_its_cause_stays_in_the_log() {
    let receiver = Receiver::start(&[]);
    let laptop = founder(&receiver);
    let model = Model::start([
        Reply::calls(&[
            ("read_file", json!({"path": "PRIVATE-missing"}).to_string()),
            ("PRIVATE words", "{}".into()),
        ]),
        Reply::refusal(401, "PRIVATE reason"),
    ]);
    let missing = json!({"kind": "mcp", "serverName": "missing", "connection": stdio("/PRIVATE/program", &[])});
    let agent = manifest(model.definition(), &[json!({"kind": "filesystem"}), missing]);
    laptop.run_agent(&agent, &["-p", "Go"]).exits(1);

    let (launch, step) = (
        receiver.named("launch missing"),
        receiver.find("chat scripted", |it| it["failed"] == true),
    );
    assert_has(&launch, &json!({"failed": true, "error.type": "launch-failed"}));
    for span in [&launch, &step] {
        let logged = laptop.run(&["logs", span["outrigger.correlation_id"].as_str().unwrap()]).ok();
        assert!(logged.stdout.contains(PRIVATE), "{logged:#?}");
    }
    assert_has(
        &receiver.named(TURN),
        &json!({"outrigger.outcome": "failed", "error.type": step["error.type"]}),
    );
    assert_has(
        &receiver.find(LAUNCH, |it| it["id"] == launch["parent"]),
        &json!({"rpc.response.status_code": "FAILED_PRECONDITION", "error.type": "launch-failed"}),
    );
    for name in ["tools/call read_file", "execute_tool read_file", "execute_tool _OTHER"] {
        assert_has(&receiver.named(name), &json!({"failed": true, "error.type": "tool_error"}));
    }
    assert_eq!(receiver.named("outrigger run")["failed"], true);
    assert_nothing_private(&receiver, &[&laptop]);
}

#[test]
fn a_stock_clients_trace_goes_on_even_through_a_node_that_exports_nothing() {
    let (receiver, model, laptop) = (Receiver::start(&[]), reading_model(), Machine::founder());
    let worker = laptop.enrol(receiver.machine(HTTP), &["worker", "--mine"]);
    laptop
        .run_agent(&far_agent(&model, &worker), &["--cwd", &worker.text_path("work"), "-p", "Go"])
        .ok();

    let parent = format!("traceparent: {}", traceparent());
    let prompt = json!({"sessionId": laptop.session("id"), "text": "Go"}).to_string();
    let flags = ["-H", &parent, "-H", "tracestate: shop=7", "-d", &prompt];
    grpcurl(&laptop, &flags, "outrigger.v1.SessionService/Prompt").wait().ok();

    for name in [OPEN, "chat scripted", "tools/call read_file"] {
        let span = receiver.below(&json!({"trace": TRACE, "id": SPAN}), &[name]);
        assert_eq!(span["state"], "shop=7");
    }
}

#[test]
fn an_mcp_clients_request_is_in_the_trace_that_it_names_and_reaches_the_server_unchanged() {
    let receiver = Receiver::start(&[]);
    let laptop = founder(&receiver);
    laptop.add_server("mirror", mirror(), "unconfined");
    let mut client = laptop.connect(&["mirror"]);
    let named =
        request("a", "tools/call", json!({"name": "one", "_meta": {"traceparent": traceparent()}}));
    assert_eq!(client.ask(&named)["params"], named["params"]);
    client.ask(&request(2, "resources/read", json!({"uri": "file:///PRIVATE", "name": PRIVATE})));
    client.wait().ok();

    let call = receiver.below(&json!({"trace": TRACE, "id": SPAN}), &["tools/call one"]);
    assert_has(&call, &json!({"jsonrpc.request.id": "a", "outrigger.component": "mirror"}));
    receiver.below(&receiver.named("outrigger mcp connect"), &[OPEN, "resources/read"]);
    assert_nothing_private(&receiver, &[&laptop]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_is_linked_to_the_command_that_steers_it_and_an_interrupt_ends_its_spans() {
    let receiver = Receiver::start(&[]);
    let laptop = founder(&receiver);
    let model = Model::start([Reply::text("First ⏸ ends"), Reply::calls(&[("hang", "{}".into())])]);
    let (_, mut viewer) = laptop.open(&manifest(model.definition(), &[fixture(&laptop)])).await;
    let id = viewer.session_id().to_owned();
    viewer.enqueue("Go").await.unwrap();
    next!(viewer, StreamingUpdated);
    laptop.run(&["send", &id, "One"]).ok();
    laptop.run(&["send", &id, "Two"]).ok();
    laptop.run(&["interrupt", &id]).ok();
    until_state(&mut viewer, |it| it.history.last().unwrap().tool_calls().next().is_some()).await;
    laptop.run(&["interrupt", &id]).ok();

    let mut sends = receiver.spans();
    sends.retain(|span| span["name"] == "outrigger send");
    let turn = receiver.find(TURN, |it| it["trace"] == sends[0]["trace"]);
    assert_has(&turn, &json!({"links": [sends[1]["trace"]], "outrigger.outcome": "interrupted"}));
    assert_eq!(receiver.below(&turn, &["execute_tool hang"])["error.type"], "cancelled");
    receiver.find("chat scripted", |it| it["error.type"] == "cancelled");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subagents_turn_is_below_the_call_that_gave_it_its_task() {
    let receiver = Receiver::start(&[]);
    let laptop = founder(&receiver);
    let (_, mut viewer) = laptop.open(&crate::subagents::parent_of(echo(), &[])).await;
    let child = crate::subagents::create(&mut viewer, "PRIVATE task").await;
    crate::subagents::wait(&mut viewer, &child).await;
    assert_nothing_private(&receiver, &[&laptop]);

    let spans = receiver.spans();
    let turn = spans.iter().find(|it| it["gen_ai.conversation.id"] == child).unwrap();
    let call = spans.iter().find(|it| it["id"] == turn["parent"]).unwrap();
    assert_eq!(call["gen_ai.operation.name"], "execute_tool");
    receiver.below(turn, &["chat echo"]);
}

#[test]
fn copilots_steps_and_its_own_tools_are_traced_as_any_models_are() {
    let receiver = Receiver::start(&[]);
    let laptop = founder(&receiver);
    let model = Model::calling("bash", json!({"command": "echo PRIVATE", "description": PRIVATE}));
    let agent = manifest(model.copilot(), &[]);
    laptop.run_agent(&agent, &["--trust-profile", "workspace", "--yes", "-p", PRIVATE]).ok();

    let run = receiver.named("outrigger run");
    for launch in ["launch model-unpack", "launch model"] {
        receiver.below(&run, &[ATTACH, "outrigger.v1.ModelService/Converse", launch]);
    }
    let turn = receiver.below(&run, &[MUTATE, TURN]);
    assert_has(
        &receiver.below(&turn, &["chat scripted"]),
        &json!({"gen_ai.provider.name": "github.copilot", "gen_ai.usage.input_tokens": 11, "gen_ai.response.finish_reasons": ["tool_call"]}),
    );
    assert_has(
        &receiver.below(&turn, &["execute_tool bash"]),
        &json!({"outrigger.outcome": "succeeded", "mcp.method.name": null}),
    );
    assert_nothing_private(&receiver, &[&laptop]);
}

#[test]
fn nodes_that_are_asked_for_nothing_export_nothing() {
    let receiver = Receiver::start(&[]);
    let mut laptop = founder(&receiver);
    laptop.env.clear();
    let mut worker = Machine::new();
    worker.run(&["join", laptop.run(&["invite", "worker", "--mine"]).ok().stdout.trim()]).ok();
    worker.up(&[]);
    worker.run(&["machines"]).ok();
    assert!(laptop.metrics().contains("MeshService"));
    laptop.run(&["down"]).ok();
    assert_eq!(receiver.spans(), [Value::Null; 0]);
}
