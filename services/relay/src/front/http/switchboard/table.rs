//! Which HTTP response each of a server's messages belongs on. No I/O.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use http::StatusCode;
use outrigger_wire::{Error, limits};
use serde_json::json;
use tokio::sync::mpsc::{OwnedPermit, Sender};

use crate::front::http::reply::{METHOD_NOT_FOUND, Refusal};
use crate::message::{self, CANCELLED, Members, key, splice};
use crate::mirrors::Mirrors;

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
const PROGRESS: &str = "progressToken";
const OPEN_REQUESTS: usize = 4096;
/// Messages that wait for a session to open a stream. The oldest give way.
const BACKLOG: usize = 256;

pub(in crate::front::http) enum Said {
    /// A notification, or a request of the server's.
    Aside(Bytes),
    Answer {
        message: Bytes,
        error: Option<i64>,
    },
}

pub(super) enum Delivery {
    Done,
    To(Sender<Said>, Bytes),
    /// To the server itself.
    Back(Bytes),
}

/// A request that the server has not answered.
struct Open {
    serial: u64,
    /// These two are as the client spelt them.
    id: String,
    progress_token: Option<String>,
    is_tool_list: bool,
    wants_logs: bool,
    /// `None` once its client has stalled.
    asides: Option<Sender<Said>>,
    answer: OwnedPermit<Said>,
}

#[derive(Default)]
pub(super) struct Table {
    /// If the server has many clients. It then sees serial numbers for their ids and progress tokens.
    pub(super) shared: Option<Mirrors>,
    pub(super) has_listened: bool,
    /// By the key of the id that the server sees.
    open: HashMap<String, Open>,
    serial: u64,
    listener: Option<Sender<Said>>,
    backlog: VecDeque<Bytes>,
    ended: Option<Error>,
}

/// A request's key and serial number, and what to send.
type Entered = ((String, u64), Bytes);

