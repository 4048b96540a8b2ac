use serde_json::{Value, json};

use super::{State, events, is_name, list, require};
use crate::support::*;

pub(super) fn reply(
    Request { path, body, .. }: &Request,
    state: &mut State,
) -> Result<Reply, String> {
    require(path == "/v1beta/models/m:streamGenerateContent?alt=sse", "Not Found")?;
    for function in list(&body["tools"][0]["functionDeclarations"]) {
        require(
            function.get("parameters").is_none(),
            "Unknown name \"additionalProperties\" at 'parameters'",
        )?;
    }
    let mut awaited = Vec::new();
    for content in list(&body["contents"]) {
        let parts = list(&content["parts"]);
        require(!parts.is_empty(), "contents.parts must not be empty.")?;
        let answered = parts.iter().filter_map(|part| part["functionResponse"].get("name"));
        require(
            answered.eq(std::mem::take(&mut awaited)),
            "The number of function response parts must equal that of the calls.",
        )?;
        let calls = Vec::from_iter(parts.iter().filter(|part| part.get("functionCall").is_some()));
        if let Some(first) = calls.first() {
            let signature = first["thoughtSignature"].as_str().unwrap_or_default();
            let is_known = signature.starts_with("thought-")
                || signature == "skip_thought_signature_validator";
            require(
                is_known,
                "Function call is missing a thought_signature in functionCall parts.",
            )?;
        }
        awaited.extend(calls.iter().map(|call| &call["functionCall"]["name"]));
        require(awaited.iter().all(|name| is_name(name)), "Invalid function name.")?;
    }

    let (say, signature) = (state.next(), format!("thought-{}", state.steps));
    let mut parts = vec![json!({"text": "Hm.", "thought": true})];
    parts.extend(
        say.calls.iter().map(|(name, args)| json!({"functionCall": {"name": name, "args": args}})),
    );
    if say.calls.is_empty() {
        parts.extend([
            json!({"text": say.text}),
            json!({"text": "", "thoughtSignature": signature}),
        ]);
    } else {
        parts[1]["thoughtSignature"] = signature.into();
    }
    Ok(candidate(&parts, "STOP"))
}

pub(crate) fn candidate(parts: &[Value], finish_reason: &str) -> Reply {
    let chunks = parts
        .iter()
        .map(|part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]}));
    let usage = json!({"promptTokenCount": 11, "candidatesTokenCount": 7});
    events(
        chunks.chain([
            json!({"candidates": [{"finishReason": finish_reason}], "usageMetadata": usage}),
        ]),
    )
}
