//! A span and a count for each call.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use outrigger_telemetry::metrics;
use tonic::{Code, Status};
use tracing::Instrument;

/// Counts its call when the response ends or is dropped.
struct Counted {
    method: String,
    code: Code,
}

impl Counted {
    fn note(&mut self, fields: &http::HeaderMap) {
        if let Some(code) = fields.get(Status::GRPC_STATUS) {
            self.code = Code::from_bytes(code.as_bytes());
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        metrics().rpc(&self.method, &format!("{:?}", self.code));
    }
}

pub(super) async fn layer(request: Request, next: Next) -> Response {
    // A caller chooses the path, so only our own methods become labels.
    let method = outrigger_wire::method(request.uri().path());
    let method = method.map_or_else(|| "other".into(), |method| method.full_name().to_owned());
    let span = tracing::info_span!("rpc", method, peer = tracing::field::Empty);
    let mut counted = Counted { method, code: Code::Cancelled };
    let response = next.run(request).instrument(span).await;
    super::on_ending(response, move |fields| counted.note(fields))
}
