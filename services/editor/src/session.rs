//! One session that the editor has open, from its attach to its release.

mod frames;
mod prompts;
mod questions;

use std::time::Duration;

use outrigger_client::{Attachment, Client};
use outrigger_viewer::event::Tracker;
use outrigger_viewer::intent::Intent;
use outrigger_wire::Error;
use outrigger_wire::v1::{Approvals, AttachIntent, AttachRequest, Frame, SessionState};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::prompts::WaitingPrompt;
use self::questions::AskedQuestion;
use crate::acp::{self, RequestId};
use crate::errors;
use crate::feed::Feed;
use crate::launcher::{Launcher, SessionHandle};
use crate::message::Message;
use crate::rpc::Editor;
use crate::settings::Settings;

/// How often a viewer with no attachment looks whether its session runs again.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

/// What all sessions of one connection share.
pub(crate) struct Context<'a, L> {
    pub(crate) launcher: &'a L,
    pub(crate) editor: &'a Editor,
    /// It is cancelled when the connection ends.
    pub(crate) leaving: &'a CancellationToken,
}

// A derive would demand that the launcher be `Copy` too.
impl<L> Clone for Context<'_, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L> Copy for Context<'_, L> {}

/// A request that opens a session.
pub(crate) struct Opening {
    pub(crate) id: RequestId,
    pub(crate) kind: OpeningKind,
    /// Warnings that follow the response.
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OpeningKind {
    New,
    /// The whole history comes before the response.
    Load,
    /// The editor has the history already.
    Resume,
}

pub(crate) enum SessionRequest {
    Reopen(Opening),
    Prompt {
        id: RequestId,
        message: Message,
    },
    SetMode {
        id: RequestId,
        mode: Approvals,
    },
    Close {
        id: RequestId,
    },
    Cancel,
    /// The response to our request `id`. It has no outcome if it is an error or is not valid.
    Answer {
        id: RequestId,
        outcome: Option<acp::RequestPermissionOutcome>,
    },
}

impl SessionRequest {
    /// Answers a request whose session is not open.
    pub(crate) async fn refuse(self, editor: &Editor) {
        match self {
            Self::Reopen(Opening { id, .. })
            | Self::Prompt { id, .. }
            | Self::SetMode { id, .. }
            | Self::Close { id } => editor.refuse(id, errors::not_open()).await,
            Self::Cancel | Self::Answer { .. } => {}
        }
    }
}

struct Session<'a, L> {
    context: Context<'a, L>,
    id: acp::SessionId,
    client: Client,
    /// Every attach uses it, so this viewer never counts twice.
    token: String,
    /// This is `None` while the session is stopped, or its owner is out of reach.
    attachment: Option<Attachment>,
    tracker: Tracker,
    feed: Feed,
    settings: Settings,
    prompts: Vec<WaitingPrompt>,
    questions: Vec<AskedQuestion>,
}

/// What a session's owner has to say.
enum News {
    Frame(Box<Frame>),
    Lost(Error),
    Attached(Box<Attachment>),
}

/// Serves a session until the editor closes it or leaves. With no `handle`, it finds the session.
pub(crate) async fn run<L: Launcher>(
    context: Context<'_, L>,
    id: acp::SessionId,
    handle: Option<SessionHandle>,
    mut opening: Opening,
    mut requests: mpsc::Receiver<SessionRequest>,
) {
    let found = match handle {
        Some(handle) => Ok(handle),
        None => context.launcher.find(&id.0).await,
    };
    match found {
        Ok(SessionHandle { client, notes, .. }) => {
            opening.notes.extend(notes);
            let mut session = Session {
                context,
                id,
                client,
                token: uuid::Uuid::new_v4().to_string(),
                attachment: None,
                tracker: Tracker::default(),
                feed: Feed::default(),
                settings: Settings::default(),
                prompts: Vec::new(),
                questions: Vec::new(),
            };
            let close =
                context.leaving.run_until_cancelled(session.serve(opening, &mut requests)).await;
            requests.close();
            session.release(close.flatten()).await;
        }
        Err(error) => context.editor.refuse(opening.id, errors::to_acp(&error)).await,
    }
    requests.close();
    while let Ok(request) = requests.try_recv() {
        request.refuse(context.editor).await;
    }
}

