//! One server process behind the front: its life, and the HTTP responses that wait on it.

mod table;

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

pub(super) use self::table::Said;
use self::table::{Delivery, Table};
use super::reply::Refusal;
use crate::message::{self, Members};
use crate::mirrors::Mirrors;

/// A client whose own stream has closed has this long to come back.
const DROPPED: Duration = Duration::from_secs(15);
/// A client that reads nothing for this long loses its stream, so that it holds up no other.
const STALLED: Duration = Duration::from_secs(5);
const BUFFERED: usize = 64;

pub(super) struct Switchboard {
    table: Mutex<Table>,
    /// `None` once it is closed.
    input: Mutex<Option<mpsc::Sender<Bytes>>>,
    place: Mutex<Option<OwnedSemaphorePermit>>,
    /// The lines that are open, and when that last changed.
    lines: watch::Sender<(usize, Instant)>,
    stop: CancellationToken,
    gone: CancellationToken,
}

/// What one HTTP response gets from the server. Dropping it says that the client has left.
pub(super) struct Line {
    board: Arc<Switchboard>,
    said: mpsc::Receiver<Said>,
    /// The request's key and serial number. `None` for a session's own stream.
    request: Option<(String, u64)>,
}

impl Line {
    pub(super) async fn next(&mut self) -> Option<Said> {
        self.said.recv().await
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.board.lines.send_modify(|lines| *lines = (lines.0 - 1, Instant::now()));
        let notice =
            self.request.take().and_then(|it| self.board.table.lock().abandon(&it.0, it.1));
        notice.into_iter().for_each(|notice| self.board.send_later(notice));
    }
}

impl Switchboard {
    /// Also gives its work, which ends when the process is gone.
    pub(super) fn new(
        Hosted { input, output, .. }: Hosted,
        stop: CancellationToken,
        idle: Duration,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send + use<>) {
        let (table, place, gone) = Default::default();
        let lines = watch::Sender::new((0, Instant::now()));
        let board = Arc::new(Self { table, input: Some(input).into(), place, lines, stop, gone });
        (board.clone(), board.work(output, idle))
    }

    async fn work(self: Arc<Self>, mut output: HostedOutput, idle: Duration) {
        let ended = tokio::select! {
            () = self.stop.cancelled() => Ok(()),
            () = self.until_idle(idle) => Ok(()),
            ended = self.pump(&mut output) => ended,
        };
        self.stop.cancel();
        self.input.lock().take();
        self.table.lock().end(ended.clone().err().unwrap_or_else(crate::front::closed));
        [ended, output.finish().await].into_iter().filter_map(Result::err).for_each(|it| it.log());
        self.place.lock().take();
        self.gone.cancel();
    }

    async fn pump(&self, output: &mut HostedOutput) -> Result<(), Error> {
        while let Some(line) = output.next().await? {
            let text = String::from_utf8_lossy(&line);
            for json in message::split(&message::on_one_line(&text)) {
                let members = Members::of(json);
                let delivery = self.table.lock().route(json, &members);
                match delivery {
                    Delivery::Done => {}
                    Delivery::Back(answer) => self.send_later(answer),
                    Delivery::To(client, message) => {
                        if client.send_timeout(Said::Aside(message), STALLED).await.is_err() {
                            self.table.lock().mute(&client);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    async fn until_idle(&self, idle: Duration) {
        let mut lines = self.lines.subscribe();
        loop {
            let open = lines.borrow_and_update().0;
            let limit = if self.table.lock().has_listened { idle.min(DROPPED) } else { idle };
            if tokio::time::timeout(limit, lines.changed()).await.is_err() && open == 0 {
                return;
            }
        }
    }

    /// If the server is gone, its work answers whoever waits.
    async fn send(&self, message: Bytes) {
        let input = self.input.lock().clone();
        if let Some(input) = input {
            self.stop.run_until_cancelled(input.send(message)).await;
        }
    }

    /// For where nothing may wait. The task ends with the server at the latest.
    fn send_later(&self, message: Bytes) {
        let (Some(input), stop) = (self.input.lock().clone(), self.stop.clone()) else { return };
        tokio::spawn(async move { stop.run_until_cancelled(input.send(message)).await });
    }

    fn line(self: &Arc<Self>) -> (mpsc::Sender<Said>, Line) {
        self.lines.send_modify(|lines| *lines = (lines.0 + 1, Instant::now()));
        let (client, said) = mpsc::channel(BUFFERED);
        (client, Line { board: self.clone(), said, request: None })
    }

    pub(super) async fn ask(
        self: &Arc<Self>,
        json: &str,
        members: &Members<'_>,
    ) -> Result<Line, Refusal> {
        let (client, mut line) = self.line();
        let entered = self.table.lock().enter(json, members, client)?;
        if let Some((request, message)) = entered {
            line.request = Some(request);
            self.send(message).await;
        }
        Ok(line)
    }

    /// Passes on a notification or a response.
    pub(super) async fn tell(self: &Arc<Self>, json: &str, members: &Members<'_>) {
        let _busy = self.line();
        members.cancels().into_iter().for_each(|id| self.table.lock().withdraw(id));
        self.send(json.to_owned().into()).await;
    }

    /// The session's own stream, in place of an earlier one, and what has waited for it.
    pub(super) fn listen(self: &Arc<Self>) -> (Vec<Bytes>, Line) {
        let (client, line) = self.line();
        (self.table.lock().listen(client), line)
    }

    /// From now on it serves many clients at once.
    pub(super) fn share(&self) {
        self.table.lock().shared = Some(Mirrors::default());
    }

    pub(super) fn mirrors(&self, request: &Members<'_>) -> Vec<(HeaderName, Option<String>)> {
        self.table.lock().shared.iter().flat_map(|mirrors| mirrors.of(request)).collect()
    }

    /// Keeps a session's place until the process is gone.
    pub(super) fn hold(&self, place: OwnedSemaphorePermit) {
        let mut held = self.place.lock();
        *held = self.is_open().then_some(place);
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        let (open, since) = *self.lines.borrow();
        (open == 0).then_some(since)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.stop.is_cancelled()
    }

    pub(super) fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    pub(super) fn hang_up(&self) {
        self.stop.cancel();
    }

    /// Returns when the process is gone.
    pub(super) async fn close(&self) {
        self.hang_up();
        self.gone.cancelled().await;
    }
}
