//! Passes a server's answer on, with any key in it masked.

use std::io;

use axum::body::Body;
use axum::response::Response;
use futures::StreamExt;
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::egress::credentials::Mask;

const READ_BYTES: usize = 16 << 10;

pub(super) fn is_compressed(headers: &HeaderMap) -> bool {
    let is_plain = |coding: &HeaderValue| {
        ["", "identity", "chunked"]
            .iter()
            .any(|plain| coding.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    };
    let mut codings =
        headers.get_all(CONTENT_ENCODING).iter().chain(headers.get_all(TRANSFER_ENCODING));
    !codings.all(is_plain)
}

/// The server's own reason phrase and its trailers are left out.
pub(super) fn masked(response: http::Response<Incoming>, mut mask: Mask) -> Response {
    let (mut head, body) = response.into_parts();
    head.extensions.remove::<ReasonPhrase>();
    for value in head.headers.values_mut() {
        let masked = [mask.push(value.as_bytes()), mask.finish()].concat();
        *value = HeaderValue::try_from(masked).unwrap_or(HeaderValue::from_static(""));
    }
    // `None` marks the end.
    let pieces = Body::new(body).into_data_stream().map(Some).chain(futures::stream::iter([None]));
    let pieces = pieces.map(move |piece| match piece {
        Some(piece) => piece.map(|bytes| mask.push(&bytes)),
        None => Ok(mask.finish()),
    });
    Response::from_parts(head, Body::from_stream(pieces))
}

/// Carries a WebSocket both ways.
pub(super) async fn splice_masked(
    near: OnUpgrade,
    far: OnUpgrade,
    mut mask: Mask,
) -> io::Result<()> {
    let (near, far) = tokio::try_join!(near, far).map_err(io::Error::other)?;
    let (mut from_process, mut to_process) = tokio::io::split(TokioIo::new(near));
    let (mut from_server, mut to_server) = tokio::io::split(TokioIo::new(far));
    let outward = async {
        tokio::io::copy(&mut from_process, &mut to_server).await?;
        to_server.shutdown().await
    };
    let inward = async {
        let mut buffer = vec![0; READ_BYTES];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            to_process.write_all(&mask.push(&buffer[..length])).await?;
            to_process.flush().await?;
        }
        to_process.write_all(&mask.finish()).await?;
        to_process.shutdown().await
    };
    tokio::try_join!(outward, inward).map(drop)
}
