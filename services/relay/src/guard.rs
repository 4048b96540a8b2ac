//! The checks on tool calls that only this machine can make: a ceiling's, a catalog entry's, and
//! all of them for a caller that is no session's owner.
//!
//! What is checked must be what the server will read, so a message that two parsers could read
//! differently is not passed on.

use std::collections::HashSet;
use std::fmt;

use bytes::Bytes;
use outrigger_access::Server;
use outrigger_manifest::ToolRules;
use outrigger_trust::{Call, Trust};
use outrigger_wire::{Code, Error, Operation};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json};

use crate::message::{self, Members};

#[derive(Default)]
pub(crate) struct Guard {
    server: String,
    trust: Trust,
    rules: ToolRules,
}

impl Guard {
    /// `trust` has the profiles that nobody else checks calls against.
    pub(crate) fn new(server: Server, trust: Trust) -> Self {
        Self { server: server.name, trust, rules: server.rules }
    }

    pub(crate) fn rules_json(&self) -> String {
        json!(self.rules).to_string()
    }

    /// Returns `None` if the message may pass, and otherwise the response that denies it.
    pub(crate) fn refusal(&self, message: &[u8]) -> Result<Option<Bytes>, Error> {
        if !self.trust.restricts_calls() && self.rules.offers_all() {
            return Ok(None);
        }
        let ambiguous = || {
            let message = "Calls of this server are checked, so each message must be one JSON object, with no carriage return and no key repeated in any case.";
            Operation::Tool.error(Code::InvalidRequest, message)
        };
        serde_json::from_slice::<Unambiguous>(message).map_err(|_| ambiguous())?;
        let parsed: Value = serde_json::from_slice(message).map_err(|_| ambiguous())?;
        let params = &parsed["params"];
        let has_case_variant = |object: &Value, names: [&str; 2]| {
            let mut keys = object.as_object().into_iter().flat_map(|members| members.keys());
            keys.any(|key| {
                names.contains(&fold_case(key).as_str()) && !names.contains(&key.as_str())
            })
        };
        if !parsed.is_object()
            || message.trim_ascii_end().contains(&b'\r')
            || has_case_variant(&parsed, ["method", "params"])
            || has_case_variant(params, ["name", "arguments"])
        {
            return Err(ambiguous());
        }
        if parsed["method"] != "tools/call" {
            return Ok(None);
        }
        let tool = params["name"].as_str().ok_or_else(ambiguous)?;
        let no_input = json!({});
        let input = params.get("arguments").filter(|input| !input.is_null()).unwrap_or(&no_input);
        if self.rules.offers(tool)
            && self.trust.allows_call(Call { server: &self.server, tool, input })
        {
            return Ok(None);
        }
        let content = json!({"type": "text", "text": "The machine that runs this tool does not allow this call."});
        let id = str::from_utf8(message).ok().and_then(|json| Members::of(json).asks());
        let mut result = json!({"content": [content], "isError": true});
        if !params["_meta"][message::VERSION].is_null() {
            result["resultType"] = "complete".into();
        }
        Ok(Some(message::response(id.ok_or_else(ambiguous)?, "result", &result)))
    }
}

/// Go's JSON parser matches keys without regard to case.
fn fold_case(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

/// Any JSON in which no object has a key twice.
struct Unambiguous;

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($kind:ty)),*) => {
        $(fn $method<E>(self, _: $kind) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((key, Self)) = members.next_entry::<String, Self>()? {
            // A `Value` takes an object with such a key for the JSON that its text spells.
            if key.starts_with("$serde_json::private::") || !seen.insert(fold_case(&key)) {
                return Err(de::Error::custom("a key is reserved or repeated"));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_cannot_hide_behind_its_spelling() {
        let rules = serde_json::from_value(json!({"allowedTools": ["read"]})).unwrap();
        let guard = Guard { rules, ..Default::default() };
        let judge =
            |message: &str| guard.refusal(message.as_bytes()).map(|answer| answer.is_none()).ok();
        assert_eq!(judge(r#"{"id":1,"method":"tools/call","params":{"name":"read"}}"#), Some(true));
        assert_eq!(judge(r#"{"id":1,"method":"tools/list"}"#), Some(true));
        assert_eq!(
            judge(r#"{"id":1,"method":"tools\/c\u0061ll","params":{"name":"write"}}"#),
            Some(false)
        );
        for hidden in [
            r#"[{"id":1,"method":"tools/call","params":{"name":"write"}}]"#,
            r#"{"id":1,"method":"tools/call","params":{"name":"write","name":"read"}}"#,
            r#"{"id":1,"Method":"tools/call","params":{"name":"write"}}"#,
            r#"{"id":1,"method":"tools/call","params":{"name":"read","argumentſ":{}}}"#,
            r#"{"method":"tools/call","params":{"name":"write"}}"#,
            r#"{"id":1,"method":"tools/call","params":{"$serde_json::private::RawValue":"{\"name\":\"read\"}"}}"#,
            "{\"x\":\r{\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"write\"}}\r}",
        ] {
            assert_eq!(judge(hidden), None, "{hidden}");
        }
    }
}
