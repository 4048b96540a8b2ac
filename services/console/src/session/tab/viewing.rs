//! A tab's viewer: attached, waiting for a stopped session to change, or trying to reach its owner.

mod connect;

use futures::FutureExt;
use futures::future::BoxFuture;
use maud::Markup;
use outrigger_client::{Attachment, Client};
use outrigger_viewer::format;
use outrigger_wire::v1::frame::Kind;
use outrigger_wire::v1::{HistoryItem, Role, SessionStatus, StopReason, command};
use outrigger_wire::{Code, Error, Operation, limits};
use serde_json::json;

use self::connect::{Connecting, Wait};
use super::{BEAT, Done};
use crate::Console;
use crate::session::actions::{Action, Asked};
use crate::session::screen::Screen;
use crate::session::transcript::{Names, Transcript, name_of};
use crate::session::{Opening, panels};
use crate::widgets::{self, Answer, on};

const OLDER_ITEMS: u64 = 100;

pub(super) struct Viewing {
    pub(super) console: Console,
    opening: Opening,
    attached: Option<(Client, Attachment)>,
    /// While it is there, no frame is read.
    connecting: Option<Connecting>,
    stop: Option<StopReason>,
    /// Why the owner cannot be heard.
    trouble: Option<(Code, Markup)>,
    transcript: Transcript,
    names: Names,
    /// Something is to be drawn.
    pub(super) is_stale: bool,
    /// More has changed than streaming text and a call's progress.
    has_news: bool,
}

fn names(console: &Console) -> Names {
    let machines = console.settings.network.known_machines().unwrap_or_default();
    machines.into_iter().map(|machine| (machine.id, machine.name)).collect()
}

impl Viewing {
    pub(super) fn new(console: Console, opening: Opening) -> Self {
        let connecting = Some(connect::connect(&console, &opening, Wait::No));
        let names = names(&console);
        let (attached, stop, trouble, transcript, is_stale, has_news) = Default::default();
        Self {
            console,
            opening,
            attached,
            connecting,
            stop,
            trouble,
            transcript,
            names,
            is_stale,
            has_news,
        }
    }

    fn reconnect(&mut self, wait: Wait) {
        self.connecting = Some(connect::connect(&self.console, &self.opening, wait));
    }

    fn owner(&self) -> String {
        name_of(&self.names, &self.opening.owner).into()
    }

    /// Takes in the next thing that happens. Safe to cancel.
    pub(super) async fn advance(&mut self, screen: &mut Screen) {
        match (&mut self.connecting, &mut self.attached) {
            (None, Some((_, attachment))) => match attachment.next().await {
                Ok(frame) => {
                    self.trouble = None;
                    frame
                        .and_then(|it| it.kind)
                        .into_iter()
                        .for_each(|it| self.take_in(it, screen));
                }
                Err(error) => self.try_again(error),
            },
            (None, None) => std::future::pending().await,
            (Some(connecting), _) => {
                let connected = connecting.await;
                // Only a person's wish starts a session, and only once.
                (self.connecting, self.opening.start) = (None, false);
                match connected {
                    Ok(attached) => {
                        (self.attached, self.stop, self.trouble) = (Some(attached), None, None);
                        self.redraw(screen);
                    }
                    Err(error) => self.try_again(error),
                }
            }
        }
        self.is_stale = true;
    }

    /// Of a run of like failures, the first is shown and logged.
    fn try_again(&mut self, error: Error) {
        self.reconnect(Wait::For(if error.members().retryable { BEAT } else { BEAT * 10 }));
        if self.trouble.as_ref().is_none_or(|(code, _)| *code != error.code()) {
            self.trouble = Some((error.code(), on(&self.owner())(error).markup()));
        }
    }

    fn redraw(&mut self, screen: &mut Screen) {
        let Some((_, attachment)) = &self.attached else { return };
        self.names = names(&self.console);
        self.opening.owner.clone_from(&attachment.state().owner_machine_id);
        (self.transcript, self.has_news) = (Transcript::default(), true);
        screen.push(json!({"op": "clear"}));
        self.transcript.prepend(&attachment.state().history, &self.names, screen);
    }

