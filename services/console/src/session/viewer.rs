//! A tab's viewer: attached, waiting for a stopped session to change, or trying to reach its owner.

use futures::FutureExt;
use futures::future::BoxFuture;
use maud::Markup;
use outrigger_client::{Attachment, Client};
use outrigger_viewer::event::{Event, Tracker};
use outrigger_viewer::format;
use outrigger_viewer::placement::MachineNames;
use outrigger_viewer::status::Header;
use outrigger_viewer::transcript::errors;
use outrigger_wire::v1::frame::Kind;
use outrigger_wire::v1::{HistoryItem, Role, SessionStatus, StopReason};
use outrigger_wire::{Code, Error, Operation, limits};
use serde_json::json;

use super::connect::{self, Connecting, Delay, POLL_INTERVAL};
use super::perform::{FollowUp, Work};
use super::requests::{Request, TabParams};
use super::screen::Screen;
use super::transcript::Transcript;
use super::{panels, replies};
use crate::state::Console;
use crate::widgets::{self, PageResult, failed_on};

/// How much of a running command's output its card shows.
const OUTPUT_LINES: usize = 8;

pub(super) struct TabViewer {
    pub(super) console: Console,
    params: TabParams,
    attached: Option<(Client, Attachment)>,
    /// No frame is read while an attach is in progress.
    connecting: Option<Connecting>,
    stop: Option<StopReason>,
    /// Why the owner cannot be reached.
    connection_error: Option<(Code, Markup)>,
    transcript: Transcript,
    tracker: Tracker,
    machines: MachineNames,
    pub(super) needs_draw: bool,
    /// More has changed than streaming text and a call's progress.
    panels_changed: bool,
}

fn known_machines(console: &Console) -> MachineNames {
    MachineNames::new(console.settings.network.known_machines().unwrap_or_default())
}

impl TabViewer {
    pub(super) fn new(console: Console, params: TabParams) -> Self {
        Self {
            connecting: Some(connect::connect(&console, &params, Delay::None)),
            machines: known_machines(&console),
            transcript: Transcript::new(params.shown_start..params.shown_end),
            console,
            params,
            attached: None,
            stop: None,
            connection_error: None,
            tracker: Tracker::default(),
            needs_draw: false,
            panels_changed: false,
        }
    }

    fn reconnect(&mut self, delay: Delay) {
        self.connecting = Some(connect::connect(&self.console, &self.params, delay));
    }

    fn owner_name(&self) -> String {
        self.machines.name(&self.params.owner).into()
    }

    /// Waits for the next frame or the end of an attach, and applies it. It is safe to cancel.
    pub(super) async fn advance(&mut self, screen: &mut Screen) {
        match (&mut self.connecting, &mut self.attached) {
            (None, Some((_, attachment))) => match attachment.next().await {
                Ok(frame) => {
                    self.connection_error = None;
                    if let Some(frame) = frame.and_then(|frame| frame.kind) {
                        self.panels_changed |=
                            !matches!(frame, Kind::StreamingUpdated(_) | Kind::ToolProgress(_));
                        for event in self.tracker.apply(frame, attachment.state()) {
                            self.handle(event, screen);
                        }
                    }
                }
                Err(error) => self.try_again(error),
            },
            (None, None) => std::future::pending().await,
            (Some(connecting), _) => {
                let connected = connecting.await;
                self.connecting = None;
                // A reconnect must not start a session that has stopped since.
                self.params.start = false;
                match connected {
                    Ok(attached) => {
                        self.attached = Some(attached);
                        self.stop = None;
                        self.connection_error = None;
                        self.redraw(screen);
                    }
                    Err(error) => self.try_again(error),
                }
            }
        }
        self.needs_draw = true;
    }

    /// Only the first of several failures with the same code is shown and logged.
    fn try_again(&mut self, error: Error) {
        let pause = if error.members().retryable { POLL_INTERVAL } else { POLL_INTERVAL * 10 };
        self.reconnect(Delay::For(pause));
        if self.connection_error.as_ref().is_none_or(|(code, _)| *code != error.code()) {
            self.connection_error =
                Some((error.code(), failed_on(&self.owner_name())(error).markup()));
        }
    }

    fn redraw(&mut self, screen: &mut Screen) {
        let Some((_, attachment)) = &self.attached else { return };
        self.machines = known_machines(&self.console);
        self.params.owner.clone_from(&attachment.state().owner_machine_id);
        self.panels_changed = true;
        self.transcript.sync(&attachment.state().history, &self.machines, screen);
    }

    fn is_in_history(&self, error: &outrigger_wire::v1::Error) -> bool {
        let last =
            self.attached.as_ref().and_then(|(_, attachment)| attachment.state().history.last());
        last.into_iter().flat_map(errors).any(|stored| stored == error)
    }

