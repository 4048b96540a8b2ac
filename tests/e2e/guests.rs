//! Another user on a machine, under an `[[access]]` entry.

use outrigger_transport::Service;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use serde_json::{Value, json};

use crate::support::*;

/// `laptop`, which admits the user of `guest` with these further settings.
fn host_and_guest(settings: &str) -> (Machine, Machine) {
    let mut host = Machine::new();
    host.env.push(("OPENAI_API_KEY", "the host's".into()));
    host.write("work/shared/readme", "for guests");
    host.write("work/private", "not for guests");
    let roots = json!([host.path("work/shared")]);
    host.write(
        "home/config.toml",
        format!("[[access]]\nuser = 'guest'\nceiling = 'cap'\nworking-roots = {roots}\n{settings}"),
    );
    let no_deleting = json!([{"properties": {"toolName": {"const": "delete_file"}}}]);
    host.write("home/catalog/cap.json", json!({"base-trust-profiles": ["workspace-online"], "restricted-mcp-tool-call-schemas": no_deleting}));
    host.set_secret("listed", "lent");
    host.set_secret("other", "kept");
    host.up(&["--name", "laptop"]);
    let guest = host.enrol(Machine::new(), &["guest", "--user", "guest"]);
    (host, guest)
}

fn try_tool(guest: &Machine, tool: Value, flags: &[&str]) -> Ran {
    guest.run_agent(
        &manifest(echo(), &[tool]),
        &[&["--tools-on", "laptop", "--trust-profile", "unconfined", "--yes"], flags].concat(),
    )
}

fn inline(key: &str) -> Value {
    json!({"kind": "mcp", "serverName": "s", "connection": teller(&[], key)})
}