impl Table {
    /// `None` if the server has ended, and the request has been answered so.
    pub(super) fn enter(
        &mut self,
        json: &str,
        request: &Members<'_>,
        client: Sender<Said>,
    ) -> Result<Option<Entered>, Refusal> {
        let (id, meta) = (request.asks().unwrap_or("null"), request.inner("params").inner("_meta"));
        self.serial += 1;
        let (serial, token) = (self.serial.to_string(), meta.raw(PROGRESS));
        let (key, message) = match self.shared {
            Some(_) => (
                serial.clone(),
                splice(json, [id].into_iter().chain(token).map(|it| (it, &*serial))),
            ),
            None => (key(id), json.into()),
        };
        if self.open.contains_key(&key) {
            return Err(Refusal::bad("A request with that id is still open.").of(id));
        }
        let has_room =
            self.open.len() < OPEN_REQUESTS && message.len() <= limits::MCP_MESSAGE_BYTES;
        let Some(answer) = client.clone().try_reserve_owned().ok().filter(|_| has_room) else {
            let why = "The limits are 4,096 open requests, and 16 MiB for one.";
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, why).of(id));
        };
        let open = Open {
            serial: self.serial,
            id: id.into(),
            progress_token: token.map(Into::into),
            is_tool_list: request.text("method").as_deref() == Some("tools/list"),
            wants_logs: meta.raw(LOG_LEVEL).is_some(),
            asides: Some(client),
            answer,
        };
        if let Some(why) = &self.ended {
            open.fail(why);
            return Ok(None);
        }
        self.open.insert(key.clone(), open);
        Ok(Some(((key, self.serial), message.into())))
    }

    /// The client has closed the response. With no session, that cancels, and this gives the notice.
    pub(super) fn abandon(&mut self, key: &str, serial: u64) -> Option<Bytes> {
        self.open.get(key).filter(|open| open.serial == serial)?;
        self.open.remove(key);
        let notice =
            json!({"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": serial}});
        self.shared.as_ref().map(|_| notice.to_string().into())
    }

    /// The client has cancelled a request, so no answer need come.
    pub(super) fn withdraw(&mut self, id: &str) {
        self.open.remove(&key(id));
    }

    pub(super) fn listen(&mut self, client: Sender<Said>) -> Vec<Bytes> {
        (self.listener, self.has_listened) = (self.ended.is_none().then_some(client), true);
        self.backlog.drain(..).collect()
    }

    pub(super) fn mute(&mut self, client: &Sender<Said>) {
        for sender in
            self.open.values_mut().map(|open| &mut open.asides).chain([&mut self.listener])
        {
            sender.take_if(|sender| sender.same_channel(client));
        }
    }

    pub(super) fn end(&mut self, why: Error) {
        self.open.drain().for_each(|(_, open)| open.fail(&why));
        (self.listener, self.ended) = (None, Some(why));
    }

    pub(super) fn route(&mut self, json: &str, said: &Members<'_>) -> Delivery {
        match (said.answers(), &self.shared) {
            (Some(id), _) => self.answer(json, said, id),
            // An error with no id, which no client could place.
            _ if said.raw("method").is_none() => None,
            (None, Some(_)) => self.route_shared(json, said),
            (None, None) => self.route_in_session(json, said),
        }
        .unwrap_or(Delivery::Done)
    }

    fn answer(&mut self, json: &str, said: &Members<'_>, id: &str) -> Option<Delivery> {
        let open = self.open.remove(&key(id))?;
        let mut restored = Vec::new();
        if let Some(mirrors) = &mut self.shared {
            said.raw("result")
                .filter(|_| open.is_tool_list)
                .into_iter()
                .for_each(|it| mirrors.learn(it));
            let subscription = said.inner("result").inner("_meta").raw(SUBSCRIPTION);
            restored.extend([id].into_iter().chain(subscription).map(|it| (it, &*open.id)));
        }
        let error = said.inner("error").raw("code").and_then(|code| code.parse().ok());
        open.answer.send(Said::Answer { message: splice(json, restored).into(), error });
        Some(Delivery::Done)
    }

    /// What cannot be placed is dropped, since it might be another client's.
    fn route_shared(&self, json: &str, said: &Members<'_>) -> Option<Delivery> {
        if let Some(id) = said.asks() {
            let error = json!({"code": METHOD_NOT_FOUND, "message": "In this revision a server sends no requests."});
            return Some(Delivery::Back(message::response(id, "error", &error)));
        }
        let params = said.inner("params");
        let (open, restored) =
            if let Some(id) = params.inner("_meta").raw(SUBSCRIPTION).or(said.cancels()) {
                let open = self.open.get(&key(id))?;
                (open, Some((id, &*open.id)))
            } else if let Some(token) = params.raw(PROGRESS) {
                let open = self.open.get(&key(token))?;
                (open, Some((token, open.progress_token.as_deref()?)))
            } else {
                let mut asking = self.open.values().filter(|open| open.wants_logs);
                let is_log = said.text("method")? == "notifications/message";
                (asking.next().filter(|_| is_log && asking.next().is_none())?, None)
            };
        Some(Delivery::To(open.asides.clone()?, splice(json, restored).into()))
    }

    /// Only progress names its request. The rest goes where the client is most likely to look.
    fn route_in_session(&mut self, json: &str, said: &Members<'_>) -> Option<Delivery> {
        let (method, token) = (said.text("method")?, said.inner("params").raw(PROGRESS).map(key));
        let has_token =
            |open: &&Open| token.is_some() && open.progress_token.as_deref().map(key) == token;
        let heard = || self.open.values().filter(|open| open.asides.is_some());
        let request = heard().find(has_token).or_else(|| heard().max_by_key(|open| open.serial));
        let request = request.and_then(|open| open.asides.clone());
        let listener = self.listener.clone().filter(|listener| !listener.is_closed());
        let is_news = method.ends_with("/list_changed") || method.ends_with("/updated");
        let message = Bytes::from(json.to_owned());
        if let Some(client) = if is_news { listener.or(request) } else { request.or(listener) } {
            return Some(Delivery::To(client, message));
        }
        self.backlog.push_back(message);
        while self.backlog.len() > BACKLOG
            || self.backlog.iter().map(Bytes::len).sum::<usize>() > limits::MCP_MESSAGE_BYTES
        {
            self.backlog.pop_front();
        }
        None
    }
}

impl Open {
    fn fail(self, why: &Error) {
        self.answer
            .send(Said::Answer { message: message::not_carried(&self.id, why), error: Some(0) });
    }
}
