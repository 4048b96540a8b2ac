//! Shorthands for making and reading history content.

use crate::v1::content_part::Kind;
use crate::v1::{ContentPart, HistoryItem, ToolCall, ToolOutcome, ToolResult};

impl From<Kind> for ContentPart {
    fn from(kind: Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl ContentPart {
    /// A part that is plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Kind::Text(text.into()).into()
    }

    /// The part's text, if it is plain text.
    pub fn as_text(&self) -> Option<&str> {
        match &self.kind {
            Some(Kind::Text(text)) => Some(text),
            _ => None,
        }
    }
}

impl HistoryItem {
    /// The item's plain text, without reasoning or tool traffic.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(ContentPart::as_text).collect()
    }

    /// The tool calls that the item makes.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match &part.kind {
            Some(Kind::ToolCall(call)) => Some(call),
            _ => None,
        })
    }

    /// The tool results that the item holds.
    pub fn tool_results(&self) -> impl Iterator<Item = &ToolResult> {
        self.parts.iter().filter_map(|part| match &part.kind {
            Some(Kind::ToolResult(result)) => Some(result),
            _ => None,
        })
    }
}

impl ToolCall {
    /// A result for this call that says `text`.
    pub fn result(&self, outcome: ToolOutcome, text: impl Into<String>) -> ToolResult {
        ToolResult {
            call_id: self.call_id.clone(),
            name: self.name.clone(),
            outcome: outcome.into(),
            content: vec![ContentPart::text(text)],
            error: None,
        }
    }
}

impl ToolResult {
    /// The result's text parts, one to a line.
    pub fn text(&self) -> String {
        self.content.iter().filter_map(ContentPart::as_text).collect::<Vec<_>>().join("\n")
    }
}
