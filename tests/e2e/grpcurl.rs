//! A stock gRPC client, with nothing but `identity --json` and reflection.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Dials the node that `to` describes, with the certificate of `with`.
fn grpcurl(to: &Value, with: Option<&Value>, data: &Value, target: &str) -> Running {
    let text = |identity: &Value, member: &str| identity[member].as_str().unwrap().to_owned();
    let mut command = Command::new(tool("conda/bin/grpcurl"));
    command.env_clear().args([
        "-cacert",
        &text(to, "caFile"),
        "-servername",
        &text(to, "serverName"),
    ]);
    if let Some(with) = with {
        command.args(["-cert", &text(with, "certFile"), "-key", &text(with, "keyFile")]);
    }
    if !data.is_null() {
        command.args(["-d", &data.to_string()]);
    }
    Running::start(command.args([&text(to, "address"), target]))
}

#[test]
fn it_creates_attaches_enqueues_and_sees_ordered_deltas() {
    let laptop = Machine::founder();
    let me = laptop.identity();
    let call = |method: &str, data: Value| {
        grpcurl(&me, Some(&me), &data, &format!("outrigger.v1.SessionService/{method}"))
    };
    assert!(
        grpcurl(&me, Some(&me), &Value::Null, "list")
            .wait()
            .ok()
            .stdout
            .contains("outrigger.v1.SessionService")
    );
    let health = grpcurl(&me, Some(&me), &json!({}), "grpc.health.v1.Health/Check").wait().ok();
    assert_eq!(health.json()["status"], "SERVING");

    let id = call("CreateSession", json!({"manifestName": "echo"})).wait().ok().json()["session"]["sessionId"].take();
    let mut viewer =
        call("Attach", json!({"sessionId": id, "intent": "ATTACH_INTENT_START_OR_ATTACH"}));
    viewer.expect("snapshot");
    let input = json!({"enqueueInput": {"parts": [{"text": "one two three"}]}});
    let enqueue = json!({"sessionId": id, "commandId": "a", "generation": 1, "command": input});
    let applied = call("Mutate", enqueue.clone()).wait().ok().json();
    assert_eq!(call("Mutate", enqueue).wait().ok().json()["duplicate"], applied["applied"]);
    viewer.expect("turnCompleted");
    let terminate = json!({"terminateSession": {}});
    call("Mutate", json!({"sessionId": id, "commandId": "b", "generation": 1, "epoch": 1, "command": terminate})).wait().ok();

    let frames: Vec<_> = values(&viewer.wait().ok().stdout)
        .iter_mut()
        .map(|response| response["frame"].take())
        .collect();
    assert_eq!(frames[0]["snapshot"]["information"]["name"], "echo");
    for (sequence, frame) in frames.iter().enumerate().skip(1) {
        assert_eq!(
            (&frame["epoch"], &frame["sequence"]),
            (&json!("1"), &json!(sequence.to_string()))
        );
    }
    let deltas: Vec<_> =
        frames.iter().filter_map(|frame| frame["streamingUpdated"]["text"].as_str()).collect();
    assert_eq!(deltas, ["one ", "two ", "three"]);
    assert_eq!(frames.last().unwrap()["sessionTerminal"]["reason"], "STOP_REASON_TERMINATED");

    let stale = call(
        "Mutate",
        json!({"sessionId": id, "commandId": "c", "generation": 2, "command": input}),
    )
    .wait();
    assert!(
        stale.stderr.contains(r#""code": "generation-mismatch""#),
        "the details are readable: {stale:#?}"
    );
}

#[test]
fn with_no_certificate_or_another_meshes_it_gets_nothing() {
    let (laptop, stranger) = (Machine::founder(), Machine::founder());
    let (me, foreign) = (laptop.identity(), stranger.identity());
    let targets = [
        (Value::Null, "list"),
        (json!({}), "grpc.health.v1.Health/Check"),
        (json!({"manifestName": "echo"}), "outrigger.v1.SessionService/CreateSession"),
    ];
    for (data, target) in &targets {
        for with in [None, Some(&foreign)] {
            let ran = grpcurl(&me, with, data, target).wait();
            assert!(ran.code != Some(0) && ran.stdout.is_empty(), "{ran:#?}");
        }
    }
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json(), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_with_100_mb_of_history_opens_and_pages_within_the_default_limits() {
    const TURNS: usize = 52;
    let laptop = Machine::founder();
    let (client, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    let (id, text) = (viewer.session_id().to_owned(), "x".repeat(1_000_000));
    for _ in 0..TURNS {
        turn(&mut viewer, &text).await;
    }
    viewer.detach().await.unwrap();
    let status = client.status(&id).await.unwrap();
    for _ in 0..6 {
        client.command(&status, input("", &text)).await.unwrap();
    }

    let me = laptop.identity();
    let call = |method: &str, data: Value| {
        values(
            &grpcurl(&me, Some(&me), &data, &format!("outrigger.v1.SessionService/{method}"))
                .wait()
                .ok()
                .stdout,
        )
    };
    let frames = call("Attach", json!({"sessionId": id}));
    let listed = |member: &str| {
        frames
            .iter()
            .filter_map(|frame| frame["frame"]["snapshot"][member].as_array())
            .flatten()
            .count()
    };
    assert_eq!((listed("history"), listed("queueItems")), (1, 6));
    let (mut before, mut bytes) = (json!(2 * TURNS), 0);
    while before != Value::Null {
        let page = call("ReadHistory", json!({"sessionId": id, "beforeIndex": before})).remove(0);
        before = page["items"][0]["index"].clone();
        bytes += page["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["parts"][0]["text"].as_str().unwrap().len())
            .sum::<usize>();
    }
    assert_eq!(bytes, 2 * TURNS * text.len());
}
