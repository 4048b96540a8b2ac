//! Many viewers of one session, coming and going.

use serde_json::json;

use crate::support::*;

fn viewers(state: &v1::Snapshot) -> u32 {
    state.retention.unwrap().viewer_count
}

#[tokio::test(flavor = "multi_thread")]
async fn a_viewer_cut_off_mid_stream_gets_exactly_the_text_and_nothing_is_relaunched() {
    let mut laptop = Machine::new();
    laptop.write("home/config.toml", "reconnect-grace = '10min'");
    laptop.up(&[]);
    let words =
        |range: std::ops::Range<u32>| range.map(|number| format!("{number} ")).collect::<String>();
    let model = Model::start([Reply::text(&format!("{}⏸ {}", words(0..30), words(30..600)))]);
    let (client, id) = laptop.create(&manifest(model.definition(), &[fixture(&laptop)])).await;
    let link = Link::to(&laptop).await;
    let mut viewer = link.client.attach(&id, AttachIntent::Start).await.unwrap();
    viewer.enqueue("Go").await.unwrap();
    let mut text = String::new();
    let mut read = |seen| match seen {
        Seen::StreamingUpdated(v1::StreamingUpdated {
            kind: Some(v1::streaming_updated::Kind::Text(more)),
            ..
        }) => {
            text += &more;
            (more == "9 ").then_some(())
        }
        Seen::TurnCompleted(_) => Some(()),
        Seen::Snapshot(_) => panic!("the missed frames were not replayed"),
        _ => None,
    };
    until(&mut viewer, &mut read).await;
    let processes = descendants(laptop.pid());

    link.cut().await;
    model.go_on();
    while client.status(&id).await.unwrap().busy {}
    link.mend();
    until(&mut viewer, &mut read).await;

    assert_eq!(text, words(0..600));
    assert!(processes.len() == 2 && descendants(laptop.pid()) == processes);
    let mut second = client.attach(&id, AttachIntent::Attach).await.unwrap();
    until_state(&mut second, |state| viewers(state) == 2).await;
    until_state(&mut viewer, |state| viewers(state) == 2).await;
    assert_eq!((viewer.state(), viewer.cursor().epoch), (second.state(), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_starts_make_one_runtime() {
    let laptop = Machine::founder();
    let (_, id) = laptop.create(&manifest(echo(), &[fixture(&laptop)])).await;
    let clients: Vec<_> = (0..16).map(|_| laptop.client()).collect();
    let race = |intent| {
        futures::future::join_all(
            clients.iter().map(|client| client.attach(&id, intent)).collect::<Vec<_>>(),
        )
    };

    let (won, lost): (Vec<_>, Vec<_>) =
        race(AttachIntent::Start).await.into_iter().partition(Result::is_ok);
    assert!(
        won.len() == 1
            && lost.iter().all(|lost| lost.as_ref().err().unwrap().code() == Code::Conflict)
    );
    laptop.run(&["stop", &id]).ok();

    let mut all: Vec<_> = race(AttachIntent::StartOrAttach).await.into_iter().flatten().collect();
    assert!(all.len() == 16 && all.iter().all(|viewer| viewer.cursor().epoch == 2));
    assert_eq!(call(&mut all[0], "greet", json!({})).await, "hello");
    assert_eq!(descendants(laptop.pid()).len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_terminate_and_the_last_detach_remove_the_processes() {
    let laptop = Machine::founder();
    let (client, mut first) = laptop.open(&manifest(echo(), &[fixture(&laptop)])).await;
    let id = first.session_id().to_owned();
    let mut second = client.attach(&id, AttachIntent::Attach).await.unwrap();
    first.enqueue("/tool hang {}").await.unwrap();
    until_state(&mut first, |state| state.history.len() == 2).await;
    let processes = descendants(laptop.pid());
    assert_eq!(processes.len(), 2);

    first.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
    assert_eq!(next!(second, TurnCompleted).outcome(), v1::TurnOutcome::Interrupted);
    first.detach().await.unwrap();
    assert_eq!(call(&mut second, "greet", json!({})).await, "hello");
    assert_eq!(descendants(laptop.pid()), processes);
    second.detach().await.unwrap();
    assert!(!processes.into_iter().any(is_alive));

    let mut again = client.attach(&id, AttachIntent::Start).await.unwrap();
    call(&mut again, "greet", json!({})).await;
    let processes = descendants(laptop.pid());
    again.command(Do::TerminateSession(v1::TerminateSession {})).await.unwrap();
    assert!(processes.len() == 2 && !processes.into_iter().any(is_alive));
    assert_eq!(next!(again, SessionTerminal).reason(), v1::StopReason::Terminated);
    assert_eq!(again.next().await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_from_a_stale_mirror_conflicts_and_only_the_owner_changes_a_mirror() {
    let laptop = Machine::founder();
    let (client, mut first) = laptop.open(&manifest(echo(), &[])).await;
    let configure = |immediacy: v1::Immediacy| {
        Do::ConfigureQueue(v1::ConfigureQueue {
            queue_id: "next".into(),
            immediacy: Some(immediacy.into()),
            ..Default::default()
        })
    };
    first.command(configure(v1::Immediacy::Held)).await.unwrap();
    let item_id = first.command(input("next", "draft")).await.unwrap().created_id;
    assert_eq!(first.state().queue_items, []);

    let mut second = client.attach(first.session_id(), AttachIntent::Attach).await.unwrap();
    let edit = |text| {
        Do::EditQueueItem(v1::EditQueueItem {
            item_id: item_id.clone(),
            parts: vec![v1::ContentPart::text(text)],
        })
    };
    first.command(edit("first")).await.unwrap();
    assert_eq!(second.command(edit("second")).await.unwrap_err().code(), Code::Conflict);
    next!(second, QueueChanged);
    second.command(edit("second")).await.unwrap();
    second.command(configure(v1::Immediacy::Queue)).await.unwrap();
    assert_eq!(next!(first, TurnCompleted).final_text, "second");
}

#[tokio::test(flavor = "multi_thread")]
async fn input_steers_at_a_tool_boundary_and_a_tool_that_is_switched_off_is_gone() {
    let laptop = Machine::founder();
    let mut first = Reply::calls(&[("greet", "{}".into())]);
    first.chunks.splice(0..0, Reply::text("Wait ⏸").chunks.into_iter().take(3));
    let model = Model::start([first, Reply::text("Steered."), Reply::text("Later.")]);
    let (_, mut viewer) = laptop.open(&manifest(model.definition(), &[fixture(&laptop)])).await;
    viewer.enqueue("Go").await.unwrap();
    next!(viewer, StreamingUpdated);
    viewer.command(input("next", "afterwards")).await.unwrap();
    viewer.command(input("immediate", "now")).await.unwrap();
    viewer
        .command(Do::SetToolEnabled(v1::SetToolEnabled { name: "odd".into(), enabled: false }))
        .await
        .unwrap();
    model.go_on();

    assert_eq!(next!(viewer, TurnCompleted).consumed_item_ids.len(), 2);
    assert_eq!(next!(viewer, TurnCompleted).final_text, "Later.");
    let requests = model.requests();
    assert_eq!(requests[1].said("user"), ["Go", "now"]);
    assert!(requests[1].said("tool")[0].contains("switched this tool off"));
    assert!(requests[0].body["tools"].is_array() && requests[1].body["tools"].is_null());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gui_call_goes_to_the_viewer_that_offers_it() {
    let laptop = Machine::founder();
    let (client, mut plain) =
        laptop.open(&manifest(echo(), &[json!({"kind": "workspace-gui"})])).await;
    assert!(call(&mut plain, "tab_list", json!({})).await.contains("No viewer"));
    assert_eq!(
        plain.state().tools[0].containment.as_ref().unwrap().kind(),
        v1::ContainmentKind::NotAProcess
    );

    let offer = v1::AttachRequest {
        session_id: plain.session_id().into(),
        viewer_tools: vec!["tab_list".into()],
        ..Default::default()
    };
    let mut console = client.attach_with(offer).await.unwrap();
    plain.enqueue("/tool tab_list {}").await.unwrap();
    let asked = next!(console, ViewerToolCall);
    let result = Some(asked.call.unwrap().result(v1::ToolOutcome::Succeeded, "two tabs"));
    let answer = |viewer: &Attachment| {
        Do::ViewerToolResult(v1::ViewerToolResult {
            attachment_token: viewer.token().into(),
            result: result.clone(),
        })
    };
    assert_eq!(plain.command(answer(&plain)).await.unwrap_err().code(), Code::InvalidRequest);
    console.command(answer(&console)).await.unwrap();
    assert_eq!(next!(plain, TurnCompleted).final_text, "two tabs");
}
