//! The HTTP headers that repeat parts of a request's body, from revision 2026-07-28 on.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue};
use serde_json::Value;

use crate::message::{Members, VERSION};

pub(crate) const VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
const METHOD_HEADER: HeaderName = HeaderName::from_static("mcp-method");
const NAME_HEADER: HeaderName = HeaderName::from_static("mcp-name");
const MAX_TOOLS: usize = 4096;

/// The path to a tool's argument, and the header that repeats it.
type HeaderParameter = (Vec<String>, HeaderName);

/// What one server's tool lists have said about `x-mcp-header`.
#[derive(Default)]
pub(crate) struct HeaderMappings(HashMap<String, Vec<HeaderParameter>>);

impl HeaderMappings {
    /// Records the `x-mcp-header` annotations in the result of a `tools/list`.
    pub(crate) fn learn(&mut self, result: &str) {
        let listed: Value = serde_json::from_str(result).unwrap_or_default();
        for tool in listed["tools"].as_array().into_iter().flatten() {
            let name = tool["name"].as_str().unwrap_or_default();
            let found = header_parameters(&tool["inputSchema"], &[]);
            self.0.remove(name);
            if !found.is_empty() && self.0.len() < MAX_TOOLS {
                self.0.insert(name.into(), found);
            }
        }
    }

    /// Returns each header with the value that it must have, or with `None` if it must be absent.
    pub(crate) fn of(&self, request: &Members<'_>) -> Vec<(HeaderName, Option<String>)> {
        let method = request.text("method");
        let params = request.inner("params");
        let mut headers = vec![
            (VERSION_HEADER, params.inner("_meta").text(VERSION)),
            (METHOD_HEADER, method.clone()),
        ];
        let method = method.unwrap_or_default();
        let name = match method.as_str() {
            "tools/call" | "prompts/get" => params.text("name"),
            "resources/read" => params.text("uri"),
            _ if method.starts_with("tasks/") => params.text("taskId"),
            _ => None,
        };
        let known =
            name.as_ref().filter(|_| method == "tools/call").and_then(|name| self.0.get(name));
        for (path, header) in known.into_iter().flatten() {
            let value = path
                .iter()
                .fold(params.raw("arguments"), |object, member| Members::of(object?).raw(member));
            let plain = |value: &str| {
                serde_json::from_str(value).unwrap_or_else(|_| crate::message::key(value))
            };
            headers.push((header.clone(), value.map(plain)));
        }
        if name.is_some() {
            headers.push((NAME_HEADER, name));
        }
        headers
    }
}

fn header_parameters(schema: &Value, path: &[String]) -> Vec<HeaderParameter> {
    let mut found = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = [path, std::slice::from_ref(name)].concat();
        found.extend(header_parameters(property, &path));
        if let Some(suffix) = property["x-mcp-header"].as_str()
            && let Ok(header) = format!("mcp-param-{suffix}").parse()
        {
            found.push((path, header));
        }
    }
    found
}

fn base64_payload(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Encodes a header's value, in Base64 if a header cannot hold the text as it is.
pub(crate) fn encode(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if is_plain && base64_payload(text).is_none() {
        text.into()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    }
}

/// Reverses [`encode`]. Returns `None` if the value is malformed.
pub(crate) fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?.trim();
    let unwrap = |inner| String::from_utf8(BASE64_STANDARD.decode(inner).ok()?).ok();
    base64_payload(text).map_or_else(|| Some(text.into()), unwrap)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_passes_through_a_header(text in r"(=\?base64\?)?[a é\r\n\t]{0,6}(\?=)?") {
            prop_assert_eq!(decode(&encode(&text).parse().unwrap()), Some(text));
        }
    }
}
