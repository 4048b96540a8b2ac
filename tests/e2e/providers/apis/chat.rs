use serde_json::{Value, json};

use super::{Rules, State, check_schema, is_name, list, require};
use crate::support::*;

pub(super) fn reply(
    Request { path, body, .. }: &Request,
    state: &mut State,
    rules: Rules,
) -> Result<Reply, String> {
    require(path == "/v1/chat/completions", "Not Found")?;
    let tools = list(&body["tools"]);
    require(tools.len() <= 128, "Invalid 'tools': array too long.")?;
    tools.iter().try_for_each(|tool| check_schema(&tool["function"]["parameters"]))?;
    if rules == Rules::OpenAi {
        require(
            tools.is_empty(),
            "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        )?;
        require(
            body["max_tokens"].is_null(),
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        )?;
    }
    let (mut awaited, mut last_role) = (Vec::new(), "");
    for message in list(&body["messages"]) {
        let (role, calls) = (message["role"].as_str().unwrap(), list(&message["tool_calls"]));
        let answers = awaited.first() == Some(&&message["tool_call_id"]);
        require(
            if role == "tool" { answers } else { awaited.is_empty() },
            "Each call must be followed by its tool message.",
        )?;
        awaited.drain(..usize::from(answers));
        awaited.extend(calls.iter().map(|call| &call["id"]));
        for call in calls {
            let arguments =
                serde_json::from_str::<Value>(call["function"]["arguments"].as_str().unwrap());
            require(
                arguments.is_ok_and(|it| it.is_object()) && is_name(&call["function"]["name"]),
                "A call is malformed.",
            )?;
        }
        match (rules, calls.first()) {
            (Rules::DeepSeek, Some(_)) => require(
                message["reasoning_content"].is_string(),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )?,
            (Rules::OpenRouter, Some(call)) if call["id"].as_str().unwrap().starts_with("own") => {
                let details = list(&message["reasoning_details"]);
                require(
                    details.len() == 1 && details[0]["signature"] == "signed",
                    "Reasoning blocks were not preserved.",
                )?;
            }
            (Rules::GeminiChat, Some(call)) => require(
                call["extra_content"]["google"]["thought_signature"].is_string(),
                "Function call is missing a thought_signature in functionCall parts.",
            )?,
            (Rules::Mistral, _) => {
                require(
                    (last_role, role) != ("tool", "user"),
                    "Unexpected role 'user' after role 'tool'",
                )?;
                require(
                    message.get("reasoning_content").is_none(),
                    "Extra inputs are not permitted",
                )?;
                let is_plain =
                    |id: &str| id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
                require(
                    calls.iter().all(|call| is_plain(call["id"].as_str().unwrap())),
                    "Tool call id was wrong, and must be a-z, A-Z, 0-9, with a length of 9.",
                )?;
            }
            _ => {}
        }
        last_role = role;
    }

    let (say, step) = (state.next(), state.steps);
    let mut deltas = Vec::new();
    for piece in ["thought-".to_owned(), step.to_string()] {
        let details = json!([{"type": "reasoning.text", "index": 0, "text": piece}]);
        deltas.push(match rules {
            Rules::DeepSeek => json!({"content": null, "reasoning_content": piece}),
            Rules::OpenRouter => json!({"reasoning": piece, "reasoning_details": details}),
            Rules::Mistral => json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]}),
            _ => json!({}),
        });
    }
    if rules == Rules::OpenRouter {
        deltas.push(json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "signed"}]}));
    }
    deltas.push(json!({"content": say.text}));
    for (place, (name, arguments)) in say.calls.iter().enumerate() {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        let mut call = json!({"id": format!("own{step:04}{place:02}"), "function": function});
        match rules {
            Rules::Mistral => {}
            Rules::GeminiChat => {
                call["id"] = "".into();
                if place == 0 {
                    call["extra_content"] =
                        json!({"google": {"thought_signature": format!("thought-{step}")}});
                }
            }
            _ => call["index"] = place.into(),
        }
        deltas.push(json!({"tool_calls": [call]}));
    }
    Ok(completion(&deltas, if say.calls.is_empty() { "stop" } else { "tool_calls" }))
}

pub(crate) fn completion(deltas: &[Value], finish_reason: &str) -> Reply {
    let end = [chunk(&json!({}), Some(finish_reason)), "data: [DONE]\n\n".into()];
    Reply::raw(
        200,
        "text/event-stream",
        deltas.iter().map(|it| chunk(it, None)).chain(end).collect(),
    )
}
