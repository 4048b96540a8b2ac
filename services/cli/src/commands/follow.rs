//! Viewing a session from the command line.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use futures::StreamExt;
use outrigger_client::{Attachment, Client};
use outrigger_wire::v1::{
    ContentPart, EnqueueInput, Frame, HistoryItem, Placement, Role, Snapshot, StopReason,
    TurnOutcome, command, frame,
};
use outrigger_wire::{Code, limits};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::sessions::short;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::output::Output;
use crate::transcript::Transcript;

const RECONNECT_FOR: Duration = Duration::from_secs(10);
const RECONNECT_EVERY: Duration = Duration::from_millis(200);

/// What the viewer sends.
pub(super) enum Script {
    /// This, and it leaves after the turn that takes it.
    OneTurn(EnqueueInput),
    /// Each line of standard input. It leaves once that has ended and the session is idle.
    Lines,
}

/// Says where each part of a session runs.
pub(super) fn placements(state: &Snapshot, output: Output) {
    let describe = |placement: &Placement| {
        let profiles: Vec<_> =
            placement.trust.iter().map(|profile| profile.name.as_str()).collect();
        let trust =
            if profiles.is_empty() { "no trust profile".into() } else { profiles.join(" and ") };
        format!("on `{}`, under {trust}", placement.machine_name)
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
        let folder = folder.unwrap_or("a folder kept for the session");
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
    let transcript = Transcript::new(client, output, from);
    let mut viewer = Viewer {
        attachment: &mut attachment,
        transcript,
        output,
        awaited: BTreeSet::new(),
        is_cut_short: false,
    };
    let outcome = tokio::select! {
        _ = interrupt.recv() => Err(Failure::Interrupted),
        outcome = viewer.play(script) => outcome,
    };
    let outcome = outcome.and(viewer.transcript.end_line());

    if attachment.state().retention.is_some_and(|retention| retention.continue_in_background) {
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
            self.output.note("Type a message and press Enter. Ctrl-D leaves.");
        }
        let codec = LinesCodec::new_with_max_length(limits::ITEM_BYTES);
        let (mut lines, mut is_ended) = (FramedRead::new(tokio::io::stdin(), codec), false);
        loop {
            let state = self.attachment.state();
            let is_idle = self.awaited.is_empty() && !state.busy && state.queue_items.is_empty();
            if is_ended && is_idle {
                return Ok(());
            }
            tokio::select! {
                frame = next(self.attachment) => self.show(&frame?).await?,
                // A person may steer a turn. Lines from a file each get their own.
                line = lines.next(), if !is_ended && (is_typed || is_idle) => {
                    let unreadable = "A line of input is not UTF-8, or is over the limit of 1 MiB.";
                    match line.transpose().map_err(|_| refuse(Code::InvalidRequest, unreadable))? {
                        None => is_ended = true,
                        Some(line) if line.trim().is_empty() => {}
                        Some(line) => self.send(EnqueueInput { parts: vec![ContentPart::text(line)], ..Default::default() }).await?,
                    }
                }
            }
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
        self.transcript.show(frame, state).await?;
        match &frame.kind {
            Some(frame::Kind::TurnCompleted(turn)) => {
                let before = self.awaited.len();
                self.awaited.retain(|id| !turn.consumed_item_ids.contains(id));
                if self.awaited.len() < before && turn.outcome() == TurnOutcome::Interrupted {
                    self.output.note("The turn was interrupted.");
                    self.is_cut_short = true;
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
                let why = match terminal.reason() {
                    StopReason::Terminated => "it was told to",
                    StopReason::HostShutdown => "its node was shut down",
                    StopReason::LastViewerLeft => "its last viewer had gone",
                    _ => "its owner failed",
                };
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

fn is_final_answer(item: &HistoryItem) -> bool {
    item.role() == Role::Assistant && !item.incomplete && item.tool_calls().next().is_none()
}

/// The next frame, after reconnecting if need be.
async fn next(attachment: &mut Attachment) -> Outcome<Frame> {
    let mut give_up = None;
    loop {
        match attachment.next().await {
            Ok(frame) => return frame.ok_or(Failure::Reported),
            Err(error) if error.members().retryable => {
                if Instant::now() > *give_up.get_or_insert(Instant::now() + RECONNECT_FOR) {
                    return Err(error.into());
                }
                tokio::time::sleep(RECONNECT_EVERY).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}
