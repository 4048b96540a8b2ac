//! Tool calls: their status, their arguments, and the change to a file that they ask for.

use std::time::Duration;

use outrigger_wire::v1::{ToolOutcome, ToolResult};
use serde_json::{Map, Value};
pub use similar::ChangeTag;
use similar::TextDiff;

use crate::format::{Badge, Tone, brief, revealed};

/// A diff that takes longer than this is approximated.
const DIFF_TIMEOUT: Duration = Duration::from_millis(50);
const SUMMARY_CHARS: usize = 400;

// The names that our file tools and Copilot's give to these arguments.
const OLD_TEXT: [&str; 2] = ["old_text", "old_str"];
const NEW_TEXT: [&str; 2] = ["new_text", "new_str"];
const FILE_TEXT: [&str; 2] = ["content", "file_text"];
/// The arguments that say what a call is about, the most telling first.
const SUBJECTS: [&str; 8] =
    ["command", "pattern", "query", "url", "path", "file_path", "source", "name"];

pub(crate) const RUNNING: &str = "running";

/// A tool call, together with its result once there is one.
#[derive(Debug, PartialEq)]
pub struct ToolCard<'a> {
    /// Unique in the session, and the same before and after the result arrives.
    pub key: String,
    pub call_id: &'a str,
    pub name: &'a str,
    pub arguments_json: &'a str,
    /// The machine that ran the call or is expected to. It is empty if that is not known.
    pub machine: &'a str,
    pub result: Option<&'a ToolResult>,
}

/// The text that a call asks to put into a file.
#[derive(Debug, PartialEq)]
pub struct Edit {
    pub path: String,
    /// The text that is replaced. It is `None` if the whole file is written.
    pub old_text: Option<String>,
    pub new_text: String,
}

/// An [`Edit`], line by line.
#[derive(Debug, PartialEq)]
pub struct Diff {
    pub path: String,
    /// The lines have no line endings.
    pub lines: Vec<(ChangeTag, String)>,
}

impl ToolCard<'_> {
    /// [`OpenCalls`](crate::open_calls::OpenCalls) knows more of a call that has no result.
    pub fn status(&self) -> Badge {
        match self.result.map(ToolResult::outcome) {
            None => Tone::Plain.badge(RUNNING),
            Some(ToolOutcome::Succeeded) => Tone::Good.badge("done"),
            Some(ToolOutcome::Denied) => Tone::Bad.badge("denied"),
            Some(ToolOutcome::NotApproved) => Tone::Warning.badge("not approved"),
            Some(ToolOutcome::Cancelled) => Tone::Warning.badge("cancelled"),
            Some(ToolOutcome::Failed | ToolOutcome::Unspecified) => Tone::Bad.badge("failed"),
        }
    }

    pub fn subject(&self) -> Option<String> {
        subject(self.arguments_json)
    }

    /// The arguments on one short line: the subject first, and then the others with their names.
    pub fn summary(&self) -> String {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let text = match serde_json::from_str(self.arguments_json) {
            Ok(Value::Object(all)) if all.len() == 1 => all.values().map(plain).collect(),
            Ok(Value::Object(mut all)) => {
                let first = subject_name(&all).and_then(|name| all.shift_remove(name));
                let others = all.iter().map(|(name, value)| format!(" {name}={}", plain(value)));
                first.iter().map(plain).chain(others).collect()
            }
            _ => self.arguments_json.to_owned(),
        };
        brief(&text, SUMMARY_CHARS)
    }

    pub fn edit(&self) -> Option<Edit> {
        let arguments: Value = serde_json::from_str(self.arguments_json).ok()?;
        let text = |names: [&str; 2]| names.iter().find_map(|name| arguments.get(name)?.as_str());
        let old_text = text(OLD_TEXT);
        let new_text = text(if old_text.is_some() { NEW_TEXT } else { FILE_TEXT })?;
        let path = arguments.get("path")?.as_str()?;
        Some(Edit {
            path: path.into(),
            old_text: old_text.map(Into::into),
            new_text: new_text.into(),
        })
    }

    /// A diff may leave arguments out, so an approval must show [`arguments`] instead.
    pub fn diff(&self) -> Option<Diff> {
        let Edit { path, old_text, new_text } = self.edit()?;
        let old: Vec<_> = old_text.as_deref().unwrap_or_default().lines().collect();
        let new: Vec<_> = new_text.lines().collect();
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old, &new);
        let lines = diff.iter_all_changes().map(|line| (line.tag(), line.value().to_owned()));
        Some(Diff { path, lines: lines.collect() })
    }
}

fn subject_name(arguments: &Map<String, Value>) -> Option<&'static str> {
    SUBJECTS.into_iter().find(|name| arguments.get(*name).is_some_and(Value::is_string))
}

/// What a call is about: its command, pattern, URL or file, or else its first text.
pub fn subject(arguments_json: &str) -> Option<String> {
    let arguments: Map<String, Value> = serde_json::from_str(arguments_json).ok()?;
    let named = subject_name(&arguments).and_then(|name| arguments.get(name));
    named.into_iter().chain(arguments.values()).find_map(Value::as_str).map(Into::into)
}

/// One argument of a call. Its name and both forms of its value are revealed.
pub struct Argument {
    pub name: String,
    /// Whether the value is text that the call deletes from a file, or inserts in one.
    pub change: ChangeTag,
    value: Value,
}

impl Argument {
    /// Text as it would be used, and any other value as compact JSON. It is never empty.
    pub fn compact(&self) -> String {
        let text = self.value.as_str().filter(|text| !text.is_empty());
        revealed(&text.map_or_else(|| self.value.to_string(), Into::into))
    }

    /// Text as it would be used, and any other value as indented JSON.
    pub fn indented(&self) -> String {
        revealed(&self.value.as_str().map_or_else(|| format!("{:#}", self.value), Into::into))
    }
}

/// Every argument of a call. If they are not a JSON object, the error is their revealed text.
pub fn arguments(json: &str) -> Result<Vec<Argument>, String> {
    let Ok(Value::Object(members)) = serde_json::from_str(json) else {
        return Err(revealed(json));
    };
    let argument = |(name, value): (String, Value)| {
        let change = match name.as_str() {
            name if OLD_TEXT.contains(&name) => ChangeTag::Delete,
            name if NEW_TEXT.contains(&name) || FILE_TEXT.contains(&name) => ChangeTag::Insert,
            _ => ChangeTag::Equal,
        };
        Argument { name: revealed(&name), change, value }
    };
    Ok(members.into_iter().map(argument).collect())
}

/// Every argument of a call, revealed, on one line.
pub fn arguments_line(json: &str) -> String {
    let parsed = serde_json::from_str::<Value>(json);
    revealed(&parsed.map_or_else(|_| brief(json, usize::MAX), |value| value.to_string()))
}
