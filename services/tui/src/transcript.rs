//! Draws the rows of the transcript.

use outrigger_viewer::attachment;
use outrigger_viewer::call::{self, ChangeTag, Diff, ToolCard};
use outrigger_viewer::format::{Tone, brief};
use outrigger_viewer::syntax::{Token, diff as highlight};
use outrigger_viewer::transcript::TranscriptRow;
use outrigger_wire::v1::{self, ToolOutcome, ToolResult};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use crate::text::{Page, clip, spread};
use crate::{markdown, syntax};

// How many screen rows of each are shown while details are folded.
const INPUT_ROWS: usize = 12;
const DIFF_ROWS: usize = 12;
const RESULT_ROWS: usize = 3;

pub(crate) struct Painter {
    pub(crate) page: Page,
    pub(crate) is_unfolded: bool,
}

impl Painter {
    pub(crate) fn row(&mut self, row: TranscriptRow) {
        if !matches!(row, TranscriptRow::Incomplete | TranscriptRow::Attachment(_)) {
            self.page.gap();
        }
        let start = self.page.rows.len();
        match row {
            TranscriptRow::Input { author, text } => {
                if let Some(author) = author {
                    self.page.add("  ", author.cyan());
                }
                self.page.text("› ".cyan().bold(), text, Style::new().bold());
                self.fold(start, INPUT_ROWS);
            }
            TranscriptRow::Notice(text) => {
                self.page.text("! ".yellow().bold(), text, Style::new().yellow());
            }
            TranscriptRow::Answer(text) => markdown::add(&mut self.page, text),
            TranscriptRow::Reasoning { text, .. } if self.is_unfolded => {
                self.page.text("∴ ".dim(), text.trim(), Style::new().dim().italic());
            }
            TranscriptRow::Reasoning { text, .. } => {
                let last = brief(text.trim().lines().next_back().unwrap_or_default(), 400);
                self.page.rows.push(clip(format!("∴ {last}").dim().italic(), self.page.width));
            }
            TranscriptRow::Tool(card) => self.card(&card),
            TranscriptRow::Media(media) | TranscriptRow::Attachment(media) => {
                self.page.add("  ", format!("[{}]", attachment::label(media)).dim());
            }
            TranscriptRow::Reference(large) => {
                let size = format!("[{}, {} bytes]", large.media_type, large.size_bytes);
                self.page.text("  ", &format!("{size}\n{}", large.preview), Style::new());
                self.fold(start, INPUT_ROWS);
            }
            TranscriptRow::Error { error: failure, .. } => error(&mut self.page, "✗ ", failure),
            TranscriptRow::Incomplete => self.page.add("  ", "(cut short)".dim()),
        }
    }

    fn card(&mut self, card: &ToolCard) {
        let mark = match card.status().tone {
            Tone::Plain => "● ".yellow(),
            Tone::Good => "✓ ".green(),
            Tone::Warning | Tone::Bad => "✗ ".red(),
        };
        let diff = card.diff();
        let subject = diff.as_ref().map_or_else(|| card.summary(), |diff| diff.path.clone());
        let title = Line::from(vec![mark, card.name.bold(), format!(" {subject}").into()]);
        let machine =
            if card.machine.is_empty() { String::new() } else { format!(" on {}", card.machine) };
        self.page.rows.push(spread([title, machine.dim().into()], "", self.page.width));

        let start = self.page.rows.len();
        if let Some(change) = diff {
            self::diff(&mut self.page, &change);
        } else if self.is_unfolded {
            arguments(&mut self.page, card.arguments_json);
        }
        self.fold(start, DIFF_ROWS);
        if let Some(result) = card.result {
            self.result(card.name, result);
        }
    }

    fn result(&mut self, tool: &str, result: &ToolResult) {
        if let Some(failure) = &result.error {
            return error(&mut self.page, "  └ ", failure);
        }
        let style = match result.outcome() {
            ToolOutcome::Succeeded => Style::new().dim(),
            _ => Style::new().red(),
        };
        let start = self.page.rows.len();
        self.page.text("  └ ".dim(), result.text().trim_end(), style);
        // A command says at its end how it went.
        if tool == "shell" && !self.is_unfolded {
            self.page.fold_to_end(start, RESULT_ROWS);
        } else {
            self.fold(start, RESULT_ROWS);
        }
    }

    fn fold(&mut self, start: usize, kept: usize) {
        if !self.is_unfolded {
            self.page.fold(start, kept);
        }
    }
}

pub(crate) fn diff(page: &mut Page, diff: &Diff) {
    for (change, tokens) in highlight(diff) {
        let is_comment =
            tokens.iter().all(|(token, text)| *token == Token::Comment || text.trim().is_empty());
        // The colour of a removed line is its meaning, and it has no other.
        let code = Line::from_iter(syntax::spans(tokens));
        match change {
            ChangeTag::Equal => page.add("    ", code.dim()),
            ChangeTag::Delete => page.add("  - ".red(), code.to_string().red()),
            // A comment's own style is dim, which would hide the change.
            ChangeTag::Insert if is_comment => {
                page.add("  + ".green().bold(), code.to_string().green());
            }
            ChangeTag::Insert => page.add("  + ".green().bold(), code),
        }
    }
}

/// Draws every argument in full. The lines of a value are marked, so none can pose as a name.
pub(crate) fn arguments(page: &mut Page, json: &str) {
    let arguments = match call::arguments(json) {
        Ok(arguments) => arguments,
        Err(text) => return page.text("  ", &text, Style::new()),
    };
    for argument in arguments {
        let label = format!("{}: ", argument.name).dim();
        let (mark, style) = match argument.change {
            ChangeTag::Delete => ("  - ", Style::new().red()),
            ChangeTag::Insert => ("  + ", Style::new().green()),
            ChangeTag::Equal => ("  │ ", Style::new()),
        };
        let text = argument.compact();
        if argument.change == ChangeTag::Equal && !text.contains('\n') {
            page.hang(["  ".into(), "    ".into()], Line::from(vec![label, text.into()]));
            continue;
        }
        page.add("  ", label);
        for line in text.split_terminator('\n') {
            page.add(Span::styled(mark, style), Span::styled(line, style));
        }
    }
}

pub(crate) fn error(page: &mut Page, mark: &'static str, error: &v1::Error) {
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
        arguments(&mut page, &all.to_string());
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