impl<L: Launcher> Session<'_, L> {
    /// Returns the id of the `session/close` that ended it, if one did.
    async fn serve(
        &mut self,
        opening: Opening,
        requests: &mut mpsc::Receiver<SessionRequest>,
    ) -> Option<RequestId> {
        if !self.open(opening).await {
            return None;
        }
        loop {
            self.flush().await;
            tokio::select! {
                request = requests.recv() => match request? {
                    SessionRequest::Reopen(opening) => {
                        self.open(opening).await;
                    }
                    SessionRequest::Prompt { id, message } => self.prompt(id, message).await,
                    SessionRequest::SetMode { id, mode } => {
                        let set = self.set_mode(mode).await.map_err(|error| errors::to_acp(&error));
                        self.context.editor.respond(id, set).await;
                    }
                    SessionRequest::Close { id } => return Some(id),
                    SessionRequest::Cancel => self.cancel().await,
                    SessionRequest::Answer { id, outcome } => self.answer(&id, outcome).await,
                },
                news = self.news() => {
                    let shown = match news {
                        News::Frame(frame) => self.show_frame(*frame).await,
                        News::Lost(error) => Err(error),
                        News::Attached(attachment) => {
                            self.feed.note("The session is running, and is shown here again.");
                            self.attachment = Some(*attachment);
                            self.show_snapshot().await
                        }
                    };
                    if let Err(error) = shown {
                        self.lose(&error).await;
                    }
                }
            }
        }
    }

    /// Waits for the next frame, or for someone else to start the session. It is safe to cancel.
    async fn news(&mut self) -> News {
        if let Some(attachment) = &mut self.attachment {
            match attachment.next().await {
                Ok(Some(frame)) => return News::Frame(frame.into()),
                Ok(None) => self.attachment = None,
                Err(error) => return News::Lost(error),
            }
        }
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            // The editor has been told why it has no session, and a prompt reports any new error.
            let status = self.client.status(&self.id.0).await;
            if status.is_ok_and(|status| status.state() == SessionState::Running)
                && let Ok(attachment) = self.attach(AttachIntent::Attach).await
            {
                return News::Attached(attachment.into());
            }
        }
    }

    async fn attach(&self, intent: AttachIntent) -> Result<Attachment, Error> {
        let request = AttachRequest {
            session_id: self.id.to_string(),
            intent: intent.into(),
            attachment_token: self.token.clone(),
            interactive: true,
            ..Default::default()
        };
        self.client.attach_with(request).await
    }

    /// Starts the session again, wherever it is by now, and shows what the editor has missed.
    async fn restart(&mut self) -> Result<(), Error> {
        let found = self.context.launcher.find(&self.id.0).await?;
        self.client = found.client.with_turn_approvals(self.client.turn_approvals());
        self.attachment = Some(self.attach(AttachIntent::StartOrAttach).await?);
        self.show_snapshot().await.inspect_err(|_| self.attachment = None)
    }

    /// Answers the request, and says whether the session is open.
    async fn open(&mut self, Opening { id, kind, mut notes }: Opening) -> bool {
        let Context { launcher, editor, .. } = self.context;
        if let Err(error) = self.replay(kind).await {
            self.end_attachment(errors::to_acp(&error)).await;
            editor.refuse(id, errors::to_acp(&error)).await;
            return false;
        }
        let modes = self.settings.modes();
        match kind {
            OpeningKind::New => {
                let response = acp::NewSessionResponse::new(self.id.clone()).modes(modes);
                editor.respond(id, Ok(response)).await;
            }
            OpeningKind::Load => {
                editor.respond(id, Ok(acp::LoadSessionResponse::new().modes(modes))).await
            }
            OpeningKind::Resume => {
                editor.respond(id, Ok(acp::ResumeSessionResponse::new().modes(modes))).await;
            }
        }
        let state = self.attachment.as_ref().map(Attachment::state);
        if kind != OpeningKind::New
            && let Some(information) = state.and_then(|state| state.information.as_ref())
        {
            notes.extend(launcher.key_warning(&self.client, information).await);
        }
        for note in notes {
            self.feed.note(&note);
        }
        if let Err(error) = self.show_snapshot().await {
            self.lose(&error).await;
        }
        true
    }

    /// Attaches, and sends what must come before the response to an opening.
    async fn replay(&mut self, kind: OpeningKind) -> Result<(), Error> {
        self.withdraw_questions(|_| true).await;
        self.flush().await;
        let attachment = match self.attachment.take() {
            Some(attachment) => attachment,
            None => self.attach(AttachIntent::StartOrAttach).await?,
        };
        let state = self.attachment.insert(attachment).state();
        self.settings = Settings::new(state, self.client.turn_approvals());
        self.tracker = Tracker::default();
        let end = state.history_start + state.history.len() as u64;
        self.feed.restart_at(if kind == OpeningKind::Resume { end } else { 0 });
        if kind == OpeningKind::Load {
            self.show_history().await?;
        }
        Ok(())
    }

    /// This also works on a stopped session.
    async fn set_mode(&mut self, mode: Approvals) -> Result<acp::SetSessionModeResponse, Error> {
        let status = self.client.status(&self.id.0).await?;
        self.client.command(&status, Intent::SetApprovals { mode }.into()).await?;
        self.client = self.client.clone().with_turn_approvals(Approvals::Unspecified);
        if let Some(attachment) = &mut self.attachment {
            attachment.end_turn_approvals();
        }
        self.settings.set_mode(mode);
        Ok(acp::SetSessionModeResponse::new())
    }

    async fn lose(&mut self, error: &Error) {
        self.feed.note(&format!("The session is out of reach. {}", errors::describe(error)));
        self.end_attachment(errors::to_acp(error)).await;
    }

    /// Ends all that waits on an attachment which has no more frames to give.
    async fn end_attachment(&mut self, reason: acp::Error) {
        self.attachment = None;
        self.withdraw_questions(|_| true).await;
        self.finish_prompts(|_| true, Err(reason)).await;
    }

    /// A turn is not interrupted: it goes on if another viewer or the background keeps the session.
    async fn release(&mut self, close: Option<RequestId>) {
        let detached = match self.attachment.take() {
            Some(attachment) => attachment.detach().await,
            None => Ok(()),
        };
        // An editor that has left hears no more, and an owner releases a lost viewer by itself.
        let Some(id) = close else { return };
        self.withdraw_questions(|_| true).await;
        self.finish_prompts(|_| true, Ok(acp::PromptResponse::new(acp::StopReason::Cancelled)))
            .await;
        let closed = detached.map(|()| acp::CloseSessionResponse::new());
        self.context.editor.respond(id, closed.map_err(|error| errors::to_acp(&error))).await;
    }

    async fn flush(&mut self) {
        for update in std::mem::take(&mut self.feed.updates) {
            self.context.editor.update(&self.id, update).await;
        }
    }
}
