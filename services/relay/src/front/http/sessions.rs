//! The revisions that begin with `initialize`. No message is changed.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderValue, StatusCode};
use outrigger_wire::{Code, Error, Operation};

use super::HttpFront;
use super::reply::{self, Refusal};
use super::switchboard::Switchboard;
use crate::message::{INITIALIZE, Members};
use crate::mirrors::SESSION_HEADER;

pub(super) const SESSIONS: usize = 64;

impl HttpFront {
    fn session(&self, headers: &HeaderMap) -> Result<Arc<Switchboard>, Refusal> {
        let id = headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
        let id = id.ok_or_else(|| {
            Refusal::bad("Send `initialize` first, and then its `Mcp-Session-Id`.")
        })?;
        let found = self.sessions.lock().get(id).filter(|board| board.is_open()).cloned();
        found.ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, "That session has ended. Send `initialize` again.")
        })
    }

    pub(super) fn listen(&self, headers: &HeaderMap) -> Result<Response, Refusal> {
        let (waiting, line) = self.session(headers)?.listen();
        Ok(reply::events(waiting, line))
    }

    pub(super) async fn end_session(&self, headers: &HeaderMap) -> Result<Response, Refusal> {
        self.session(headers)?.close().await;
        Ok(StatusCode::OK.into_response())
    }

    pub(super) async fn post_in_session(
        &self,
        headers: &HeaderMap,
        json: &str,
    ) -> Result<Response, Refusal> {
        let members = Members::of(json);
        if members.raw("jsonrpc").is_none() {
            return Err(Refusal::bad("Send one JSON-RPC message, and no batch."));
        }
        let Some(id) = members.asks() else {
            self.session(headers)?.tell(json, &members).await;
            return Ok(StatusCode::ACCEPTED.into_response());
        };
        if members.text("method").as_deref() != Some(INITIALIZE) {
            let line = self.session(headers).map_err(|it| it.of(id))?.ask(json, &members).await?;
            return Ok(reply::answer(line, |_| StatusCode::OK).await);
        }
        let (session, board) = match self.begin_session().await {
            Ok(begun) => begun,
            Err(error) => return Ok(reply::not_carried(id, &error)),
        };
        let status = |error: Option<i64>| {
            error.inspect(|_| board.hang_up());
            StatusCode::OK
        };
        let mut response = reply::answer(board.ask(json, &members).await?, status).await;
        let session = HeaderValue::try_from(session).ok().filter(|_| board.is_open());
        response.headers_mut().extend(session.map(|session| (SESSION_HEADER, session)));
        Ok(response)
    }

    /// When all places are taken, the session that has been idle the longest gives way.
    async fn begin_session(&self) -> Result<(String, Arc<Switchboard>), Error> {
        let place = loop {
            if let Ok(place) = self.places.clone().try_acquire_owned() {
                break place;
            }
            let idlest = {
                let mut sessions = self.sessions.lock();
                let idle = sessions
                    .iter()
                    .filter_map(|(id, board)| Some((board.idle_since()?, id.clone())));
                idle.min().and_then(|(_, id)| sessions.remove(&id))
            };
            let full = "This server has 64 sessions in use. Close a client.";
            idlest.ok_or_else(|| Operation::Tool.error(Code::LimitExceeded, full))?.close().await;
        };
        let (id, board) = (uuid::Uuid::new_v4().simple().to_string(), self.process().await?);
        board.hold(place);
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, board| !board.is_gone());
        sessions.insert(id.clone(), board.clone());
        Ok((id, board))
    }
}
