//! The agent's own MCP client. The fixture lists its tools three to a page.

use serde_json::{Value, json};

use crate::support::*;

fn offered(request: &Value) -> Vec<&str> {
    request["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["function"]["name"].as_str().unwrap())
        .collect()
}

#[test]
fn every_page_of_tools_is_offered_and_a_new_tool_at_the_very_next_step() {
    let machine = Machine::founder();
    let model = Model::start([
        Reply::calls(&[("grow", "{}".into())]),
        Reply::calls(&[("grown", "{}".into())]),
        Reply::text("Done."),
    ]);
    machine.run_agent(&manifest(model.definition(), &[fixture(&machine)]), &["-p", "Go"]).ok();
    let requests = model.requests();
    assert_eq!(
        (offered(&requests[0].body).len(), offered(&requests[0].body).pop()),
        (11, Some("plod"))
    );
    assert_eq!(offered(&requests[1].body).pop(), Some("grown"));
    assert_eq!(requests[2].said("tool"), ["more", "new"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_calls_own_progress_reaches_the_viewers_and_an_interrupt_reaches_the_server() {
    let machine = Machine::founder();
    let (_, mut viewer) = machine.open(&manifest(echo(), &[fixture(&machine)])).await;
    viewer.enqueue("/tool crawl {}").await.unwrap();
    let shown = next!(viewer, ToolProgress);
    assert_eq!(
        (&*shown.call_id, shown.progress, shown.total, &*shown.message),
        ("call-0", 1.0, Some(4.0), "A start")
    );
    machine.run(&["interrupt", &machine.session("id")]).ok();
    next!(viewer, TurnCompleted);
    assert_eq!(call(&mut viewer, "cancelled", json!({})).await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_image_is_kept_and_shown_to_the_model_during_its_turn() {
    let machine = Machine::founder();
    let draw = |bytes: usize| ("draw", json!({"bytes": bytes}).to_string());
    let model = Model::start([
        Reply::calls(&[draw(3), draw(2 << 20)]),
        Reply::text("Seen."),
        Reply::text("Later."),
    ]);
    let (client, mut viewer) =
        machine.open(&manifest(model.definition(), &[fixture(&machine)])).await;
    turn(&mut viewer, "Draw").await;
    turn(&mut viewer, "And now?").await;

    let requests = model.requests();
    let messages = requests[1].body["messages"].as_array().unwrap();
    assert_eq!(
        messages.iter().map(|it| it["role"].as_str().unwrap()).collect::<Vec<_>>(),
        ["user", "assistant", "tool", "tool", "user"]
    );
    assert_eq!(messages[4]["content"][1]["image_url"]["url"], "data:image/png;base64,eHh4");
    let mut said = requests[2].said("tool");
    said.sort_unstable();
    assert_eq!(said, ["[image/png, 2097152 bytes: too large to show]", "[image/png, 3 bytes]"]);
    assert!(!requests[2].body.to_string().contains("eHh4"));

    let export = machine.run(&["export", &machine.session("id")]).ok().stdout;
    let copy = machine.run(&["import", &machine.write("copy.jsonl", export)]).ok().stdout;
    let history = client.history(copy.trim(), 0..u64::MAX).await.unwrap();
    let large = history.iter().flat_map(|it| it.references()).next().unwrap();
    assert!(client.content(copy.trim(), &large.content_id).await.unwrap() == vec![b'x'; 2 << 20]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_has_only_the_newer_era_is_spoken_to_in_that() {
    let machine = Machine::founder();
    machine.add_fixture();
    // The SDK keeps to the era of its first request, and then refuses `initialize`.
    let connection =
        values(&machine.read("home/catalog/fixture.json")).remove(0)["connection"].take();
    let script = format!(
        r#"(echo '{}'; cat) | "$0" "$@" | sed -u 1d"#,
        modern("first", "server/discover", json!({}))
    );
    let mut args = vec!["-c", &script, connection["command"].as_str().unwrap()];
    args.extend(connection["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
    let newer = json!({"kind": "mcp", "serverName": "newer", "connection": stdio("sh", &args)});
    let (_, mut viewer) = machine.open(&manifest(echo(), &[newer])).await;

    viewer.enqueue("/tool test_input_required_result_multi_round {}").await.unwrap();
    for answer in ["Ada", "teal"] {
        let modal_id = next!(viewer, ModalRaised).id;
        let answer = Some(v1::modal_response::Answer::Text(answer.into()));
        viewer.command(Do::ModalResponse(v1::ModalResponse { modal_id, answer })).await.unwrap();
    }
    assert!(next!(viewer, TurnCompleted).final_text.contains("teal"));
    viewer.enqueue("/tool test_trigger_tool_change {}").await.unwrap();
    assert_eq!(next!(viewer, ToolsChanged).tools[0].state(), v1::ComponentState::Ready);
}
