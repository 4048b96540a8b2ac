//! Attaches the caller's identity to a request, refuses one that has none, and audits each refusal.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use outrigger_telemetry::log::AUDIT;
use outrigger_wire::{Code, Error};
use tonic::Status;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};

use crate::Peer;

const ENROLL: &str = "/outrigger.v1.MeshService/Enroll";
const REFUSALS: [Code; 5] = [
    Code::Unauthorized,
    Code::UnsupportedPolicy,
    Code::TrustProfileMissing,
    Code::TrustProfileStale,
    Code::ContainmentRequired,
];

pub(super) async fn layer(mut request: Request, next: Next) -> Response {
    // The certificate is read for each call, since a connection can outlive it.
    let peer = match request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>() {
        Some(tls) => tls.peer_certs().and_then(|chain| Peer::of_certificate(chain.first()?)),
        None => request.extensions().get::<Peer>().cloned(),
    };
    let method = outrigger_wire::method(request.uri().path()).map(|it| it.name().to_owned());
    let response = match &peer {
        Some(peer) => {
            tracing::Span::current().record("peer", tracing::field::display(peer));
            request.extensions_mut().insert(peer.clone());
            next.run(request).await
        }
        None if request.uri().path() == ENROLL => next.run(request).await,
        None => {
            let message = "This call needs a current client certificate of the mesh. `outrigger \
                           identity --json` names the files.";
            let error = super::operation(request.uri().path()).error(Code::Unauthorized, message);
            // It is not audited: anyone could fill the log that way.
            return error.into_status(tonic::Code::Unauthenticated).into_http();
        }
    };
    let Some(Peer { user, machine_id, .. }) = peer else { return response };
    super::on_ending(response, move |fields| {
        let error = Status::from_header_map(fields).as_ref().and_then(Error::in_status);
        let Some(error) = error.filter(|error| REFUSALS.contains(&error.code())) else { return };
        let (code, correlation_id) = (error.code().as_str(), &error.members().correlation_id);
        let reason = &error.members().message;
        tracing::info!(target: AUDIT, user, machine_id, method, code, reason, correlation_id, "refused");
    })
}
