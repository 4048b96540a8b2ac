//! An agent's own tool calls, under the names and with the arguments of Outrigger's tools. So
//! viewers show them, and call rules name them, alike for every agent.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    ContentBlock, Diff, Meta, ToolCall as AcpCall, ToolCallContent, ToolCallStatus, ToolKind,
};
use outrigger_wire::limits::{self, clipped};
use outrigger_wire::v1::{ToolCall, ToolDefinition, ToolOutcome};
use serde_json::{Map, Value, json};

pub const SHELL: &str = "shell";
pub(crate) const PLAN: &str = "plan";
/// Every name that a call of an agent's own can have.
pub const TOOL_NAMES: [&str; 10] = [
    SHELL,
    "read_file",
    "search",
    "write_file",
    "edit_file",
    "move_file",
    "delete_file",
    "web_request",
    PLAN,
    "other",
];
/// The name under which an agent is given the session's other tools.
pub(crate) const SERVER_NAME: &str = "outrigger";
/// What agents put between that name and a tool's.
const SEPARATORS: [char; 4] = ['_', '.', ':', ' '];
/// The arguments of a call must fit into a step, together with its text.
const ARGUMENT_BYTES: usize = limits::ITEM_BYTES / 2;
/// How many unchanged lines an edit shows on each side.
const CONTEXT_LINES: usize = 3;

/// What an agent has said of one call so far.
pub(crate) struct ReportedCall {
    pub(crate) reported: AcpCall,
    /// The end of a command's output, which some agents stream in `_meta`.
    output: String,
}

/// How a call ended, and what it gave.
pub(crate) type Outcome = (ToolOutcome, String);

pub(crate) fn new_call(name: &str, arguments: &Value) -> ToolCall {
    let call_id = format!("call_{}", uuid::Uuid::new_v4().simple());
    ToolCall { call_id, name: name.into(), arguments_json: arguments.to_string() }
}

impl ReportedCall {
    pub(crate) fn new(reported: AcpCall) -> Self {
        Self { reported, output: String::new() }
    }

    /// Returns the newest line of output, if `meta` has any.
    pub(crate) fn add_output(&mut self, meta: Option<&Meta>) -> Option<String> {
        let chunk = |name| meta?.get(name)?.get("data")?.as_str();
        let chunk = chunk("terminal_output").or_else(|| chunk("terminal_output_delta"))?;
        self.output += chunk;
        if self.output.len() > 2 * limits::ITEM_BYTES {
            let start = self.output.ceil_char_boundary(self.output.len() - limits::ITEM_BYTES);
            self.output.drain(..start);
        }
        Some(clipped(chunk.lines().next_back()?, limits::PROGRESS_BYTES).into())
    }

    pub(crate) fn output_bytes(&self) -> usize {
        self.output.len()
    }

    /// Whether it is the agent's view of a call of one of `tools`, which is reported by itself.
    pub(crate) fn is_one_of(&self, tools: &[ToolDefinition]) -> bool {
        let AcpCall { name, title, tool_call_id, raw_input, .. } = &self.reported;
        let names_a_tool = |text: &str| {
            let text = text.strip_prefix("mcp").unwrap_or(text).trim_start_matches(SEPARATORS);
            let rest =
                text.strip_prefix(SERVER_NAME).map(|rest| rest.trim_start_matches(SEPARATORS));
            rest.is_some_and(|rest| tools.iter().any(|tool| rest.starts_with(&tool.name)))
        };
        let is_command = self.reported.kind == ToolKind::Execute
            && raw_input.as_ref().is_none_or(|input| input.get("command").is_some());
        let texts = name.as_deref().into_iter().chain([title, &*tool_call_id.0]);
        !is_command && { texts }.any(names_a_tool)
    }

