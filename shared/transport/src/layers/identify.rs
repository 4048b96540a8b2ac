//! Attaches the caller's identity to a request, and refuses one that has none.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use outrigger_wire::Code;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};

use crate::Peer;

const ENROLL: &str = "/outrigger.v1.MeshService/Enroll";

pub(super) async fn layer(mut request: Request, next: Next) -> Response {
    // The certificate is read for each call, since a connection can outlive it.
    let peer = match request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>() {
        Some(tls) => tls.peer_certs().and_then(|chain| Peer::of_certificate(chain.first()?)),
        None => request.extensions().get::<Peer>().cloned(),
    };
    if let Some(peer) = peer {
        tracing::Span::current().record("peer", tracing::field::display(&peer));
        request.extensions_mut().insert(peer);
    } else if request.uri().path() != ENROLL {
        let message = "This call needs a current client certificate of the mesh. `outrigger \
                       identity --json` names the files.";
        let error = super::operation(request.uri().path()).error(Code::Unauthorized, message);
        return error.into_status(tonic::Code::Unauthenticated).into_http();
    }
    next.run(request).await
}
