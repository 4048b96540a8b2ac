//! Routes each of a server's messages to the HTTP response that it belongs on. It does no I/O.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use http::StatusCode;
use outrigger_wire::{Error, limits};
use serde_json::json;
use tokio::sync::mpsc::{OwnedPermit, Sender};

use crate::front::http::reply::{METHOD_NOT_FOUND, Refusal};
use crate::headers::HeaderMappings;
use crate::message::{self, CANCELLED, Members, key, splice};

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
const PROGRESS: &str = "progressToken";
const MAX_OPEN_REQUESTS: usize = 4096;
/// How many messages may wait for a session to open a stream. The oldest are dropped first.
const MAX_BACKLOG: usize = 256;

pub(in crate::front::http) enum ServerMessage {
    /// A notification, or a request of the server's.
    Interim(Bytes),
    Answer {
        message: Bytes,
        error: Option<i64>,
    },
}

pub(super) enum Delivery {
    Done,
    ToClient(Sender<ServerMessage>, Bytes),
    ToServer(Bytes),
}

/// A request that the server has not answered.
struct OpenRequest {
    serial: u64,
    /// The id and the progress token are kept as the client wrote them.
    id: String,
    progress_token: Option<String>,
    is_tool_list: bool,
    wants_logs: bool,
    /// Carries what comes before the answer. It is `None` once the client has stalled.
    interim: Option<Sender<ServerMessage>>,
    answer: OwnedPermit<ServerMessage>,
}

#[derive(Default)]
pub(super) struct Router {
    /// This is set if clients share the server, which then sees serial numbers in place of their
    /// ids and progress tokens.
    pub(super) shared: Option<HeaderMappings>,
    pub(super) has_listened: bool,
    /// The key is the [`key`] of the id that the server sees.
    open: HashMap<String, OpenRequest>,
    serial: u64,
    listener: Option<Sender<ServerMessage>>,
    backlog: VecDeque<Bytes>,
    ended: Option<Error>,
}

/// A request's key and serial number, and what to send.
type Registered = ((String, u64), Bytes);

