//! The table in `docs/reference/sessions.md`, and what a server may offer.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{KIB, MIB};
use crate::subagents;
use crate::support::*;

fn sized(tools: usize, description_bytes: usize) -> Value {
    let sizes = [tools, description_bytes].map(|it| it.to_string());
    let connection = stdio("python3", &["-c", include_str!("server.py"), &sizes[0], &sizes[1]]);
    manifest(echo(), &[json!({"kind": "mcp", "serverName": "sized", "connection": connection})])
}

fn last_result(viewer: &Attachment) -> v1::ToolResult {
    viewer.state().history.iter().rev().find_map(|item| item.tool_results().next()).unwrap().clone()
}

async fn results(client: &Client, id: &str) -> Vec<v1::ToolResult> {
    let history = client.history(id, 0..u64::MAX).await.unwrap();
    history.iter().flat_map(|item| item.tool_results()).cloned().collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_may_have_4_mib_and_an_input_256_parts() {
    let laptop = Machine::founder();
    let (client, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    // The field's tag and length take five bytes.
    let refusal = async |bytes: usize| client.status(&"x".repeat(bytes - 5)).await.unwrap_err();
    assert_eq!(refusal(4 * MIB).await.code(), Code::NotFound);
    assert_eq!(refusal(4 * MIB + 1).await.code(), Code::LimitExceeded);

    let of = |count| {
        let parts = vec![v1::ContentPart::text("x"); count];
        Do::EnqueueInput(v1::EnqueueInput { parts, ..Default::default() })
    };
    assert_eq!(viewer.command(of(257)).await.unwrap_err().code(), Code::LimitExceeded);
    viewer.command(of(256)).await.unwrap();
    assert_eq!(next!(viewer, TurnCompleted).final_text.matches('x').count(), 256);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_may_have_1_mib_and_128_calls() {
    let laptop = Machine::founder();
    let word = format!("{} ", "x".repeat(KIB - 1));
    // Each delta counts three bytes more.
    let words = word.repeat(1020);
    let greetings = |count| Reply::calls(&vec![("greet", "{}".into()); count]);
    let model = Model::start([
        Reply::text(&words),
        Reply::text(&word.repeat(1024)),
        greetings(129),
        greetings(128),
        Reply::text("Done"),
    ]);
    let mut definition = model.definition();
    definition["options"] = json!({"contextWindow": 10_000_000});
    let (client, mut viewer) = laptop.open(&manifest(definition, &[fixture(&laptop)])).await;
    let whole = turn(&mut viewer, "At").await;
    assert_eq!(whole.error, None);
    assert!(whole.final_text == words);
    for _ in 0..2 {
        assert_eq!(turn(&mut viewer, "Past").await.error.unwrap().code, "limit-exceeded");
    }
    assert_eq!(turn(&mut viewer, "At").await.final_text, "Done");
    let results = results(&client, viewer.session_id()).await;
    assert_eq!(results.iter().filter(|result| result.text() == "hello").count(), 128);
}

#[test]
fn a_server_may_offer_256_functions_and_2_mib_of_descriptions() {
    let laptop = Machine::founder();
    let run = |agent, call: &str| laptop.run_agent(&agent, &["-p", call]);
    run(sized(256, 0), r#"/tool t255 {"images": 0}"#).ok();
    run(sized(257, 0), "Hi").fails(&["limit-exceeded", "256 tools"]);
    // Names and schemas count too.
    run(sized(1, 2 * MIB - 100), "Hi").ok();
    run(sized(1, 2 * MIB + 1), "Hi").fails(&["limit-exceeded", "2 MiB"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_keeps_16_images() {
    let laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&sized(1, 0)).await;
    for images in [16, 17] {
        call(&mut viewer, "t0", json!({"images": images})).await;
        let result = last_result(&viewer);
        assert_eq!(result.content.iter().filter(|part| part.as_text().is_none()).count(), 16);
        assert_eq!(result.text().contains("left out"), images == 17);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_of_over_1_mib_is_a_reference_of_which_the_model_sees_64_kib() {
    let laptop = Machine::founder();
    let flood = |bytes: usize| ("flood", json!({"bytes": bytes}).to_string());
    let model = Model::start([Reply::calls(&[flood(MIB), flood(MIB + 1)]), Reply::text("Done")]);
    let (client, mut viewer) =
        laptop.open(&manifest(model.definition(), &[fixture(&laptop)])).await;
    turn(&mut viewer, "Go").await;
    let requests = model.requests();
    let seen = requests[1].said("tool").into_iter();
    let seen = seen.map(|text| text.len() - text.trim_start_matches('x').len());
    assert_eq!(BTreeSet::from_iter(seen), [MIB, 64 * KIB].into());
    let history = client.history(viewer.session_id(), 0..u64::MAX).await.unwrap();
    let large = history.iter().flat_map(|item| item.references()).map(|it| it.size_bytes as usize);
    assert_eq!(Vec::from_iter(large), [MIB + 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_form_of_over_64_kib_is_declined() {
    let laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&manifest(echo(), &[fixture(&laptop)])).await;
    let form = |bytes: usize| {
        let form = |text: &str| json!({"type": "object", "properties": {"a": {"type": "string", "description": text}}});
        form(&"x".repeat(bytes - "Who?".len() - form("").to_string().len()))
    };
    assert!(call(&mut viewer, "form", form(64 * KIB + 1)).await.contains("decline"));
    viewer.enqueue(&format!("/tool form {}", form(64 * KIB))).await.unwrap();
    let first = |seen| matches!(seen, Seen::ModalRaised(_) | Seen::TurnCompleted(_)).then_some(());
    until(&mut viewer, first).await;
    assert_eq!(viewer.state().modals.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_root_may_have_256_subagents() {
    let laptop = Machine::founder();
    let create = ("agent_session_create", json!({"name": "helper", "text": "Hi"}).to_string());
    let steps = [128, 128, 1].map(|count| Reply::calls(&vec![create.clone(); count]));
    let model = Model::start(steps.into_iter().chain([Reply::text("Done")]));
    let mut agent = subagents::parent_of(echo(), &[]);
    agent["template"]["model"] = model.definition();
    let (_, mut viewer) = laptop.open(&agent).await;
    assert_eq!(turn(&mut viewer, "Go").await.final_text, "Done");
    assert_eq!(viewer.state().subagents.len(), 256);
    assert!(last_result(&viewer).text().contains("256 in all"));
    let archive = laptop.run(&["export", viewer.session_id()]).ok().stdout;
    laptop.run(&["import", &laptop.write("archive", archive)]).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_has_the_last_200_items_and_1_mib_of_them() {
    let laptop = Machine::founder();
    let (client, id) = laptop.create(&manifest(echo(), &[])).await;
    let status = client.status(&id).await.unwrap();
    for _ in 0..200 {
        client.command(&status, input("", "x")).await.unwrap();
    }
    let mut viewer = client.attach(&id, AttachIntent::Start).await.unwrap();
    next!(viewer, TurnCompleted);
    let shown = async || {
        let late = client.attach(&id, AttachIntent::Attach).await.unwrap();
        Vec::from_iter(late.state().history.iter().map(|item| item.index))
    };
    assert_eq!(shown().await, Vec::from_iter(1..201));
    for _ in 0..2 {
        turn(&mut viewer, &"x".repeat(300 * KIB)).await;
    }
    assert_eq!(shown().await, [202, 203, 204]);
    assert_eq!(texts(&client, &id).await.len(), 205);
}
