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
/// In the `_meta` of every request from revision 2026-07-28 on.
pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
/// The code of an error of ours, which has the five members as its `data`.
const NOT_CARRIED: i32 = -32000;

/// The members of an object, each as it is spelt. Anything else has none.
#[derive(Default)]
pub(crate) struct Members<'a>(BTreeMap<String, &'a str>);

impl<'a> Members<'a> {
    pub(crate) fn of(json: &'a str) -> Self {
        let read = skippable(json);
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(&read).unwrap_or_default();
        Self(members.into_iter().map(|(name, it)| (name, &json[span(&read, it.get())])).collect())
    }

    /// `None` also for null.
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

    /// The request that this notification withdraws.
    pub(crate) fn cancels(&self) -> Option<&'a str> {
        (self.text("method")? == CANCELLED).then(|| self.inner("params").raw("requestId"))?
    }
}

/// The messages of a batch, or the one message.
pub(crate) fn split(line: &str) -> Vec<&str> {
    if !line.trim_ascii_start().starts_with('[') {
        return vec![line];
    }
    let read = skippable(line);
    match serde_json::from_str::<Vec<&RawValue>>(&read) {
        Ok(batch) => batch.into_iter().map(|it| &line[span(&read, it.get())]).collect(),
        Err(_) => vec![line],
    }
}

/// `json` with every value at the same place, but without the key that serde_json reserves: it
/// refuses to skip an object that begins with that.
fn skippable(json: &str) -> Cow<'_, str> {
    const RESERVED: &str = "\"$serde_json::";
    match json.contains(RESERVED) {
        true => json.replace(RESERVED, "\"_serde_json::").into(),
        false => json.into(),
    }
}

/// Where `part`, which is a slice of `whole`, lies in it.
fn span(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// The same for every spelling of one id, since a server may answer `1.0` with `1`.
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

/// `json` with other text in place of some of its own slices.
pub(crate) fn splice<'a>(
    json: &'a str,
    changes: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let mut changes: Vec<_> =
        changes.into_iter().map(|(old, new)| (span(json, old), new)).collect();
    changes.sort_by_key(|(old, _)| old.start);
    let (mut spliced, mut done) = (String::with_capacity(json.len()), 0);
    for (old, new) in changes {
        spliced.extend([&json[done..old.start], new]);
        done = old.end;
    }
    spliced + &json[done..]
}

/// In JSON, a line break can only be white space.
pub(crate) fn on_one_line(json: &str) -> Cow<'_, str> {
    match json.as_bytes().contains(&b'\n') || json.as_bytes().contains(&b'\r') {
        true => json.replace(['\n', '\r'], " ").into(),
        false => json.into(),
    }
}

/// `id` is JSON, and is given back as it is.
pub(crate) fn response(id: &str, member: &str, value: &Value) -> Bytes {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{value}}}"#).into()
}

/// The answer to a request that its server will not answer.
pub(crate) fn not_carried(id: &str, error: &Error) -> Bytes {
    let data = error.to_json();
    response(id, "error", &json!({"code": NOT_CARRIED, "message": data["message"], "data": data}))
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
