//! The two halves of a streaming RPC, as bounded channels.

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};
use tracing::Instrument;

pub(crate) const IN_FLIGHT: usize = 16;

/// The responses of a streaming RPC.
pub type ResponseStream<T> = BoxStream<'static, Result<T, Status>>;

/// Where a handler's task sends its responses.
pub struct Responder<T>(mpsc::Sender<T>);

impl<T> Responder<T> {
    /// Waits for room. Fails if the caller has gone.
    pub async fn send(&self, response: T) -> Result<(), Status> {
        self.0.send(response).await.map_err(|_| Status::cancelled("the caller has gone"))
    }

    /// For work that sends from a thread of its own.
    pub fn into_sender(self) -> mpsc::Sender<T> {
        self.0
    }
}

/// Answers with what `work` sends, and then its error if it has one. The stream owns the task:
/// dropping it, as a broken link does, cancels the work.
pub fn respond<T, F>(work: impl FnOnce(Responder<T>) -> F) -> Response<ResponseStream<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(IN_FLIGHT);
    let task = AbortOnDropHandle::new(tokio::spawn(work(Responder(sender)).in_current_span()));
    let ending = futures::stream::once(task).filter_map(|ended| async {
        ended.unwrap_or_else(|panic| Err(Status::internal(panic.to_string()))).err().map(Err)
    });
    let sent = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
    Response::new(sent.map(Ok).chain(ending).boxed())
}

/// A stream of requests that starts with `first`, and ends when the sender is dropped.
pub fn requests<T: Send + 'static>(first: T) -> (mpsc::Sender<T>, impl Stream<Item = T> + Send) {
    let (sender, mut receiver) = mpsc::channel(IN_FLIGHT);
    let rest = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
    (sender, futures::stream::iter([first]).chain(rest))
}
