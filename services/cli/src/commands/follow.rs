//! Follows a session from the command line.

use std::collections::BTreeSet;
use std::io::IsTerminal;

use futures::StreamExt;
use outrigger_client::{Attachment, Client};
use outrigger_fleet::input;
use outrigger_fleet::slash::{self, Reply};
use outrigger_node::setup::LocalSetup;
use outrigger_viewer::attachment;
use outrigger_viewer::commands::{self, Slash, Typed};
use outrigger_viewer::event::{Event, Tracker};
use outrigger_viewer::format::{self, short_id};
use outrigger_viewer::intent::Intent;
use outrigger_viewer::placement::{Location, PlacementSummary, SESSION_FOLDER};
use outrigger_viewer::question::{self, Question};
use outrigger_viewer::status::{self, Header};
use outrigger_viewer::transcript::is_final_answer;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{
    Approvals, AttachIntent, AttachRequest, Frame, Media, Snapshot, TurnOutcome, frame,
};
use outrigger_wire::{Code, Error, limits};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::modals;
use crate::args::{Diff, Session};
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::Home;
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

    async fn converse(&mut self) -> Outcome {
        let is_terminal = std::io::stdin().is_terminal();
        if is_terminal {
            self.output.note(
                "Type a message and press Enter. Ctrl-D leaves, and `/help` lists the commands.",
            );
        }
        let codec = LinesCodec::new_with_max_length(limits::ITEM_BYTES);
        let mut lines = FramedRead::new(tokio::io::stdin(), codec);
        let mut is_ended = false;
        loop {
            self.show_question()?;
            let state = self.attachment.state();
            let is_idle = self.awaited.is_empty() && !status::has_work(state);
            if is_ended && is_idle {
                return Ok(());
            }
            // A person may steer a turn. Each line from a file gets a turn of its own.
            let may_read = !is_ended && (is_terminal || is_idle || self.question.is_some());
            tokio::select! {
                frame = next_frame(self.attachment) => self.show(frame?).await?,
                line = lines.next(), if may_read => {
                    let unreadable = "A line of input is not UTF-8, or is over the limit of 1 MiB.";
                    match line.transpose().map_err(|_| refuse(Code::InvalidRequest, unreadable))? {
                        None => is_ended = true,
                        Some(line) => self.handle_line(line).await?,
                    }
                }
            }
        }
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

    async fn handle_line(&mut self, line: String) -> Outcome {
        if line.trim().is_empty() {
            return Ok(());
        }
        let typed = commands::read(self.attachment.state(), &line);
        let question = match (typed, self.question.clone()) {
            (Typed::Command(slash), _) => return self.run_slash(slash).await,
            (Typed::Misused(hint), _) => {
                self.output.note(&hint);
                return Ok(());
            }
            // A file's lines may start with anything.
            (Typed::Unknown(hint), None) if std::io::stdin().is_terminal() => {
                self.output.note(&hint);
                return Ok(());
            }
            (_, None) => return self.send_line(line).await,
            (_, Some(question)) => question,
        };
        let answer = match modals::parse_answer(&question, &line) {
            Ok(answer) => answer,
            Err(hint) => {
                self.output.note(&hint);
                return Ok(());
            }
        };
        match self.attachment.command(answer.into()).await {
            Err(error) if error.code() == Code::InvalidRequest => {
                self.output.note(&error.members().message)
            }
            other => drop(other?),
        }
        // Until the state shows the question as closed, the next line would answer it again.
        while question.is_open(self.attachment.state()) {
            let frame = next_frame(self.attachment).await?;
            self.show(frame).await?;
        }
        Ok(())
    }

    async fn run_slash(&mut self, slash: Slash) -> Outcome {
        let id = self.attachment.session_id().to_owned();
        let setup = LocalSetup::new(Home::locate()?);
        let reply = match slash::run(self.client, &id, slash.clone(), &setup).await {
            Ok(reply) => reply,
            Err(error) => return self.refused(error),
        };
        match (reply, slash) {
            (_, Slash::SetApprovals(mode)) => {
                self.attachment.end_turn_approvals();
                self.show_approvals(mode);
            }
            // The next line, and the end of the input, must wait for its turn.
            (_, Slash::Compact) => {
                while !self.attachment.state().busy {
                    let frame = next_frame(self.attachment).await?;
                    self.show(frame).await?;
                }
            }
            (Reply::Nothing, _) => {}
            (Reply::Text(text), _) => self.output.note(&text),
            (Reply::Approvals(settings), _) => self.output.note(&settings.describe()),
            (Reply::Forked(fork), _) => self.output.note(&format!(
                "`outrigger attach {}` opens the fork.",
                short_id(&fork.session_id)
            )),
            (Reply::ShowChanges, _) => {
                let flags = Diff { session: Session { id }, turn: None, stat: false };
                return super::changes::diff(flags, self.output).await;
            }
        }
        Ok(())
    }

    /// A person can try again, but a script must not go on as if the line had worked.
    fn refused(&self, error: Error) -> Outcome {
        if !std::io::stdin().is_terminal() {
            return Err(error.into());
        }
        self.output.error(&error, true);
        Ok(())
    }

    /// Only what a person types can name a file to attach.
    async fn send_line(&mut self, text: String) -> Outcome {
        let mut message = Intent::Send { text }.into();
        if std::io::stdin().is_terminal() {
            message =
                match input::attach_mentions(self.client, self.attachment.session_id(), message)
                    .await
                {
                    Ok(message) => message,
                    Err(error) => return self.refused(error),
                };
        }
        let files = std::mem::take(&mut self.files);
        self.send(attachment::attach(message, files)).await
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
