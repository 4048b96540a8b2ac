//! Copilot's subagents, as sessions below ours.

use super::*;

/// The main agent gives a task, for which the subagent makes these calls and then answers.
fn delegating(mode: &'static str, work: Vec<(&'static str, Value)>) -> Model {
    Model::answering(move |request| {
        let is_subagent = request.said("user")[0].contains("THE-TASK");
        match (is_subagent, roles(request).as_str()) {
            (true, "u") => calls(&work),
            (true, _) => Reply::text("Found it"),
            (false, "u") => {
                let task = json!({
                    "name": "scout", "description": "Look around", "prompt": "THE-TASK",
                    "agent_type": "general-purpose", "mode": mode,
                });
                calls(&[("task", task)])
            }
            (false, "uat") if mode == "background" => Reply::text("Delegated ⏸"),
            (false, "uat") => Reply::text("Delegated"),
            (false, _) => Reply::text("Woken"),
        }
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_is_a_session_whose_calls_pass_its_parents_tools_and_approvals() {
    let model = delegating("sync", vec![bash("touch made"), ("get_current_session", json!({}))]);
    let laptop = Machine::founder();
    let agent = manifest(model.copilot(), &[json!({"kind": "current-session"})]);
    let (client, mut root) = laptop.open(&agent).await;
    root.enqueue("Go").await.unwrap();
    let modal = next!(root, ModalRaised);
    let child = modal.session_id.clone();
    assert_eq!(root.state().subagents[0].session_id, child);
    respond(&mut root, &modal, Answer::OptionId("once".into())).await;
    assert_eq!(next!(root, TurnCompleted).final_text, "Delegated");

    assert!(laptop.path("work/made").exists());
    assert!(results(&client, root.session_id()).await[0].2.contains("Found it"));
    assert!(results(&client, &child).await.iter().map(|it| it.1).eq([ToolOutcome::Succeeded; 2]));
    let said = texts(&client, &child).await;
    assert!(said[0].contains("THE-TASK") && said[4] == "Found it", "{said:?}");
    let mut below = client.attach(&child, AttachIntent::Attach).await.unwrap();
    assert_eq!(below.state().usage.unwrap().input_tokens, Some(22));
    assert!(below.enqueue("Psst").await.unwrap_err().to_string().contains("Only the agent above"));
    assert_eq!(laptop.audited("launched").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_lasts_until_its_background_task_has_been_heard() {
    for ends_first in [true, false] {
        let model = delegating("background", vec![bash("until [ -e go ]; do sleep 0.05; done")]);
        let laptop = Machine::founder();
        let (client, mut root) = laptop.open(&manifest(model.copilot(), &[unasked()])).await;
        root.enqueue("Go").await.unwrap();
        next!(root, StreamingUpdated);
        until_state(&mut root, |state| !state.subagents.is_empty()).await;
        let child = &root.state().subagents[0].session_id;
        let mut below = client.attach(child, AttachIntent::Attach).await.unwrap();
        if !ends_first {
            model.go_on();
        }
        laptop.write("work/go", "");
        next!(below, TurnCompleted);
        model.go_on();
        assert_eq!(next!(root, TurnCompleted).final_text, "Delegated \n\nWoken", "{ends_first}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_a_subagent_fails_its_task_and_an_interrupt_above_ends_it() {
    for stops_child in [true, false] {
        let (model, laptop) = (delegating("sync", vec![bash("sleep 86403")]), Machine::founder());
        let (client, mut root) = laptop.open(&manifest(model.copilot(), &[unasked()])).await;
        root.enqueue("Go").await.unwrap();
        until_state(&mut root, |state| !state.subagents.is_empty()).await;
        let child = root.state().subagents[0].session_id.clone();
        eventually("the command runs", || !running(&laptop, "86403").is_empty());
        if stops_child {
            laptop.run(&["stop", &child]).ok();
            assert_eq!(next!(root, TurnCompleted).final_text, "Delegated");
        } else {
            root.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
            let mut below = client.attach(&child, AttachIntent::Attach).await.unwrap();
            until_state(&mut below, |state| !state.busy).await;
        }
        eventually("the command ends", || running(&laptop, "86403").is_empty());
        assert_eq!(results(&client, &child).await[0].1, ToolOutcome::Cancelled);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_past_the_limit_of_subagents_fails_and_its_turn_goes_on() {
    let (model, laptop) = (delegating("sync", vec![bash("touch made")]), Machine::founder());
    let mut agent = crate::subagents::parent_of(model.copilot(), &[unasked()]);
    for _ in 1..outrigger_wire::limits::SUBAGENT_DEPTH {
        agent = crate::subagents::parent_of(echo(), agent["template"]["tools"].as_array().unwrap());
    }
    let (client, root) = laptop.open(&agent).await;
    let mut line = vec![root];
    let deepest = loop {
        let above = line.last_mut().unwrap();
        let child = crate::subagents::create(above, "Go").await;
        let done = crate::subagents::wait(above, &child).await;
        if line.len() == outrigger_wire::limits::SUBAGENT_DEPTH {
            assert_eq!(done["last_turn"]["answer"], "Delegated", "{done}");
            break child;
        }
        line.push(client.attach(&child, AttachIntent::Attach).await.unwrap());
    };

    assert_eq!(results(&client, &deepest).await[0].0, "task");
    assert!(!model.requests().iter().any(|it| it.said("user")[0].contains("THE-TASK")));
    assert!(laptop.run(&["logs"]).ok().stdout.contains("limited to 8 levels"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_whose_answer_is_filtered_fails_and_its_parent_goes_on() {
    let model = Model::answering(|request| {
        let task = json!({
            "name": "scout", "description": "Look around", "prompt": "THE-TASK",
            "agent_type": "general-purpose", "mode": "sync",
        });
        match roles(request).as_str() {
            _ if request.said("user")[0].contains("THE-TASK") => {
                finishing(&json!({}), "content_filter")
            }
            "u" => calls(&[("task", task)]),
            _ => Reply::text("Went on"),
        }
    });
    let laptop = Machine::founder();
    let (client, mut root) = laptop.open(&manifest(model.copilot(), &[unasked()])).await;
    assert_eq!(turn(&mut root, "Go").await.final_text, "Went on");
    let child = root.state().subagents[0].session_id.clone();
    let history = client.history(&child, 0..u64::MAX).await.unwrap();
    let Some(v1::content_part::Kind::Error(error)) = &history.last().unwrap().parts[0].kind else {
        panic!("no error ends {history:?}");
    };
    assert!(error.message.contains("content filter"), "{error:?}");
}
