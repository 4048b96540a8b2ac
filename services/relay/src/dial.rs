//! An MCP server over HTTP, as one more stream of opaque messages.

mod endpoint;
mod events;
mod exchange;

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method};
use outrigger_wire::v1::HttpTransport;
use outrigger_wire::{Code, Error};
use parking_lot::Mutex;
use reqwest::Url;
use tokio_util::sync::CancellationToken;

pub(crate) use self::endpoint::{Endpoint, parse_url};
use self::events::Events;
use self::exchange::Posted;
use crate::caller::{Caller, Inbound};
use crate::message::{self, INITIALIZE, Members};
use crate::mirrors::{Mirrors, SESSION_HEADER, VERSION_HEADER};

const OPEN_REQUESTS: usize = 1024;
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);

/// One use of the server.
struct Dialled<'a> {
    endpoint: Endpoint,
    caller: &'a Caller,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The session's id and revision, once `initialize` has settled them.
    session: HeaderMap,
    /// Where messages go, if the server speaks the older transport.
    older_inbox: Option<Url>,
    /// By key, each with what stops waiting for it.
    open: HashMap<String, CancellationToken>,
    mirrors: Mirrors,
}

/// What goes on while later messages are sent.
enum Job {
    Request(Bytes, String, CancellationToken),
    /// For what the server says unasked.
    Listen,
    /// All that a server of the older transport says.
    Follow(Events),
}

/// Returns when the caller's requests end, or when the server is lost.
pub(crate) async fn carry(
    endpoint: Endpoint,
    caller: &Caller,
    inbound: Inbound,
) -> Result<(), Error> {
    let dialled = Dialled { endpoint, caller, state: Mutex::default() };
    let hung_up = CancellationToken::new();
    let at_end = stream::once(async { hung_up.cancel() }).filter_map(|()| async { None });
    let jobs = caller
        .messages(inbound)
        .try_filter_map(|message| dialled.accept(message))
        .chain(at_end)
        .boxed();
    let carried = jobs.try_for_each_concurrent(None, |job| dialled.run(job)).boxed();
    let carried = hung_up.run_until_cancelled(carried).await.unwrap_or(Ok(()));
    if let Err(error) = dialled.say_goodbye().await {
        error.under(&caller.launch_id).log();
    }
    caller.first([carried])
}

impl Dialled<'_> {
    /// Sends what must arrive before the next message does.
    async fn accept(&self, message: Bytes) -> Result<Option<Job>, Error> {
        let text = String::from_utf8_lossy(&message).into_owned();
        let members = Members::of(&text);
        let (method, transport) =
            (members.text("method").unwrap_or_default(), self.endpoint.transport);
        let is_older = self.state.lock().older_inbox.is_some();
        if !is_older && (transport == HttpTransport::Sse || method == INITIALIZE) {
            if transport != HttpTransport::Sse {
                let may_fall_back = transport == HttpTransport::Unspecified;
                if self.post(&message, may_fall_back).await? != Posted::WrongTransport {
                    return Ok(None);
                }
            }
            let events = self.open_older().await?;
            return self.post(&message, false).await.map(|_| Some(Job::Follow(events)));
        }
        if let Some(id) = members.asks() {
            if self.state.lock().open.len() >= OPEN_REQUESTS {
                let error = self
                    .caller
                    .error(Code::LimitExceeded, "has 1,024 open requests. Wait for an answer.");
                return self.caller.send(message::not_carried(id, &error)).await.map(|()| None);
            }
            let (key, cancel) = (message::key(id), CancellationToken::new());
            self.state.lock().open.insert(key.clone(), cancel.clone());
            return Ok(Some(Job::Request(message, key, cancel)));
        }
        if let Some(id) = members.cancels() {
            self.state
                .lock()
                .open
                .remove(&message::key(id))
                .iter()
                .for_each(CancellationToken::cancel);
            // With no `initialize`, closing the response is what cancels.
            if !is_older && !self.state.lock().session.contains_key(VERSION_HEADER) {
                return Ok(None);
            }
        }
        self.post(&message, false).await?;
        Ok((method == "notifications/initialized" && !is_older).then_some(Job::Listen))
    }

    async fn run(&self, job: Job) -> Result<(), Error> {
        match job {
            Job::Request(message, key, cancel) => {
                let posted = cancel.run_until_cancelled(self.post(&message, false)).await;
                self.state.lock().open.remove(&key);
                posted.transpose().map(drop)
            }
            Job::Listen => self.listen().await,
            Job::Follow(events) => self.follow(events).await,
        }
    }

    async fn say_goodbye(&self) -> Result<(), Error> {
        let session = self.state.lock().session.clone();
        if !session.contains_key(SESSION_HEADER) {
            return Ok(());
        }
        let request = self.endpoint.request(Method::DELETE, None).headers(session);
        self.endpoint.send(request.timeout(GOODBYE_TIMEOUT), self.caller).await.map(drop)
    }
}
