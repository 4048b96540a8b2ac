//! The `OTEL_*` variables, and collectors that misbehave.

use std::net::TcpListener;
use std::process::Command;

use super::*;

fn set(machine: &mut Machine, variables: &[(&'static str, &str)]) {
    machine.env.extend(variables.iter().map(|(name, value)| (*name, value.to_string())));
}

#[test]
fn names_headers_and_compression_apply_to_both_protocols_and_an_exit_sends_the_last_spans() {
    for protocol in [GRPC, HTTP] {
        let receiver = Receiver::start(&[]);
        let mut laptop = receiver.machine(protocol);
        set(
            &mut laptop,
            &[
                ("OTEL_BSP_SCHEDULE_DELAY", "1000000"),
                ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test"),
                ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hush"),
                ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            ],
        );
        laptop.up(&["--name", "laptop"]);
        set(&mut laptop, &[("OTEL_SERVICE_NAME", "nightly"), ("TRACEPARENT", &traceparent())]);
        laptop.run(&["run", "echo", "-p", "Hi"]).ok();
        let run = receiver.spans().pop().unwrap();
        assert_has(
            &run,
            &json!({"name": "outrigger run", "trace": TRACE, "parent": SPAN, "protocol": protocol}),
        );
        assert_eq!(run["resource"]["service.name"], "nightly");
        assert_eq!(run["headers"]["authorization"], "Bearer hush");
        assert!(protocol == GRPC || run["headers"]["content-encoding"] == "gzip");

        laptop.run(&["down"]).ok();
        assert_has(
            &receiver.named("chat echo")["resource"],
            &json!({"service.name": "outrigger-node", "service.version": outrigger_wire::VERSION, "deployment.environment.name": "test"}),
        );
    }
}

#[test]
fn the_callers_sampling_holds_for_its_whole_trace_and_a_disabled_sdk_sends_nothing() {
    let receiver = Receiver::start(&[]);
    let mut laptop = receiver.machine(HTTP);
    laptop.up(&["--name", "laptop"]);
    set(&mut laptop, &[("OTEL_TRACES_SAMPLER", "traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0")]);
    laptop.run(&["run", "echo", "-p", "Hi"]).ok();
    set(&mut laptop, &[("OTEL_TRACES_SAMPLER_ARG", "1")]);
    laptop.run(&["sessions"]).ok();
    set(&mut laptop, &[("OTEL_SDK_DISABLED", "true")]);
    laptop.run(&["down"]).ok();

    let listing = receiver.named("outrigger sessions");
    receiver.below(&listing, &["outrigger.v1.SessionService/ListSessions"]);
    let others: Vec<_> =
        receiver.spans().into_iter().filter(|it| it["trace"] != listing["trace"]).collect();
    assert!(others.is_empty(), "{others:#?}");
}

#[test]
fn a_collector_behind_tls_is_checked_and_is_shown_a_certificate() {
    let files = Machine::new();
    let pems = ["certificate.pem", "key.pem"].map(|name| files.text_path(name));
    let mut openssl = Command::new("openssl");
    openssl.args(
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test".split(' '),
    );
    openssl.args([
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:FALSE",
    ]);
    Running::start(openssl.args(["-out", &pems[0], "-keyout", &pems[1]])).wait().ok();

    for protocol in [GRPC, HTTP] {
        let receiver = Receiver::start(&pems);
        let roots = [("OTEL_EXPORTER_OTLP_CERTIFICATE", pems[0].as_str())];
        let own = [
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &*pems[0]),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &pems[1]),
        ];
        for (given, arrives) in
            [(&roots[..], false), (&own, false), (&[&roots[..], &own].concat(), true)]
        {
            let mut machine = receiver.machine(protocol);
            set(&mut machine, given);
            let said = machine.run(&["completions", "bash"]).ok().stderr;
            assert_eq!(
                said.contains("trace was not sent"),
                !arrives,
                "{protocol} {given:?}: {said}"
            );
            assert_eq!(receiver.spans().len(), usize::from(arrives));
        }
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_no_command_and_no_stop() {
    // Connections wait in its backlog.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for protocol in [GRPC, HTTP] {
        let mut laptop = Machine::new();
        laptop.env = exporting(protocol, &format!("http://{}", silent.local_addr().unwrap()));
        // Whatever waited for an export would outlast the test's patience.
        set(
            &mut laptop,
            &[("OTEL_EXPORTER_OTLP_TIMEOUT", "1000000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "2")],
        );
        laptop.up(&[]);
        let ran = laptop.run(&["run", "echo", "-p", "Hi"]).ok();
        assert_eq!(ran.stdout, "Hi\n");
        assert!(
            ran.stderr.contains("trace was not sent: the collector did not answer"),
            "{ran:#?}"
        );
        laptop.env.clear();
        laptop.run(&["down"]).ok();
        laptop.node.take().unwrap().wait().ok();
        assert!(laptop.read("home/logs/node.log").contains("the last spans were not exported"));
    }
}

#[test]
fn spans_that_the_collector_refuses_are_counted_and_logged_once() {
    let collector = Model::answering(|_| Reply::refusal(403, "No."));
    let mut laptop = Machine::new();
    laptop.env = exporting(HTTP, &collector.url);
    laptop.up(&[]);
    laptop.env.clear();
    let lost = || sample(&laptop, r#"spans_total{result="failed"}"#);
    for count in [1.0, 2.0] {
        laptop.run(&["ps"]).ok();
        eventually("the span is counted", || lost() == Some(count));
    }
    assert_eq!(laptop.read("home/logs/node.log").matches("spans cannot be exported").count(), 1);
}

#[test]
fn a_wrong_variable_keeps_a_node_from_starting_and_costs_a_command_only_its_trace() {
    let mut laptop = Machine::new();
    laptop.env = exporting("http/json", "http://127.0.0.1:1");
    let advice = "`OTEL_EXPORTER_OTLP_PROTOCOL` must be one of `http/protobuf`, `grpc`";
    for start in [&["up"][..], &["up", "--detach"], &["serve", "relay"]] {
        laptop.run(start).fails(&["invalid-request", advice]);
    }
    assert!(laptop.run(&["down"]).ok().stderr.contains(advice));
}

#[test]
fn a_collector_on_loopback_is_reached_past_a_dead_proxy() {
    let dead = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for protocol in [GRPC, HTTP] {
        let receiver = Receiver::start(&[]);
        let mut laptop = receiver.machine(protocol);
        set(&mut laptop, &[("HTTP_PROXY", &format!("http://{dead}"))]);
        laptop.up(&["--name", "laptop"]);
        laptop.run(&["run", "echo", "-p", "Hi"]).ok();
        receiver.named("chat echo");
    }
}
