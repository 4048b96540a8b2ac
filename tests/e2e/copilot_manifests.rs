//! The built-in manifests for Copilot, with the CLI on `PATH` as npm installs it.

use serde_json::{Value, json};

use crate::support::*;

fn with_copilot() -> Machine {
    let mut machine = Machine::new();
    machine.set_backends(&["mxc"]);
    machine.search_first(&tool("npm/node_modules/.bin"));
    machine
}

fn bash(command: &str) -> Value {
    json!({"command": command, "description": "Leave a trace"})
}

#[test]
fn github_copilot_works_in_the_callers_folder_and_writes_nowhere_else() {
    let mut laptop = with_copilot();
    laptop.up(&["--name", "laptop"]);
    let model = Model::calling("bash", bash("touch inside ../outside"));
    let endpoint = format!("endpoint={}/v1", model.url);
    let parameters = ["--param", &endpoint, "--param", "model=scripted"];
    laptop.run(&[&["run", "github-copilot", "--yes", "-p", "Go"][..], &parameters].concat()).ok();

    assert_eq!(model.requests()[0].body["model"], "scripted");
    assert!(laptop.path("work/inside").exists() && !laptop.path("outside").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_split_executor_runs_copilot_on_the_worker_and_all_else_here_for_each_selection() {
    let laptop = Machine::founder();
    let worker = laptop.enrol(with_copilot(), &["worker", "--mine", "--role", "worker"]);
    let (_github, url) = listening("guarded.py", &[]);
    let target = json!({"type": "user-computer-profile", "entity-id": "worker"});
    let refused = json!({"properties": {"toolName": {"const": "bash"}, "input": {"properties": {"command": {"pattern": "refused"}}}}});
    let profile = json!({"base-trust-profiles": ["workspace"], "default-execution-target": target, "restricted-mcp-tool-call-schemas": [refused]});
    for machine in [&laptop, &worker] {
        let connection = json!({"kind": "oauth", "endpoint": url});
        machine.write(
            "home/catalog/github.json",
            json!({"serverName": "github", "connection": connection}),
        );
        machine.write("home/catalog/on-worker.json", &profile);
    }
    log_in(&laptop, "github").await;
    let folder = format!("working-directory={}", worker.text_path("work"));
    let (user, handoffs) =
        (laptop.identity()["user"].take(), [&laptop, &worker].map(Handoffs::watch));

    for (selection, profile, more) in [
        ("machine:worker", "dev", &[][..]),
        ("trust-profile:on-worker", "on-worker", &["--param", &folder]),
    ] {
        let note = json!({"entity-id": uuid::Uuid::new_v4(), "entity-types": ["entity", "note"]});
        let calls = [
            ("bash", bash("touch made")),
            ("bash", bash("touch refused")),
            ("whoami", json!({})),
            ("tab_list", json!({})),
            ("workspaces_entity_update", json!({"entity": note})),
            ("get_current_session", json!({})),
        ];
        let replies = calls.map(|(name, arguments)| Reply::calls(&[(name, arguments.to_string())]));
        let model = Model::start(replies.into_iter().chain([Reply::text("Done.")]));
        let endpoint = format!("endpoint={}/v1", model.url);
        let run = [
            "run",
            "copilot-split-executor",
            "--param",
            &endpoint,
            "--yes",
            "--background",
            "--json",
            "-p",
            "Go",
        ];
        laptop.run(&run).fails(&["`worker-profile` is required"]);
        let selection = format!("worker-profile={selection}");
        let ran = laptop.run(&[&run[..], &["--executor", &selection], more].concat()).ok();
        assert_eq!(ran.frames("turnCompleted")[0]["finalText"], "Done.");

        let (id, is_own_profile) = (laptop.session("id"), profile != "dev");
        let listed = worker.run(&["ps", "--json"]).ok().json();
        let confinement = |it: &Value| json!([it["backend"], it["trustProfiles"]]);
        assert_eq!(
            Vec::from_iter(listed.as_array().unwrap().iter().map(confinement)),
            [json!(["mxc", [profile]])]
        );
        assert_eq!(descendants(laptop.pid()), [0; 0]);
        assert_eq!(handoffs.each_ref().map(|it| !it.made().is_empty()), [false, true]);
        let kept = format!("home/workspaces/{}/{id}", user.as_str().unwrap());
        let folder = worker.path(if is_own_profile { "work" } else { &kept });
        assert_eq!(["made", "refused"].map(|it| folder.join(it).exists()), [true, !is_own_profile]);

        let last = model.requests().pop().unwrap();
        let results = last.said("tool");
        assert!(results[3].contains("No viewer"), "{results:#?}");
        let get_note = ["get", "note", note["entity-id"].as_str().unwrap()];
        laptop.run(&get_note).ok();
        worker.run(&get_note).fails(&["not-found"]);
        let session = values(results[5]).remove(0);
        assert_eq!([&session["owner"], &session["model"]["machine"]], ["laptop", "worker"]);
        let tools = session["tools"].as_array().unwrap().iter();
        let local = tools.filter(|it| it["machine"] == "laptop").map(|it| &it["name"]);
        assert_eq!(
            Vec::from_iter(local),
            ["workspace-gui", "workspace-entity", "current-session", "github"]
        );

        laptop.run(&["stop", &id]).ok();
        // Copilot masks the token that `whoami` gives back, so only the history has it.
        let history = laptop.run(&["export", &id]).ok().stdout;
        assert!(history.contains("touch made") && history.contains("Bearer access-1"), "{history}");
    }
}
