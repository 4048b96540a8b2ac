//! The revisions that begin with `initialize`. No message is changed.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderValue, StatusCode};
use outrigger_wire::{Code, Error, Operation};

use super::HttpFront;
use super::process::ServerProcess;
use super::reply::{self, Refusal};
use crate::headers::SESSION_HEADER;
use crate::message::{INITIALIZE, Members};

pub(super) const MAX_SESSIONS: usize = 64;

impl HttpFront {
    fn session(&self, headers: &HeaderMap) -> Result<Arc<ServerProcess>, Refusal> {
        let id = headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
        let id = id.ok_or_else(|| {
            Refusal::bad_request("Send `initialize` first, and then its `Mcp-Session-Id`.")
        })?;
        let found = self.sessions.lock().get(id).filter(|process| process.is_open()).cloned();
        found.ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, "That session has ended. Send `initialize` again.")
        })
    }

    pub(super) fn listen(&self, headers: &HeaderMap) -> Result<Response, Refusal> {
        let (backlog, receiver) = self.session(headers)?.listen();
        Ok(reply::events(backlog, receiver))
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
            return Err(Refusal::bad_request("Send one JSON-RPC message, and no batch."));
        }
        let Some(id) = members.asks() else {
            self.session(headers)?.send_one_way(json, &members).await;
            return Ok(StatusCode::ACCEPTED.into_response());
        };
        if members.text("method").as_deref() != Some(INITIALIZE) {
            let process = self.session(headers).map_err(|refusal| refusal.with_id(id))?;
            let receiver = process.send_request(json, &members).await?;
            return Ok(reply::answer(receiver, |_| StatusCode::OK).await);
        }
        let (session, process) = match self.begin_session().await {
            Ok(begun) => begun,
            Err(error) => return Ok(reply::error_response(id, &error)),
        };
        let status = |error: Option<i64>| {
            if error.is_some() {
                process.shut_down();
            }
            StatusCode::OK
        };
        let mut response = reply::answer(process.send_request(json, &members).await?, status).await;
        if let Ok(session) = HeaderValue::try_from(session)
            && process.is_open()
        {
            response.headers_mut().insert(SESSION_HEADER, session);
        }
        Ok(response)
    }

    /// When the limit is reached, the session that has been idle the longest is closed.
    async fn begin_session(&self) -> Result<(String, Arc<ServerProcess>), Error> {
        let permit = loop {
            if let Ok(permit) = self.session_permits.clone().try_acquire_owned() {
                break permit;
            }
            let idlest = {
                let mut sessions = self.sessions.lock();
                let idle = sessions
                    .iter()
                    .filter_map(|(id, process)| Some((process.idle_since()?, id.clone())));
                idle.min().and_then(|(_, id)| sessions.remove(&id))
            };
            let message = "This server has 64 sessions in use. Close a client.";
            let full = || Operation::Tool.error(Code::LimitExceeded, message);
            idlest.ok_or_else(full)?.close().await;
        };
        let id = uuid::Uuid::new_v4().simple().to_string();
        let process = self.unused_process().await?;
        process.hold_permit(permit);
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, process| !process.has_exited());
        sessions.insert(id.clone(), process.clone());
        Ok((id, process))
    }
}
