//! Records a span, a count and a duration for each call.
//!
//! A stream may last as long as a session, so its span and its time end with its first message,
//! which says that it has started. It is counted when it ends.

use std::time::Instant;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::BodyExt;
use outrigger_telemetry::metrics;
use outrigger_telemetry::trace::Span;
use outrigger_wire::{Code as Reason, Error};
use tonic::{Code, Status};
use tracing::Instrument;

/// The errors with which access, trust or a limit says no.
const REFUSALS: [Reason; 6] = [
    Reason::Unauthorized,
    Reason::UnsupportedPolicy,
    Reason::TrustProfileMissing,
    Reason::TrustProfileStale,
    Reason::ContainmentRequired,
    Reason::LimitExceeded,
];

/// The services whose calls may start a trace. Nodes call the others all the time, for no command.
const TRACE_ROOTS: [&str; 5] =
    ["SessionService", "ModelService", "RelayService", "ExecutorService", "CatalogService"];

/// Counts its call when the response ends or is dropped.
struct Observed {
    method: String,
    code: Code,
    /// The call's start and its span, which are taken at the first answer.
    waiting: Option<(Instant, Span)>,
}

impl Observed {
    fn answer(&mut self, code: Code, error: Option<&Error>) {
        let Some((began, mut span)) = self.waiting.take() else { return };
        metrics().rpc_answered(&self.method, began.elapsed());
        span.answered(status_name(code));
        match error {
            Some(error) => span.fail(error),
            None if code != Code::Ok => span.fail_as(status_name(code)),
            None => {}
        }
    }

    fn note(&mut self, fields: &http::HeaderMap) {
        let Some(status) = Status::from_header_map(fields) else { return };
        self.code = status.code();
        let error = Error::in_status(&status);
        if let Some(reason) = error.as_ref().map(Error::code).filter(|code| REFUSALS.contains(code))
        {
            metrics().refusal(&self.method, reason);
        }
        self.answer(status.code(), error.as_ref());
    }
}

impl Drop for Observed {
    fn drop(&mut self) {
        self.answer(self.code, None);
        metrics().rpc(&self.method, &format!("{:?}", self.code));
    }
}

pub(super) async fn layer(request: Request, next: Next) -> Response {
    // A caller chooses the path, so only our own methods become labels and names.
    let path = request.uri().path();
    let known = outrigger_wire::method(path);
    let parent = crate::tracing::incoming(request.headers());
    let service = known.as_ref().map(|method| method.parent_service().name());
    let span = if service.is_some_and(|name| parent.is_some() || TRACE_ROOTS.contains(&name)) {
        Span::rpc(&parent, path.trim_start_matches('/'))
    } else {
        Span::default()
    };
    let method = known.map_or_else(|| "other".into(), |method| method.full_name().to_owned());
    let carrier = span.context().carrier();
    let logged = tracing::info_span!(parent: &carrier, "rpc", method, peer = tracing::field::Empty);
    let waiting = Some((Instant::now(), span));
    let mut observed = Observed { method, code: Code::Cancelled, waiting };

    let (head, body) = next.run(request).instrument(logged).await.into_parts();
    observed.note(&head.headers);
    let body = body.map_frame(move |frame| {
        match frame.trailers_ref() {
            Some(trailers) => observed.note(trailers),
            None => observed.answer(Code::Ok, None),
        }
        frame
    });
    Response::from_parts(head, axum::body::Body::new(body))
}

/// Returns the code's name as gRPC's specification spells it.
fn status_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::Unknown => "UNKNOWN",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::AlreadyExists => "ALREADY_EXISTS",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Aborted => "ABORTED",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        Code::Unauthenticated => "UNAUTHENTICATED",
    }
}
