use serde_json::{Value, json};

use super::{State, check_schema, events, is_name, list, require};
use crate::support::*;

pub(super) fn reply(Request { body, .. }: &Request, state: &mut State) -> Result<Reply, String> {
    require(
        body["store"] == false && body["prompt_cache_key"].is_string(),
        "This endpoint stores nothing, and caches by key.",
    )?;
    require(body.get("prompt_cache_options").is_none(), "Caching has been turned off.")?;
    for tool in list(&body["tools"]) {
        require(tool["type"] == "function", "A hosted tool was asked for.")?;
        require(
            tool["strict"] == false,
            "Invalid schema: 'required' must list every key in properties.",
        )?;
        check_schema(&tool["parameters"])?;
    }
    let input = list(&body["input"]);
    let mut last_reasoning = None;
    for item in input {
        let step = item["id"].as_str().and_then(|id| id.split('_').nth(1));
        match item["type"].as_str() {
            Some("reasoning") => {
                require(
                    item["encrypted_content"] == format!("thought-{}", step.unwrap()),
                    "The encrypted content could not be verified.",
                )?;
                last_reasoning = step;
            }
            Some("function_call") => {
                let is_answer = |it: &Value| {
                    it["type"] == "function_call_output" && it["call_id"] == item["call_id"]
                };
                require(input.iter().any(is_answer), "No tool output found for function call.")?;
                require(
                    is_name(&item["name"]) && item["call_id"].as_str().unwrap().len() <= 64,
                    "string does not match pattern",
                )?;
            }
            Some("message") if step.is_some() => {
                require(item["phase"].is_string(), "A message has lost its phase.")?
            }
            _ => {}
        }
        require(
            step.is_none() || step == last_reasoning,
            "Item was provided without its required 'reasoning' item.",
        )?;
    }

    let (say, step) = (state.next(), state.steps);
    let mut reasoning = json!({"type": "reasoning", "id": format!("rs_{step}"), "summary": []});
    if list(&body["include"]).contains(&json!("reasoning.encrypted_content")) {
        reasoning["encrypted_content"] = format!("thought-{step}").into();
    }
    let mut output = vec![reasoning];
    output.extend((!say.text.is_empty()).then(|| message(&format!("msg_{step}"), say.text)));
    for (place, (name, arguments)) in say.calls.iter().enumerate() {
        let (id, call_id) = (format!("fc_{step}_{place}"), format!("call_{step}_{place}"));
        output.push(json!({"type": "function_call", "id": id, "call_id": call_id, "name": name, "arguments": arguments.to_string()}));
    }
    Ok(response(&output, None))
}

pub(crate) fn message(id: &str, text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text}]);
    json!({"type": "message", "id": id, "role": "assistant", "phase": "final_answer", "content": content})
}

/// The stream of a response with this output. With a reason, it is incomplete.
pub(crate) fn response(output: &[Value], reason: Option<&str>) -> Reply {
    let mut all = vec![json!({"type": "response.created", "response": {"status": "in_progress"}})];
    for item in output {
        all.push(json!({"type": "response.output_item.added", "item": {"type": item["type"]}}));
        let text = item["content"][0]["text"].as_str();
        all.extend(text.map(|text| json!({"type": "response.output_text.delta", "delta": text})));
        all.push(json!({"type": "response.output_item.done", "item": item}));
    }
    let status = if reason.is_some() { "incomplete" } else { "completed" };
    let details = reason.map(|reason| json!({"reason": reason}));
    let usage = json!({"input_tokens": 11, "output_tokens": 7});
    let whole = json!({"status": status, "error": null, "incomplete_details": details, "output": output, "usage": usage});
    all.push(json!({"type": format!("response.{status}"), "response": whole}));
    events(all)
}
