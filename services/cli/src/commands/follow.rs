//! Follows a session from the command line.

mod lines;

use std::collections::BTreeSet;

use outrigger_client::{Attachment, Client};
use outrigger_viewer::event::{Event, Tracker};
use outrigger_viewer::format::{self, short_id};
use outrigger_viewer::placement::{Location, PlacementSummary, SESSION_FOLDER};
use outrigger_viewer::question::{self, Question};
use outrigger_viewer::status::Header;
use outrigger_viewer::transcript::is_final_answer;
use outrigger_wire::Code;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{
    Approvals, AttachIntent, AttachRequest, Frame, Media, Snapshot, TurnOutcome, frame,
};
use tokio::signal::unix::{SignalKind, signal};

use super::modals;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::output::Output;
use crate::transcript::Printer;

/// What the viewer sends.
pub(super) enum Script {
    /// It sends this input, and leaves after the turn that takes it.
    OneTurn(Command),
    /// It sends each line of standard input, and leaves once that has ended and the session is idle.
    /// The files go with the first message.
    Lines(Vec<Media>),
}

/// Attaches to a session, and starts it if it is stopped. `interactive` says that a person is here.
pub(super) async fn attach(client: &Client, id: &str, interactive: bool) -> Outcome<Attachment> {
    let request = AttachRequest {
        session_id: id.into(),
        intent: AttachIntent::StartOrAttach.into(),
        interactive,
        ..Default::default()
    };
    Ok(client.attach_with(request).await?)
}

/// Says where each part of a session runs.
pub(super) fn print_placements(state: &Snapshot, output: Output) {
    let summary = PlacementSummary::of(state);
    if let Some(Location { machine, profiles, .. }) = &summary.model_location {
        output.note(&format!("model `{}` on `{machine}`, under {profiles}", summary.model));
    }
    for tool in &summary.tools {
        let Some(Location { machine, profiles, folder }) = &tool.location else { continue };
        let folder = folder.as_deref().unwrap_or(SESSION_FOLDER);
        output.note(&format!("tool `{}` on `{machine}`, under {profiles}, in {folder}", tool.name));
    }
}

struct Viewer<'a> {
    client: &'a Client,
    /// These go with the next message.
    files: Vec<Media>,
    attachment: &'a mut Attachment,
    tracker: Tracker,
    printer: Printer<'a>,
    output: Output,
    /// The ids of this viewer's inputs whose turns have not ended.
    awaited: BTreeSet<String>,
    is_cut_short: bool,
    has_stopped: bool,
    /// The question that the next line of input answers.
    question: Option<Question>,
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
        signal(SignalKind::interrupt()).map_err(failure::internal("Signals cannot be caught."))?;
    let state = attachment.state();
    let first_index = match script {
        Script::Lines(_) => state.history_start,
        Script::OneTurn(_) => state.history_start + state.history.len() as u64,
    };
    let mut viewer = Viewer {
        client,
        files: Vec::new(),
        attachment: &mut attachment,
        tracker: Tracker::default(),
        printer: Printer::new(client, output, first_index),
        output,
        awaited: BTreeSet::new(),
        is_cut_short: false,
        has_stopped: false,
        question: None,
        shown_approvals: String::new(),
    };
    let outcome = tokio::select! {
        _ = interrupt.recv() => Err(Failure::Interrupted),
        outcome = viewer.play(script) => outcome,
    };
    let outcome = outcome.and(viewer.printer.end_line());

    if !viewer.has_stopped && Header::of(attachment.state()).continues_in_background {
        output.note(&format!(
            "The session goes on. `outrigger stop {}` ends it.",
            short_id(attachment.session_id())
        ));
    }
    tokio::select! {
        _ = interrupt.recv() => Err(Failure::Interrupted),
        detached = attachment.detach() => outcome.and(detached.map_err(Into::into)),
    }
}

