//! Reads a client's lines. Only the id is kept of a line that is over the limit.

use std::io::{self, Read};

use bytes::Bytes;
use outrigger_wire::limits;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::runtime::Handle;

pub(super) enum InputLine {
    Whole(Bytes),
    /// It holds the message's id, if there is one.
    TooLong(Option<Box<RawValue>>),
}

pub(super) struct Input<R>(BufReader<R>);

impl<R: AsyncRead + Unpin + Send + 'static> Input<R> {
    pub(super) fn new(reader: R) -> Self {
        Self(BufReader::with_capacity(64 << 10, reader))
    }

    /// Returns the next line, and the reader for the lines after it.
    pub(super) async fn next(mut self) -> io::Result<Option<(InputLine, Self)>> {
        let mut line = self.read_at_most(limits::MCP_MESSAGE_BYTES + 1).await?;
        if line.is_empty() {
            return Ok(None);
        }
        line.pop_if(|last| *last == b'\n');
        if line.len() <= limits::MCP_MESSAGE_BYTES {
            return Ok(Some((InputLine::Whole(line.into()), self)));
        }
        tokio::task::spawn_blocking(move || self.skip_line(&line).map(Some)).await?
    }

    /// Reads at most `bytes`, and stops after a line feed.
    async fn read_at_most(&mut self, bytes: usize) -> io::Result<Vec<u8>> {
        let mut read = Vec::new();
        (&mut self.0).take(bytes as u64).read_until(b'\n', &mut read).await?;
        Ok(read)
    }

    /// Skips an oversized line. Its id may come last, so it is parsed as a stream. This blocks.
    fn skip_line(self, start: &[u8]) -> io::Result<(InputLine, Self)> {
        #[derive(Deserialize)]
        struct WithId {
            id: Option<Box<RawValue>>,
        }
        let mut rest = RestOfLine { input: self, is_at_end: false };
        let whole = io::BufReader::new(Read::chain(start, &mut rest));
        let id = serde_json::from_reader::<_, WithId>(whole).ok().and_then(|message| message.id);
        io::copy(&mut rest, &mut io::sink())?;
        Ok((InputLine::TooLong(id), rest.input))
    }
}

struct RestOfLine<R> {
    input: Input<R>,
    is_at_end: bool,
}

impl<R: AsyncRead + Unpin + Send + 'static> Read for RestOfLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_at_end {
            return Ok(0);
        }
        let part = Handle::current().block_on(self.input.read_at_most(buffer.len()))?;
        self.is_at_end = part.ends_with(b"\n");
        Read::read(&mut part.as_slice(), buffer)
    }
}
