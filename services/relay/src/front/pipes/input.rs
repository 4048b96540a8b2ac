//! A client's lines. Of one that is over the limit, only the id is kept.

use std::io::{self, Read};

use bytes::Bytes;
use outrigger_wire::limits;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::runtime::Handle;

pub(super) enum Line {
    Whole(Bytes),
    /// With its id, if it has one.
    TooLong(Option<Box<RawValue>>),
}

pub(super) struct Input<R>(BufReader<R>);

impl<R: AsyncRead + Unpin + Send + 'static> Input<R> {
    pub(super) fn new(reader: R) -> Self {
        Self(BufReader::with_capacity(64 << 10, reader))
    }

    /// The next line, and the input after it.
    pub(super) async fn next(mut self) -> io::Result<Option<(Line, Self)>> {
        let mut line = self.up_to(limits::MCP_MESSAGE_BYTES + 1).await?;
        if line.is_empty() {
            return Ok(None);
        }
        line.pop_if(|last| *last == b'\n');
        if line.len() <= limits::MCP_MESSAGE_BYTES {
            return Ok(Some((Line::Whole(line.into()), self)));
        }
        tokio::task::spawn_blocking(move || self.pass_over(&line).map(Some)).await?
    }

    /// Stops after a line feed.
    async fn up_to(&mut self, bytes: usize) -> io::Result<Vec<u8>> {
        let mut read = Vec::new();
        (&mut self.0).take(bytes as u64).read_until(b'\n', &mut read).await?;
        Ok(read)
    }

    /// The id may come last. The rest is parsed as it passes, and none of it is kept. Blocks.
    fn pass_over(self, start: &[u8]) -> io::Result<(Line, Self)> {
        #[derive(Deserialize)]
        struct Named {
            id: Option<Box<RawValue>>,
        }
        let mut rest = RestOfLine { input: self, is_over: false };
        let whole = io::BufReader::new(Read::chain(start, &mut rest));
        let id = serde_json::from_reader::<_, Named>(whole).ok().and_then(|named| named.id);
        io::copy(&mut rest, &mut io::sink())?;
        Ok((Line::TooLong(id), rest.input))
    }
}

struct RestOfLine<R> {
    input: Input<R>,
    is_over: bool,
}

impl<R: AsyncRead + Unpin + Send + 'static> Read for RestOfLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_over {
            return Ok(0);
        }
        let part = Handle::current().block_on(self.input.up_to(buffer.len()))?;
        self.is_over = part.ends_with(b"\n");
        Read::read(&mut part.as_slice(), buffer)
    }
}
