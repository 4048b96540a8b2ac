//! MCP messages as fragments, since one may be larger than a gRPC message.

use bytes::{Bytes, BytesMut};

use crate::v1::McpFragment;
use crate::{Code, Error, Operation, limits};

/// Cuts a message into fragments, without copying it.
pub fn fragments(mut message: Bytes) -> impl Iterator<Item = McpFragment> {
    std::iter::from_fn(move || {
        let data = message.split_to(message.len().min(limits::PAGE_BYTES));
        (!data.is_empty()).then(|| McpFragment { data, more: !message.is_empty() })
    })
}

/// The error for a message past the limit.
pub fn too_large() -> Error {
    Operation::Tool.error(Code::LimitExceeded, "An MCP message is over 16 MiB. Send less at once.")
}

/// Joins fragments into messages.
#[derive(Default)]
pub struct Assembler(BytesMut);

impl Assembler {
    /// Adds a fragment, and returns the message if that completes it.
    pub fn push(&mut self, fragment: McpFragment) -> Result<Option<Bytes>, Error> {
        if self.0.len() + fragment.data.len() > limits::MCP_MESSAGE_BYTES {
            return Err(too_large());
        }
        if self.0.is_empty() && !fragment.more {
            return Ok(Some(fragment.data));
        }
        self.0.extend_from_slice(&fragment.data);
        Ok((!fragment.more).then(|| std::mem::take(&mut self.0).freeze()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carried(length: usize) -> Result<Vec<Bytes>, Error> {
        let mut assembler = Assembler::default();
        fragments(message(length)).filter_map(|part| assembler.push(part).transpose()).collect()
    }

    fn message(length: usize) -> Bytes {
        b"0123456".repeat(length / 7 + 1)[..length].to_vec().into()
    }

    #[test]
    fn messages_arrive_whole_up_to_the_limit() {
        for length in [1, limits::PAGE_BYTES, limits::PAGE_BYTES + 1, limits::MCP_MESSAGE_BYTES] {
            assert!(carried(length).unwrap() == [message(length)], "{length} bytes");
        }
        let error = carried(limits::MCP_MESSAGE_BYTES + 1).unwrap_err();
        assert_eq!(error.code(), Code::LimitExceeded);
    }
}
