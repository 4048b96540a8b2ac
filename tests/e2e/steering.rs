//! Changing a session's model and profile, compacting it, and forking it.

use serde_json::json;

use crate::support::*;

fn endpoint(model: &Model) -> String {
    format!("{}/v1", model.url)
}

#[test]
fn another_endpoint_gets_the_history_and_not_the_key_of_the_first() {
    let laptop = Machine::founder();
    laptop.set_secret("first", "k3y");
    let [first, second] = ["One.", "Two."].map(|text| Model::answering(move |_| Reply::text(text)));
    let run = |flags: &[&str]| laptop.run(&[&["run"], flags].concat());
    run(&[
        "--model",
        "openai/a",
        "--endpoint",
        &endpoint(&first),
        "--key-secret",
        "first",
        "-p",
        "Hi",
    ])
    .ok();
    run(&["--continue", "--model", "openai/b", "--endpoint", &endpoint(&second), "-p", "More"])
        .ok();
    let request = &second.requests()[0];
    assert_eq!(
        (request.said("user"), request.said("assistant")),
        (vec!["Hi", "More"], vec!["One."])
    );
    assert!(request.body["model"] == "b" && !request.headers.contains_key("authorization"));

    run(&["--continue", "--model", "nobody/c", "-p", "Lost"]).fails(&["nobody"]);
    run(&["--continue", "--model", "openai/c", "--key-secret", "none", "-p", "Lost"])
        .fails(&["none"]);
    run(&["--continue", "--trust-profile", "none", "-p", "Lost"]).fails(&["none"]);
    assert_eq!(laptop.session("model"), "openai/b");
    assert_eq!(run(&["--continue", "-p", "Last"]).ok().stdout, "Two.\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_session_changes_its_model_between_turns_and_keeps_its_tools() {
    let laptop = Machine::founder();
    let model = Model::answering(|request| {
        Reply::text(if request.body["model"] == "other" { "New." } else { "Old ⏸ one." })
    });
    let mut definition = model.definition();
    definition["options"] = json!({"contextWindow": 9000});
    let (client, mut viewer) =
        laptop.open(&manifest(definition, &[json!({"kind": "shell"})])).await;
    let session_id = viewer.session_id().to_owned();
    let change =
        v1::ReconfigureRequest { session_id, model: "openai/other".into(), ..Default::default() };
    viewer.enqueue("One").await.unwrap();
    next!(viewer, StreamingUpdated);
    assert_eq!(client.reconfigure(change.clone()).await.unwrap_err().code(), Code::Conflict);
    model.go_on();
    next!(viewer, TurnCompleted);
    assert_eq!(
        viewer.state().context,
        Some(v1::ContextUse { used_tokens: 18, window_tokens: 9000 })
    );

    client.reconfigure(change).await.unwrap();
    assert_eq!(turn(&mut viewer, "Two").await.final_text, "New.");
    assert_eq!(viewer.state().information.as_ref().unwrap().model_id(), "other");
    assert_eq!(viewer.state().context.unwrap().window_tokens, 0);
    assert_eq!(laptop.audited("launched").len(), 1);
}

#[test]
fn another_profile_confines_the_tools_at_once_and_ends_the_rules() {
    let laptop = Machine::founder();
    let touch = |name| shell_call(&format!("touch {name}"));
    laptop
        .run(&[
            "run",
            "--model",
            "echo/echo",
            "--background",
            "--allow",
            "touch",
            "-p",
            &touch("a"),
        ])
        .ok();
    let go_on = |flags: &[&str], name| {
        laptop.run(&[&["run", "--continue", "-p", &touch(name)], flags].concat())
    };
    go_on(&["--trust-profile", "read-only"], "b").fails(&["not approved"]);
    go_on(&["--allow", "touch"], "c").ok();
    go_on(&["--trust-profile", "dev", "--allow", "touch"], "d").ok();
    assert_eq!(
        ["a", "b", "c", "d"].map(|name| laptop.path("work").join(name).exists()),
        [true, false, false, true]
    );
}

#[test]
fn compact_replaces_the_history_with_a_summary_and_a_failed_one_loses_nothing() {
    let laptop = Machine::founder();
    let replies = ["Noted.", "", "Still here.", "The word is plum.", "Plum."];
    let model = Model::start(replies.map(Reply::text));
    let mut run = laptop.start_agent(&manifest(model.definition(), &[]), &[]);
    run.write("Remember plum\n/compact\nWell?\n/compact\nWhich word?\n");
    run.wait().fails(&["gave no summary", "has a summary in place"]);
    let requests = model.requests();
    assert_eq!(requests[2].said("user"), ["Remember plum", "Well?"]);
    assert!(requests[3].said("user")[0].contains("User: Remember plum"));
    assert_eq!(
        requests[4].said("user").join("\n\n"),
        "[A summary of the conversation so far]\nThe word is plum.\n\nWhich word?"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fork_has_the_turns_that_had_ended_and_goes_its_own_way() {
    let laptop = Machine::founder();
    let (client, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    let id = viewer.session_id().to_owned();
    laptop.run(&["fork", &id]).fails(&["nothing to fork"]);
    for text in ["one", "two"] {
        turn(&mut viewer, text).await;
    }
    viewer.enqueue("/ask Well?").await.unwrap();
    next!(viewer, ModalRaised);
    viewer.command(input("next", "queued")).await.unwrap();

    let fork = |flags: &[&str]| laptop.run(&[&["fork", &id], flags].concat());
    fork(&["--turn", "3"]).fails(&["last turn that has ended is 2"]);
    for (flags, kept) in
        [(&[][..], &["one", "one", "two", "two"][..]), (&["--turn", "1"], &["one", "one"])]
    {
        let forked = fork(flags).ok().stdout;
        laptop.run(&["send", forked.trim(), "--wait", "own"]).ok();
        assert_eq!(texts(&client, forked.trim()).await, [kept, &["own", "own"]].concat());
        assert_eq!(client.status(forked.trim()).await.unwrap().title, "one (fork)");
    }
    assert!(client.status(&id).await.unwrap().waiting);
}
