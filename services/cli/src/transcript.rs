//! Prints a session as lines: the model's text on standard output, and all else on standard error.

use std::collections::BTreeSet;

use outrigger_client::Client;
use outrigger_viewer::attachment;
use outrigger_viewer::event::Event;
use outrigger_viewer::format::{self, brief};
use outrigger_viewer::placement::MachineNames;
use outrigger_viewer::transcript::{self, TranscriptRow};
use outrigger_wire::Error;
use outrigger_wire::v1::{
    self, ContentPart, HistoryItem, Role, Snapshot, ToolOutcome, ToolResult, Wait, WaitKind,
    content_part,
};

use crate::cause;
use crate::failure::Outcome;
use crate::output::Output;

const BRIEF_CHARS: usize = 160;

/// Prints each item once and in full, even if the viewer had to start again from a snapshot.
pub(crate) struct Printer<'a> {
    client: &'a Client,
    output: Output,
    /// The index of the next history item to print.
    next_index: u64,
    streaming_id: String,
    /// How much of the streaming item's text has been printed.
    streamed_bytes: usize,
    is_mid_line: bool,
    /// The last call whose output was printed as it came.
    printing_call: String,
    /// The correlation ids of the errors that have been printed.
    printed_errors: BTreeSet<String>,
    /// The message of the last error, until anyone sends more input. A launch that fails as a
    /// session starts is tried again for its first turn, and says the same again.
    last_error: Option<String>,
    /// The ids of this viewer's inputs that are not in the history yet. They are not echoed.
    pub(crate) own_inputs: BTreeSet<String>,
    /// A turn or a launch has failed, or an approval was refused.
    pub(crate) has_failure: bool,
}

impl<'a> Printer<'a> {
    pub(crate) fn new(client: &'a Client, output: Output, first_index: u64) -> Self {
        Self {
            client,
            output,
            next_index: first_index,
            streaming_id: String::new(),
            streamed_bytes: 0,
            is_mid_line: false,
            printing_call: String::new(),
            printed_errors: BTreeSet::new(),
            last_error: None,
            own_inputs: BTreeSet::new(),
            has_failure: false,
        }
    }

    /// Takes note of an input that this viewer has sent.
    pub(crate) fn sent(&mut self, input_id: String) {
        self.own_inputs.insert(input_id);
        self.last_error = None;
    }

    /// Prints the events of one frame. `state` already includes that frame.
    pub(crate) async fn print(&mut self, events: &[Event], state: &Snapshot) -> Outcome {
        for event in events {
            match event {
                Event::Resynced => self.missed_items(state).await?,
                Event::Appended(item) => self.item(item)?,
                Event::Streamed { item_id, text } => self.stream(item_id, text)?,
                Event::ToolReady { name, containment } => {
                    self.aside(&format!("tool `{name}` is ready, {containment}"))?;
                }
                Event::Caveat(caveat) => self.aside(&format!("warning: {caveat}"))?,
                Event::Progress { call_id, text, output } => {
                    self.progress(call_id, text, output)?
                }
                Event::Waiting(wait) if is_worth_a_line(wait) => self.wait(wait),
                Event::Failed(error) => self.error(error)?,
                _ => {}
            }
        }
        // Text that is still streaming comes last, so that no other line breaks it.
        if events.contains(&Event::Resynced) {
            for item in &state.running {
                self.rest_of(item)?;
            }
            if let Some(wait) = &state.wait {
                self.wait(wait);
            }
        }
        Ok(())
    }

    fn progress(&mut self, call_id: &str, text: &str, output: &str) -> Outcome {
        if !output.is_empty() {
            self.printing_call = call_id.into();
            let shown = |line: &str| {
                format!("│ {}", line.rsplit('\r').next().unwrap_or(line).replace('\t', "    "))
            };
            return self.aside(&Vec::from_iter(output.lines().map(shown)).join("\n"));
        }
        if self.printing_call == call_id {
            return Ok(());
        }
        self.aside(format!("… {}", brief(text, BRIEF_CHARS)).trim_end())
    }

    async fn missed_items(&mut self, state: &Snapshot) -> Outcome {
        let session_id = state.information.as_ref().map_or("", |session| &session.session_id);
        let first = self.next_index;
        let older = self.client.history(session_id, first..state.history_start).await?;
        for item in older.iter().chain(&state.history).filter(|item| item.index >= first) {
            self.item(item)?;
        }
        Ok(())
    }

