//! Checks each message of a request, streamed or not, before a handler can decode it.

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use bytes::{Bytes, BytesMut};
use futures::{Stream, TryStreamExt};
use outrigger_wire::{Code, Error, Operation, VERSION, limits, strict};
use prost_reflect::MessageDescriptor;
use tonic::Status;

/// Each gRPC message starts with this many bytes: a compression flag and a length.
const PREFIX: usize = 5;

pub(super) async fn layer(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let Some(method) = outrigger_wire::method(path) else { return next.run(request).await };
    let validator = Validator { input: method.input(), operation: super::operation(path) };
    next.run(request.map(|body| Body::from_stream(validator.messages(body)))).await
}

struct Validator {
    input: MessageDescriptor,
    operation: Operation,
}

impl Validator {
    fn messages(self, body: Body) -> impl Stream<Item = Result<Bytes, Status>> {
        let start = (self, body.into_data_stream(), BytesMut::new());
        futures::stream::try_unfold(start, |(validator, mut chunks, mut buffer)| async {
            loop {
                if let Some(message) = validator.take(&mut buffer)? {
                    return Ok(Some((message, (validator, chunks, buffer))));
                }
                match chunks.try_next().await.map_err(|e| Status::from_error(e.into_inner()))? {
                    Some(chunk) => buffer.extend_from_slice(&chunk),
                    None if buffer.is_empty() => return Ok(None),
                    None => return Err(validator.invalid("it ends inside a message").into()),
                }
            }
        })
    }

    /// Takes the first message with its prefix, if the whole of it is there.
    fn take(&self, buffer: &mut BytesMut) -> Result<Option<Bytes>, Error> {
        let Some(&[compressed, length @ ..]) = buffer.first_chunk::<PREFIX>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(length) as usize;
        if compressed != 0 {
            return Err(self.invalid("it is compressed"));
        }
        if length > limits::MESSAGE_BYTES {
            let message = "A request message is over the limit of 4 MiB. Send less at once.";
            return Err(self.operation.error(Code::LimitExceeded, message));
        }
        let Some(message) = buffer.get(PREFIX..PREFIX + length) else { return Ok(None) };
        strict::check(&self.input, message).map_err(|why| self.invalid(&why.to_string()))?;
        Ok(Some(buffer.split_to(PREFIX + length).freeze()))
    }

    fn invalid(&self, why: &str) -> Error {
        let message = format!("Version {VERSION} refuses the request: {why}.");
        self.operation.error(Code::InvalidRequest, message)
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

    /// Sends the bytes in chunks of every size, which must make no difference.
    fn checked(bytes: &[u8]) -> Vec<Result<Vec<u8>, Code>> {
        let run = |size| {
            let input =
                outrigger_wire::method("/outrigger.v1.SessionService/GetStatus").unwrap().input();
            let chunks: Vec<_> =
                bytes.chunks(size).map(|chunk| Ok::<_, Status>(chunk.to_vec())).collect();
            let body = Body::from_stream(futures::stream::iter(chunks));
            let messages = Validator { input, operation: Operation::Attach }.messages(body);
            let code = |status| Error::in_status(&status).unwrap().code();
            futures::executor::block_on(
                messages.map_ok(Vec::from).map_err(code).collect::<Vec<_>>(),
            )
        };
        assert!((2..=bytes.len()).all(|size| run(size) == run(1)));
        run(1)
    }

    const GOOD: &[u8] = b"\0\0\0\0\x03\x0a\x01s";

    #[test]
    fn a_later_message_is_checked_as_the_first_is() {
        let unknown_field = b"\0\0\0\0\x02\x78\x01";
        let sent = [GOOD, GOOD, unknown_field, GOOD].concat();
        assert_eq!(checked(&sent), [Ok(GOOD.into()), Ok(GOOD.into()), Err(Code::InvalidRequest)]);
    }

    #[test]
    fn a_length_past_the_limit_is_refused_before_its_bytes_come() {
        assert_eq!(checked(b"\0\0\x40\0\x01"), [Err(Code::LimitExceeded)]);
        assert_eq!(checked(&GOOD[..7]), [Err(Code::InvalidRequest)]);
    }
}
