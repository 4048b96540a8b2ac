//! Command rules, and refusals that give a reason.

use serde_json::json;

use crate::support::*;

fn shell() -> serde_json::Value {
    manifest(echo(), &[json!({"kind": "shell"})])
}

async fn answer(
    viewer: &mut Attachment,
    modal: v1::Modal,
    answer: v1::modal_response::Answer,
) -> String {
    let response = v1::ModalResponse { modal_id: modal.id, answer: Some(answer) };
    viewer.command(Do::ModalResponse(response)).await.unwrap();
    next!(*viewer, TurnCompleted).final_text
}

#[test]
fn a_script_allows_only_commands_whose_every_part_matches() {
    let laptop = Machine::founder();
    let run = |command: &str| {
        let flags = ["--allow", "echo", "--allow", "git  --version", "-p", &shell_call(command)];
        laptop.run_agent(&shell(), &flags)
    };
    assert!(run("echo a && git --version | echo 'b $(c)'").ok().stdout.starts_with("a\nb $(c)\n"));
    for command in
        ["echo a; touch made", "echo $(touch made)", "echo a >made", "A=1 echo a", "git init"]
    {
        run(command).fails(&["not approved"]);
    }
    assert_eq!(laptop.path("work").read_dir().unwrap().count(), 0);
    laptop.run_agent(&shell(), &["--allow", "git *", "-p", "Hi"]).fails(&["no wildcard"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_of_a_project_holds_there_under_its_profile_until_it_is_taken_back() {
    let mut laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&shell()).await;
    viewer.enqueue(&shell_call("seq 2 | tail -1")).await.unwrap();
    let modal = next!(viewer, ModalRaised);
    let labels = Vec::from_iter(modal.options.iter().skip(3).map(|option| option.label.as_str()));
    assert_eq!(
        labels,
        [
            "Always allow `seq`, `tail` in this session",
            "Always allow `seq`, `tail` in this project"
        ]
    );
    let chosen = v1::modal_response::Answer::OptionId(modal.options[4].id.clone());
    assert_eq!(answer(&mut viewer, modal, chosen).await, "2\n");
    let id = viewer.session_id().to_owned();
    laptop.node = None;
    laptop.up(&[]);

    let seq = shell_call("seq 1");
    let run = |flags: &[&str]| laptop.run_agent(&shell(), &[flags, &["-p", &seq]].concat());
    assert_eq!(run(&[]).ok().stdout, "1\n");
    laptop.write("other/file", "");
    run(&["--cwd", &laptop.text_path("other")]).fails(&["not approved"]);
    run(&["--trust-profile", "unconfined"]).fails(&["not approved"]);
    let rules = laptop.text_path("home/command-rules.json");
    let tampered = laptop.run_agent(
        &shell(),
        &["--yes", "-p", &shell_call(&format!("cat {rules} || echo [] >{rules}"))],
    );
    assert!(
        !tampered.stdout.contains("prefixes")
            && laptop.read("home/command-rules.json").contains("seq")
    );

    let listed =
        laptop.run(&["approvals", &id, "--add", "cargo test", "--remove", "seq"]).ok().stdout;
    assert_eq!(listed, "ask\nsession: cargo test\nproject: tail\n");
    run(&[]).fails(&["not approved"]);
    laptop.run(&["approvals", &id, "--remove", "seq"]).fails(&["no such rule"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_of_a_session_is_its_own_and_yields_to_refuse_all() {
    let laptop = Machine::founder();
    let (client, mut viewer) = laptop.open(&shell()).await;
    viewer.enqueue(&shell_call("seq 1")).await.unwrap();
    let modal = next!(viewer, ModalRaised);
    answer(&mut viewer, modal, v1::modal_response::Answer::OptionId("rule-session".into())).await;
    assert_eq!(call(&mut viewer, "shell", json!({"command": "seq 2"})).await, "1\n2\n");
    laptop.run_agent(&shell(), &["-p", &shell_call("seq 1")]).fails(&["not approved"]);

    let archive = laptop.write("archive", laptop.run(&["export", viewer.session_id()]).ok().stdout);
    let imported = laptop.run(&["import", &archive, "--json"]).ok().json();
    assert_eq!(client.rules(imported["id"].as_str().unwrap()).await.unwrap(), []);
    let fork = client.fork(viewer.session_id(), None).await.unwrap();
    assert_eq!(client.rules(&fork.session_id).await.unwrap()[0].prefix, "seq");

    laptop.run(&["approvals", viewer.session_id(), "refuse"]).ok();
    assert!(call(&mut viewer, "shell", json!({"command": "seq 2"})).await.contains("did not run"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reason_for_a_refusal_reaches_a_model_and_an_agent() {
    let laptop = Machine::founder();
    for (is_agent, name) in [(false, "shell"), (true, "bash")] {
        let arguments = json!({"command": "touch made"});
        let arguments = if is_agent {
            json!({"command": "touch made", "description": "Make it"})
        } else {
            arguments
        };
        let model =
            Model::start([Reply::calls(&[(name, arguments.to_string())]), Reply::text("Fine.")]);
        let agent = match is_agent {
            true => manifest(model.copilot(), &[]),
            false => manifest(model.definition(), &[json!({"kind": "shell"})]),
        };
        let (_, mut viewer) = laptop.open(&agent).await;
        viewer.enqueue("Go").await.unwrap();
        let modal = next!(viewer, ModalRaised);
        assert_eq!(modal.options[3].label, "Always allow `touch` in this session");
        let reason = v1::modal_response::Answer::Text("Use the Makefile.".into());
        assert_eq!(answer(&mut viewer, modal, reason).await, "Fine.");
        assert!(model.requests()[1].body.to_string().contains("Use the Makefile."));
        assert!(!laptop.path("work/made").exists());
    }
}
