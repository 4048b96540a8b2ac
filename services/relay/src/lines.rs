//! Splits a server's standard output into messages.

use bytes::{Bytes, BytesMut};
use outrigger_wire::{Error, limits, mcp};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

pub(crate) struct Lines {
    codec: AnyDelimiterCodec,
    buffer: BytesMut,
}

impl Default for Lines {
    fn default() -> Self {
        let codec = AnyDelimiterCodec::new_with_max_length(
            vec![b'\n'],
            Vec::new(),
            limits::MCP_MESSAGE_BYTES,
        );
        Self { codec, buffer: BytesMut::new() }
    }
}

impl Lines {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub(crate) fn next_line(&mut self) -> Result<Option<Bytes>, Error> {
        self.codec.decode(&mut self.buffer).map_err(|_| mcp::too_large())
    }

    /// Returns what follows the last line feed.
    pub(crate) fn rest(self) -> Bytes {
        self.buffer.freeze()
    }
}

/// Whether a line is a JSON-RPC message or a batch of them.
pub(crate) fn is_json_rpc(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Message {
        #[serde(rename = "jsonrpc")]
        _version: IgnoredAny,
    }
    match line.trim_ascii_start().first() {
        Some(b'[') => {
            serde_json::from_slice::<Vec<Message>>(line).is_ok_and(|batch| !batch.is_empty())
        }
        _ => serde_json::from_slice::<Message>(line).is_ok(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_json_rpc_is_a_message() {
        for line in [r#"{"jsonrpc":"2.0","id":1.0e0,"x":[]}"#, "[{\"jsonrpc\":\"2.0\"}]\r"] {
            assert!(is_json_rpc(line.as_bytes()), "{line}");
        }
        for line in ["Listening", r#"{"level":"info"}"#, "[]", "[1]", r#"{"jsonrpc":"2.0""#] {
            assert!(!is_json_rpc(line.as_bytes()), "{line}");
        }
    }

    #[test]
    fn a_line_may_reach_the_limit_and_not_pass_it() {
        let mut lines = Lines::default();
        lines.push(&vec![b'x'; limits::MCP_MESSAGE_BYTES]);
        assert!(lines.next_line().unwrap().is_none());
        lines.push(b"x");
        assert!(lines.next_line().is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn reads_of_any_size_give_the_same_lines(text in "[aé\r\n]{0,30}", size in 1..8usize) {
            let mut lines = Lines::default();
            let mut got = Vec::new();
            for read in text.as_bytes().chunks(size) {
                lines.push(read);
                got.extend(std::iter::from_fn(|| lines.next_line().unwrap()));
            }
            got.push(lines.rest());
            prop_assert_eq!(got, text.split('\n').collect::<Vec<_>>());
        }
    }
}