    /// Paths below `folder` become relative, since the agent adds that where the model wrote none.
    pub(crate) fn to_call(&self, folder: &Path) -> ToolCall {
        let AcpCall { kind, title, raw_input, locations, content, .. } = &self.reported;
        let mut arguments = match raw_input {
            Some(Value::Object(members)) => members.clone(),
            Some(Value::Null) | None => Map::new(),
            Some(other) => Map::from_iter([("input".into(), other.clone())]),
        };
        arguments
            .retain(|name, value| name != "cwd" || value.as_str().map(Path::new) != Some(folder));
        for (name, value) in &mut arguments {
            if let Some(text) = value.as_str().filter(|_| name != "command") {
                *value = relative(text.as_ref(), folder).into();
            }
        }
        let diffs = content.iter().filter_map(|content| match content {
            ToolCallContent::Diff(diff) => Some(change(diff, folder)),
            _ => None,
        });
        let mut diffs = Vec::from_iter(diffs);
        let name = match kind {
            ToolKind::Execute => SHELL,
            _ if !diffs.is_empty() && *kind != ToolKind::Delete => {
                arguments = diffs.remove(0);
                arguments.extend((!diffs.is_empty()).then(|| ("more".into(), json!(diffs))));
                if arguments.contains_key("content") { "write_file" } else { "edit_file" }
            }
            ToolKind::Edit => "edit_file",
            ToolKind::Read => "read_file",
            ToolKind::Search => "search",
            ToolKind::Move => "move_file",
            ToolKind::Delete => "delete_file",
            ToolKind::Fetch => "web_request",
            _ => "other",
        };
        let first = match (name, locations.first()) {
            (SHELL, _) => {
                Some(("command", arguments.shift_remove("command").unwrap_or(json!(title))))
            }
            ("other", _) => Some(("title", json!(title))),
            _ if !arguments.is_empty() => None,
            ("read_file" | "edit_file" | "delete_file", Some(place)) => {
                Some(("path", relative(&place.path, folder).into()))
            }
            _ => Some(("title", json!(title))),
        };
        let first = first.filter(|(name, _)| !arguments.contains_key(*name));
        let first = first.map(|(name, value)| (name.to_owned(), value));
        let mut arguments = Value::from_iter(first.into_iter().chain(arguments));
        // A person must see the whole of a command. One that is too large fails its turn.
        let mut room = ARGUMENT_BYTES;
        while name != SHELL && room > 0 && arguments.to_string().len() > ARGUMENT_BYTES {
            room /= 4;
            shorten(&mut arguments, room);
        }
        new_call(name, &arguments)
    }

    /// Returns `None` while the call has not ended.
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        let outcome = match self.reported.status {
            ToolCallStatus::Completed => ToolOutcome::Succeeded,
            ToolCallStatus::Failed => ToolOutcome::Failed,
            _ => return None,
        };
        let texts = self.reported.content.iter().filter_map(|content| match content {
            ToolCallContent::Content(content) => text_of(&content.content),
            _ => None,
        });
        let texts = Vec::from_iter(texts).join("\n");
        let text = match &self.reported.raw_output {
            _ if !self.output.is_empty() => self.output.clone(),
            Some(Value::String(text)) => text.clone(),
            Some(other) if texts.is_empty() && !other.is_null() => other.to_string(),
            _ => texts,
        };
        Some((outcome, shortened(&text, limits::ITEM_BYTES)))
    }
}

pub(crate) fn text_of(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(text) => Some(&text.text),
        ContentBlock::ResourceLink(link) => Some(&link.uri),
        _ => None,
    }
}

/// Returns the text unchanged unless it is a path at or below `folder`.
fn relative(path: &Path, folder: &Path) -> String {
    match path.strip_prefix(folder) {
        Ok(rest) if rest.as_os_str().is_empty() => ".".into(),
        Ok(rest) => rest.to_string_lossy().into(),
        Err(_) => path.to_string_lossy().into(),
    }
}

/// Agents may give the whole file before and after, so the lines that both share are left out.
fn change(diff: &Diff, folder: &Path) -> Map<String, Value> {
    let mut members = Map::from_iter([("path".into(), relative(&diff.path, folder).into())]);
    let Some(old) = diff.old_text.as_deref().filter(|old| !old.is_empty()) else {
        members.insert("content".into(), diff.new_text.clone().into());
        return members;
    };
    let old = Vec::from_iter(old.split_inclusive('\n'));
    let new = Vec::from_iter(diff.new_text.split_inclusive('\n'));
    let before = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let ends = old[before..].iter().rev().zip(new[before..].iter().rev());
    let after = ends.take_while(|(old, new)| old == new).count();
    for (name, lines) in [("old_text", old), ("new_text", new)] {
        let shown =
            before.saturating_sub(CONTEXT_LINES)..lines.len() - after.saturating_sub(CONTEXT_LINES);
        members.insert(name.into(), lines[shown].concat().into());
    }
    members
}

