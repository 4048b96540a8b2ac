//! Each component runs where it is bound.

use serde_json::{Value, json};

use crate::support::*;

/// An owner `laptop`, and its workers `gpu` and `build`. Each has its own name as the secret `who`.
fn three() -> [Machine; 3] {
    let laptop = Machine::founder();
    let [gpu, build] = ["gpu", "build"]
        .map(|name| laptop.enrol(Machine::new(), &[name, "--mine", "--role", "worker"]));
    for (machine, name) in [(&laptop, "laptop"), (&gpu, "gpu"), (&build, "build")] {
        machine.set_secret("who", name);
    }
    [laptop, gpu, build]
}

fn who(executor: Option<&str>) -> Value {
    json!({"kind": "mcp", "serverName": "inline", "connection": teller(&[], "${SECRET:who}"), "executor": executor})
}

fn on(machine: &str) -> Value {
    json!({"type": "user-computer-profile", "entity-id": machine})
}

fn with_executor(mut agent: Value, mut resource: Value) -> Value {
    (resource["kind"], resource["name"]) = ("executor".into(), "there".into());
    agent["resources"] = json!([resource]);
    agent
}

#[test]
fn the_model_and_two_servers_run_where_they_are_bound_also_after_a_restart() {
    let [mut laptop, gpu, build] = three();
    let entry = |folder: &[&str], label| {
        let server = json!({"serverName": "teller", "connection": teller(&[label], "${SECRET:who}"), "trust-profile": "read-only"});
        json!({"entity-types": ["entity", "mcp-server"], "names": [([folder, &["mcp-servers", "teller"]].concat())], "mcp-server": server})
    };
    let files = [
        laptop.write("a.json", entry(&["${USER}"], "the user's")),
        laptop.write("b.json", entry(&["machines", "build"], "build's own")),
    ];
    laptop.run(&["apply", "--all", &files[0], &files[1]]).ok();

    let model = Model::answering(|request| {
        match request.body["messages"].as_array().unwrap().last().unwrap()["role"] == "user" {
            true => Reply::calls(&[("about", "{}".into()), ("teller_about", "{}".into())]),
            false => Reply::text("Done."),
        }
    });
    let mut definition = model.definition();
    (definition["connection"]["apiKey"], definition["options"]) =
        ("${SECRET:who}".into(), json!({"executor": "gpu"}));
    let mut agent = manifest(definition, &[who(Some("gpu"))]);
    let executor = |name| json!({"kind": "executor", "id": "user-computer-profile-entity", "name": name, "options": {"entity-id": name}});
    agent["resources"] = json!([executor("gpu"), executor("build"), {"kind": "tool", "id": "mcp-server-entity", "name": "teller", "executor": "build"}]);

    for is_restarted in [false, true] {
        if is_restarted {
            laptop.node = None;
            laptop.up(&[]);
            laptop.run(&["run", "--continue", "-p", "Again"]).ok();
        } else {
            laptop.run_agent(&agent, &["--background", "-p", "Go"]).ok();
        }
        let request = model.requests().pop().unwrap();
        assert_eq!(request.headers["authorization"], "Bearer gpu");
        let mut told: Vec<_> =
            request.said("tool").iter().rev().take(2).map(|text| values(text).remove(0)).collect();
        told.sort_by_key(|about| about["key"].to_string());
        assert_eq!(
            (&told[0]["key"], &told[0]["args"], &told[1]["key"]),
            (&json!("build"), &json!(["build's own"]), &json!("gpu"))
        );
        for (about, machine) in told.iter().zip([&build, &gpu]) {
            let namespace = |pid| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
            let mut namespaces = descendants(machine.pid()).into_iter().filter_map(namespace);
            let is_own = |pid: i32| about["pid"] == pid;
            match about["namespace"]
                .as_str()
                .filter(|it| namespace(machine.pid()) != Some(it.into()))
            {
                Some(sandboxed) => assert!(namespaces.any(|it| it == *sandboxed)),
                None => assert!(descendants(machine.pid()).into_iter().any(is_own)),
            }
        }
        assert_eq!(descendants(laptop.pid()), [0; 0]);
    }

    let unbound = manifest(echo(), &[json!({"kind": "mcp-server-entity", "name": "teller"})]);
    for (machine, label) in [("gpu", "the user's"), ("build", "build's own")] {
        let ran = laptop.run_agent(&unbound, &["--tools-on", machine, "-p", ABOUT]).ok();
        assert_eq!((&ran.json()["key"], &ran.json()["args"]), (&json!(machine), &json!([label])));
        assert!(ran.stderr.contains("contained by mxc"));
        assert!(ran.stderr.contains("under any profile that its catalog entry names"));
    }
}

