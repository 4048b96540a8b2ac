//! A failure reaches the client as the five-member error, and its cause stays on its machine.

use serde_json::{Value, json};

use crate::support::*;

/// Runs a turn that must fail. Gives the error, and what the worker's log has under its id.
fn fail(laptop: &Machine, worker: &Machine, tool: Value, prompt: &str) -> (Value, String) {
    let flags = ["--cwd", &worker.text_path("work"), "--json", "-p", prompt];
    let ran = laptop.run_agent(&manifest(echo(), &[tool]), &flags).exits(1);
    let error = ran.error();
    assert_eq!(ran.frames("operationError")[0]["correlationId"], error["correlationId"]);
    assert_eq!(ran.frames("turnCompleted").len(), 1, "the session goes on without the tool");
    assert!(!error["message"].as_str().unwrap().contains('/'), "{error}");
    let log = worker.run(&["logs", &error["correlationId"].as_str().unwrap()[..8]]).ok().stdout;
    (error, log)
}

#[test]
fn stale_revision_fails_closed() {
    let (laptop, worker) = Machine::pair();
    let tool = server(&npm_filesystem(), &["."], "read-only");
    worker.write(
        "home/catalog/read-only.yaml",
        "filesystem-paths: [{source-path: '${working-directory}', access-mode: read-write}]",
    );

    let (error, log) = fail(&laptop, &worker, tool.clone(), "Hi");

    assert_error(&error, "trust-profile-stale", "launch");
    assert_eq!(error["retryable"], false);
    assert!(log.contains("pinned v1:") && log.contains("this catalog has v1:"), "{log}");
    assert!(!worker.metrics().contains(r#"result="ok""#));
    assert!(!laptop.run(&["logs"]).ok().stdout.contains("this catalog has"));

    std::fs::remove_file(worker.path("home/catalog/read-only.yaml")).unwrap();
    laptop.run_agent(&manifest(echo(), &[tool]), &["-p", "Hi"]).ok();
}

#[test]
fn a_failed_launch_has_its_cause_in_the_workers_log_alone() {
    let (laptop, worker) = Machine::pair();
    let (error, log) = fail(&laptop, &worker, server("no-such-server", &[], "read-only"), "Hi");
    assert_error(&error, "launch-failed", "launch");
    assert!(log.contains("no-such-server") && log.contains("PATH is"), "{log}");

    let script = worker.write("work/server", "#!/no/such/interpreter\n");
    std::fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let (error, log) = fail(&laptop, &worker, server("./server", &[], "read-only"), "Hi");
    assert_error(&error, "launch-failed", "launch");
    assert!(log.contains("os error 2"), "{log}");
    assert!(!laptop.run(&["logs"]).ok().stdout.contains("os error"));
    assert_eq!(worker.path("home/launches").read_dir().unwrap().count(), 0);
}

#[test]
fn a_server_that_dies_has_its_output_under_the_errors_id() {
    let (laptop, worker) = Machine::pair();
    let (_, log) =
        fail(&laptop, &worker, server(&npm_filesystem(), &["missing"], "read-only"), "Hi");
    assert!(log.contains("stderr: ") && log.contains("missing"), "{log}");

    worker.write("work/server.py", SERVER);
    let (error, log) =
        fail(&laptop, &worker, server("python3", &["server.py"], "read-only"), "/tool crash {}");
    assert_error(&error, "unavailable", "tool");
    assert!(log.contains("stderr: out of cheese") && log.contains("stdout: Starting up"), "{log}");
}

#[test]
fn a_profile_that_cannot_be_enforced_starts_nothing() {
    let (laptop, mut worker) = Machine::pair();
    worker.restart_with(&["landlock"]);
    worker.write("work/.env", "secret");
    let profiles = [
        ("hosts", json!({"allowed-hosts": ["example.com"]}), "containment-required"),
        ("denial", json!({"denied-paths": ["${working-directory}/.env"]}), "containment-required"),
        (
            "wide",
            json!({"filesystem-paths": [{"source-path": "~", "access-mode": "read-only"}]}),
            "containment-required",
        ),
    ];
    let touch = |profile| server("touch", &["ran"], profile);
    for (name, profile, code) in profiles {
        laptop.write(&format!("home/catalog/{name}.json"), &profile);
        assert_error(
            &fail(&laptop, &worker, touch(name), "Hi").0,
            "trust-profile-missing",
            "launch",
        );
        worker.write(&format!("home/catalog/{name}.json"), &profile);
        assert_error(&fail(&laptop, &worker, touch(name), "Hi").0, code, "launch");
    }
    let log = worker.run(&["logs"]).ok().stdout;
    assert!(log.contains(r#"work here are ["landlock"]"#) && !log.contains(".env"), "{log}");
    let missing =
        json!({"filesystem-paths": [{"source-path": "~/absent", "access-mode": "read-only"}]});
    drop([&laptop, &worker].map(|it| it.write("home/catalog/missing.json", &missing)));
    assert_error(&fail(&laptop, &worker, touch("missing"), "Hi").0, "launch-failed", "launch");
    worker.restart_with(&[]);
    assert_error(
        &fail(&laptop, &worker, touch("workspace"), "Hi").0,
        "containment-required",
        "launch",
    );
    laptop
        .run_agent(&manifest(echo(), &[touch("current-machine")]), &["-p", "Hi"])
        .fails(&["unauthorized"]);
    assert!(!worker.path("work/ran").exists());
}

#[test]
fn a_machine_that_is_down_is_a_retryable_error() {
    let (laptop, mut worker) = Machine::pair();
    worker.node = None;
    let agent = manifest(echo(), &[server("true", &[], "read-only")]);
    let error = laptop.run_agent(&agent, &["--json", "-p", "Hi"]).exits(1).error();
    let id = assert_error(&error, "unavailable", "launch");
    assert_eq!(error["retryable"], true);
    assert!(laptop.run(&["logs", id]).ok().stdout.contains("refused"));
}
