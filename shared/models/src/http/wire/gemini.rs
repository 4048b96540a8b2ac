//! Google's Gemini API.

use outrigger_manifest::Effort;
use outrigger_wire::v1::{ToolCall, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Decoder, NO_SIGNATURE, Request, declaration, parse, present_members, rejected, thinking_budget,
    with_extra, without_nulls,
};
use crate::http::answer::{Answer, Finish};
use crate::http::failure::Failure;
use crate::http::message::{AssistantMessage, CallResult, Image, Message, Part, UserMessage};

const SIGNATURE: &str = "thoughtSignature";

fn user_parts(UserMessage { text, images }: &UserMessage) -> Vec<Value> {
    let image =
        |image: &Image| json!({"inlineData": {"mimeType": image.media_type, "data": image.base64}});
    [json!({"text": text})].into_iter().chain(images.iter().map(image)).collect()
}

pub(super) fn encode(request: &Request<'_>) -> Value {
    let sampling = &request.model.sampling;
    let mut contents = Vec::new();
    let mut push =
        |role: &str, parts: Vec<Value>| contents.push(json!({"role": role, "parts": parts}));
    // The ids that the API gave the last step's calls. Older models give none.
    let mut ids = Vec::new();
    for message in request.messages {
        match message {
            Message::User(user) => push("user", user_parts(user)),
            Message::Assistant(step) => {
                ids = step.calls().map(|call| json!(call.extra.get("id"))).collect();
                push("model", parts(step));
            }
            Message::Results(results) => {
                push("user", results.iter().zip(&ids).map(response).collect());
                if let Some(images) = UserMessage::showing(results) {
                    push("user", user_parts(&images));
                }
            }
        }
    }
    let thinking = request.effort().map(|effort| match effort {
        Effort::None => json!({"thinkingBudget": 0}),
        _ if request.dialect.needs_thinking_budget => {
            json!({"includeThoughts": true, "thinkingBudget": thinking_budget(effort)})
        }
        _ => json!({"includeThoughts": true, "thinkingLevel": effort}),
    });
    let config = without_nulls([
        ("temperature", json!(sampling.temperature)),
        ("topP", json!(sampling.top_p)),
        ("topK", json!(sampling.top_k)),
        ("frequencyPenalty", json!(sampling.frequency_penalty)),
        ("presencePenalty", json!(sampling.presence_penalty)),
        ("maxOutputTokens", json!(sampling.max_output_tokens)),
        ("thinkingConfig", json!(thinking)),
    ]);
    // `parameters` takes only a subset of OpenAPI's schemas.
    let functions = request.tools(|tool| declaration(tool, "parametersJsonSchema"));
    without_nulls([
        (
            "systemInstruction",
            json!(request.instructions().map(|text| json!({"parts": [{"text": text}]}))),
        ),
        (
            "tools",
            json!((!functions.is_null()).then(|| json!([{"functionDeclarations": functions}]))),
        ),
        ("contents", contents.into()),
        ("generationConfig", config),
    ])
}

/// The first call of a step must have a signature.
fn parts(step: &AssistantMessage) -> Vec<Value> {
    let mut placeholder = Some(json!(NO_SIGNATURE));
    let part = |part: &Part| match part {
        Part::Opaque(thought) => thought.clone(),
        Part::Text { text, extra } => with_extra(json!({"text": text}), extra),
        Part::Call(call) => {
            let function = [
                ("id", json!(call.extra.get("id"))),
                ("name", json!(call.name)),
                ("args", json!(call.arguments)),
            ];
            let signature = call.extra.get(SIGNATURE).cloned().or(placeholder.take());
            without_nulls([
                ("functionCall", without_nulls(function)),
                (SIGNATURE, json!(signature)),
            ])
        }
    };
    step.parts.iter().map(part).collect()
}

fn response((result, id): (&CallResult, &Value)) -> Value {
    let response = json!({if result.is_error { "error" } else { "output" }: result.text});
    json!({"functionResponse": without_nulls([("id", id.clone()), ("name", json!(result.name)), ("response", response)])})
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Chunk {
    candidates: Vec<Candidate>,
    prompt_feedback: Value,
    usage_metadata: Value,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    content: Content,
    finish_reason: Option<String>,
    finish_message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    parts: Vec<ResponsePart>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResponsePart {
    text: String,
    thought: bool,
    thought_signature: Option<String>,
    function_call: Option<FunctionCall>,
}

#[derive(Deserialize)]
struct FunctionCall {
    id: Option<String>,
    name: String,
    args: Option<Value>,
}

pub(super) struct GeminiDecoder;

impl Decoder for GeminiDecoder {
    fn decode(&mut self, data: &str, answer: &mut Answer) -> Result<(), Failure> {
        let chunk: Chunk = parse(data)?;
        if let Some(error) = chunk.error {
            return Err(rejected(&error));
        }
        let count = |member: &str| chunk.usage_metadata[member].as_u64();
        if count("promptTokenCount").is_some() {
            let output = [count("candidatesTokenCount"), count("thoughtsTokenCount")];
            answer.usage = Usage {
                input_tokens: count("promptTokenCount"),
                output_tokens: output.into_iter().flatten().reduce(u64::saturating_add),
                cache_read_tokens: count("cachedContentTokenCount"),
                reasoning_tokens: count("thoughtsTokenCount"),
                ..Default::default()
            };
        }
        if let Some(reason) = chunk.prompt_feedback["blockReason"].as_str() {
            return Err(Failure::Filtered(format!("block reason: {reason}")));
        }
        let Some(candidate) = chunk.candidates.into_iter().next() else { return Ok(()) };
        for part in candidate.content.parts {
            decode_part(part, answer);
        }
        let Some(reason) = candidate.finish_reason else { return Ok(()) };
        let cause =
            format!("finish reason: {reason} {}", candidate.finish_message.unwrap_or_default());
        answer.finish(match reason.as_str() {
            "STOP" => Finish::Complete,
            "MAX_TOKENS" => Finish::OutputLimit,
            "SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" | "LANGUAGE"
            | "IMAGE_SAFETY" => Finish::Failed(Failure::Filtered(cause)),
            _ => Finish::Failed(Failure::Aborted(cause)),
        });
        Ok(())
    }
}

/// A signature must be replayed on the same part that it came with.
fn decode_part(part: ResponsePart, answer: &mut Answer) {
    let ResponsePart { text, thought, thought_signature, function_call } = part;
    let signature = (SIGNATURE, json!(thought_signature));
    if let Some(FunctionCall { id, name, args }) = function_call {
        let extra = present_members([("id", json!(id)), signature]);
        let arguments_json = args.map_or("{}".into(), |args| args.to_string());
        answer.push_call(ToolCall { call_id: id.unwrap_or_default(), name, arguments_json }, extra);
    } else if thought {
        answer.push_reasoning(&text);
        if thought_signature.is_some() {
            answer.push_opaque(without_nulls([
                ("text", json!(text)),
                ("thought", json!(true)),
                signature,
            ]));
        }
    } else if thought_signature.is_some() {
        answer.begin_text();
        answer.push_text(&text);
        answer.sign_text(present_members([signature]));
    } else {
        answer.push_text(&text);
    }
}
