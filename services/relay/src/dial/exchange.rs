//! The HTTP requests of both transports, and what comes back in each.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use outrigger_wire::{Code, Error, limits, mcp};
use reqwest::Response;

use super::{Dialled, Events};
use crate::lines::is_json_rpc;
use crate::message::{self, INITIALIZE, Members, VERSION};
use crate::mirrors::{self, SESSION_HEADER, VERSION_HEADER};

/// For a server of the older transport to say where messages go.
const INBOX_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
pub(super) enum Posted {
    /// Every request in it has had its answer, or will have it on the older transport's stream.
    Done,
    /// Nothing has been answered.
    WrongTransport,
}

/// A request that still needs its answer.
struct Owed {
    id: String,
    method: String,
}

impl Dialled<'_> {
    pub(super) async fn post(&self, message: &Bytes, may_fall_back: bool) -> Result<Posted, Error> {
        let (mut owed, headers) = self.read(&String::from_utf8_lossy(message));
        let inbox = self.state.lock().older_inbox.clone();
        let request = self.endpoint.request(Method::POST, inbox.as_ref()).headers(headers.clone());
        let request = request.header(CONTENT_TYPE, "application/json").body(message.clone());
        let request = request.header(ACCEPT, "application/json, text/event-stream");
        let response = self.endpoint.send(request, self.caller).await?;

        let status = response.status();
        if status == StatusCode::NOT_FOUND && headers.contains_key(SESSION_HEADER) {
            self.state.lock().session.remove(SESSION_HEADER);
            return Err(self.caller.error(Code::Unavailable, "has ended its session."));
        }
        if inbox.is_some() && status.is_success() {
            return Ok(Posted::Done);
        }
        if let Some(id) = response.headers().get(SESSION_HEADER)
            && status.is_success()
            && owed.iter().any(|it| it.method == INITIALIZE)
        {
            self.state.lock().session.insert(SESSION_HEADER, id.clone());
        }
        if Events::is_in(&response) {
            self.await_answers(Events::new(response, None), &mut owed).await?;
        } else {
            let body = self.body(response).await?;
            // An error that names no request would leave ours unanswered, and stray.
            if status.is_success()
                || Members::of(&body).answers().is_some_and(|id| is_owed(&owed, id))
            {
                self.deliver(&body, &mut owed).await?;
            } else if may_fall_back && matches!(status.as_u16(), 400 | 404 | 405) {
                return Ok(Posted::WrongTransport);
            }
        }
        for Owed { id, .. } in owed {
            let what = format!("gave no answer, under HTTP status {}.", status.as_u16());
            let error = self.caller.error(Code::Unavailable, &what);
            error.log();
            self.caller.send(message::not_carried(&id, &error)).await?;
        }
        Ok(Posted::Done)
    }

    /// The requests in a message, and the headers that go with it.
    fn read(&self, message: &str) -> (Vec<Owed>, HeaderMap) {
        let state = self.state.lock();
        let (mut owed, mut headers) = (Vec::new(), state.session.clone());
        for members in message::split(message).into_iter().map(Members::of) {
            let method = members.text("method").unwrap_or_default();
            owed.extend(members.asks().map(|id| Owed { id: id.into(), method }));
            if members.inner("params").inner("_meta").raw(VERSION).is_some() {
                let mirrored = state.mirrors.of(&members).into_iter();
                headers = mirrored
                    .filter_map(|(name, text)| Some((name, mirrors::encode(&text?).parse().ok()?)))
                    .collect();
            }
        }
        (owed, headers)
    }

    async fn body(&self, mut response: Response) -> Result<String, Error> {
        let mut body = BytesMut::new();
        // What is cut short is no JSON, and so leaves its request to be answered for.
        while let Ok(Some(chunk)) = response.chunk().await {
            if body.len() + chunk.len() > limits::MCP_MESSAGE_BYTES {
                return Err(mcp::too_large());
            }
            body.extend(chunk);
        }
        Ok(String::from_utf8_lossy(&body).into())
    }

    async fn deliver(&self, text: &str, owed: &mut Vec<Owed>) -> Result<(), Error> {
        if text.len() > limits::MCP_MESSAGE_BYTES {
            return Err(mcp::too_large());
        }
        if !is_json_rpc(text.as_bytes()) {
            return Ok(());
        }
        for members in message::split(text).into_iter().map(Members::of) {
            let Some(key) = members.answers().map(message::key) else { continue };
            for Owed { method, .. } in owed.extract_if(.., |it| message::key(&it.id) == key) {
                if method == INITIALIZE {
                    let version = members.inner("result").text("protocolVersion");
                    let version = version.and_then(|version| version.parse().ok());
                    self.state
                        .lock()
                        .session
                        .extend(version.map(|version| (VERSION_HEADER, version)));
                } else if method == "tools/list" {
                    self.state.lock().mirrors.learn(members.raw("result").unwrap_or_default());
                }
            }
        }
        self.caller.send(message::on_one_line(text).into_owned().into()).await
    }

    /// A server may close the stream, and expect to be asked for the rest.
    async fn await_answers(&self, mut events: Events, owed: &mut Vec<Owed>) -> Result<(), Error> {
        while !owed.is_empty() {
            if let Some((_, data)) = events.next().await? {
                self.deliver(&data, owed).await?;
                continue;
            }
            let Some(last_id) = events.last_id.take() else { break };
            tokio::time::sleep(events.pause).await;
            let Some(rest) = self.get(Some(last_id)).await? else { break };
            events = rest;
        }
        Ok(())
    }

    /// `None` if the server offers no such stream.
    async fn get(&self, last_id: Option<String>) -> Result<Option<Events>, Error> {
        let session = self.state.lock().session.clone();
        let request = self.endpoint.request(Method::GET, None).headers(session);
        let request =
            last_id.iter().fold(request, |request, id| request.header("last-event-id", id));
        let response =
            self.endpoint.send(request.header(ACCEPT, "text/event-stream"), self.caller).await?;
        Ok(Events::is_in(&response).then(|| Events::new(response, last_id)))
    }

    pub(super) async fn listen(&self) -> Result<(), Error> {
        let mut last_id = None;
        while let Some(mut events) = self.get(last_id).await? {
            self.pass_on(&mut events).await?;
            tokio::time::sleep(events.pause).await;
            last_id = events.last_id;
        }
        Ok(())
    }

    async fn pass_on(&self, events: &mut Events) -> Result<(), Error> {
        while let Some((_, data)) = events.next().await? {
            self.deliver(&data, &mut Vec::new()).await?;
        }
        Ok(())
    }

    /// Opens the older transport's one stream, whose first event says where messages go.
    pub(super) async fn open_older(&self) -> Result<Events, Error> {
        let unusable = || {
            self.caller.error(
                Code::LaunchFailed,
                "does not answer as an MCP server. Check its `endpoint`.",
            )
        };
        let open = async {
            let mut events = self.get(None).await?.ok_or_else(unusable)?;
            let (_, inbox) =
                events.next().await?.filter(|it| it.0 == "endpoint").ok_or_else(unusable)?;
            self.state.lock().older_inbox =
                Some(self.endpoint.beside(&inbox).ok_or_else(unusable)?);
            Ok(events)
        };
        tokio::time::timeout(INBOX_TIMEOUT, open).await.map_err(|_| unusable())?
    }

    pub(super) async fn follow(&self, mut events: Events) -> Result<(), Error> {
        self.pass_on(&mut events).await?;
        Err(self.caller.error(Code::Unavailable, "has closed its stream."))
    }
}

fn is_owed(owed: &[Owed], id: &str) -> bool {
    owed.iter().any(|it| message::key(&it.id) == message::key(id))
}
