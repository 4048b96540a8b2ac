//! A prompt in `genai`'s terms.

use genai::chat::{self, ChatMessage, ChatRequest, MessageContent, Tool, ToolResponse};
use outrigger_wire::v1::{HistoryItem, Role, ToolCall, ToolDefinition};
use serde_json::{Map, Value};

use crate::Prompt;

pub(super) fn request(prompt: &Prompt) -> ChatRequest {
    let mut request = ChatRequest::new(prompt.history.iter().filter_map(message).collect());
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
