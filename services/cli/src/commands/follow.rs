//! Viewing a session from the command line.

use std::collections::BTreeSet;
use std::io::IsTerminal;

use futures::StreamExt;
use outrigger_client::{Attachment, Client};
use outrigger_viewer::format;
use outrigger_wire::v1::{
    Approvals, AttachIntent, AttachRequest, ContentPart, EnqueueInput, Frame, HistoryItem,
    Immediacy, Modal, ModalResponse, Placement, Role, SetApprovals, Snapshot, TurnOutcome, command,
    frame, queue_operation,
};
use outrigger_wire::{Code, limits};
use tokio::signal::unix::{SignalKind, signal};

use tokio_util::codec::{FramedRead, LinesCodec};

use super::modals;
use super::search::short;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::output::Output;
use crate::transcript::Transcript;

/// What the viewer sends.
pub(super) enum Script {
    /// This, and it leaves after the turn that takes it.
    OneTurn(EnqueueInput),
    /// Each line of standard input. It leaves once that has ended and the session is idle.
    Lines,
}

/// Attaches to a session, and starts it if it is stopped. `interactive` says that a person is here.
pub(super) async fn attach(client: &Client, id: &str, interactive: bool) -> Outcome<Attachment> {
    let (session_id, intent) = (id.into(), AttachIntent::StartOrAttach.into());
    Ok(client
        .attach_with(AttachRequest { session_id, intent, interactive, ..Default::default() })
        .await?)
}

/// Says where each part of a session runs.
pub(super) fn placements(state: &Snapshot, output: Output) {
    let describe = |placement: &Placement| {
        format!("on `{}`, under {}", placement.machine_name, format::profiles(placement))
    };
    if let Some((information, placement)) =
        state.information.as_ref().and_then(|i| Some((i, i.model_placement.as_ref()?)))
    {
        output.note(&format!("model `{}` {}", information.model_id(), describe(placement)));
    }
    for (tool, placement) in
        state.tools.iter().filter_map(|tool| Some((tool, tool.placement.as_ref()?)))
    {
        let folder = Some(placement.working_directory.as_str()).filter(|folder| !folder.is_empty());
        let folder = folder.unwrap_or(format::KEPT_FOLDER);
        output.note(&format!("tool `{}` {}, in {folder}", tool.name, describe(placement)));
    }
}

struct Viewer<'a> {
    attachment: &'a mut Attachment,
    transcript: Transcript<'a>,
    output: Output,
    /// Our inputs whose turns have not ended.
    awaited: BTreeSet<String>,
    is_cut_short: bool,
    has_stopped: bool,
    generation: u64,
    /// The modal that was shown last, while it is open.
    asked: Option<Modal>,
    shown_approvals: String,
}

/// Runs the script, and detaches however that ends.
pub(super) async fn follow(
    client: &Client,
    mut attachment: Attachment,
    script: Script,
    output: Output,
) -> Outcome {
    let mut interrupt =
        signal(SignalKind::interrupt()).map_err(failure::local("Signals cannot be caught."))?;
    let state = attachment.state();
    let from = match script {
        Script::Lines => state.history_start,
        Script::OneTurn(_) => state.history_start + state.history.len() as u64,
    };
    let (transcript, generation) = (Transcript::new(client, output, from), state.generation);
    let mut viewer = Viewer {
        attachment: &mut attachment,
        transcript,
        output,
        awaited: BTreeSet::new(),
        is_cut_short: false,
        has_stopped: false,
        generation,
        asked: None,
        shown_approvals: String::new(),
    };
    let outcome = tokio::select! {
        _ = interrupt.recv() => Err(Failure::Interrupted),
        outcome = viewer.play(script) => outcome,
    };
    let outcome = outcome.and(viewer.transcript.end_line());

    if !viewer.has_stopped
        && attachment.state().retention.is_some_and(|retention| retention.continue_in_background)
    {
        output.note(&format!(
            "The session goes on. `outrigger stop {}` ends it.",
            short(attachment.session_id())
        ));
    }
    tokio::select! {
        _ = interrupt.recv() => Err(Failure::Interrupted),
        detached = attachment.detach() => outcome.and(detached.map_err(Into::into)),
    }
}

