//! A session as lines: the model's text on standard output, and all else on standard error.

use std::collections::BTreeSet;

use outrigger_client::Client;
use outrigger_viewer::format;
use outrigger_wire::Error;
use outrigger_wire::v1::{
    self, Component, ComponentState, ContentPart, Frame, HistoryItem, Role, Snapshot, ToolOutcome,
    ToolResult, Wait, WaitKind, content_part, frame, streaming_updated,
};

use crate::cause;
use crate::failure::Outcome;
use crate::output::{Output, brief};

const BRIEF: usize = 160;

/// Shows each item once and whole, also if the viewer had to start again from a snapshot.
pub(crate) struct Transcript<'a> {
    client: &'a Client,
    output: Output,
    /// The index of the next item of the history to show.
    next: u64,
    /// The running item, and how many bytes of its text are shown.
    streamed: (String, usize),
    is_mid_line: bool,
    ready_tools: BTreeSet<String>,
    shown_errors: BTreeSet<String>,
    /// Inputs that this viewer sent, until the history has them. They are not shown again.
    pub(crate) own_inputs: BTreeSet<String>,
    /// A turn or a launch has failed, or an approval was refused.
    pub(crate) has_failure: bool,
}

impl<'a> Transcript<'a> {
    pub(crate) fn new(client: &'a Client, output: Output, from: u64) -> Self {
        let (streamed, ready_tools, shown_errors, own_inputs) = Default::default();
        Self {
            client,
            output,
            next: from,
            streamed,
            is_mid_line: false,
            ready_tools,
            shown_errors,
            own_inputs,
            has_failure: false,
        }
    }

    /// `state` already has the frame in it.
    pub(crate) async fn show(&mut self, frame: &Frame, state: &Snapshot) -> Outcome {
        if self.output.json {
            self.output.message(frame)?;
        }
        match &frame.kind {
            Some(frame::Kind::Snapshot(part)) if !part.more => self.catch_up(state).await,
            Some(frame::Kind::HistoryAppended(item)) => self.item(item),
            Some(frame::Kind::StreamingUpdated(updated)) => match &updated.kind {
                Some(streaming_updated::Kind::Text(text)) => self.stream(&updated.item_id, text),
                _ => Ok(()),
            },
            Some(frame::Kind::ToolsChanged(changed)) => self.tools(&changed.tools),
            Some(frame::Kind::ToolProgress(it)) => {
                self.aside(format!("… {}", brief(&format::progress(it), BRIEF)).trim_end())
            }
            // A line every 10 s would bury the rest.
            Some(frame::Kind::WaitChanged(it))
                if it.seconds <= 30 || it.seconds % 60 == 0 || it.kind() == WaitKind::Retry =>
            {
                self.wait(it);
                Ok(())
            }
            Some(frame::Kind::OperationError(error)) => self.error(error),
            _ => Ok(()),
        }
    }

    async fn catch_up(&mut self, state: &Snapshot) -> Outcome {
        let session = state.information.iter().map(|information| information.session_id.as_str());
        let missed = self
            .client
            .history(&session.collect::<String>(), self.next..state.history_start)
            .await?;
        let next = self.next;
        missed
            .iter()
            .chain(&state.history)
            .filter(|item| item.index >= next)
            .try_for_each(|item| self.item(item))?;
        self.tools(&state.tools)?;
        state.running.iter().try_for_each(|item| self.rest_of(item))?;
        if let Some(wait) = &state.wait {
            self.wait(wait);
        }
        Ok(())
    }

    /// It leaves a line of the model's text open, since more of that may come.
    fn wait(&self, wait: &Wait) {
        if let Some(words) = format::wait(wait).filter(|_| !self.output.json) {
            let new_line = if self.is_mid_line { "\n" } else { "" };
            self.output.note(&format!("{new_line}… {}", brief(&words, BRIEF)));
        }
    }

    fn item(&mut self, item: &HistoryItem) -> Outcome {
        self.next = item.index + 1;
        match item.role() {
            Role::User if !self.own_inputs.remove(&item.id) => {
                self.aside(&format!("> {}", brief(&item.text(), BRIEF)))?
            }
            Role::Notice if !item.text().is_empty() => {
                self.aside(&format!("warning: {}", item.text()))?
            }
            Role::Assistant => self.rest_of(item).and_then(|()| self.end_line())?,
            _ => {}
        }
        for part in item.parts.iter().filter_map(|part| part.kind.as_ref()) {
            match part {
                content_part::Kind::ToolCall(call) => {
                    self.aside(&format!(
                        "→ {}",
                        brief(&format!("{} {}", call.name, call.arguments_json), BRIEF)
                    ))?;
                }
                content_part::Kind::ToolResult(result) => self.result(result)?,
                content_part::Kind::Error(error) => self.error(error)?,
                _ => {}
            }
        }
        if item.incomplete { self.aside("(cut short)") } else { Ok(()) }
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
            _ => format!("failed: {}", brief(&result.text(), BRIEF)),
        };
        self.has_failure |= result.outcome() == ToolOutcome::NotApproved;
        self.aside(&format!("← {} {outcome}", brief(&result.name, BRIEF)))
    }

    fn tools(&mut self, tools: &[Component]) -> Outcome {
        for tool in tools {
            if tool.state() != ComponentState::Ready {
                self.ready_tools.remove(&tool.name);
            } else if self.ready_tools.insert(tool.name.clone()) {
                let how = tool.containment.as_ref().and_then(format::containment);
                let how = how.as_deref().unwrap_or("unconfined");
                self.aside(&format!("tool `{}` is ready, {how}", tool.name))?;
                if let Some(how) = tool.containment.as_ref().filter(|how| !how.caveat.is_empty())
                    && self.shown_errors.insert(how.caveat.clone())
                {
                    self.aside(&format!("warning: {}", how.caveat))?;
                }
            }
        }
        Ok(())
    }

    fn error(&mut self, error: &v1::Error) -> Outcome {
        if self.shown_errors.insert(error.correlation_id.clone()) {
            self.has_failure = true;
            self.end_line()?;
            let shown =
                cause::of_model_error(error).into_iter().fold(error.clone().into(), Error::noting);
            self.output.error(&shown, true);
        }
        Ok(())
    }

    fn rest_of(&mut self, item: &HistoryItem) -> Outcome {
        let shown = if self.streamed.0 == item.id { self.streamed.1 } else { 0 };
        self.stream(&item.id, item.text().get(shown..).unwrap_or_default())
    }

    fn stream(&mut self, item_id: &str, text: &str) -> Outcome {
        if self.streamed.0 != item_id {
            self.streamed = (item_id.into(), 0);
        }
        self.streamed.1 += text.len();
        if self.output.json || text.is_empty() {
            return Ok(());
        }
        self.is_mid_line = !text.ends_with('\n');
        self.output.text(text)
    }

    pub(crate) fn end_line(&mut self) -> Outcome {
        if std::mem::take(&mut self.is_mid_line) { self.output.text("\n") } else { Ok(()) }
    }

    fn aside(&mut self, text: &str) -> Outcome {
        if !self.output.json {
            self.end_line()?;
            self.output.note(text);
        }
        Ok(())
    }
}
