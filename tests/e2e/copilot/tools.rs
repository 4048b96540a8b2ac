//! Copilot's own tools and ours: checks, approvals and questions.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_step_mixes_its_tools_and_ours_and_each_passes_the_schema() {
    let laptop = Machine::founder();
    laptop.write("work/note", "the note");
    let step = [
        ("get_current_session", json!({})),
        bash("touch forbidden"),
        ("view", json!({"path": laptop.text_path("work/note")})),
        ("no_such_tool", json!({})),
    ];
    let model = Model::start([calls(&step), Reply::text("Done")]);
    let mut agent = manifest(model.copilot(), &[unasked(), json!({"kind": "current-session"})]);
    let schema =
        json!({"properties": {"serverName": {"const": OWN_TOOLS}, "toolName": {"const": "bash"}}});
    agent["template"]["metadata"] =
        json!({"trust-profile": {"restricted-mcp-tool-call-schemas": [schema]}});
    let (client, mut viewer) = laptop.open(&agent).await;
    assert_eq!(turn(&mut viewer, "Go").await.final_text, "Done");

    let results = results(&client, viewer.session_id()).await;
    use ToolOutcome::{Denied, Failed, Succeeded};
    assert_eq!(
        Vec::from_iter(results.iter().map(|it| it.1)),
        [Succeeded, Denied, Succeeded, Failed]
    );
    assert!(!laptop.path("work/forbidden").exists());
    let seen = model.requests()[1].said("tool").join("\n");
    for part in [viewer.session_id(), "does not allow this call", "the note"] {
        assert!(seen.contains(part), "{part}: {seen}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permission_is_an_approval_and_a_refused_call_does_not_run() {
    let laptop = Machine::founder();
    let read = ("view", json!({"path": laptop.write("work/note", "read unasked")}));
    let touches = ["a", "b", "c", "d"].map(|name| calls(&[bash(&format!("touch {name}"))]));
    let model =
        Model::start([calls(&[read])].into_iter().chain(touches).chain([Reply::text("Done")]));
    let (client, mut viewer) = laptop.open(&manifest(model.copilot(), &[])).await;
    viewer.enqueue("Go").await.unwrap();
    for (name, option) in [("a", "refuse"), ("b", "once"), ("c", "session")] {
        let modal = next!(viewer, ModalRaised);
        assert!(
            modal.tool_call.as_ref().unwrap().arguments_json.contains(&format!("touch {name}"))
        );
        assert!(
            modal.kind() == v1::ModalKind::Approval && !laptop.path("work").join(name).exists()
        );
        respond(&mut viewer, &modal, Answer::OptionId(option.into())).await;
    }
    assert_eq!(next!(viewer, TurnCompleted).final_text, "Done");
    assert_eq!(
        ["a", "b", "c", "d"].map(|it| laptop.path("work").join(it).exists()),
        [false, true, true, true]
    );
    assert_eq!(results(&client, viewer.session_id()).await[1].1, ToolOutcome::NotApproved);
    assert!(model.requests()[2].said("tool")[1].contains("needs an approval"));
}

#[tokio::test(flavor = "multi_thread")]
async fn always_asks_once_for_each_call_even_a_read() {
    let laptop = Machine::founder();
    let read = ("view", json!({"path": laptop.write("work/note", "PRIVATE")}));
    let model = Model::start([calls(&[read]), calls(&[bash("touch made")]), Reply::text("Done")]);
    let own = json!({"kind": OWN_TOOLS, "approvalMode": {"kind": "always"}});
    let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &[own])).await;
    viewer.enqueue("Go").await.unwrap();
    for option in ["refuse", "once"] {
        let modal = next!(viewer, ModalRaised);
        respond(&mut viewer, &modal, Answer::OptionId(option.into())).await;
    }
    next!(viewer, TurnCompleted);
    assert!(
        laptop.path("work/made").exists()
            && !model.requests()[2].body.to_string().contains("PRIVATE")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_question_is_a_modal_and_its_answer_reaches_the_model() {
    let ask =
        || calls(&[("ask_user", json!({"question": "Colour?", "choices": ["Teal", "Plum"]}))]);
    let (model, laptop) =
        (Model::start([ask(), ask(), ask(), Reply::text("Done")]), Machine::founder());
    let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &[])).await;
    viewer.enqueue("Go").await.unwrap();
    for answer in
        [Answer::OptionId("2".into()), Answer::Text("Ochre".into()), Answer::Declined(true)]
    {
        let modal = next!(viewer, ModalRaised);
        assert_eq!((modal.prompt.as_str(), modal.options[1].label.as_str()), ("Colour?", "Plum"));
        respond(&mut viewer, &modal, answer).await;
    }
    assert_eq!(next!(viewer, TurnCompleted).final_text, "Done");
    let last = model.requests().pop().unwrap();
    assert!(last.said("tool")[0].contains("Plum") && last.said("tool")[1].contains("Ochre"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lists_choose_its_tools_and_a_switch_stops_them() {
    let model = Model::answering(|request| match roles(request).ends_with('u') {
        true => calls(&[bash("touch made"), ("edit", json!({}))]),
        false => Reply::text("Done"),
    });
    let (laptop, mut own) = (Machine::founder(), unasked());
    own["available-tools"] = json!({"tools": ["bash", "view", "edit"]});
    own["excluded-tools"] = json!({"tools": ["edit"]});
    let mut ours = fixture(&laptop);
    ours["allowedTools"] = json!(["about"]);
    let (client, mut viewer) = laptop.open(&manifest(model.copilot(), &[own, ours])).await;
    let switch =
        |enabled| Do::SetToolEnabled(v1::SetToolEnabled { name: OWN_TOOLS.into(), enabled });
    viewer.command(switch(false)).await.unwrap();
    turn(&mut viewer, "One").await;
    assert!(!laptop.path("work/made").exists());
    viewer.command(switch(true)).await.unwrap();
    turn(&mut viewer, "Two").await;

    assert_eq!(offered(&model.requests()[0]), ["bash", "view", "about"]);
    assert_eq!(viewer.state().tools[0].tool_names, ["bash", "view"]);
    let outcomes =
        Vec::from_iter(results(&client, viewer.session_id()).await.iter().map(|it| it.1));
    use ToolOutcome::{Denied, Failed, Succeeded};
    assert_eq!(outcomes, [Denied, Failed, Succeeded, Failed]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_budget_stops_the_turn_before_the_call() {
    let step = |name: &str| calls(&[bash(&format!("touch {name}"))]);
    let (model, laptop) = (Model::start([step("a"), step("b")]), Machine::founder());
    let mut agent = manifest(model.copilot(), &[unasked()]);
    agent["template"]["metadata"] = json!({"budget": {"max-tool-calls": 1}});
    let (_, mut viewer) = laptop.open(&agent).await;
    assert_eq!(turn(&mut viewer, "Go").await.error.unwrap().code, "limit-exceeded");
    laptop.run(&["stop", viewer.session_id()]).ok();
    assert_eq!(["work/a", "work/b"].map(|path| laptop.path(path).exists()), [true, false]);
}

#[tokio::test(flavor = "multi_thread")]
async fn its_own_calls_keep_their_order_and_one_that_would_read_too_early_does_not_run() {
    let laptop = Machine::founder();
    let path = laptop.write("work/note", "old");
    let edit = |old, new| ("edit", json!({"path": path, "old_str": old, "new_str": new}));
    let view = || ("view", json!({"path": path}));
    let ours = |content| ("write_file", json!({"path": path, "content": content}));
    let model = Model::start([
        calls(&[
            view(),
            bash("sleep 1; echo first > note"),
            edit("old", "wrong"),
            bash("cat note"),
        ]),
        calls(&[edit("first", "second"), edit("second", "third"), view(), bash("cat note")]),
        calls(&[ours("fourth"), view(), ours("fifth"), view(), bash("cat note")]),
        Reply::text("Done"),
    ]);
    let tools = [unasked(), json!({"kind": "filesystem"})];
    let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &tools)).await;
    assert_eq!(turn(&mut viewer, "Go").await.final_text, "Done");

    let request = model.requests().pop().unwrap();
    let (told, early) = (request.said("tool"), "did not run");
    let expected = [
        "old",
        "exit code 0",
        early,
        "first",
        "updated",
        "updated",
        early,
        "third",
        "",
        "fourth",
        "",
        early,
        "fifth",
    ];
    assert_eq!(told.len(), expected.len());
    assert!(told.iter().zip(expected).all(|(told, part)| told.contains(part)), "{told:#?}");
}
