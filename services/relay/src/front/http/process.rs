//! One server process behind the front: its lifecycle, and the HTTP responses that wait on it.

mod router;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderName;
use outrigger_transport::{Hosted, HostedOutput};
use outrigger_wire::Error;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::router::ServerMessage;
use self::router::{Delivery, Router};
use super::reply::Refusal;
use crate::headers::HeaderMappings;
use crate::message::{self, Members};

/// A client whose own stream has closed has this long to come back.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A client that reads nothing for this long loses its stream, so that it holds up no other.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const BUFFERED_MESSAGES: usize = 64;

pub(super) struct ServerProcess {
    router: Mutex<Router>,
    /// This is `None` once the process is closed.
    input: Mutex<Option<mpsc::Sender<Bytes>>>,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    /// The number of open receivers, and when that last changed.
    activity: watch::Sender<(usize, Instant)>,
    stop: CancellationToken,
    exited: CancellationToken,
}

/// Receives the server's messages for one HTTP response. Dropping it means that the client has
/// left.
pub(super) struct ResponseReceiver {
    process: Arc<ServerProcess>,
    messages: mpsc::Receiver<ServerMessage>,
    /// The request's key and serial number. A session's GET stream has none.
    request: Option<(String, u64)>,
}

impl ResponseReceiver {
    pub(super) async fn next(&mut self) -> Option<ServerMessage> {
        self.messages.recv().await
    }
}

impl Drop for ResponseReceiver {
    fn drop(&mut self) {
        self.process.activity.send_modify(|activity| *activity = (activity.0 - 1, Instant::now()));
        let Some((key, serial)) = self.request.take() else { return };
        let notice = self.process.router.lock().abandon(&key, serial);
        if let Some(notice) = notice {
            self.process.send_later(notice);
        }
    }
}

impl ServerProcess {
    /// Also returns the future that drives the process, which ends when the process has exited.
    pub(super) fn new(
        Hosted { input, output, .. }: Hosted,
        stop: CancellationToken,
        idle: Duration,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send + use<>) {
        let process = Arc::new(Self {
            router: Mutex::default(),
            input: Some(input).into(),
            permit: Mutex::default(),
            activity: watch::Sender::new((0, Instant::now())),
            stop,
            exited: CancellationToken::new(),
        });
        (process.clone(), process.run(output, idle))
    }

    async fn run(self: Arc<Self>, mut output: HostedOutput, idle: Duration) {
        let ended = tokio::select! {
            () = self.stop.cancelled() => Ok(()),
            () = self.until_idle(idle) => Ok(()),
            ended = self.route_output(&mut output) => ended,
        };
        self.stop.cancel();
        self.input.lock().take();
        self.router.lock().end(ended.clone().err().unwrap_or_else(crate::front::closed));
        for error in [ended, output.finish().await].into_iter().filter_map(Result::err) {
            error.log();
        }
        self.permit.lock().take();
        self.exited.cancel();
    }

    async fn route_output(&self, output: &mut HostedOutput) -> Result<(), Error> {
        while let Some(bytes) = output.next().await? {
            let text = String::from_utf8_lossy(&bytes);
            for json in message::split(&message::on_one_line(&text)) {
                let members = Members::of(json);
                let delivery = self.router.lock().route(json, &members);
                match delivery {
                    Delivery::Done => {}
                    Delivery::ToServer(answer) => self.send_later(answer),
                    Delivery::ToClient(client, message) => {
                        if client
                            .send_timeout(ServerMessage::Interim(message), STALL_TIMEOUT)
                            .await
                            .is_err()
                        {
                            self.router.lock().drop_stalled(&client);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    async fn until_idle(&self, idle: Duration) {
        let mut activity = self.activity.subscribe();
        loop {
            let open = activity.borrow_and_update().0;
            let limit =
                if self.router.lock().has_listened { idle.min(RECONNECT_TIMEOUT) } else { idle };
            if tokio::time::timeout(limit, activity.changed()).await.is_err() && open == 0 {
                return;
            }
        }
    }

    /// If the server is gone, [`Self::run`] answers the waiting requests.
    async fn send(&self, message: Bytes) {
        let input = self.input.lock().clone();
        if let Some(input) = input {
            self.stop.run_until_cancelled(input.send(message)).await;
        }
    }

    /// Sends from a context that cannot wait. The task ends with the server at the latest.
    fn send_later(&self, message: Bytes) {
        let (Some(input), stop) = (self.input.lock().clone(), self.stop.clone()) else { return };
        tokio::spawn(async move { stop.run_until_cancelled(input.send(message)).await });
    }

    fn new_receiver(self: &Arc<Self>) -> (mpsc::Sender<ServerMessage>, ResponseReceiver) {
        self.activity.send_modify(|activity| *activity = (activity.0 + 1, Instant::now()));
        let (client, messages) = mpsc::channel(BUFFERED_MESSAGES);
        (client, ResponseReceiver { process: self.clone(), messages, request: None })
    }

    pub(super) async fn send_request(
        self: &Arc<Self>,
        json: &str,
        members: &Members<'_>,
    ) -> Result<ResponseReceiver, Refusal> {
        let (client, mut receiver) = self.new_receiver();
        let registered = self.router.lock().register(json, members, client)?;
        if let Some((request, message)) = registered {
            receiver.request = Some(request);
            self.send(message).await;
        }
        Ok(receiver)
    }

    /// Passes on a notification or a response.
    pub(super) async fn send_one_way(self: &Arc<Self>, json: &str, members: &Members<'_>) {
        let _busy = self.new_receiver();
        if let Some(id) = members.cancels() {
            self.router.lock().cancel(id);
        }
        self.send(json.to_owned().into()).await;
    }

    /// Replaces the session's GET stream, and returns the messages that were waiting for one.
    pub(super) fn listen(self: &Arc<Self>) -> (Vec<Bytes>, ResponseReceiver) {
        let (client, receiver) = self.new_receiver();
        (self.router.lock().listen(client), receiver)
    }

    /// Switches the process to serving many sessionless clients at once.
    pub(super) fn share(&self) {
        self.router.lock().shared = Some(HeaderMappings::default());
    }

    pub(super) fn expected_headers(
        &self,
        request: &Members<'_>,
    ) -> Vec<(HeaderName, Option<String>)> {
        self.router.lock().shared.iter().flat_map(|mirrors| mirrors.of(request)).collect()
    }

    /// Holds a session's permit until the process has exited.
    pub(super) fn hold_permit(&self, permit: OwnedSemaphorePermit) {
        let mut held = self.permit.lock();
        *held = self.is_open().then_some(permit);
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        let (open, since) = *self.activity.borrow();
        (open == 0).then_some(since)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.stop.is_cancelled()
    }

    pub(super) fn has_exited(&self) -> bool {
        self.exited.is_cancelled()
    }

    pub(super) fn shut_down(&self) {
        self.stop.cancel();
    }

    /// Returns when the process is gone.
    pub(super) async fn close(&self) {
        self.shut_down();
        self.exited.cancelled().await;
    }
}
