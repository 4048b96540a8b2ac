//! `Prompt`, for scripts.

use crate::support::*;

fn request(id: &str, text: &str, command_id: &str) -> v1::PromptRequest {
    v1::PromptRequest {
        session_id: id.into(),
        text: text.into(),
        command_id: command_id.into(),
        queue_id: "next".into(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_prompt_gives_the_same_turn_also_after_a_crash() {
    let mut laptop = Machine::founder();
    let (client, id) = laptop.create(&manifest(echo(), &[])).await;
    let first = client.prompt(request(&id, "one", "a")).await.unwrap();
    assert_eq!(first.final_text, "one");
    assert_eq!(client.status(&id).await.unwrap().stop_reason(), v1::StopReason::LastViewerLeft);
    assert_eq!(client.prompt(request(&id, "two", "")).await.unwrap().final_text, "two");

    laptop.node = None;
    laptop.up(&[]);
    let client = laptop.client();
    assert_eq!(client.prompt(request(&id, "one", "a")).await.unwrap(), first);
    assert_eq!(client.prompt(request(&id, "other", "a")).await.unwrap_err().code(), Code::Conflict);
    assert_eq!(
        client.prompt(request(&id, " ", "b")).await.unwrap_err().code(),
        Code::InvalidRequest
    );
    assert_eq!(texts(&client, &id).await, ["one", "one", "two", "two"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prompt_is_a_viewer_and_ends_when_its_input_cannot_be_taken() {
    let laptop = Machine::founder();
    let (client, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    let id = viewer.session_id().to_owned();
    viewer.enqueue("/ask Busy?").await.unwrap();
    next!(viewer, ModalRaised);

    let (removed, ()) = tokio::join!(client.prompt(request(&id, "removed", "")), async {
        until_state(&mut viewer, |state| state.queue_items.len() == 1).await;
        let item_id = viewer.state().queue_items[0].id.clone();
        viewer.command(Do::RemoveQueueItem(v1::RemoveQueueItem { item_id })).await.unwrap();
        until_state(&mut viewer, |state| state.queue_items.is_empty()).await;
    });
    assert_eq!(removed.unwrap_err().code(), Code::Cancelled);

    let (stopped, ()) = tokio::join!(client.prompt(request(&id, "kept", "k")), async {
        until_state(&mut viewer, |state| state.queue_items.len() == 1).await;
        viewer.detach().await.unwrap();
        let status = client.status(&id).await.unwrap();
        assert_eq!(status.state(), v1::SessionState::Running);
        client.command(&status, Do::TerminateSession(v1::TerminateSession {})).await.unwrap();
    });
    assert_eq!(stopped.unwrap_err().code(), Code::RuntimeChanged);
    assert_eq!(client.prompt(request(&id, "kept", "k")).await.unwrap().final_text, "kept");
}
