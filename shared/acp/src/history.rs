//! What an agent has not seen of the caller's history: new input, and turns that it has missed.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{HistoryItem, Role};
use serde_json::{Value, json};

use crate::call::shortened;

/// A recap has the newest items that fit into this size.
const RECAP_BYTES: usize = 256 << 10;
const MESSAGE_BYTES: usize = 32 << 10;
const CALL_BYTES: usize = 2 << 10;

pub(crate) struct History {
    /// The id of the last input that the agent's saved conversation has, until it has been met.
    sought: Option<String>,
    /// The newest items as text, each with its number.
    lines: VecDeque<(u64, String)>,
    line_bytes: usize,
    /// How many items have been added to `lines`.
    count: u64,
    /// The agent has the items with a lower number.
    known: u64,
    /// Answers and results come from the agent's own conversation, up to the next input.
    is_own_turn: bool,
    /// The input that nothing has answered.
    inputs: Vec<HistoryItem>,
}

impl History {
    pub(crate) fn new(last_input_id: Option<String>) -> Self {
        Self {
            sought: last_input_id,
            lines: VecDeque::new(),
            line_bytes: 0,
            count: 0,
            known: 0,
            is_own_turn: false,
            inputs: Vec::new(),
        }
    }

    /// Whether the agent's saved conversation is of another history than this.
    pub(crate) fn has_diverged(&self) -> bool {
        self.sought.is_some()
    }

    /// The agent starts a new conversation, and so knows nothing.
    pub(crate) fn forget(&mut self) {
        self.sought = None;
        self.known = 0;
        self.is_own_turn = false;
    }

    /// `is_live` says that the agent is in the middle of a turn, to which the item belongs.
    pub(crate) fn add(&mut self, item: HistoryItem, is_live: bool) {
        match item.role() {
            Role::User if self.sought.take_if(|id| *id == item.id).is_some() => {
                self.inputs.push(item);
                self.record_inputs();
                self.known = self.count;
                self.is_own_turn = true;
            }
            Role::User => {
                self.inputs.push(item);
                self.is_own_turn &= is_live;
            }
            Role::Assistant | Role::Tool if is_live => {}
            Role::Assistant | Role::Tool => {
                self.record_inputs();
                self.record(&item);
                if self.is_own_turn {
                    self.known = self.count;
                }
            }
            Role::Notice | Role::Unspecified => {}
        }
    }

    fn record_inputs(&mut self) {
        for input in std::mem::take(&mut self.inputs) {
            self.record(&input);
        }
    }

    fn record(&mut self, item: &HistoryItem) {
        let speaker = if item.role() == Role::User { "user" } else { "assistant" };
        let said = Some(item.text()).filter(|text| !text.is_empty() && item.role() != Role::Tool);
        let said = said.map(|text| format!("[{speaker}] {}\n", shortened(&text, MESSAGE_BYTES)));
        let calls = item.tool_calls().map(|call| {
            format!("[call of {}] {}\n", call.name, shortened(&call.arguments_json, CALL_BYTES))
        });
        let results = item.tool_results().map(|result| {
            format!("[result of {}] {}\n", result.name, shortened(&result.text(), CALL_BYTES))
        });
        let line: String = said.into_iter().chain(calls).chain(results).collect();
        self.line_bytes += line.len();
        self.lines.push_back((self.count, line));
        self.count += 1;
        while self.line_bytes > RECAP_BYTES
            && let Some((_, oldest)) = self.lines.pop_front()
        {
            self.line_bytes -= oldest.len();
        }
    }

    pub(crate) fn last_input(&self) -> Option<&HistoryItem> {
        self.inputs.last()
    }

    /// Takes the last input alone, as a command is sent.
    pub(crate) fn take_command(&mut self) -> Option<HistoryItem> {
        let command = self.inputs.pop()?;
        self.record_inputs();
        self.is_own_turn = self.known == self.count;
        Some(command)
    }

    /// Returns the content of the next prompt: a recap of what the agent has missed, then the input.
    pub(crate) fn take_prompt(&mut self) -> Vec<Value> {
        let text = |text: &str| json!({"type": "text", "text": text});
        let missed = self.lines.iter().filter(|(number, _)| *number >= self.known);
        let missed: String = missed.map(|(_, line)| line.as_str()).collect();
        let is_cut = self.lines.front().is_some_and(|(oldest, _)| *oldest > self.known);
        let cut = if is_cut { "[Earlier messages are left out.]\n" } else { "" };
        let recap = format!(
            "This conversation has gone on without you. Here is its record; the calls in it have been \
             made already.\n<record>\n{cut}{missed}</record>\nThe user's new message follows.\n\n"
        );
        let mut blocks = Vec::from_iter((!missed.is_empty()).then(|| text(&recap)));
        for part in self.inputs.drain(..).flat_map(|input| input.parts) {
            blocks.extend(match part.kind {
                Some(Part::Text(said)) => Some(text(&said)),
                Some(Part::Media(media)) if media.media_type.starts_with("image/") => {
                    let data = BASE64_STANDARD.encode(media.data);
                    Some(json!({"type": "image", "mimeType": media.media_type, "data": data}))
                }
                _ => Some(text("[The user attached something that cannot be passed on.]")),
            });
        }
        self.lines.clear();
        self.line_bytes = 0;
        self.known = self.count;
        self.is_own_turn = true;
        blocks
    }
}

#[cfg(test)]
mod tests {
    use outrigger_wire::v1::ContentPart;

    use super::*;

    /// Each word is an item and its id. The user's start with `u`.
    fn prompt_after(saved: Option<&str>, words: &str) -> (String, bool) {
        let mut history = History::new(saved.map(Into::into));
        for word in words.split(' ') {
            let role = if word.starts_with('u') { Role::User } else { Role::Assistant };
            let parts = vec![ContentPart::text(word)];
            history.add(
                HistoryItem { id: word.into(), role: role.into(), parts, ..Default::default() },
                false,
            );
        }
        let has_diverged = history.has_diverged();
        let prompt = json!(history.take_prompt()).to_string();
        (
            Vec::from_iter(words.split(' ').filter(|word| prompt.contains(word))).join(" "),
            has_diverged,
        )
    }

    #[test]
    fn the_agent_is_told_exactly_what_it_has_not_seen() {
        let words = "u1 a1 a2 u2 a3 u3";
        assert_eq!(prompt_after(None, words), (words.into(), false));
        assert_eq!(prompt_after(Some("u1"), words), ("u2 a3 u3".into(), false));
        assert_eq!(prompt_after(Some("u2"), words), ("u3".into(), false));
        assert_eq!(prompt_after(Some("u9"), words), (words.into(), true));
    }

    #[test]
    fn a_long_history_is_cut_at_its_start_and_says_so() {
        let mut history = History::new(None);
        for number in 0..1000 {
            let parts = vec![ContentPart::text(format!("<{number}>{}", "x".repeat(1000)))];
            history.add(
                HistoryItem { role: Role::Assistant.into(), parts, ..Default::default() },
                false,
            );
        }
        let prompt = json!(history.take_prompt()).to_string();
        assert!(prompt.contains("left out") && prompt.contains("<999>") && !prompt.contains("<0>"));
        assert!(prompt.len() < 2 * RECAP_BYTES);
    }
}