pub(crate) fn shortened(text: &str, bytes: usize) -> String {
    let kept = clipped(text, bytes);
    match text.len() - kept.len() {
        0 => kept.into(),
        rest => format!("{kept}\n[{rest} more bytes are not shown]"),
    }
}

fn shorten(value: &mut Value, bytes: usize) {
    match value {
        Value::String(text) => *text = shortened(text, bytes),
        Value::Array(items) => items.iter_mut().for_each(|item| shorten(item, bytes)),
        Value::Object(members) => members.values_mut().for_each(|member| shorten(member, bytes)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reported(mut members: Value) -> ReportedCall {
        members["toolCallId"] = "1".into();
        ReportedCall::new(serde_json::from_value(members).unwrap())
    }

    #[test]
    fn a_call_gets_the_name_and_arguments_of_our_own_tool() {
        let long = |middle: &str| format!("1\n2\n3\n4\n{middle}\n5\n6\n7\n8\n");
        let edit =
            json!({"type": "diff", "path": "/p/a", "oldText": long("x"), "newText": long("y")});
        let new = json!({"type": "diff", "path": "/p-2/b", "newText": "b"});
        for (given, expected) in [
            (json!({"kind": "execute", "title": "ls /p"}), r#"shell {"command":"ls /p"}"#),
            (
                json!({"kind": "execute", "title": "Run", "rawInput": {"cwd": "/p", "command": "/p/run"}}),
                r#"shell {"command":"/p/run"}"#,
            ),
            (
                json!({"kind": "execute", "title": "Run", "rawInput": {"cwd": "/p/src", "command": "ls"}}),
                r#"shell {"command":"ls","cwd":"src"}"#,
            ),
            (
                json!({"kind": "read", "title": "a", "locations": [{"path": "/p/a"}]}),
                r#"read_file {"path":"a"}"#,
            ),
            (
                json!({"kind": "edit", "title": "a", "content": [edit, new]}),
                r#"edit_file {"path":"a","old_text":"2\n3\n4\nx\n5\n6\n7\n","new_text":"2\n3\n4\ny\n5\n6\n7\n","more":[{"path":"/p-2/b","content":"b"}]}"#,
            ),
            (
                json!({"kind": "think", "title": "Plan", "rawInput": {"a": 1}}),
                r#"other {"title":"Plan","a":1}"#,
            ),
        ] {
            let call = reported(given).to_call("/p".as_ref());
            assert_eq!(format!("{} {}", call.name, call.arguments_json), expected);
        }
    }

    #[test]
    fn a_large_file_is_shortened_and_a_command_never_is() {
        let text = "x".repeat(2 << 20);
        let diff = json!({"type": "diff", "path": "a", "newText": text});
        let write = reported(json!({"kind": "edit", "title": "", "content": [diff]}))
            .to_call("/p".as_ref());
        assert!(
            write.arguments_json.len() < ARGUMENT_BYTES
                && write.arguments_json.contains("not shown")
        );
        let shell = reported(json!({"kind": "execute", "title": text})).to_call("/p".as_ref());
        assert!(shell.arguments_json.contains(&text));
    }

    #[test]
    fn a_command_cannot_hide_behind_the_name_of_a_sessions_tool() {
        let tools = [ToolDefinition { name: "greet".into(), ..Default::default() }];
        for title in ["mcp__outrigger__greet", "mcp.outrigger.greet", "outrigger: greet"] {
            assert!(reported(json!({"title": title})).is_one_of(&tools));
            assert!(!reported(json!({"title": title, "kind": "execute"})).is_one_of(&tools));
        }
        assert!(!reported(json!({"title": "outrigger_other"})).is_one_of(&tools));
    }
}