#[test]
fn a_guest_stays_in_its_folders_and_under_the_ceiling() {
    let (host, guest) = host_and_guest("");
    let files = |cwd: &str, call: &str| {
        try_tool(
            &guest,
            json!({"kind": "filesystem"}),
            &["--cwd", &host.text_path(cwd), "-p", &format!("/tool {call}")],
        )
    };
    assert_eq!(files("work/shared", r#"read_file {"path": "readme"}"#).ok().stdout, "for guests\n");
    assert!(
        files("work/shared", r#"read_file {"path": "../private"}"#)
            .ok()
            .stdout
            .contains("No such file")
    );
    assert!(
        files("work/shared", r#"delete_file {"path": "readme"}"#)
            .ok()
            .stdout
            .contains("does not allow")
    );
    assert!(host.path("work/shared/readme").exists());

    std::os::unix::fs::symlink("..", host.path("work/shared/up")).unwrap();
    for outside in ["work", "work/shared/..", "work/shared/up", "missing"] {
        files(outside, "list_directory {}").fails(&["unauthorized", "working-roots"]);
    }
    try_tool(&guest, json!({"kind": "filesystem"}), &["-p", "In the folder that is kept for it"])
        .ok();
    guest.apply("laptop", "cap", &json!({})).fails(&["unauthorized"]);
    guest.run(&["get", "trust-profile", "--on", "laptop"]).fails(&["unauthorized"]);
    guest.run(&["run", "echo", "--on", "laptop", "-p", "Hi"]).fails(&["unauthorized"]);

    host.write("home/catalog/cap.json", json!({"network-capabilities": []}));
    files("work/shared", "list_directory {}").fails(&["must state `filesystem-paths`"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guest_runs_only_the_hosts_entries_with_only_the_listed_secrets() {
    let (host, guest) = host_and_guest("secrets = ['listed']\nmax-launches = 2");
    for name in ["listed", "other"] {
        host.apply(
            "laptop",
            name,
            &json!({"serverName": name, "connection": teller(&[], &format!("${{SECRET:{name}}}"))}),
        )
        .ok();
    }
    let entry = |name| json!({"kind": "mcp-server-entity", "name": name});
    assert_eq!(try_tool(&guest, entry("listed"), &["-p", ABOUT]).ok().json()["key"], "lent");
    try_tool(&guest, entry("other"), &["-p", ABOUT]).fails(&["unauthorized", "lists it"]);
    for tool in [inline(""), json!({"kind": "shell"})] {
        try_tool(&guest, tool, &["-p", "Hi"]).fails(&["unauthorized", "commands from you"]);
    }
    let model = Model::start([]);
    guest
        .run_agent(&manifest(model.definition(), &[]), &["--model-on", "laptop", "-p", "Hi"])
        .fails(&["no endpoint from you"]);

    // Straight to the executor, the relay's check of each call would be missed.
    let context = v1::LaunchContext {
        session_id: uuid::Uuid::new_v4().to_string(),
        component: "x".into(),
        ..Default::default()
    };
    let program = v1::Program { kind: Some(v1::program::Kind::Builtin("filesystem".into())) };
    let start = v1::launch_request::Kind::Start(v1::LaunchStart {
        context: Some(context),
        program: Some(program),
        ..Default::default()
    });
    let mut executor = ExecutorServiceClient::new(
        guest.network().channel(&host.network().me().machine_id, Service::Executor),
    );
    let mut answers = executor
        .launch(futures::stream::iter([v1::LaunchRequest { kind: Some(start) }]))
        .await
        .unwrap()
        .into_inner();
    assert!(answers.message().await.unwrap_err().message().contains("through the relay"));

    let another = || try_tool(&guest, entry("listed"), &["--background", "-p", "Hi"]);
    another().ok();
    let second = another().ok().stderr;
    another().fails(&["limit-exceeded", "2 launches"]);
    guest.run(&["stop", second.split(' ').nth(1).unwrap()]).ok();
    another().ok();
}

#[test]
fn inline_commands_and_endpoints_get_no_secret_and_no_further_file() {
    let (host, guest) = host_and_guest("inline = true\nsecrets = ['listed', 'OPENAI_API_KEY']");
    assert!(try_tool(&guest, inline(""), &["-p", ABOUT]).ok().stderr.contains("contained by mxc"));
    let model = Model::answering(|_| Reply::text("Hi."));
    let ask = |connection: Value| {
        let mut definition = model.definition();
        definition["connection"]
            .as_object_mut()
            .unwrap()
            .extend(connection.as_object().unwrap().clone());
        guest.run_agent(&manifest(definition, &[]), &["--model-on", "laptop", "-p", "Hi"])
    };
    for secret in ["${SECRET:listed}", "${OPENAI_API_KEY}"] {
        try_tool(&guest, inline(secret), &["-p", ABOUT]).fails(&["unauthorized"]);
        ask(json!({"apiKey": secret})).fails(&["unauthorized"]);
        ask(json!({"headers": {"X-Any": secret}})).fails(&["unauthorized"]);
    }
    ask(json!({})).ok();
    assert!(
        model.requests().len() == 1 && !model.requests()[0].headers.contains_key("authorization")
    );

    // For the machine's own user, a program is readable because it is named.
    let program = host.write("work/program", "#!/bin/sh\ntouch ran");
    std::fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    let (named, shared) = (
        json!({"kind": "mcp", "serverName": "s", "connection": {"command": program}}),
        host.text_path("work/shared"),
    );
    try_tool(&guest, named.clone(), &["--cwd", &shared, "-p", "Hi"]).exits(1);
    assert!(!host.path("work/shared/ran").exists());
    host.run_agent(
        &manifest(echo(), &[named]),
        &["--trust-profile", "cap", "--cwd", &shared, "-p", "Hi"],
    )
    .exits(1);
    assert!(host.path("work/shared/ran").exists());
}

#[test]
fn an_entry_for_the_machines_own_user_restricts_them_and_closes_the_catalog() {
    let laptop = Machine::founder();
    let worker = Machine::new();
    let user = laptop.network().me().user.clone();
    worker.write("home/config.toml", format!("[[access]]\nuser = '{user}'\nceiling = 'read-only'"));
    let worker = laptop.enrol(worker, &["worker", "--mine", "--role", "worker"]);
    laptop
        .run_agent(&manifest(echo(), &[inline("")]), &["--tools-on", "worker", "-p", "Hi"])
        .fails(&["unauthorized"]);
    laptop.apply("worker", "read-only", &json!({})).fails(&["only the machine itself"]);
    worker.apply("worker", "mine", &json!({})).ok();
    worker.apply("laptop", "mine", &json!({})).fails(&["unauthorized"]);
}

#[test]
fn copilot_needs_inline_and_its_calls_pass_the_ceiling() {
    let touch = json!({"command": "touch made", "description": "A step"}).to_string();
    let model = Model::start([Reply::calls(&[("bash", touch)]), Reply::text("Done")]);
    let run = |host: &Machine, guest: &Machine| {
        let cwd = host.text_path("work/shared");
        let flags = ["--model-on", "laptop", "--cwd", &cwd, "--yes", "-p", "Go"];
        guest.run_agent(&manifest(model.copilot(), &[]), &flags)
    };
    let (host, guest) = host_and_guest("");
    run(&host, &guest).fails(&["no agents with a shell from you"]);

    let (host, guest) = host_and_guest("inline = true");
    let grants = json!([
        {"source-path": "${working-directory}", "access-mode": "read-write"},
        {"source-path": copilot_cli().parent().unwrap(), "access-mode": "read-only"},
    ]);
    let no_shell = json!([{"properties": {"toolName": {"const": "bash"}}}]);
    let cap = json!({"filesystem-paths": grants, "restricted-mcp-tool-call-schemas": no_shell});
    host.write("home/catalog/cap.json", cap);
    assert!(run(&host, &guest).ok().stderr.contains("contained by mxc"));
    assert!(model.requests()[1].said("tool")[0].contains("does not allow this call"));
    assert!(!host.path("work/shared/made").exists());
}

#[test]
fn a_guest_runs_an_agent_only_with_leave_and_never_on_the_hosts_key() {
    let run = |settings: &str, apis: Value| {
        let (host, guest) = host_and_guest(settings);
        host.write("home/catalog/cap.json", json!({"base-trust-profiles": ["workspace-online"]}));
        let mut model = crate::providers::agents::faulty::model();
        model["options"]["agent"]["apis"] = apis;
        let command = format!("$cat {}; echo ran", host.text_path("work/private"));
        let flags = ["--model-on", "laptop", "--yes", "--json", "-p", &command];
        guest.run_agent(&manifest(model, &[]), &flags)
    };
    assert_eq!(run("", json!([])).error()["code"], "unauthorized");
    let shown = run("inline = true", json!([])).ok().stdout;
    assert!(shown.contains(r#""text":"ran\n""#) && !shown.contains("not for guests"), "{shown}");
    let with_key = run("inline = true", json!([{"provider": "openai", "settings": {}}]));
    assert!(with_key.exits(1).stderr.contains("has no key"));
}