impl Viewer<'_> {
    async fn play(&mut self, script: Script) -> Outcome {
        let (at, state) = (self.attachment.cursor(), self.attachment.state().clone());
        self.show(&Frame {
            epoch: at.epoch,
            sequence: at.sequence,
            kind: Some(frame::Kind::Snapshot(state)),
        })
        .await?;
        self.transcript.has_failure = false;
        match script {
            Script::OneTurn(input) => {
                self.send(input).await?;
                while !self.awaited.is_empty() {
                    let frame = next(self.attachment).await?;
                    self.show(&frame).await?;
                    if self.show_modal()? {
                        self.output.note(&format!(
                            "`outrigger attach {}` can answer it.",
                            short(self.attachment.session_id())
                        ));
                    }
                }
            }
            Script::Lines => self.converse().await?,
        }
        if self.is_cut_short || self.transcript.has_failure {
            Err(Failure::Reported)
        } else {
            Ok(())
        }
    }

    async fn converse(&mut self) -> Outcome {
        let is_typed = std::io::stdin().is_terminal();
        if is_typed {
            self.output.note("Type a message and press Enter. Ctrl-D leaves, and `/approvals MODE` changes the mode.");
        }
        let codec = LinesCodec::new_with_max_length(limits::ITEM_BYTES);
        let (mut lines, mut is_ended) = (FramedRead::new(tokio::io::stdin(), codec), false);
        loop {
            self.show_modal()?;
            let state = self.attachment.state();
            let is_idle = self.awaited.is_empty() && !has_work(state);
            if is_ended && is_idle {
                return Ok(());
            }
            // A person may steer a turn. Lines from a file each get their own.
            let may_read = !is_ended && (is_typed || is_idle || self.asked.is_some());
            tokio::select! {
                frame = next(self.attachment) => self.show(&frame?).await?,
                line = lines.next(), if may_read => {
                    let unreadable = "A line of input is not UTF-8, or is over the limit of 1 MiB.";
                    match line.transpose().map_err(|_| refuse(Code::InvalidRequest, unreadable))? {
                        None => is_ended = true,
                        Some(line) => self.take_line(line).await?,
                    }
                }
            }
        }
    }

    /// Shows the oldest open modal once the one before it is settled, and says whether it did.
    fn show_modal(&mut self) -> Outcome<bool> {
        let open = &self.attachment.state().modals;
        if self.asked.as_ref().is_some_and(|asked| open.iter().any(|modal| modal.id == asked.id)) {
            return Ok(false);
        }
        self.asked = open.first().cloned();
        let Some(modal) = &self.asked else { return Ok(false) };
        self.transcript.end_line()?;
        self.output.note(&modals::describe(modal, self.attachment.session_id()));
        Ok(true)
    }

    async fn take_line(&mut self, line: String) -> Outcome {
        if line.trim().is_empty() {
            return Ok(());
        }
        if let Some(name) = line.strip_prefix("/approvals ") {
            return self.set_approvals(name.trim()).await;
        }
        let Some(modal) = self.asked.clone() else {
            return self
                .send(EnqueueInput { parts: vec![ContentPart::text(line)], ..Default::default() })
                .await;
        };
        let answer = match modals::answer(&modal, &line) {
            Ok(answer) => Some(answer),
            Err(how) => {
                self.output.note(&how);
                return Ok(());
            }
        };
        let response = ModalResponse { modal_id: modal.id.clone(), answer };
        match self.attachment.command(command::Kind::ModalResponse(response)).await {
            Err(error) if error.code() == Code::InvalidRequest => {
                self.output.note(&error.members().message)
            }
            other => drop(other?),
        }
        // Until the mirror has lost the modal, the next line would answer it again.
        while self.attachment.state().modals.iter().any(|open| open.id == modal.id) {
            let frame = next(self.attachment).await?;
            self.show(&frame).await?;
        }
        Ok(())
    }

    async fn set_approvals(&mut self, name: &str) -> Outcome {
        let Some((_, mode)) = format::APPROVALS.iter().find(|it| it.0 == name) else {
            self.output.note("Write `/approvals ask`, `/approvals allow` or `/approvals refuse`.");
            return Ok(());
        };
        let set = SetApprovals { approvals: (*mode).into() };
        self.attachment.command(command::Kind::SetApprovals(set)).await?;
        self.attachment.end_turn_approvals();
        self.show_approvals(*mode);
        Ok(())
    }

    /// Says what holds for this viewer's turns, if that is news.
    fn show_approvals(&mut self, sessions: Approvals) {
        let (mode, whose) = match self.attachment.turn_approvals() {
            Approvals::Unspecified => (sessions, ""),
            own => (own, ", for this command's turns"),
        };
        let line = format!("approvals: {}{whose}", format::approvals(mode));
        if self.shown_approvals != line {
            self.output.note(&line);
            self.shown_approvals = line;
        }
    }

    async fn send(&mut self, input: EnqueueInput) -> Outcome {
        let id = self.attachment.command(command::Kind::EnqueueInput(input)).await?.created_id;
        self.transcript.own_inputs.insert(id.clone());
        self.awaited.insert(id);
        Ok(())
    }

    async fn show(&mut self, frame: &Frame) -> Outcome {
        let state = self.attachment.state();
        if std::mem::replace(&mut self.generation, state.generation) != state.generation {
            self.transcript.end_line()?;
            self.output.note("The session has moved to another owner.");
            placements(state, self.output);
        }
        self.transcript.show(frame, state).await?;
        if matches!(frame.kind, Some(frame::Kind::Snapshot(_) | frame::Kind::ApprovalsChanged(_))) {
            self.show_approvals(state.approvals.unwrap_or_default().session());
        }
        let state = self.attachment.state();
        match &frame.kind {
            Some(frame::Kind::TurnCompleted(turn)) => {
                let before = self.awaited.len();
                self.awaited.retain(|id| !turn.consumed_item_ids.contains(id));
                if self.awaited.len() < before && turn.outcome() == TurnOutcome::Interrupted {
                    self.output.note("The turn was interrupted.");
                    self.is_cut_short = true;
                }
            }
            Some(frame::Kind::QueueChanged(changed)) => {
                for operation in
                    changed.operations.iter().filter_map(|operation| operation.kind.as_ref())
                {
                    if matches!(operation, queue_operation::Kind::ItemRemoved(id) if self.awaited.remove(id))
                    {
                        self.output.note("The input was removed from its queue.");
                        self.is_cut_short = true;
                    }
                }
            }
            // A viewer that starts again from a snapshot may have missed the end of its turn. If it
            // is not counted as a viewer, the session has stopped, and the next frame says why.
            Some(frame::Kind::Snapshot(part))
                if !part.more
                    && !state.busy
                    && state.retention.is_some_and(|held| held.viewer_count > 0) =>
            {
                let before = self.awaited.len();
                self.awaited.retain(|id| self.transcript.own_inputs.contains(id));
                if self.awaited.len() < before && !state.history.last().is_some_and(is_final_answer)
                {
                    self.output.note("The turn did not finish.");
                    self.is_cut_short = true;
                }
            }
            Some(frame::Kind::SessionTerminal(terminal)) => {
                self.has_stopped = true;
                let why = format::stop_reason(terminal.reason());
                let id = short(self.attachment.session_id());
                let message =
                    format!("The session stopped: {why}. `outrigger attach {id}` starts it again.");
                return Err(refuse(Code::RuntimeChanged, message));
            }
            _ => {}
        }
        Ok(())
    }
}

/// A turn is running, or input waits that one will take.
fn has_work(state: &Snapshot) -> bool {
    let is_held = |id: &String| {
        state.queues.iter().any(|queue| queue.id == *id && queue.immediacy() == Immediacy::Held)
    };
    state.busy || state.queue_items.iter().any(|item| !is_held(&item.queue_id))
}

fn is_final_answer(item: &HistoryItem) -> bool {
    item.role() == Role::Assistant && !item.incomplete && item.tool_calls().next().is_none()
}

async fn next(attachment: &mut Attachment) -> Outcome<Frame> {
    attachment.next().await?.ok_or(Failure::Reported)
}
