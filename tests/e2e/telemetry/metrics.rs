//! What the metrics count.

use std::process::Command;

use super::*;

#[track_caller]
fn expect(machine: &Machine, samples: &[(&str, f64)]) {
    for (series, value) in samples {
        eventually(&format!("{series} is {value}"), || sample(machine, series) == Some(*value));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn gauges_follow_sessions_viewers_and_queues_up_and_down() {
    let (laptop, model) = (Machine::founder(), Model::answering(|_| Reply::text("Never ⏸ ends")));
    let levels = |[sessions, viewers, queued]: [f64; 3]| {
        expect(
            &laptop,
            &[
                ("sessions_running", sessions),
                ("viewers_attached", viewers),
                ("inputs_queued", queued),
            ],
        );
    };
    let (client, mut viewer) = laptop.open(&manifest(model.definition(), &[])).await;
    let id = viewer.session_id().to_owned();
    let second = client.attach(&id, AttachIntent::Attach).await.unwrap();
    for text in ["Taken at once", "Waits", "Waits too"] {
        viewer.command(input("next", text)).await.unwrap();
    }
    levels([1.0, 2.0, 2.0]);
    drop(second);
    levels([1.0, 1.0, 2.0]);

    laptop.run(&["stop", &id]).ok();
    levels([0.0, 0.0, 0.0]);
    let _viewer = client.attach(&id, AttachIntent::Start).await.unwrap();
    levels([1.0, 1.0, 0.0]);
    expect(&laptop, &[(r#"turns_total{outcome="interrupted"}"#, 1.0)]);
}

#[test]
fn work_and_refusals_are_counted_under_names_that_prometheus_approves_of() {
    let mut laptop = Machine::founder();
    let model = Model::start([
        Reply::calls(&[("greet", "{}".into()), ("unheard_of", "{}".into())]),
        Reply::refusal(400, "No."),
    ]);
    laptop.restart_with(&[]);
    let agent = manifest(
        model.definition(),
        &[fixture(&laptop), json!({"kind": "shell", "trust-profile": "workspace"})],
    );
    laptop.run_agent(&agent, &["--yes", "-p", "Go"]).exits(1);
    expect(
        &laptop,
        &[
            (r#"turns_total{outcome="failed"}"#, 1.0),
            (r#"tool_calls_total{outcome="succeeded"}"#, 1.0),
            (r#"tool_calls_total{outcome="failed"}"#, 1.0),
            (r#"model_steps_total{provider="openai",result="ok"}"#, 1.0),
            (r#"model_step_duration_seconds_count{provider="openai"}"#, 2.0),
            (r#"tokens_total{kind="output"}"#, 7.0),
            (r#"launches_total{backend="unconfined",result="ok"}"#, 1.0),
            (
                r#"rpc_duration_seconds_count{method="outrigger.v1.SessionService.CreateSession"}"#,
                1.0,
            ),
        ],
    );
    let refused =
        sample(&laptop, r#"launches_total{backend="none",result="containment-required"}"#);
    let series =
        r#"refusals_total{method="outrigger.v1.RelayService.Open",reason="containment-required"}"#;
    expect(&laptop, &[(series, refused.unwrap())]);

    let page = laptop.metrics();
    assert!(!page.contains("unheard_of") && !page.contains(&laptop.session("id")));
    let mut promtool = Running::start(Command::new("promtool").args(["check", "metrics"]));
    promtool.write(page.split_once("\r\n\r\n").unwrap().1);
    promtool.wait().ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_launch_that_fails_in_its_back_end_is_counted_under_that() {
    let laptop = Machine::new().contained_by("mxc");
    let script = laptop.write_script("work/script", "");
    laptop.write("work/script", "#!/no/such/interpreter\n");
    let failed = Launch::start(&laptop.network(), &laptop.context("workspace"), &[&script]).await;
    assert_eq!(failed.err().unwrap().code(), Code::LaunchFailed);
    expect(&laptop, &[(r#"launches_total{backend="mxc",result="launch-failed"}"#, 1.0)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_the_proxy_refuses_is_counted() {
    let (laptop, server) = (Machine::founder(), Model::start([]));
    laptop.write("home/catalog/narrow.json", json!({"allowed-hosts": ["127.0.0.1:1"]}));
    let fetch = format!(
        "import urllib.request as r\ntry: r.urlopen('{}')\nexcept OSError: pass",
        server.url
    );
    laptop.output_of("narrow", &["python3", "-c", &fetch]).await;
    expect(&laptop, &[("egress_refusals_total", 1.0)]);
}
