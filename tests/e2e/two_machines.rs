//! The whole path: the chat on one machine, and a real MCP server confined on another.

use serde_json::json;

use crate::support::*;

/// The model reads a file, tries to replace it, and answers. Gives what the two calls returned.
fn read_then_write(laptop: &Machine, worker: &Machine, profile: &str) -> Vec<String> {
    let note = worker.write("work/note.txt", "High tide: 14:05");
    let model = Model::start([
        Reply::calls(&[("read_text_file", json!({"path": note}).to_string())]),
        Reply::calls(&[("write_file", json!({"path": note, "content": "gone"}).to_string())]),
        Reply::text("The tide is ⏸ at five past two."),
    ]);
    let work = worker.text_path("work");
    let agent = manifest(model.definition(), &[server(&npm_filesystem(), &[&work], profile)]);

    let mut run = laptop.start_agent(&agent, &["--cwd", &work, "-p", "When is high tide?"]);
    assert_eq!(run.expect("The tide is "), "The tide is ", "the answer streams");
    model.go_on();
    let ran = run.wait().ok();

    assert_eq!(ran.stdout, "The tide is at five past two.\n");
    assert!(
        ran.stderr.contains(&format!("tool `files` on `worker`, under {profile}, in {work}")),
        "{ran:#?}"
    );
    assert!(ran.stderr.contains("contained by mxc"), "{ran:#?}");
    let requests = model.requests();
    assert_eq!(requests[0].said("user"), ["When is high tide?"]);
    requests[2].said("tool").into_iter().map(Into::into).collect()
}

fn assert_only_the_read_works(laptop: &Machine, worker: &Machine) {
    let results = read_then_write(laptop, worker, "read-only");
    assert_eq!(results[0], "High tide: 14:05");
    assert!(results[1].contains("EROFS"), "{results:?}");
    assert_eq!(worker.read("work/note.txt"), "High tide: 14:05");
}

#[test]
fn the_kernel_refuses_a_write_that_the_server_would_allow() {
    let (laptop, worker) = Machine::pair();
    assert_only_the_read_works(&laptop, &worker);

    let launched = r#"outrigger_launches_total{backend="mxc",result="ok"} 1"#;
    assert!(worker.metrics().contains(launched), "{}", worker.metrics());
    assert!(worker.metrics().contains(r#"method="outrigger.v1.RelayService.Open",code="Ok""#));
    assert!(!laptop.metrics().contains("outrigger_launches_total{"));
    assert!(laptop.metrics().contains(r#"outrigger_tokens_total{kind="input"} 33"#));

    read_then_write(&laptop, &worker, "workspace");
    assert_eq!(worker.read("work/note.txt"), "gone", "only the profile stood in the way");
}

#[test]
fn the_services_work_as_three_processes_on_each_machine() {
    let serve = |machine: &Machine, name: &str| {
        // They wait for each other, whichever comes first.
        let mut services = ["owner", "relay", "executor"]
            .map(|s| machine.start(&["serve", s, "--json", "--name", name]));
        let ready = services.each_mut().map(|service| values(&service.expect("\n")).remove(0));
        assert!(
            ready[0]["address"] != ready[1]["address"]
                && ready[0]["machineId"] == ready[2]["machineId"]
        );
        services
    };
    let (laptop, worker) = (Machine::new(), Machine::new());
    let on_laptop = serve(&laptop, "laptop");
    let token = laptop.run(&["invite", "worker", "--mine", "--role", "worker"]).ok().stdout;
    worker.run(&["join", token.trim()]).ok();
    let on_worker = serve(&worker, "worker");

    assert_only_the_read_works(&laptop, &worker);

    laptop.run(&["down"]).ok();
    worker.run(&["down"]).ok();
    for mut service in on_laptop.into_iter().chain(on_worker) {
        service.wait().ok();
    }
    assert!(worker.read("home/logs/executor.log").contains("launched `files`"));
    assert!(laptop.read("home/logs/owner.log").contains("created a session"));
    assert!(!worker.read("home/logs/relay.log").contains("launched `files`"));
}

#[test]
fn a_model_bound_to_the_worker_uses_a_key_that_only_the_worker_has() {
    let laptop = Machine::founder();
    let mut worker = Machine::new();
    worker.env.push(("MODEL_KEY", "only-on-the-worker".into()));
    let worker = laptop.enrol(worker, &["worker", "--mine", "--role", "worker"]);
    let model = Model::start([Reply::text("From afar.")]);
    let mut definition = model.definition();
    definition["connection"]["apiKey"] = "${MODEL_KEY}".into();

    laptop
        .run_agent(&manifest(definition.clone(), &[]), &["-p", "Hi"])
        .fails(&["secret set MODEL_KEY", "`laptop`"]);
    definition["options"] = json!({"executor": "far"});
    let ran = laptop.run_agent(&manifest(definition, &[]), &["-p", "Hi", "--json"]).ok();

    assert_eq!(model.requests()[0].headers["authorization"], "Bearer only-on-the-worker");
    assert_eq!(ran.frames("turnCompleted")[0]["finalText"], "From afar.");
    assert_eq!(ran.frames("historyAppended")[1]["machineId"], worker.ready["machineId"]);
    assert!(!ran.stdout.contains("only-on-the-worker"));
}

#[test]
fn with_no_working_directory_only_the_callers_machine_uses_the_callers_folder() {
    let (laptop, worker) = Machine::pair();
    let write = r#"/tool write_file {"path": "made.txt", "content": "here"}"#;
    laptop.run_agent(&manifest(echo(), &[json!({"kind": "filesystem"})]), &["-p", write]).ok();
    assert_eq!(laptop.read("work/made.txt"), "here");

    let far = manifest(echo(), &[json!({"kind": "filesystem", "executor": "far"})]);
    let ran = laptop.run_agent(&far, &["-p", write, "--json"]).ok();
    let user = laptop.identity()["user"].as_str().unwrap().to_owned();
    assert_eq!(
        worker.read(&format!("home/workspaces/{user}/{}/made.txt", laptop.session("id"))),
        "here"
    );
    assert!(!ran.stdout.contains(&worker.text_path("")), "a path that the worker resolved");
}

#[test]
fn the_demo_needs_nothing_installed_and_leaves_nothing() {
    let machine = Machine::new();
    let mut demo = machine.command(&["demo"]);
    let mut demo = Running::start(demo.env("PATH", "").env("TMPDIR", machine.path("work")));
    demo.expect("2. ");
    let processes = descendants(demo.pid());
    let ran = demo.wait().ok();

    assert_eq!(ran.stdout.lines().count(), 7, "{ran:#?}");
    assert!(ran.stdout.contains("Read-only file system"));
    assert!(!processes.into_iter().any(is_alive));
    assert_eq!(machine.path("work").read_dir().unwrap().count(), 0);
    assert!(!machine.path("home").exists());
}
