use std::collections::HashSet;

use serde_json::{Value, json};

use super::{State, check_schema, digest, events, is_name, list, require};
use crate::support::*;

const LEAST_CACHED_TOKENS: usize = 1024;
/// How many blocks before a breakpoint are searched for a cached prefix.
const LOOKBACK: usize = 20;

/// Bills input as the API does: a tenth for what is read from the cache, and a quarter more for what
/// is written to it.
#[derive(Default)]
pub(crate) struct Cache {
    prefixes: HashSet<String>,
    pub(crate) billed: f64,
    pub(crate) uncached: f64,
}

impl Cache {
    fn bill(&mut self, blocks: &[(Value, bool)]) -> Value {
        let (mut key, mut tokens) = (String::new(), 0);
        let prefixes = Vec::from_iter(blocks.iter().map(|(block, _)| {
            key = digest(&format!("{key}{block}"));
            tokens += block.to_string().len() / 4;
            (key.clone(), tokens)
        }));
        let marked = Vec::from_iter(
            (0..blocks.len()).filter(|at| blocks[*at].1 && prefixes[*at].1 >= LEAST_CACHED_TOKENS),
        );
        let searched = marked.iter().flat_map(|at| &prefixes[at.saturating_sub(LOOKBACK)..=*at]);
        let read = searched
            .filter(|(key, _)| self.prefixes.contains(key))
            .map(|it| it.1)
            .max()
            .unwrap_or(0);
        let written = marked.last().map_or(0, |at| prefixes[*at].1) - read;
        self.prefixes.extend(marked.iter().map(|at| prefixes[*at].0.clone()));
        let rest = tokens - read - written;
        self.billed += rest as f64 + 1.25 * written as f64 + 0.1 * read as f64;
        self.uncached += tokens as f64;
        json!({"input_tokens": rest, "cache_read_input_tokens": read, "cache_creation_input_tokens": written})
    }
}

/// A block without its breakpoint, and whether it had one.
fn unmarked(block: &Value) -> (Value, bool) {
    let mut block = block.clone();
    let was_marked = block.as_object_mut().unwrap().shift_remove("cache_control").is_some();
    (block, was_marked)
}

fn signature(prefix: &[(Value, bool)]) -> String {
    digest(&Value::from_iter(prefix.iter().map(|(block, _)| block.clone())))
}

pub(super) fn reply(
    Request { path, headers, body }: &Request,
    state: &mut State,
) -> Result<Reply, String> {
    require(
        path == "/v1/messages" && headers.contains_key("anthropic-version"),
        "anthropic-version: header is required",
    )?;
    require(body["max_tokens"].is_u64(), "max_tokens: Field required")?;
    let thinking = &body["thinking"]["type"];
    require(
        thinking.is_null() || thinking == "adaptive",
        "thinking.type is not supported for this model",
    )?;
    require(body["temperature"].is_null(), "`temperature` is deprecated for this model.")?;
    list(&body["tools"]).iter().try_for_each(|tool| check_schema(&tool["input_schema"]))?;

    let mut blocks =
        Vec::from_iter(list(&body["tools"]).iter().chain(list(&body["system"])).map(unmarked));
    let (mut ids, mut awaited) = (HashSet::new(), Vec::new());
    let messages = list(&body["messages"]);
    for message in messages {
        let content = list(&message["content"]);
        require(!content.is_empty(), "all messages must have non-empty content")?;
        let answered = content.iter().map_while(|block| block.get("tool_use_id"));
        require(
            answered.eq(std::mem::take(&mut awaited)),
            "`tool_use` ids were found without `tool_result` blocks immediately after",
        )?;
        for block in content {
            match block["type"].as_str().unwrap() {
                "text" => require(
                    !block["text"].as_str().unwrap().trim().is_empty(),
                    "text content blocks must contain non-whitespace text",
                )?,
                "thinking" => require(
                    block["signature"] == signature(&blocks)
                        && block.get("cache_control").is_none(),
                    "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
                )?,
                "tool_use" => {
                    require(
                        is_name(&block["id"]) && block["input"].is_object(),
                        "tool_use: String should match pattern",
                    )?;
                    require(ids.insert(&block["id"]), "`tool_use` ids must be unique")?;
                    awaited.push(&block["id"]);
                }
                _ => {}
            }
            blocks.push(unmarked(block));
        }
    }
    require(
        messages.last().unwrap()["role"] == "user",
        "This model does not support assistant message prefill.",
    )?;
    require(
        blocks.iter().filter(|it| it.1).count() <= 4,
        "A maximum of 4 blocks with cache_control may be provided.",
    )?;

    let (say, usage) = (state.next(), state.cache.bill(&blocks));
    let mut content = vec![(
        json!({"type": "thinking", "thinking": "", "signature": ""}),
        vec![
            json!({"type": "thinking_delta", "thinking": format!("thought-{}", state.steps)}),
            json!({"type": "signature_delta", "signature": signature(&blocks)}),
        ],
    )];
    // The real API also writes blocks that it would not take back.
    let text = if say.text.is_empty() { "\n\n" } else { say.text };
    content.push(text_block(text));
    for (place, (name, input)) in say.calls.iter().enumerate() {
        let block = json!({"type": "tool_use", "id": format!("toolu_{}_{place}", state.steps), "name": name, "input": {}});
        content.push((
            block,
            vec![json!({"type": "input_json_delta", "partial_json": input.to_string()})],
        ));
    }
    Ok(message(&usage, &content, if say.calls.is_empty() { "end_turn" } else { "tool_use" }))
}

pub(crate) fn text_block(text: &str) -> (Value, Vec<Value>) {
    (json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": text})])
}

/// The stream of a message with these blocks, each with its deltas.
pub(crate) fn message(usage: &Value, content: &[(Value, Vec<Value>)], stop_reason: &str) -> Reply {
    let mut all = vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "ping"}),
    ];
    for (index, (block, deltas)) in content.iter().enumerate() {
        all.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        all.extend(
            deltas.iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        all.push(json!({"type": "content_block_stop", "index": index}));
    }
    all.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 7}}));
    all.push(json!({"type": "message_stop"}));
    events(all)
}
