//! A connection that breaks if it is evicted, or is not admitted in time.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::Timeout;

use crate::lobby::{Admission, Lobby};

const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(10);

pub struct Connection {
    stream: TcpStream,
    admission: Admission,
    state: State,
}

enum State {
    Waiting(Pin<Box<Timeout<oneshot::Receiver<()>>>>),
    Admitted,
    Refused,
}

impl Connection {
    pub(crate) fn new(stream: TcpStream, lobby: &Arc<Lobby>, from: IpAddr) -> Self {
        let (admission, verdict) = lobby.enter(from);
        let verdict = Box::pin(tokio::time::timeout(TIME_TO_AUTHENTICATE, verdict));
        Self { stream, admission, state: State::Waiting(verdict) }
    }

    pub fn admission(&self) -> Admission {
        self.admission.clone()
    }

    /// A server is always waiting to read or to write, so this wakes even an idle connection.
    fn checked(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        if let State::Waiting(verdict) = &mut self.state
            && let Poll::Ready(verdict) = verdict.as_mut().poll(context)
        {
            self.state =
                if matches!(verdict, Ok(Ok(()))) { State::Admitted } else { State::Refused };
        }
        match self.state {
            State::Refused => {
                Err(io::Error::new(io::ErrorKind::TimedOut, "it did not authenticate in time"))
            }
            _ => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.admission.leave();
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let read = this.checked(context)?.poll_read(context, buffer);
        if read.is_ready() && matches!(this.state, State::Waiting(_)) {
            this.admission.note_data();
        }
        read
    }
}

impl AsyncWrite for Connection {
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
        Pin::new(&mut self.get_mut().stream).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_shutdown(context)
    }
}