    fn take_in(&mut self, frame: Kind, screen: &mut Screen) {
        self.has_news |= !matches!(frame, Kind::StreamingUpdated(_) | Kind::ToolProgress(_));
        match frame {
            Kind::Snapshot(part) if !part.more => self.redraw(screen),
            Kind::HistoryAppended(item) => self.transcript.append(&item, &self.names, screen),
            Kind::ToolProgress(it) => {
                let text = widgets::visible(&format::progress(&it));
                screen.push(json!({"op": "progress", "id": it.call_id, "text": text}));
            }
            Kind::OperationError(error) => {
                screen
                    .push(json!({"op": "done", "error": widgets::error(&error, &self.owner()).0}));
            }
            Kind::ViewerToolCall(asked) if asked.attachment_token == self.opening.seat => {
                let call = asked.call.unwrap_or_default();
                screen.push(json!({"op": "tool", "id": call.call_id, "name": call.name, "text": call.arguments_json}));
            }
            Kind::SessionTerminal(terminal) => {
                self.stop = Some(terminal.reason());
                let seen = self.status().unwrap_or_default();
                self.reconnect(Wait::ForChange(seen.into()));
            }
            _ => {}
        }
    }

    pub(super) fn draw(&mut self, screen: &mut Screen) {
        self.is_stale = false;
        screen.fill("trouble", self.trouble.clone().map(|(_, shown)| shown));
        let Some((_, attachment)) = &self.attached else { return };
        let state = attachment.state();
        panels::draw_running(state, screen);
        if std::mem::take(&mut self.has_news) {
            panels::draw(state, self.stop, &self.names, screen);
            let information = state.information.as_ref();
            // A session is called after its first input, which may have come since the attach.
            let first = state.history.first().filter(|it| it.index == 0 && it.role() == Role::User);
            let title = first.map_or_else(|| attachment.status().title, HistoryItem::text);
            screen.push(json!({
                "op": "state",
                "text": String::from_iter(title.chars().take(limits::TITLE_CHARS)),
                "owner": state.owner_machine_id,
                "revision": state.queue_revision,
                "busy": state.busy && self.stop.is_none(),
                "waiting": !state.modals.is_empty(),
                "closed": information.is_some_and(|it| !it.accepts_user_input),
            }));
        }
    }

    /// What a command is made against.
    fn status(&self) -> Option<SessionStatus> {
        self.attached.as_ref().map(|(_, attachment)| attachment.status())
    }

    pub(super) fn begin(
        &self,
        Asked { id, revision, action }: Asked,
    ) -> BoxFuture<'static, Answer<Done>> {
        let owner = self.owner();
        let Some(((client, attachment), status)) = self.attached.as_ref().zip(self.status()) else {
            let early =
                Operation::Mutate.error(Code::Unavailable, "The session is not attached yet.");
            return std::future::ready(Err(on(&owner)(early))).boxed();
        };
        let (client, status) =
            (client.clone(), SessionStatus { queue_revision: revision, ..status });
        let (is_start, end) = (matches!(action, Action::Start), self.transcript.start);
        let older = matches!(action, Action::Older).then_some(end.saturating_sub(OLDER_ITEMS)..end);
        let command = action.command(attachment.state(), &self.opening.seat);
        let work = async move {
            if let Some(range) = older {
                return client.history(&status.session_id, range).await.map(Done::Older);
            }
            let starts = is_start || matches!(command, Some(command::Kind::EnqueueInput(_)));
            if let Some(command) = command {
                client.command_with_id(&status, command, id).await?;
            }
            Ok::<_, Error>(if starts { Done::Start } else { Done::Nothing })
        };
        work.map(move |done| done.map_err(on(&owner))).boxed()
    }

    pub(super) fn finish(&mut self, done: Done, screen: &mut Screen) {
        match done {
            Done::Start if self.stop.is_some() => {
                self.opening.start = true;
                self.reconnect(Wait::No);
            }
            // A new snapshot may have come meanwhile.
            Done::Older(items)
                if items.last().is_some_and(|it| it.index + 1 == self.transcript.start) =>
            {
                self.transcript.prepend(&items, &self.names, screen);
            }
            _ => {}
        }
    }

    pub(super) async fn detach(self) -> Option<()> {
        self.attached?.1.detach().await.inspect_err(Error::log).ok()
    }
}
