//! Attaches the caller's identity to a request, refuses one that has none or is revoked, and audits
//! each refusal.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use outrigger_telemetry::log::AUDIT;
use outrigger_wire::{Code, Error, Operation};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::guarded::PeerCertificate;
use crate::{Peer, Revocations, greeting};

const ENROLL: &str = "/outrigger.v1.MeshService/Enroll";
const REFUSALS: [Code; 5] = [
    Code::Unauthorized,
    Code::UnsupportedPolicy,
    Code::TrustProfileMissing,
    Code::TrustProfileStale,
    Code::ContainmentRequired,
];

/// What a process needs to know to let a caller in.
#[derive(Clone)]
pub(crate) struct Authenticator {
    pub(crate) me: Arc<Peer>,
    pub(crate) revocations: Arc<Revocations>,
    /// This is cancelled once the node has asked who was revoked while it was down.
    pub(crate) opened: CancellationToken,
}

impl Authenticator {
    /// The dates are checked for each call, since a connection can outlive them. An outside CA may
    /// serve other meshes too.
    fn identify(&self, request: &Request) -> Option<Peer> {
        let Some(PeerCertificate(standing)) = request.extensions().get() else {
            return request.extensions().get::<Peer>().cloned();
        };
        let peer =
            standing.as_ref().filter(|it| it.is_good())?.shown().certificate.identity.clone();
        Some(peer).filter(|peer| peer.mesh == self.me.mesh)
    }

    async fn admit(&self, peer: &Peer, mut request: Request, next: Next) -> Response {
        // Two nodes that start together must be able to ask each other.
        if *peer != *self.me && request.uri().path() != greeting::PATH {
            self.opened.cancelled().await;
        }
        let revoked = self.revocations.current();
        if revoked.names.contains_key(&peer.machine_id) && *peer != *self.me {
            let message = "The caller's machine was revoked. To come back, it needs a new home \
                           and an invitation under another name.";
            let error = super::operation(request.uri().path()).error(Code::Unauthorized, message);
            return Status::from(error).into_http();
        }
        request.extensions_mut().insert(peer.clone());
        let mut response = next.run(request).await;
        response.headers_mut().insert(greeting::HEADER, revoked.digest.into());
        response
    }
}

pub(super) async fn layer(
    State(authenticator): State<Authenticator>,
    request: Request,
    next: Next,
) -> Response {
    let is_enrolment = request.uri().path() == ENROLL;
    let Some(peer) = authenticator.identify(&request) else {
        if is_enrolment {
            return next.run(request).await;
        }
        let message = "This call needs a current client certificate of the mesh. `outrigger \
                       identity --json` names the files.";
        let error = super::operation(request.uri().path()).error(Code::Unauthorized, message);
        // It is not audited: anyone could fill the log that way.
        return error.into_status(tonic::Code::Unauthenticated).into_http();
    };
    tracing::Span::current().record("peer", tracing::field::display(&peer));
    let method =
        outrigger_wire::method(request.uri().path()).map(|method| method.name().to_owned());
    let is_of_mesh = super::operation(request.uri().path()) == Operation::Mesh;
    let response = authenticator.admit(&peer, request, next).await;
    // A hub passes enrolments on for anyone, and a revoked node that still runs calls the mesh for
    // ever. Either would crowd the rest out of the audit log.
    if is_enrolment || (is_of_mesh && authenticator.revocations.has(&peer.machine_id)) {
        return response;
    }
    let Peer { user, machine_id, .. } = peer;
    super::on_status(response, move |fields| {
        let error = Status::from_header_map(fields).as_ref().and_then(Error::in_status);
        let Some(error) = error.filter(|error| REFUSALS.contains(&error.code())) else { return };
        let (code, correlation_id) = (error.code().as_str(), &error.members().correlation_id);
        let reason = &error.members().message;
        tracing::info!(target: AUDIT, user, machine_id, method, code, reason, correlation_id, "refused");
    })
}