impl Router {
    /// Registers a request. If the server has ended, answers it with an error and returns `None`.
    pub(super) fn register(
        &mut self,
        json: &str,
        request: &Members<'_>,
        client: Sender<ServerMessage>,
    ) -> Result<Option<Registered>, Refusal> {
        let id = request.asks().unwrap_or("null");
        let meta = request.inner("params").inner("_meta");
        self.serial += 1;
        let serial = self.serial.to_string();
        let token = meta.raw(PROGRESS);
        let (key, message) = match self.shared {
            Some(_) => (
                serial.clone(),
                splice(json, [id].into_iter().chain(token).map(|old| (old, &*serial))),
            ),
            None => (key(id), json.into()),
        };
        if self.open.contains_key(&key) {
            return Err(Refusal::bad_request("A request with that id is still open.").with_id(id));
        }
        let has_room =
            self.open.len() < MAX_OPEN_REQUESTS && message.len() <= limits::MCP_MESSAGE_BYTES;
        let Some(answer) = client.clone().try_reserve_owned().ok().filter(|_| has_room) else {
            let reason = "The limits are 4,096 open requests, and 16 MiB for one.";
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason).with_id(id));
        };
        let open = OpenRequest {
            serial: self.serial,
            id: id.into(),
            progress_token: token.map(Into::into),
            is_tool_list: request.text("method").as_deref() == Some("tools/list"),
            wants_logs: meta.raw(LOG_LEVEL).is_some(),
            interim: Some(client),
            answer,
        };
        if let Some(reason) = &self.ended {
            open.fail(reason);
            return Ok(None);
        }
        self.open.insert(key.clone(), open);
        Ok(Some(((key, self.serial), message.into())))
    }

    /// Forgets a request whose client has closed the response. Without a session that cancels the
    /// request, so this returns the notification for the server.
    pub(super) fn abandon(&mut self, key: &str, serial: u64) -> Option<Bytes> {
        self.open.get(key).filter(|open| open.serial == serial)?;
        self.open.remove(key);
        let notice =
            json!({"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": serial}});
        self.shared.as_ref().map(|_| notice.to_string().into())
    }

    /// Forgets a request that the client has cancelled.
    pub(super) fn cancel(&mut self, id: &str) {
        self.open.remove(&key(id));
    }

    pub(super) fn listen(&mut self, client: Sender<ServerMessage>) -> Vec<Bytes> {
        self.listener = self.ended.is_none().then_some(client);
        self.has_listened = true;
        self.backlog.drain(..).collect()
    }

    pub(super) fn drop_stalled(&mut self, client: &Sender<ServerMessage>) {
        for sender in
            self.open.values_mut().map(|open| &mut open.interim).chain([&mut self.listener])
        {
            sender.take_if(|sender| sender.same_channel(client));
        }
    }

    pub(super) fn end(&mut self, reason: Error) {
        for (_, open) in self.open.drain() {
            open.fail(&reason);
        }
        self.listener = None;
        self.ended = Some(reason);
    }

    pub(super) fn route(&mut self, json: &str, members: &Members<'_>) -> Delivery {
        match (members.answers(), &self.shared) {
            (Some(id), _) => self.answer(json, members, id),
            // An error with no id cannot be matched to a client.
            _ if members.raw("method").is_none() => None,
            (None, Some(_)) => self.route_shared(json, members),
            (None, None) => self.route_in_session(json, members),
        }
        .unwrap_or(Delivery::Done)
    }

    fn answer(&mut self, json: &str, members: &Members<'_>, id: &str) -> Option<Delivery> {
        let open = self.open.remove(&key(id))?;
        let mut restored = Vec::new();
        if let Some(mirrors) = &mut self.shared {
            if open.is_tool_list
                && let Some(result) = members.raw("result")
            {
                mirrors.learn(result);
            }
            let subscription = members.inner("result").inner("_meta").raw(SUBSCRIPTION);
            restored.extend([id].into_iter().chain(subscription).map(|old| (old, &*open.id)));
        }
        let error = members.inner("error").raw("code").and_then(|code| code.parse().ok());
        open.answer.send(ServerMessage::Answer { message: splice(json, restored).into(), error });
        Some(Delivery::Done)
    }

    /// A message that matches no request is dropped, since it might be another client's.
    fn route_shared(&self, json: &str, members: &Members<'_>) -> Option<Delivery> {
        if let Some(id) = members.asks() {
            let error = json!({"code": METHOD_NOT_FOUND, "message": "In this revision a server sends no requests."});
            return Some(Delivery::ToServer(message::response(id, "error", &error)));
        }
        let params = members.inner("params");
        let (open, restored) =
            if let Some(id) = params.inner("_meta").raw(SUBSCRIPTION).or(members.cancels()) {
                let open = self.open.get(&key(id))?;
                (open, Some((id, &*open.id)))
            } else if let Some(token) = params.raw(PROGRESS) {
                let open = self.open.get(&key(token))?;
                (open, Some((token, open.progress_token.as_deref()?)))
            } else {
                let mut wanting_logs = self.open.values().filter(|open| open.wants_logs);
                let is_log = members.text("method")? == "notifications/message";
                (wanting_logs.next().filter(|_| is_log && wanting_logs.next().is_none())?, None)
            };
        Some(Delivery::ToClient(open.interim.clone()?, splice(json, restored).into()))
    }

    /// Only progress names its request. The rest goes where the client is most likely to look.
    fn route_in_session(&mut self, json: &str, members: &Members<'_>) -> Option<Delivery> {
        let method = members.text("method")?;
        let token = members.inner("params").raw(PROGRESS).map(key);
        let has_token = |open: &&OpenRequest| {
            token.is_some() && open.progress_token.as_deref().map(key) == token
        };
        let listening = || self.open.values().filter(|open| open.interim.is_some());
        let request =
            listening().find(has_token).or_else(|| listening().max_by_key(|open| open.serial));
        let request = request.and_then(|open| open.interim.clone());
        let listener = self.listener.clone().filter(|listener| !listener.is_closed());
        let is_change = method.ends_with("/list_changed") || method.ends_with("/updated");
        let message = Bytes::from(json.to_owned());
        if let Some(client) = if is_change { listener.or(request) } else { request.or(listener) } {
            return Some(Delivery::ToClient(client, message));
        }
        self.backlog.push_back(message);
        while self.backlog.len() > MAX_BACKLOG
            || self.backlog.iter().map(Bytes::len).sum::<usize>() > limits::MCP_MESSAGE_BYTES
        {
            self.backlog.pop_front();
        }
        None
    }
}

impl OpenRequest {
    fn fail(self, reason: &Error) {
        self.answer.send(ServerMessage::Answer {
            message: message::error_response(&self.id, reason),
            error: Some(0),
        });
    }
}
