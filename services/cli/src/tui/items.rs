//! Items of the history as rows.

use outrigger_viewer::format::{self, ChangeTag, revealed};
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{self, HistoryItem, Role, ToolCall, ToolOutcome, ToolResult};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use serde_json::Value;

use super::markdown;
use super::places::Places;
use super::text::{Page, clip, spread};
use crate::output::brief;

/// How many rows of a long one are shown while details are folded.
const INPUT_ROWS: usize = 12;
const EDIT_ROWS: usize = 12;
const RESULT_ROWS: usize = 3;

pub(super) struct Painter<'a> {
    pub(super) page: Page,
    pub(super) places: &'a Places,
    pub(super) is_unfolded: bool,
}

impl Painter<'_> {
    /// `answers` hold the results of its calls.
    pub(super) fn item(&mut self, item: &HistoryItem, answers: &[HistoryItem]) {
        for part in item.parts.iter().filter_map(|part| part.kind.as_ref()) {
            if matches!(part, Part::Text(text) | Part::Reasoning(text) if text.trim().is_empty()) {
                continue;
            }
            self.page.gap();
            let start = self.page.rows.len();
            match part {
                Part::Text(text) if item.role() == Role::User => {
                    self.page.text("› ".cyan().bold(), text, Style::new().bold());
                    self.fold(start, INPUT_ROWS);
                }
                Part::Text(text) if item.role() == Role::Notice => {
                    self.page.text("! ".yellow().bold(), text, Style::new().yellow());
                }
                Part::Text(text) => markdown::add(&mut self.page, text),
                Part::Reasoning(text) if self.is_unfolded => {
                    self.page.text("∴ ".dim(), text.trim(), Style::new().dim().italic());
                }
                Part::Reasoning(text) => {
                    let last = brief(text.trim().lines().next_back().unwrap_or_default(), 400);
                    self.page.rows.push(clip(format!("∴ {last}").dim().italic(), self.page.width));
                }
                Part::ToolCall(call) => self.call(call, answers),
                Part::ToolResult(result) => {
                    self.call(
                        &ToolCall {
                            call_id: result.call_id.clone(),
                            name: result.name.clone(),
                            ..Default::default()
                        },
                        std::slice::from_ref(item),
                    );
                }
                Part::Media(media) => {
                    self.page.add(
                        "  ",
                        format!("[{}, {} bytes]", media.media_type, media.data.len()).dim(),
                    );
                }
                Part::Reference(large) => {
                    let size = format!("[{}, {} bytes]", large.media_type, large.size_bytes);
                    self.page.text("  ", &format!("{size}\n{}", large.preview), Style::new());
                    self.fold(start, INPUT_ROWS);
                }
                Part::Error(failure) => error(&mut self.page, "✗ ", failure),
            }
        }
        if item.incomplete {
            self.page.add("  ", "(cut short)".dim());
        }
    }

    fn call(&mut self, call: &ToolCall, answers: &[HistoryItem]) {
        let answer = answers.iter().find_map(|item| {
            Some((item, item.tool_results().find(|result| result.call_id == call.call_id)?))
        });
        let (mark, machine) = match answer {
            None => ("● ".yellow(), self.places.of_function(&call.name)),
            Some((item, result)) => (
                if result.outcome() == ToolOutcome::Succeeded {
                    "✓ ".green()
                } else {
                    "✗ ".red()
                },
                self.places.name(&item.machine_id),
            ),
        };
        let edit = format::edit(call);
        let about = edit.as_ref().map_or_else(|| summary(call), |edit| edit.path.clone());
        let title = Line::from(vec![mark, call.name.as_str().bold(), format!(" {about}").into()]);
        let machine = if machine.is_empty() { String::new() } else { format!(" on {machine}") };
        self.page.rows.push(spread([title, machine.dim().into()], "", self.page.width));

        let start = self.page.rows.len();
        match edit {
            Some(edit) => edit.lines.iter().for_each(|(tag, line)| match tag {
                ChangeTag::Equal => self.page.add("    ", line.as_str().dim()),
                ChangeTag::Delete => self.page.add("  - ".red(), line.as_str().red()),
                ChangeTag::Insert => self.page.add("  + ".green(), line.as_str().green()),
            }),
            None if self.is_unfolded => arguments(&mut self.page, call),
            None => {}
        }
        self.fold(start, EDIT_ROWS);
        answer.into_iter().for_each(|(_, result)| self.result(result));
    }

    fn result(&mut self, result: &ToolResult) {
        if let Some(failure) = &result.error {
            return error(&mut self.page, "  └ ", failure);
        }
        let style = match result.outcome() {
            ToolOutcome::Succeeded => Style::new().dim(),
            _ => Style::new().red(),
        };
        let start = self.page.rows.len();
        self.page.text("  └ ".dim(), result.text().trim_end(), style);
        self.fold(start, RESULT_ROWS);
    }

    fn fold(&mut self, start: usize, kept: usize) {
        if !self.is_unfolded {
            self.page.fold(start, kept);
        }
    }
}

/// A lone argument needs no name.
fn summary(call: &ToolCall) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let text = match serde_json::from_str(&call.arguments_json) {
        Ok(Value::Object(all)) if all.len() == 1 => all.values().map(plain).collect(),
        Ok(Value::Object(all)) => {
            all.iter().map(|(name, value)| format!("{name}={} ", plain(value))).collect()
        }
        _ => call.arguments_json.clone(),
    };
    brief(&text, 400)
}

/// Every argument, with nothing left out. A value's rows are set off, so none can pose as a name.
pub(super) fn arguments(page: &mut Page, call: &ToolCall) {
    let Ok(Value::Object(all)) = serde_json::from_str(&call.arguments_json) else {
        return page.text("  ", &revealed(&call.arguments_json), Style::new());
    };
    for (name, value) in all {
        let (label, style) = (format!("{}: ", revealed(&name)).dim(), Style::new());
        let (mark, style) = match name.as_str() {
            "old_text" | "old_str" => ("  - ", style.red()),
            "new_text" | "new_str" | "content" | "file_text" => ("  + ", style.green()),
            _ => ("  │ ", style),
        };
        let text = value.as_str().filter(|text| !text.is_empty());
        let text = revealed(&text.map_or_else(|| value.to_string(), Into::into));
        if style == Style::new() && !text.contains('\n') {
            page.hang(["  ".into(), "    ".into()], Line::from(vec![label, text.into()]));
            continue;
        }
        page.add("  ", label);
        for line in text.split_terminator('\n') {
            page.add(Span::styled(mark, style), Span::styled(line, style));
        }
    }
}

pub(super) fn error(page: &mut Page, mark: &'static str, error: &v1::Error) {
    page.text(mark.red(), &format!("{}: {}", error.code, error.message), Style::new().red());
    let indent = " ".repeat(Span::raw(mark).width());
    page.add(indent, format!("correlation id {}", error.correlation_id).dim());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_argument_hides_or_poses_as_another() {
        let all = serde_json::json!({"command": "ls\ncwd: /safe", "cwd": "/\u{200b}\u{e0041}", "args": [""], "note": ""});
        let mut page = Page::new(40_u16);
        arguments(&mut page, &ToolCall { arguments_json: all.to_string(), ..Default::default() });
        let expected = [
            "  command: ",
            "  │ ls",
            "  │ cwd: /safe",
            r"  cwd: /\u{200b}\u{e0041}",
            r#"  args: [""]"#,
            r#"  note: """#,
        ];
        assert_eq!(Vec::from_iter(page.rows.iter().map(Line::to_string)), expected);
    }
}
