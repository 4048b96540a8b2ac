//! The built-in tools other than `filesystem`.

use serde_json::{Value, json};

use crate::support::*;

fn pid_in(machine: &Machine, file: &str) -> i32 {
    let read = || std::fs::read_to_string(machine.path(file)).ok()?.trim().parse().ok();
    eventually("the command has started", || read().is_some());
    read().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shell_command_is_bounded_in_time_and_output_and_can_be_cancelled() {
    // Under `mxc` a command's pids would not be ours.
    let laptop = Machine::new().contained_by("landlock");
    laptop
        .run_agent(
            &manifest(echo(), &[json!({"kind": "shell", "trust-profile": "dev-open"})]),
            &["-p", r#"/tool shell {"command": "true"}"#],
        )
        .fails(&["not approved"]);
    let (_, mut viewer) = laptop
        .open(&manifest(echo(), &[json!({"kind": "shell", "trust-profile": "dev-open", "approvalMode": {"kind": "never"}})]))
        .await;
    let mut run = async |arguments: Value| call(&mut viewer, "shell", arguments).await;

    assert_eq!(
        run(json!({"command": "echo out; echo err >&2; cat; exit 3"})).await,
        "out\nerr\n\n[exit status: 3]"
    );
    assert!(run(json!({"command": "cat ../home/config.toml"})).await.contains("Permission denied"));
    let long = run(json!({"command": "seq 2000000"})).await;
    assert!(
        long.starts_with("1\n2\n")
            && long.contains("bytes are left out")
            && long.ends_with("\n2000000\n")
            && long.len() < 70_000
    );
    assert_eq!(
        run(json!({"command": "sleep 600 & echo $! >kept; echo started"})).await,
        "started\n"
    );
    assert!(
        run(json!({"command": "sleep 600 & echo $! >late; yes", "timeout_seconds": 2}))
            .await
            .ends_with("killed after 2 s.]")
    );
    eventually("the group is gone", || !is_alive(pid_in(&laptop, "work/late")));

    viewer
        .enqueue(r#"/tool shell {"command": "sleep 600 & echo $! >cancelled; wait"}"#)
        .await
        .unwrap();
    let (cancelled, kept) = (pid_in(&laptop, "work/cancelled"), pid_in(&laptop, "work/kept"));
    viewer.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
    eventually("the cancelled command is gone", || !is_alive(cancelled));
    assert!(is_alive(kept));
    viewer.detach().await.unwrap();
    assert!(!is_alive(kept));
}

#[test]
fn a_web_request_reaches_a_private_address_only_if_the_profile_names_it() {
    web_request_under("landlock", "not a public address");
    web_request_under("mxc", "does not allow its class of address");
}

fn web_request_under(backend: &str, refusal: &str) {
    let laptop = Machine::new().contained_by(backend);
    let open = if backend == "mxc" { "workspace-online" } else { "dev-open" };
    let usual = if backend == "mxc" { &[][..] } else { &["--trust-profile", open] };
    let page = |status, text: String| Reply::raw(status, "text/plain", vec![text]);
    let site = Model::start([
        page(307, String::new()),
        page(200, "Moved here.".into()),
        page(404, "x".repeat(1 << 20)),
    ]);
    let fetch = |profile: &[&str], arguments: Value| {
        let prompt = format!("/tool web_request {arguments}");
        laptop
            .run_agent(
                &manifest(echo(), &[json!({"kind": "web"})]),
                &[profile, &["-p", &prompt]].concat(),
            )
            .ok()
            .stdout
    };
    for host in ["127.0.0.1", "localhost", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let said = fetch(usual, json!({"url": site.url.replace("127.0.0.1", host)}));
        assert!(said.contains(refusal), "{host}: {said}");
    }
    assert!(
        fetch(usual, json!({"url": "file:///etc/passwd"})).contains("only `http`")
            && site.requests().is_empty()
    );

    laptop
        .apply(
            "laptop",
            "lan",
            &json!({"base-trust-profiles": [open], "network-access-policy": "host-network"}),
        )
        .ok();
    let posted = fetch(
        &["--trust-profile", "lan"],
        json!({"url": site.url, "method": "post", "body": "[1]", "headers": {"X-Mine": "1"}}),
    );
    assert_eq!(posted, format!("200 OK, text/plain, from {}/elsewhere\n\nMoved here.\n", site.url));
    assert!(site.requests()[1].body == json!([1]) && site.requests()[1].headers["x-mine"] == "1");
    let large = fetch(&["--trust-profile", "lan"], json!({"url": site.url}));
    assert!(large.starts_with("404") && large.ends_with("left out.]\n") && large.len() < 300_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_writes_notes_on_the_bound_machine_and_cannot_change_a_profile() {
    let (laptop, worker) = Machine::pair();
    let (_, mut viewer) = laptop
        .open(&manifest(echo(), &[json!({"kind": "workspace-entity", "executor": "far"})]))
        .await;
    let mut use_tool = async |name: &str, arguments: Value| {
        call(&mut viewer, &format!("workspaces_entity_{name}"), arguments).await
    };
    let id = values(&use_tool("generate_guid", json!({})).await).remove(0);
    let note = |text| json!({"entity-id": id, "entity-types": ["entity", "note"], "names": [["read-only"]], "content": text});

    let tag =
        values(&use_tool("update", json!({"entity": note("one")})).await)[0]["concurrency_tag"]
            .take();
    assert!(
        use_tool("update", json!({"entity": note("blind")})).await.contains("Get the note again")
    );
    use_tool("update", json!({"entity": note("two"), "concurrency_tag": tag})).await;
    assert!(
        use_tool("update", json!({"entity": note("stale"), "concurrency_tag": tag}))
            .await
            .contains("Get the note again")
    );
    assert_eq!(values(&use_tool("get", json!({"entity": id})).await)[0]["entity"], note("two"));
    assert_eq!(worker.run(&["get", "note", "read-only", "--json"]).ok().json(), note("two"));
    assert_eq!(laptop.run(&["get", "notes", "--json"]).ok().json(), json!([]));

    let before = worker.run(&["get", "trust-profile", "workspace"]).ok().stdout;
    let mut got = values(&use_tool("get", json!({"entity": "workspace"})).await).remove(0);
    got["entity"].as_object_mut().unwrap().remove("network-capabilities");
    got["entity"]["entity-id"] = uuid::Uuid::new_v4().to_string().into();
    for types in [json!(["llm-trust-profile"]), json!(["note", "llm-trust-profile"]), Value::Null] {
        got["entity"]["entity-types"] = types;
        assert!(use_tool("update", got.clone()).await.contains("Only notes"));
    }
    got["entity"]["entity-types"] = json!(["note"]);
    got["entity"]["names"] = json!([["..", "..", "catalog", "workspace"]]);
    assert!(
        use_tool("update", json!({"entity": got["entity"]})).await.contains("concurrency_tag\":")
    );
    assert_eq!(worker.run(&["get", "trust-profile", "workspace"]).ok().stdout, before);
    assert_eq!(worker.path("home/catalog").read_dir().unwrap().count(), 0);
}