#[test]
fn each_strategy_and_each_kind_of_selection_launches() {
    let [laptop, _gpu, _build] = three();
    let profile =
        json!({"base-trust-profiles": ["read-only"], "default-execution-target": on("build")});
    laptop.run(&["apply", "--all", &laptop.write("on-build.json", profile)]).ok();
    let parameter = json!({"id": "parameter", "options": {"parameter": "host"}});
    let described = |at| json!({"id": "connection-descriptor", "connection-descriptor": at});
    let mut nested = on("gpu");
    nested["target"] = json!({"type": "local"});
    let launch = |resource: Value, flags: &[&str]| {
        let mut agent = with_executor(manifest(echo(), &[who(Some("there"))]), resource);
        agent["parameters"] = json!({"properties": [{"name": "host", "kind": "executor"}]});
        laptop.run_agent(&agent, &[flags, &["-p", ABOUT]].concat())
    };
    for (resource, flags, machine, is_contained) in [
        (json!({"id": "local"}), &[][..], "laptop", false),
        (
            json!({"id": "user-computer-profile-entity", "options": {"entity-id": "laptop"}}),
            &[],
            "laptop",
            false,
        ),
        (
            json!({"id": "trust-profile", "options": {"trust-profile": "on-build"}}),
            &[],
            "build",
            true,
        ),
        (
            json!({"id": "trust-profile", "options": {"trust-profile": "read-only"}}),
            &[],
            "laptop",
            true,
        ),
        (described(nested.clone()), &[], "gpu", false),
        (parameter.clone(), &["--executor", "host=machine:gpu"], "gpu", false),
        (parameter.clone(), &["--executor", "host=trust-profile:on-build"], "build", true),
        (
            parameter.clone(),
            &["--param", r#"host={"user-computer-profile": "build"}"#],
            "build",
            false,
        ),
    ] {
        let ran = launch(resource.clone(), flags).ok();
        assert_eq!(
            (ran.json()["key"].as_str(), ran.stderr.contains("contained by")),
            (Some(machine), is_contained),
            "{resource}"
        );
    }
    launch(parameter, &[]).fails(&["executor `there` needs a selection"]);

    nested["target"] = json!({"type": "vm", "image": "rust"});
    for unknown in [nested["target"].clone(), nested] {
        launch(described(unknown.clone()), &[]).fails(&["unsupported", "`vm`"]);
        let stored = values(&laptop.run(&["export", &laptop.session("id")]).ok().stdout).remove(0);
        let kept = &stored["executor-bindings"]["components"]["there"];
        assert!(
            *kept == unknown
                || kept["target"] == unknown["target"] && unknown["target"].is_object()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_names_no_executor_follows_the_sessions_or_else_its_host_profile() {
    let [laptop, gpu, _build] = three();
    let agent = manifest(echo(), &[who(None), json!({"kind": "current-session"})]);
    let source = Some(v1::create_session_request::Source::Manifest(agent.to_string()));
    let request = v1::CreateSessionRequest {
        source,
        session_executor_json: on("build").to_string(),
        model_machine: "gpu".into(),
        ..Default::default()
    };
    let id = laptop.client().create_session(request).await.unwrap().session.unwrap().session_id;
    assert_eq!(laptop.run(&["send", &id, "--wait", ABOUT]).ok().json()["key"], "build");
    let current = laptop.run(&["send", &id, "--wait", "/tool get_current_session {}"]).ok().json();
    assert_eq!(
        [
            &current["agent-session-id"],
            &current["model"]["machine"],
            &current["tools"][1]["machine"]
        ],
        [&id, "gpu", "laptop"]
    );

    let mut entries = values(&laptop.run(&["export", &id]).ok().stdout);
    entries[0]["executor-bindings"].as_object_mut().unwrap().remove("session");
    entries[0]["host-profile-entity-id"] = gpu.ready["machineId"].clone();
    let file = laptop
        .write("old.jsonl", entries.iter().map(|entry| format!("{entry}\n")).collect::<String>());
    let copy = laptop.run(&["import", &file]).ok().stdout;
    assert_eq!(laptop.run(&["send", copy.trim(), "--wait", ABOUT]).ok().json()["key"], "gpu");
}

#[test]
fn oauth_and_inline_profiles_stay_on_the_owner() {
    let (laptop, _worker) = Machine::pair();
    let connection = json!({"kind": "oauth", "endpoint": "http://127.0.0.1:1/mcp"});
    let oauth = |executor| {
        manifest(
            echo(),
            &[
                json!({"kind": "mcp", "serverName": "s", "connection": connection, "executor": executor}),
            ],
        )
    };
    laptop.run(&["validate", &laptop.write("bound.json", oauth("far"))]).fails(&[
        "bound.json",
        "tools[0].executor",
        "OAuth",
    ]);
    let mut chosen =
        with_executor(oauth("there"), json!({"id": "parameter", "options": {"parameter": "host"}}));
    chosen["parameters"] =
        json!({"properties": [{"name": "host", "kind": "executor", "required": true}]});
    laptop.run(&["validate", &laptop.write("chosen.json", &chosen)]).ok();
    laptop.run_agent(&chosen, &["--executor", "host=machine:worker", "-p", "Hi"]).fails(&["OAuth"]);
    laptop
        .run_agent(&chosen, &["--executor", "host=machine:laptop", "-p", "Hi"])
        .fails(&["needs a login"]);

    let mut inline = manifest(echo(), &[json!({"kind": "filesystem"})]);
    inline["template"]["metadata"] =
        json!({"trust-profile": {"base-trust-profiles": ["read-only"]}});
    let write = r#"/tool write_file {"path": "made", "content": ""}"#;
    assert!(
        laptop.run_agent(&inline, &["-p", write]).ok().stdout.contains("Read-only file system")
    );
    laptop
        .run_agent(&inline, &["--tools-on", "worker", "-p", write])
        .fails(&["inline trust profile"]);
}

#[test]
fn explain_gives_each_place_and_this_machines_grants_and_stores_nothing() {
    let (laptop, _worker) = Machine::pair();
    let tools = [
        json!({"kind": "filesystem"}),
        server("x", &[], "read-only"),
        who(None),
        json!({"kind": "telepathy"}),
    ];
    let file = laptop.write("agent.json", manifest(echo(), &tools));
    let parts =
        laptop.run(&["explain", &file, "--model-on", "worker", "--json"]).ok().json()["components"]
            .take();
    let shown: Vec<_> = parts
        .as_array()
        .unwrap()
        .iter()
        .map(|part| (part["machine"].as_str(), part["containment"].as_str().unwrap()))
        .collect();
    let (here, there) = (Some("laptop"), Some("worker"));
    assert_eq!(
        shown,
        [
            (there, "not-a-process"),
            (here, "contained"),
            (there, "decided-there"),
            (here, "unconfined"),
            (None, "unavailable")
        ]
    );
    assert_eq!(
        parts[1]["policy"]["grants"],
        json!([{"path": laptop.path("work"), "access": "read-write"}])
    );
    assert!(laptop.run(&["explain", &file]).ok().stdout.contains("network     none"));
    laptop.run(&["explain", &file, "--cwd", "missing"]).fails(&["not a folder"]);
    laptop.apply("laptop", "filtered", &json!({"allowed-hosts": ["example.com"]})).ok();
    let filtered = ["explain", &file, "--trust-profile", "filtered"];
    assert!(laptop.run(&filtered).ok().stdout.contains("filtered\n  back end    mxc"));
    laptop.set_backends(&["landlock"]);
    laptop.run(&filtered).fails(&["containment-required"]);
    assert_eq!(laptop.run(&["sessions", "--json"]).json(), json!([]));
}

#[test]
fn a_subagents_unbound_tools_follow_the_flag_that_moved_its_parents() {
    let [laptop, _gpu, _build] = three();
    laptop.apply("laptop", "helper", &manifest(echo(), &[who(None)])).ok();
    let offer =
        json!({"kind": "agent-definition", "name": "helper", "manifest-reference": "helper"});
    let create = format!("/tool agent_session_create {}", json!({"name": "helper", "text": ABOUT}));
    let agent = manifest(echo(), &[json!({"kind": "agent-session"}), offer]);
    let made = laptop
        .run_agent(&agent, &["--tools-on", "build", "--background", "-p", &create])
        .ok()
        .json();
    let wait = format!("/tool agent_session_wait {}", json!({"session_id": made["session_id"]}));
    let done = laptop.run(&["run", "--continue", "-p", &wait]).ok().json();
    assert_eq!(values(done["last_turn"]["answer"].as_str().unwrap())[0]["key"], "build");
}