    /// This does not end a line of the model's text on standard output, since more may follow.
    fn wait(&self, wait: &Wait) {
        if let Some(text) = format::wait(wait).filter(|_| !self.output.json) {
            let new_line = if self.is_mid_line { "\n" } else { "" };
            self.output.note(&format!("{new_line}… {}", brief(&text, BRIEF_CHARS)));
        }
    }

    fn item(&mut self, item: &HistoryItem) -> Outcome {
        self.next_index = item.index + 1;
        let is_own_input = self.own_inputs.remove(&item.id);
        if item.role() == Role::Assistant {
            self.rest_of(item)?;
            self.end_line()?;
        }
        for row in transcript::rows(item, &[], &MachineNames::default()) {
            match row {
                TranscriptRow::Input { author, text } if !is_own_input => {
                    self.last_error = None;
                    self.aside(&format!(
                        "{}> {}",
                        author.unwrap_or_default(),
                        brief(text, BRIEF_CHARS)
                    ))?;
                }
                TranscriptRow::Attachment(file) => {
                    self.aside(&format!("+ {}", attachment::label(file)))?
                }
                TranscriptRow::Notice(text) => self.aside(&format!("warning: {text}"))?,
                TranscriptRow::Tool(card) => match card.result {
                    Some(result) => self.result(result)?,
                    None => {
                        let call = format!("{} {}", card.name, card.arguments_json);
                        self.aside(&format!("→ {}", brief(&call, BRIEF_CHARS)))?;
                    }
                },
                TranscriptRow::Error { error, .. } => self.error(error)?,
                TranscriptRow::Incomplete => self.aside("(cut short)")?,
                _ => {}
            }
        }
        Ok(())
    }

    fn result(&mut self, result: &ToolResult) -> Outcome {
        let outcome = match result.outcome() {
            ToolOutcome::Succeeded => {
                let size = |part: &ContentPart| match &part.kind {
                    Some(content_part::Kind::Reference(large)) => large.size_bytes,
                    Some(content_part::Kind::Media(media)) => media.data.len() as u64,
                    _ => part.as_text().map_or(0, str::len) as u64,
                };
                format!("{} bytes", result.content.iter().map(size).sum::<u64>())
            }
            ToolOutcome::NotApproved => "not approved; `outrigger run --yes` approves".into(),
            _ => format!("failed: {}", brief(&result.text(), BRIEF_CHARS)),
        };
        self.has_failure |= result.outcome() == ToolOutcome::NotApproved;
        self.aside(&format!("← {} {outcome}", brief(&result.name, BRIEF_CHARS)))
    }

    fn error(&mut self, error: &v1::Error) -> Outcome {
        if !self.printed_errors.insert(error.correlation_id.clone()) {
            return Ok(());
        }
        self.has_failure = true;
        if self.last_error.replace(error.message.clone()).as_ref() != Some(&error.message) {
            self.end_line()?;
            let mut shown = Error::from(error.clone());
            if let Some(cause) = cause::of_model_error(error) {
                shown = shown.noting(cause);
            }
            self.output.error(&shown, true);
        }
        Ok(())
    }

    /// Prints the part of an item's text that has not been streamed.
    fn rest_of(&mut self, item: &HistoryItem) -> Outcome {
        let printed = if self.streaming_id == item.id { self.streamed_bytes } else { 0 };
        self.stream(&item.id, item.text().get(printed..).unwrap_or_default())
    }

    fn stream(&mut self, item_id: &str, text: &str) -> Outcome {
        if self.streaming_id != item_id {
            self.streaming_id = item_id.into();
            self.streamed_bytes = 0;
        }
        self.streamed_bytes += text.len();
        if self.output.json || text.is_empty() {
            return Ok(());
        }
        self.is_mid_line = !text.ends_with('\n');
        self.output.text(text)
    }

    pub(crate) fn end_line(&mut self) -> Outcome {
        if std::mem::take(&mut self.is_mid_line) { self.output.text("\n") } else { Ok(()) }
    }

    /// Prints a line on standard error, unless the frames are being printed as JSON.
    fn aside(&mut self, text: &str) -> Outcome {
        if !self.output.json {
            self.end_line()?;
            self.output.note(text);
        }
        Ok(())
    }
}

/// The owner renews a wait every 10 s, and a line for each would bury the rest.
fn is_worth_a_line(wait: &Wait) -> bool {
    wait.seconds <= 30 || wait.seconds.is_multiple_of(60) || wait.kind() == WaitKind::Retry
}
