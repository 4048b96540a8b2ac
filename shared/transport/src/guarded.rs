//! A connection that breaks, with all of its streams, once its other end has lost its standing.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use crate::standing::Standing;

/// The certificate of a connection's other end. Each request that came over a network has one.
#[derive(Clone)]
pub(crate) struct PeerCertificate(pub(crate) Option<Arc<Standing>>);

pub(crate) struct Guarded<S> {
    stream: S,
    shown: PeerCertificate,
    /// Completes with the reason for which the connection must end.
    lapse: MaybeDone<BoxFuture<'static, &'static str>>,
}

impl<S: Unpin> Guarded<S> {
    pub(crate) fn new(
        stream: S,
        standing: Option<Arc<Standing>>,
        lapse: Option<BoxFuture<'static, &'static str>>,
    ) -> Self {
        let lapse = maybe_done(lapse.unwrap_or_else(|| std::future::pending().boxed()));
        Self { stream, shown: PeerCertificate(standing), lapse }
    }

    /// HTTP/2 is always waiting to read or to write, so this wakes even an idle connection.
    fn checked(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut S>> {
        match (self.lapse.poll_unpin(context), &self.lapse) {
            (_, MaybeDone::Done(reason)) => {
                Err(io::Error::new(io::ErrorKind::ConnectionAborted, *reason))
            }
            _ => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Guarded<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().checked(context)?.poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Guarded<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().checked(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().checked(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().checked(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().checked(context)?.poll_shutdown(context)
    }
}

impl<S> Connected for Guarded<S> {
    type ConnectInfo = PeerCertificate;

    fn connect_info(&self) -> PeerCertificate {
        self.shown.clone()
    }
}
