//! The input is one line from an MCP client or server.

use std::sync::LazyLock;

use outrigger_access::{Runnable, Server};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::guard::Guard;
use crate::headers::{self, HeaderMappings};
use crate::message::{self, Members};

/// serde_json reads an object with this key as the JSON in its value, so it is no judge of one.
const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";

static ONLY_READ: LazyLock<Guard> = LazyLock::new(|| {
    let rules = serde_json::from_value(json!({"allowedTools": ["read"]})).unwrap();
    let runs = Runnable::Http(Default::default());
    Guard::new(Server { runs, name: "s".into(), rules, is_from_catalog: true }, Default::default())
});

pub(crate) fn check(input: &[u8]) {
    let verdict = ONLY_READ.refusal(input);
    let Ok(line) = str::from_utf8(input) else { return assert!(verdict.is_err()) };
    let members = Members::of(line);
    if let Ok(None) = verdict {
        assert!(serde_json::from_str::<&RawValue>(line).is_ok(), "what passes cannot be peeked at");
    }
    match verdict {
        Ok(None) if members.text("method").as_deref() == Some("tools/call") => {
            assert_eq!(members.inner("params").text("name").as_deref(), Some("read"));
        }
        Ok(Some(answer)) => {
            assert_eq!(Members::of(str::from_utf8(&answer).unwrap()).answers(), members.asks());
        }
        _ => {}
    }
    let messages = message::split(line);
    messages.iter().for_each(|json| check_headers(json));

    let Ok(plain) = serde_json::from_str::<Value>(line) else { return };
    if line.contains(RAW_VALUE_KEY) {
        return;
    }
    assert_eq!(read(&message::on_one_line(line)), plain);
    let batch = plain.as_array().map_or(std::slice::from_ref(&plain), Vec::as_slice);
    assert_eq!(messages.len(), batch.len());
    messages.into_iter().zip(batch).for_each(|(json, plain)| check_peeking(json, plain));
}

fn read(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

fn check_peeking(json: &str, plain: &Value) {
    let members = Members::of(json);
    let present = |value: &Value| Some(value.clone()).filter(|value| !value.is_null());
    let (id, has_method) = (present(&plain["id"]), !plain["method"].is_null());
    assert_eq!(members.asks().map(read), id.clone().filter(|_| has_method));
    assert_eq!(members.answers().map(read), id.filter(|_| !has_method));
    assert_eq!(members.text("method").as_deref(), plain["method"].as_str());
    let cancelled = present(&plain["params"]["requestId"]);
    let is_cancel = plain["method"] == message::CANCELLED;
    assert_eq!(members.cancels().map(read), cancelled.filter(|_| is_cancel));

    let Some(id) = members.raw("id") else { return };
    // As a server in JavaScript gives it back.
    let respelt = match plain["id"].as_f64() {
        Some(number) if number.fract() == 0.0 && number.abs() < 1e15 => (number as i64).to_string(),
        _ if plain["id"].is_string() => plain["id"].to_string(),
        _ => id.into(),
    };
    assert_eq!(message::key(id), message::key(&respelt), "its answer would be lost");

    let mut expected = plain.clone();
    let token = members.inner("params").inner("_meta").raw("progressToken");
    expected["id"] = 7.into();
    if token.is_some() {
        expected["params"]["_meta"]["progressToken"] = 7.into();
    }
    let changes = [id].into_iter().chain(token).map(|old| (old, "7"));
    assert_eq!(read(&message::splice(json, changes)), expected);
}

/// One message may both list tools and call one.
fn check_headers(json: &str) {
    let (members, mut known) = (Members::of(json), HeaderMappings::default());
    known.learn(members.raw("result").unwrap_or_default());
    for text in known.of(&members).into_iter().filter_map(|(_, text)| text) {
        assert_eq!(headers::decode(&headers::encode(&text).parse().unwrap()), Some(text));
    }
}
