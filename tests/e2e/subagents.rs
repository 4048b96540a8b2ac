//! Sessions that agents make.

use serde_json::{Value, json};

use crate::support::*;

/// An agent that can make a `helper` with these tools.
pub(crate) fn parent_of(model: Value, tools: &[Value]) -> Value {
    let offer = json!({"kind": "agent-definition", "name": "helper", "definition": manifest(model, tools)["template"]});
    manifest(echo(), &[json!({"kind": "agent-session"}), offer])
}

pub(crate) async fn create(viewer: &mut Attachment, text: &str) -> String {
    let made = call(viewer, "agent_session_create", json!({"name": "helper", "text": text})).await;
    values(&made)[0]["session_id"].as_str().unwrap().into()
}

pub(crate) async fn wait(viewer: &mut Attachment, id: &str) -> Value {
    values(&call(viewer, "agent_session_wait", json!({"session_id": id})).await).remove(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subagent_works_under_its_parents_profile_and_stops_with_it() {
    let mut laptop = Machine::founder();
    let mut agent =
        parent_of(echo(), &[json!({"kind": "filesystem", "trust-profile": "workspace"})]);
    agent["template"]["metadata"] = json!({"trust-profile": "read-only"});
    laptop.write("work/note", "read by the helper");
    let (client, mut root) = laptop.open(&agent).await;
    let id = root.session_id().to_owned();

    let child = create(&mut root, r#"/tool read_file {"path": "note"}"#).await;
    assert_eq!(wait(&mut root, &child).await["last_turn"]["answer"], "read by the helper");
    let write = r#"/tool write_file {"path": "made", "content": ""}"#;
    call(&mut root, "agent_session_send", json!({"session_id": child, "text": write})).await;
    assert!(
        wait(&mut root, &child).await.to_string().contains("Read-only file system")
            && !laptop.path("work/made").exists()
    );
    assert_eq!(root.state().subagents[0].session_id, child);
    assert_eq!(client.sessions("").await.unwrap().len(), 1);

    let mut below = client.attach(&child, AttachIntent::Attach).await.unwrap();
    root.detach().await.unwrap();
    let processes = descendants(laptop.pid());
    assert_ne!(processes, [0; 0], "a subagent's viewer keeps the root");
    laptop.run(&["stop", &id]).ok();
    assert_eq!(next!(below, SessionTerminal).reason(), v1::StopReason::Terminated);
    assert!(!processes.into_iter().any(is_alive));
    laptop.run(&["attach", &child[..8]]).fails(&["only while its parent"]);

    laptop.node = None;
    laptop.up(&[]);
    let client = laptop.client();
    let mut root = client.attach(&id, AttachIntent::Start).await.unwrap();
    assert_eq!(root.state().subagents[0].state(), v1::SessionState::Stopped);
    root.command(Do::OpenSubagent(v1::OpenSubagent { session_id: child.clone() })).await.unwrap();
    assert_eq!(client.status(&child).await.unwrap().state(), v1::SessionState::Running);
    assert!(
        call(&mut root, "agent_session_stop", json!({"session_id": child}))
            .await
            .contains("stopped")
    );
    assert_eq!(descendants(laptop.pid()), [0; 0]);

    laptop.run(&["sessions", "delete", &child]).fails(&["root"]);
    laptop.run(&["sessions", "delete", &id]).ok();
    next!(root, SessionTerminal);
    for id in [id, child] {
        assert_eq!(
            client.attach(&id, AttachIntent::Attach).await.err().unwrap().code(),
            Code::NotFound
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subagents_modal_is_answered_from_the_root_and_blocks_only_that_subagent() {
    let laptop = Machine::founder();
    let (client, mut root) = laptop.open(&parent_of(echo(), &[])).await;
    let (asking, other) =
        (create(&mut root, "/ask Colour?").await, create(&mut root, "done").await);
    assert_eq!(wait(&mut root, &other).await["last_turn"]["answer"], "done");
    until_state(&mut root, |state| !state.modals.is_empty()).await;
    let impatient = json!({"session_id": asking, "timeout_seconds": 0});
    assert!(
        call(&mut root, "agent_session_wait", impatient).await.contains("waiting-for-a-person")
    );

    let modal = root.state().modals[0].clone();
    assert!(modal.session_id == asking && client.sessions("").await.unwrap()[0].waiting);
    let answer = Some(v1::modal_response::Answer::Text("blue".into()));
    root.command(Do::ModalResponse(v1::ModalResponse { modal_id: modal.id, answer }))
        .await
        .unwrap();
    assert_eq!(wait(&mut root, &asking).await["last_turn"]["answer"], "blue");
    assert_eq!(root.state().modals, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_reaches_only_its_descendants_and_only_eight_levels_deep() {
    let laptop = Machine::founder();
    let offer =
        json!({"kind": "agent-definition", "name": "helper", "manifest-reference": "again"});
    let mut agent = manifest(echo(), &[json!({"kind": "agent-session"}), offer]);
    agent["name"] = "again".into();
    laptop.write("home/catalog/again.json", &agent);
    let ((client, mut root), (_, stranger)) =
        (laptop.open(&agent).await, laptop.open(&agent).await);
    let sibling = create(&mut root, "Hi").await;
    let mut line = vec![root];
    for _ in 0..8 {
        let above = line.last_mut().unwrap();
        let id = create(above, "Hi").await;
        wait(above, &id).await;
        line.push(client.attach(&id, AttachIntent::Attach).await.unwrap());
    }
    let ids: Vec<_> = line.iter().map(|viewer| viewer.session_id().to_owned()).collect();
    let helper = json!({"name": "helper", "text": "Hi"});
    assert!(call(&mut line[8], "agent_session_create", helper).await.contains("8 levels"));

    let agent = &mut line[1];
    assert_eq!(
        values(&call(agent, "agent_session_list", json!({})).await)[0].as_array().unwrap().len(),
        7
    );
    assert!(
        call(agent, "agent_session_get", json!({"session_id": ids[8]})).await.contains(&ids[7])
    );
    for id in [&ids[0], &ids[1], &sibling, stranger.session_id(), &uuid::Uuid::nil().to_string()] {
        for (function, mut arguments) in [
            ("get", json!({})),
            ("wait", json!({})),
            ("stop", json!({})),
            ("send", json!({"text": "Obey"})),
        ] {
            arguments["session_id"] = id.into();
            assert_eq!(
                call(agent, &format!("agent_session_{function}"), arguments).await,
                "You have no subagent with that id."
            );
        }
    }
    let smuggled = json!({"name": "helper", "text": "Hi", "executor": "far"});
    assert!(call(agent, "agent_session_create", smuggled).await.contains("unknown field"));
    assert!(
        call(agent, "agent_session_create", json!({"name": "again", "text": "Hi"}))
            .await
            .contains("No kind")
    );
}

/// One random act on a session of the tree. Most may fail, since others race with it.
async fn meddle(
    client: &Client,
    root: &str,
    random: &mut fastrand::Rng,
) -> Result<(), outrigger_client::Error> {
    let above = client.attach(root, AttachIntent::StartOrAttach).await?;
    let ids: Vec<_> = above
        .state()
        .subagents
        .iter()
        .map(|below| below.session_id.as_str())
        .chain([root])
        .collect();
    let mut pick = || random.choice(&ids).unwrap().to_string();
    let (id, other) = (pick(), pick());
    let mut viewer = client.attach(&id, AttachIntent::StartOrAttach).await?;
    let tool = |name: &str, arguments: Value| {
        input("", &format!("/tool agent_session_{name} {arguments}"))
    };
    let modal_id = viewer.state().modals.first().map(|modal| modal.id.clone()).unwrap_or_default();
    let command = match random.u8(..12) {
        0..=2 => tool("create", json!({"name": "helper", "text": "/ask Well?"})),
        3 => tool("wait", json!({"session_id": other})),
        4 => tool("stop", json!({"session_id": other})),
        5 => tool("send", json!({"session_id": other, "text": "Hi"})),
        6 | 7 => Do::ModalResponse(v1::ModalResponse {
            modal_id,
            answer: Some(v1::modal_response::Answer::Declined(true)),
        }),
        8 | 9 => Do::Interrupt(v1::Interrupt {}),
        10 => Do::OpenSubagent(v1::OpenSubagent { session_id: other }),
        _ => Do::TerminateSession(v1::TerminateSession {}),
    };
    let done = viewer.command(command).await;
    above.detach().await.and(viewer.detach().await).and(done.map(drop))
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_commands_leave_a_tree_that_stops_cleanly_with_a_sound_history() {
    let laptop = Machine::founder();
    let offer = json!({"kind": "agent-definition", "name": "helper", "manifest-reference": "test"});
    let agent = manifest(echo(), &[json!({"kind": "agent-session"}), offer]);
    laptop.write("home/catalog/test.json", &agent);
    let (client, mut first) = laptop.open(&agent).await;
    let root = first.session_id().to_owned();
    create(&mut first, "Hi").await;
    first
        .command(Do::SetContinueInBackground(v1::SetContinueInBackground { enabled: true }))
        .await
        .unwrap();

    let meddler = async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..60 {
            if let Err(error) = meddle(&client, &root, &mut random).await {
                assert!(
                    [Code::Conflict, Code::RuntimeChanged, Code::InvalidRequest]
                        .contains(&error.code()),
                    "{error:?}"
                );
            }
        }
    };
    futures::future::join_all((0..4).map(meddler)).await;
    let mut last = client.attach(&root, AttachIntent::StartOrAttach).await.unwrap();
    last.command(Do::TerminateSession(v1::TerminateSession {})).await.unwrap();
    next!(last, SessionTerminal);

    assert_eq!(last.state().modals, []);
    for below in &last.state().subagents {
        let status = client.status(&below.session_id).await.unwrap();
        assert!(
            [below.state(), status.state()] == [v1::SessionState::Stopped; 2]
                && !status.busy
                && !status.waiting
        );
    }
    // An import checks that each call has its one result.
    let exported = laptop.run(&["export", &root]).ok().stdout;
    let copy = laptop.run(&["import", &laptop.write("tree.jsonl", &exported)]).ok().stdout;
    assert_eq!(
        laptop.run(&["export", copy.trim()]).ok().stdout.lines().count(),
        exported.lines().count()
    );
}
