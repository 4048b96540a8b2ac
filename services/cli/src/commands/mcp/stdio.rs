//! Non-blocking standard input and output. Tokio's own pass each read and write through a
//! thread, and those four wake-ups would be a third of a call's time.
//!
//! MCP clients give pipes or sockets. A file or a terminal cannot be, or must not be, made
//! non-blocking.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

enum Kind {
    Pipe(File),
    Socket(UnixStream),
    Other,
}

fn kind(standard: impl AsFd) -> io::Result<Kind> {
    let file = File::from(standard.as_fd().try_clone_to_owned()?);
    Ok(match file.metadata()?.file_type() {
        file_type if file_type.is_fifo() => Kind::Pipe(file),
        file_type if file_type.is_socket() => {
            let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
            socket.set_nonblocking(true)?;
            Kind::Socket(UnixStream::from_std(socket)?)
        }
        _ => Kind::Other,
    })
}

pub(super) fn input() -> io::Result<Box<dyn AsyncRead + Unpin + Send>> {
    Ok(match kind(io::stdin())? {
        Kind::Pipe(file) => Box::new(pipe::Receiver::from_file(file)?),
        Kind::Socket(socket) => Box::new(socket),
        Kind::Other => Box::new(tokio::io::stdin()),
    })
}

pub(super) fn output() -> io::Result<Box<dyn AsyncWrite + Unpin>> {
    Ok(match kind(io::stdout())? {
        Kind::Pipe(file) => Box::new(pipe::Sender::from_file(file)?),
        Kind::Socket(socket) => Box::new(socket),
        Kind::Other => Box::new(tokio::io::stdout()),
    })
}
