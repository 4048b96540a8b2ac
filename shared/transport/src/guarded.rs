//! A connection that breaks, with all of its streams, once its other end is revoked.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use crate::{Certificate, Revocations};

/// The certificate of a connection's other end. Each request that came over a network has one.
#[derive(Clone)]
pub(crate) struct PeerCertificate(pub(crate) Option<Arc<Certificate>>);

pub(crate) struct Guarded<S> {
    stream: S,
    shown: PeerCertificate,
    /// Completes when the peer is revoked, and is `None` after that.
    revoked: Option<BoxFuture<'static, ()>>,
}

impl<S: Unpin> Guarded<S> {
    pub(crate) fn new(
        stream: S,
        shown: Option<Certificate>,
        revocations: Option<Arc<Revocations>>,
    ) -> Self {
        let revoked = match (revocations, &shown) {
            (Some(list), Some(shown)) => list.until(shown.identity.machine_id.clone()).boxed(),
            _ => std::future::pending().boxed(),
        };
        Self { stream, shown: PeerCertificate(shown.map(Arc::new)), revoked: Some(revoked) }
    }

    /// HTTP/2 is always waiting to read or to write, so this wakes even an idle connection.
    fn checked(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut S>> {
        self.revoked.take_if(|revoked| revoked.poll_unpin(context).is_ready());
        match self.revoked {
            Some(_) => Ok(Pin::new(&mut self.stream)),
            None => Err(io::Error::new(io::ErrorKind::ConnectionAborted, "it was revoked")),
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
