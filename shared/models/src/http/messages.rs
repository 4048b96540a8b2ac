//! A prompt in `genai`'s terms.

use base64::prelude::{BASE64_STANDARD, Engine};
use genai::chat::{self, ChatMessage, ChatRequest, MessageContent, Tool, ToolResponse};
use outrigger_wire::v1::content_part::Kind;
use outrigger_wire::v1::{HistoryItem, Media, Role, ToolCall, ToolDefinition, ToolResult};
use serde_json::{Map, Value};

use crate::Prompt;

/// What goes with a tool's images, which most APIs take only from the user.
pub(super) const CAPTION: &str = "The images in the tool results above:";
const IMAGE_TYPES: [&str; 4] = ["image/gif", "image/jpeg", "image/png", "image/webp"];

/// Each step's results together, and every other item alone, with the images to show after it.
/// Only the running turn's are shown: they cost much, and a model that refuses
/// images would otherwise fail for the rest of the session.
pub(super) fn groups(
    prompt: &Prompt,
) -> impl Iterator<Item = (&[HistoryItem], Vec<(&str, String)>)> {
    let turn = prompt.history.last().map(|item| &item.turn_id);
    let groups = prompt.history.chunk_by(|a, b| a.role() == Role::Tool && b.role() == Role::Tool);
    groups.map(move |items| {
        let results =
            items.iter().filter(|it| Some(&it.turn_id) == turn).flat_map(HistoryItem::tool_results);
        (items, results.flat_map(images).collect())
    })
}

/// Those of a result's images that models take, by type and in Base64.
pub fn images(result: &ToolResult) -> impl Iterator<Item = (&str, String)> {
    result.content.iter().filter_map(|part| match &part.kind {
        Some(Kind::Media(Media { media_type, data }))
            if IMAGE_TYPES.contains(&media_type.as_str()) =>
        {
            Some((media_type.as_str(), BASE64_STANDARD.encode(data)))
        }
        _ => None,
    })
}

pub(super) fn request(prompt: &Prompt) -> ChatRequest {
    let mut messages = Vec::new();
    for (items, images) in groups(prompt) {
        messages.extend(items.iter().filter_map(message));
        if !images.is_empty() {
            let images = images
                .into_iter()
                .map(|(kind, data)| chat::ContentPart::from_binary_base64(kind, data, None));
            let parts: Vec<_> =
                [chat::ContentPart::Text(CAPTION.into())].into_iter().chain(images).collect();
            messages.push(ChatMessage::user(parts));
        }
    }
    let mut request = ChatRequest::new(messages);
    request.system = Some(prompt.instructions.clone()).filter(|text| !text.is_empty());
    request.tools = (!prompt.tools.is_empty()).then(|| prompt.tools.iter().map(tool).collect());
    request
}

fn message(item: &HistoryItem) -> Option<ChatMessage> {
    let text = Some(item.text()).filter(|text| !text.is_empty()).map(chat::ContentPart::Text);
    let calls = item.tool_calls().map(call).map(chat::ContentPart::ToolCall);
    let results = item.tool_results().map(|result| {
        let response = ToolResponse::new(&result.call_id, result.text());
        chat::ContentPart::ToolResponse(ToolResponse {
            fn_name: Some(result.name.clone()),
            ..response
        })
    });
    let parts: Vec<_> = text.into_iter().chain(calls).chain(results).collect();
    let thoughts: Vec<_> = serde_json::from_slice(&item.provider_data).unwrap_or_default();
    let content =
        (!parts.is_empty()).then(|| MessageContent::from_parts([thoughts, parts].concat()))?;
    match item.role() {
        Role::User => Some(ChatMessage::user(content)),
        Role::Assistant => Some(ChatMessage::assistant(content)),
        Role::Tool => Some(ChatMessage::tool(content)),
        Role::Notice | Role::Unspecified => None,
    }
}

fn call(call: &ToolCall) -> chat::ToolCall {
    chat::ToolCall {
        call_id: call.call_id.clone(),
        fn_name: call.name.clone(),
        // APIs refuse a history with malformed arguments. The call's result says what was wrong.
        fn_arguments: object(&call.arguments_json),
        thought_signatures: None,
    }
}

fn tool(definition: &ToolDefinition) -> Tool {
    Tool::new(definition.name.as_str())
        .with_description(&definition.description)
        .with_schema(object(&definition.input_schema_json))
}

pub(super) fn object(json: &str) -> Value {
    serde_json::from_str::<Map<_, _>>(json).unwrap_or_default().into()
}