impl Viewer<'_> {
    async fn play(&mut self, script: Script) -> Outcome {
        let cursor = self.attachment.cursor();
        let snapshot = frame::Kind::Snapshot(self.attachment.state().clone());
        self.show(Frame { epoch: cursor.epoch, sequence: cursor.sequence, kind: Some(snapshot) })
            .await?;
        self.printer.has_failure = false;
        match script {
            Script::OneTurn(input) => {
                self.send(input).await?;
                while !self.awaited.is_empty() {
                    let frame = next_frame(self.attachment).await?;
                    self.show(frame).await?;
                    if self.show_question()? {
                        self.output.note(&format!(
                            "`outrigger attach {}` can answer it.",
                            short_id(self.attachment.session_id())
                        ));
                    }
                }
            }
            Script::Lines(files) => {
                self.files = files;
                self.converse().await?
            }
        }
        if self.is_cut_short || self.printer.has_failure { Err(Failure::Reported) } else { Ok(()) }
    }

    /// Shows the oldest open question once the one before it is settled, and says whether it did.
    fn show_question(&mut self) -> Outcome<bool> {
        let state = self.attachment.state();
        if self.question.as_ref().is_some_and(|question| question.is_open(state)) {
            return Ok(false);
        }
        self.question = question::open(state).next();
        let Some(question) = &self.question else { return Ok(false) };
        self.printer.end_line()?;
        self.output.note(&modals::describe(question, self.attachment.session_id()));
        Ok(true)
    }

    /// Prints the approval mode of this viewer's turns, if it has changed.
    fn show_approvals(&mut self, session_mode: Approvals) {
        let (mode, whose) = match self.attachment.turn_approvals() {
            Approvals::Unspecified => (session_mode, ""),
            own => (own, ", for this command's turns"),
        };
        let line = format!("approvals: {}{whose}", format::approvals(mode));
        if self.shown_approvals != line {
            self.output.note(&line);
            self.shown_approvals = line;
        }
    }

    async fn send(&mut self, input: Command) -> Outcome {
        let id = self.attachment.command(input).await?.created_id;
        self.printer.sent(id.clone());
        self.awaited.insert(id);
        Ok(())
    }

    async fn show(&mut self, frame: Frame) -> Outcome {
        if self.output.json {
            self.output.message(&frame)?;
        }
        let Some(frame) = frame.kind else { return Ok(()) };
        let state = self.attachment.state();
        let events = self.tracker.apply(frame, state);
        if events.contains(&Event::Moved) {
            self.printer.end_line()?;
            self.output.note("The session has moved to another owner.");
            print_placements(state, self.output);
        }
        self.printer.print(&events, state).await?;
        events.into_iter().try_for_each(|event| self.handle(event))
    }

    /// Keeps track of the approval mode, and of what becomes of this viewer's inputs.
    fn handle(&mut self, event: Event) -> Outcome {
        if matches!(event, Event::Resynced | Event::ApprovalsChanged) {
            self.show_approvals(self.attachment.state().approvals.unwrap_or_default().session());
        }
        let state = self.attachment.state();
        let awaited_before = self.awaited.len();
        let problem = match event {
            Event::TurnCompleted(turn) => {
                self.awaited.retain(|id| !turn.consumed_item_ids.contains(id));
                (turn.outcome() == TurnOutcome::Interrupted).then_some(format::TURN_INTERRUPTED)
            }
            Event::InputRemoved(id) => {
                self.awaited.remove(&id);
                Some("The input was removed from its queue.")
            }
            // A viewer that starts again from a snapshot may have missed the end of its turn. If it
            // is not counted as a viewer, the session has stopped, and the next frame says why.
            Event::Resynced if !state.busy && Header::of(state).viewer_count > 0 => {
                self.awaited.retain(|id| self.printer.own_inputs.contains(id));
                let is_finished = state.history.last().is_some_and(is_final_answer);
                (!is_finished).then_some("The turn did not finish.")
            }
            Event::Stopped(reason) => {
                self.has_stopped = true;
                let id = short_id(self.attachment.session_id());
                let message =
                    format!("{} `outrigger attach {id}` starts it again.", format::stopped(reason));
                return Err(refuse(Code::RuntimeChanged, message));
            }
            _ => None,
        };
        if let Some(problem) = problem.filter(|_| self.awaited.len() < awaited_before) {
            self.output.note(problem);
            self.is_cut_short = true;
        }
        Ok(())
    }
}

async fn next_frame(attachment: &mut Attachment) -> Outcome<Frame> {
    attachment.next().await?.ok_or(Failure::Reported)
}
