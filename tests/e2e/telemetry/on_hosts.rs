//! A real OTLP receiver, Phoenix, on a host of its own.

use std::collections::BTreeSet;
use std::fs::File;

use super::*;

const SERVE: &str = r#"exec "$0" -m phoenix.server.main serve >log 2>&1"#;

#[test]
fn a_real_receiver_shows_one_trace_through_every_service_of_two_machines() {
    let Some(lan) = Lan::new() else { return };
    let (near, far, watching) = (lan.host(), lan.host(), lan.host());
    let folder = tempfile::tempdir().unwrap();
    let mut serve = watching.command("/bin/sh");
    serve.args(["-c", SERVE]).arg(tool("phoenix/bin/python")).current_dir(&folder).env_clear();
    serve.envs([("HOME", folder.path()), ("PHOENIX_WORKING_DIR", folder.path())]).envs([
        ("PHOENIX_HOST", &*watching.ip.to_string()),
        ("PHOENIX_TELEMETRY_ENABLED", "false"),
        ("PHOENIX_ALLOW_EXTERNAL_RESOURCES", "false"),
        ("PHOENIX_DISABLE_AGENT_ASSISTANT", "true"),
        ("PHOENIX_ENABLE_MCP_SERVER", "false"),
        ("PHOENIX_ALLOWED_SANDBOX_PROVIDERS", "NONE"),
    ]);
    let phoenix = Running::start(&mut serve);
    let url = format!("http://{}", watching.address(6006));
    // On a busy computer it takes longer than `eventually` waits.
    let is_up = (0..600).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        !is_alive(phoenix.pid()) || fetch(&watching, &format!("{url}/v1/projects"), &[]).is_some()
    });
    let log = std::io::read_to_string(File::open(folder.path().join("log")).unwrap()).unwrap();
    assert!(is_up && is_alive(phoenix.pid()), "{log}");

    let (mut laptop, mut worker) = (Machine::new().on(&near), Machine::new().on(&far));
    laptop.env = exporting(HTTP, &url);
    laptop.up(&["--name", "laptop"]);
    worker.env = exporting(GRPC, &format!("http://{}", watching.address(4317)));
    let token = laptop.run(&["invite", "worker", "--mine", "--role", "worker"]).ok().stdout;
    worker.run(&["join", token.trim()]).ok();
    let _services = ["executor", "relay"].map(|service| {
        let mut running = worker.start(&["serve", service, "--listen", &far.address(0)]);
        running.line();
        running
    });
    let model = far.run(reading_model);
    let flags = ["--cwd", &worker.text_path("work"), "-p", "PRIVATE prompt"];
    let ran = laptop.run_agent(&far_agent(&model, &worker), &flags).ok();
    assert!(ran.stdout.contains("PRIVATE content"), "{ran:#?}");

    let wanted = BTreeSet::from([
        ("laptop", "outrigger run"),
        ("laptop", "invoke_agent test"),
        ("laptop", "execute_tool read_file"),
        ("worker", "outrigger.v1.ModelService/Converse"),
        ("worker", "chat scripted"),
        ("worker", "outrigger.v1.RelayService/Open"),
        ("worker", "tools/call read_file"),
        ("worker", "outrigger.v1.ExecutorService/Launch"),
        ("worker", "launch filesystem"),
    ]);
    let mut all = String::new();
    eventually("the whole trace is there", || {
        let shown =
            fetch(&watching, &format!("{url}/v1/projects/default/spans"), &[("limit", "1000")]);
        let Some(Value::Array(mut spans)) = shown.map(|mut it| it["data"].take()) else {
            return false;
        };
        all = json!(spans).to_string();
        let Some(run) = spans.iter().find(|it| it["name"] == "outrigger run").cloned() else {
            return false;
        };
        spans.retain(|it| it["context"]["trace_id"] == run["context"]["trace_id"]);
        let has_parent =
            |span: &Value| spans.iter().any(|it| it["context"]["span_id"] == span["parent_id"]);
        let places = spans.iter().map(|it| {
            (it["attributes"]["outrigger.machine"].as_str().unwrap(), it["name"].as_str().unwrap())
        });
        wanted.is_subset(&places.collect()) && spans.iter().all(|it| *it == run || has_parent(it))
    });
    for private in [PRIVATE.into(), laptop.text_path(""), worker.text_path("")] {
        assert!(!all.contains(private.trim_end_matches('/')), "{private} in {all}");
    }
}
