//! Carries out one request of a page, while its tab goes on drawing.

use std::ops::Range;

use maud::Markup;
use outrigger_client::Client;
use outrigger_fleet::input;
use outrigger_fleet::slash::{self, Reply};
use outrigger_viewer::attachment;
use outrigger_viewer::changes::Changes;
use outrigger_viewer::commands::{self, Slash, Suggestion, Typed};
use outrigger_viewer::intent::Intent;
use outrigger_viewer::transcript::page_before;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{HistoryItem, Media, SessionStatus, Snapshot};
use outrigger_wire::{Code, Error, Operation, blocking};

use super::requests::{Action, Request, Upload};
use super::{changes, replies};
use crate::state::Console;

/// What a request comes to, given the state that the page shows.
pub(super) enum Work {
    Done(FollowUp),
    Older(Range<u64>),
    Changes,
    /// These are the completions unless the text ends in an `@path`.
    Complete(String, Vec<Suggestion>),
    Slash(Slash),
    Command {
        id: String,
        command: Box<Command>,
        files: Vec<Media>,
    },
}

/// What is left to do once a request has succeeded.
pub(super) enum FollowUp {
    Nothing,
    /// Input was queued, so a stopped session is to start.
    Start,
    Older(Vec<HistoryItem>),
    /// Shows the project's changes, or with `None` puts them away.
    Changes(Option<Markup>),
    Suggest(String, Vec<Suggestion>),
    Reply(Markup),
    Open(Box<SessionStatus>),
}

impl Work {
    /// `first_shown` is the index of the oldest item that the page has.
    pub(super) fn of(
        request: Request,
        state: &Snapshot,
        seat: &str,
        first_shown: u64,
    ) -> Result<Self, Error> {
        let Request { id, is_resent, files, action, .. } = request;
        let invalid = |message: &str| Err(Operation::Mutate.error(Code::InvalidRequest, message));
        if let Action::Intent(Intent::Send { text } | Intent::Queue { text }) = &action {
            match commands::read(state, text) {
                Typed::Message => {}
                Typed::Unknown(hint) | Typed::Misused(hint) => return invalid(&hint),
                // A second `/undo` would bring the changes back.
                Typed::Command(_) if is_resent => {
                    return invalid(
                        "The connection broke before this was answered, so it may have been done. Look before you repeat it.",
                    );
                }
                Typed::Command(_) if !files.is_empty() => {
                    return invalid("A command takes no attached files.");
                }
                Typed::Command(slash) => return Ok(Self::Slash(slash)),
            }
        }
        Ok(match action {
            Action::Start => Self::Done(FollowUp::Start),
            Action::Older => Self::Older(page_before(first_shown)),
            Action::Changes => Self::Changes,
            Action::CloseChanges => Self::Done(FollowUp::Changes(None)),
            Action::Complete { text } => {
                Self::Complete(text.clone(), commands::suggestions(state, &text))
            }
            other => match other.command(state, seat) {
                None => Self::Done(FollowUp::Nothing),
                Some(command) => Self::Command {
                    id,
                    command: command.into(),
                    files: files.into_iter().map(Upload::into_media).collect::<Result<_, _>>()?,
                },
            },
        })
    }

    /// `status` is what a command is checked against.
    pub(super) async fn perform(
        self,
        console: &Console,
        client: &Client,
        status: &SessionStatus,
    ) -> Result<FollowUp, Error> {
        let session_id = &status.session_id;
        Ok(match self {
            Self::Done(done) => done,
            Self::Older(range) => FollowUp::Older(client.history(session_id, range).await?),
            Self::Changes => read_changes(client, session_id).await?,
            Self::Complete(text, mut suggestions) => {
                suggestions.extend(input::complete_mention(client, session_id, &text).await);
                FollowUp::Suggest(text, suggestions)
            }
            Self::Slash(slash) => {
                match slash::run(client, session_id, slash, &*console.settings.setup).await? {
                    Reply::Nothing => FollowUp::Nothing,
                    Reply::Text(text) => FollowUp::Reply(replies::text(&text)),
                    Reply::Approvals(settings) => FollowUp::Reply(replies::approvals(&settings)),
                    Reply::ShowChanges => read_changes(client, session_id).await?,
                    Reply::Forked(fork) => FollowUp::Open(fork),
                }
            }
            Self::Command { id, command, files }
                if matches!(*command, Command::EnqueueInput(_)) =>
            {
                let message = input::attach_mentions(client, session_id, *command).await?;
                match client.command_with_id(status, attachment::attach(message, files), id).await {
                    // It arrived on an earlier socket, and a file that it names has changed since.
                    Err(error) if error.code() == Code::Conflict => FollowUp::Start,
                    sent => sent.map(|_| FollowUp::Start)?,
                }
            }
            Self::Command { id, command, .. } => {
                client.command_with_id(status, *command, id).await.map(|_| FollowUp::Nothing)?
            }
        })
    }
}

async fn read_changes(client: &Client, session_id: &str) -> Result<FollowUp, Error> {
    let mut changes = Changes::default();
    client.diff(Changes::request(session_id), |part| changes.add(part)).await?;
    // Colouring a large patch takes a while.
    blocking(move || Ok(FollowUp::Changes(Some(changes::panel(&changes))))).await
}