    fn handle(&mut self, event: Event, screen: &mut Screen) {
        match event {
            Event::Resynced => self.redraw(screen),
            Event::Appended(item) => self.transcript.append(*item, &self.machines, screen),
            Event::Progress { call_id, text, .. } => {
                let text = widgets::visible(&format::last_lines(&text, OUTPUT_LINES).join("\n"));
                screen.push(json!({"op": "progress", "id": call_id, "text": text}));
                self.transcript.note_progress(call_id);
            }
            Event::Failed(error) if !self.is_in_history(&error) => {
                screen.push(
                    json!({"op": "done", "error": widgets::error(&error, &self.owner_name()).0}),
                );
            }
            Event::ViewerToolCall(request) if request.attachment_token == self.params.seat => {
                let call = request.call.unwrap_or_default();
                screen.push(json!({"op": "tool", "id": call.call_id, "name": call.name, "text": call.arguments_json}));
            }
            Event::Stopped(reason) => {
                self.stop = Some(reason);
                let seen = self.status().unwrap_or_default();
                self.reconnect(Delay::UntilChange(seen.into()));
            }
            _ => {}
        }
    }

    pub(super) fn draw(&mut self, screen: &mut Screen) {
        self.needs_draw = false;
        screen.fill("trouble", self.connection_error.clone().map(|(_, shown)| shown));
        let Some((_, attachment)) = &self.attached else { return };
        let state = attachment.state();
        self.transcript.draw_end(state, &self.machines, screen);
        if std::mem::take(&mut self.panels_changed) {
            panels::draw(state, self.stop, &self.machines, screen);
            // A session is titled after its first input, which may have come since the attach.
            let first =
                state.history.first().filter(|item| item.index == 0 && item.role() == Role::User);
            let chosen = state.information.as_ref().map(|session| session.title.clone());
            let titles = chosen.into_iter().chain(first.map(HistoryItem::text));
            let title = titles
                .into_iter()
                .find(|title| !title.is_empty())
                .unwrap_or_else(|| attachment.status().title);
            screen.push(json!({
                "op": "state",
                "text": String::from_iter(title.chars().take(limits::TITLE_CHARS)),
                "owner": state.owner_machine_id,
                "revision": state.queue_revision,
                "busy": state.busy && self.stop.is_none(),
                "waiting": !state.modals.is_empty(),
                "closed": !Header::of(state).accepts_input,
                "guest": Header::of(state).is_guest,
            }));
        }
    }

    /// The status that commands are checked against.
    fn status(&self) -> Option<SessionStatus> {
        self.attached.as_ref().map(|(_, attachment)| attachment.status())
    }

    pub(super) fn begin(&self, request: Request) -> BoxFuture<'static, PageResult<FollowUp>> {
        let owner = self.owner_name();
        let Some(((client, attachment), status)) = self.attached.as_ref().zip(self.status()) else {
            let early =
                Operation::Mutate.error(Code::Unavailable, "The session is not attached yet.");
            return std::future::ready(Err(failed_on(&owner)(early))).boxed();
        };
        let (console, client) = (self.console.clone(), client.clone());
        let status = SessionStatus { queue_revision: request.revision, ..status };
        let work =
            Work::of(request, attachment.state(), &self.params.seat, self.transcript.shown.start);
        let work = async move { work?.perform(&console, &client, &status).await };
        work.map(move |done| done.map_err(failed_on(&owner))).boxed()
    }

    pub(super) fn finish(&mut self, done: FollowUp, screen: &mut Screen) {
        match done {
            FollowUp::Start if self.stop.is_some() => {
                self.params.start = true;
                self.reconnect(Delay::None);
            }
            FollowUp::Changes(panel) => screen.fill("changes", panel),
            FollowUp::Suggest(text, suggestions) => {
                screen.push(json!({"op": "suggest", "text": text, "html": replies::suggestions(&suggestions).0}));
            }
            FollowUp::Reply(reply) => screen.push(json!({"op": "reply", "html": reply.0})),
            FollowUp::Open(fork) => screen
                .push(json!({"op": "open", "id": fork.session_id, "owner": fork.owner_machine_id})),
            // A new snapshot may have come meanwhile.
            FollowUp::Older(items)
                if items
                    .last()
                    .is_some_and(|last| last.index + 1 == self.transcript.shown.start) =>
            {
                self.transcript.prepend(&items, &self.machines, screen);
            }
            _ => {}
        }
    }

    pub(super) async fn detach(self) -> Option<()> {
        self.attached?.1.detach().await.inspect_err(Error::log).ok()
    }
}
