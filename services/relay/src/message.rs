//! Peeking into a JSON-RPC message, and changing one value of it while the rest stays as written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use outrigger_wire::Error;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(crate) const CANCELLED: &str = "notifications/cancelled";
pub(crate) const INITIALIZE: &str = "initialize";
/// Every request has this key in its `_meta` from revision 2026-07-28 on.
pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
/// The JSON-RPC code of the relay's own errors, whose `data` holds the Outrigger error.
const RELAY_ERROR_CODE: i32 = -32000;

/// The members of a JSON object, each as its original text. Any other JSON has no members.
#[derive(Default)]
pub(crate) struct Members<'a>(BTreeMap<String, &'a str>);

impl<'a> Members<'a> {
    pub(crate) fn of(json: &'a str) -> Self {
        let masked = mask_reserved_key(json);
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_str(&masked).unwrap_or_default();
        let original = |raw: &RawValue| &json[span(&masked, raw.get())];
        Self(members.into_iter().map(|(name, raw)| (name, original(raw))).collect())
    }

    /// Returns a member's JSON text, or `None` if it is missing or null.
    pub(crate) fn raw(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).copied().filter(|value| *value != "null")
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.raw(name)?).ok()
    }

    pub(crate) fn inner(&self, name: &str) -> Self {
        self.raw(name).map(Self::of).unwrap_or_default()
    }

    /// The id, if this is a request.
    pub(crate) fn asks(&self) -> Option<&'a str> {
        self.raw("method").and(self.raw("id"))
    }

    /// The id, if this is a response.
    pub(crate) fn answers(&self) -> Option<&'a str> {
        self.raw("id").filter(|_| self.raw("method").is_none())
    }

    /// The id of the request that this notification cancels.
    pub(crate) fn cancels(&self) -> Option<&'a str> {
        (self.text("method")? == CANCELLED).then(|| self.inner("params").raw("requestId"))?
    }
}

/// The messages of a batch, or the one message.
pub(crate) fn split(line: &str) -> Vec<&str> {
    if !line.trim_ascii_start().starts_with('[') {
        return vec![line];
    }
    let masked = mask_reserved_key(line);
    match serde_json::from_str::<Vec<&RawValue>>(&masked) {
        Ok(batch) => batch.into_iter().map(|raw| &line[span(&masked, raw.get())]).collect(),
        Err(_) => vec![line],
    }
}

/// Masks the key that serde_json reserves, without moving any value. serde_json refuses to skip an
/// object that begins with that key.
fn mask_reserved_key(json: &str) -> Cow<'_, str> {
    const RESERVED: &str = "\"$serde_json::";
    if json.contains(RESERVED) {
        json.replace(RESERVED, "\"_serde_json::").into()
    } else {
        json.into()
    }
}

/// Where `part`, which is a slice of `whole`, lies in it.
fn span(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// Normalizes an id for use as a map key, since a server may answer `1.0` with `1`.
pub(crate) fn key(id: &str) -> String {
    match serde_json::from_str::<Value>(id) {
        Ok(Value::Number(number)) if number.is_f64() => {
            // The sum makes `-0` into `0`.
            (number.as_f64().unwrap_or_default() + 0.0).to_string()
        }
        Ok(value) => value.to_string(),
        Err(_) => id.into(),
    }
}

/// Replaces slices of `json`. Each change is a slice of `json` itself and its replacement.
pub(crate) fn splice<'a>(
    json: &'a str,
    changes: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let mut changes: Vec<_> =
        changes.into_iter().map(|(old, new)| (span(json, old), new)).collect();
    changes.sort_by_key(|(old, _)| old.start);
    let mut spliced = String::with_capacity(json.len());
    let mut copied = 0;
    for (old, new) in changes {
        spliced.extend([&json[copied..old.start], new]);
        copied = old.end;
    }
    spliced + &json[copied..]
}

/// In JSON, a line break can only be white space.
pub(crate) fn on_one_line(json: &str) -> Cow<'_, str> {
    if json.as_bytes().contains(&b'\n') || json.as_bytes().contains(&b'\r') {
        json.replace(['\n', '\r'], " ").into()
    } else {
        json.into()
    }
}

/// Builds a response. `id` is JSON text, and is copied unchanged.
pub(crate) fn response(id: &str, member: &str, value: &Value) -> Bytes {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{value}}}"#).into()
}

/// Builds the error response to a request that its server will not answer.
pub(crate) fn error_response(id: &str, error: &Error) -> Bytes {
    let data = error.to_json();
    let error = json!({"code": RELAY_ERROR_CODE, "message": data["message"], "data": data});
    response(id, "error", &error)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ids_are_equal_by_value_and_large_ones_stay_apart() {
        assert_eq!([key("1.50e+1"), key(r#""\u0041""#)], [key("15"), key(r#""A""#)]);
        assert_eq!([key("-0"), key("-0.0")], [key("0"), key("0")]);
        assert_ne!(key("1"), key(r#""1""#));
        assert_ne!(key("9007199254740993"), key("9007199254740992"));
    }

    #[test]
    fn the_key_that_serde_json_reserves_hides_no_id() {
        let reserved = r#""$serde_json::private::RawValue":"{}""#;
        let request = format!(r#"{{{reserved},"params":{{{reserved}}},"id":7,"method":"m"}}"#);
        assert_eq!(Members::of(&request).asks(), Some("7"));
        assert_eq!(Members::of(&request).raw("params").unwrap(), format!("{{{reserved}}}"));
        assert_eq!(split(&format!("[{request}, 1]")), [request.as_str(), "1"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_splice_changes_nothing_else(text: String, id in r#"-?[1-9][0-9]{0,25}|"[é7]*""#, gap in " {0,2}") {
            let text = json!({"id": text});
            let spell = |id: &str, token: &str| {
                format!(r#"{{"params":{{"x":{text},"token":{gap}{token}{gap}}},"n":1.0e0,"id"{gap}:{id}}}"#)
            };
            let written = spell(&id, &id);
            let members = Members::of(&written);
            let token = members.inner("params").raw("token").unwrap();
            let changed = splice(&written, [(members.raw("id").unwrap(), "7"), (token, "8")]);
            prop_assert_eq!(changed, spell("7", "8"));
        }
    }
}
