//! Makes every failed call end in the one error type. A status that some library made may quote
//! anything, so its text goes to the log and no further.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::HeaderMap;
use outrigger_wire::{Code, Error, Operation, VERSION};
use tonic::Status;

pub(super) async fn layer(request: Request, next: Next) -> Response {
    let operation = super::operation(request.uri().path());
    super::on_status(next.run(request).await, move |fields| replace(fields, operation))
}

fn replace(fields: &mut HeaderMap, operation: Operation) {
    let Some(status) = Status::from_header_map(fields) else { return };
    let (code, message) = match status.code() {
        tonic::Code::Ok => return,
        _ if Error::in_status(&status).is_some() => return,
        tonic::Code::Unimplemented => (
            Code::Unsupported,
            format!("Version {VERSION} does not serve this call at this address."),
        ),
        tonic::Code::NotFound => (Code::NotFound, "There is no such thing here.".into()),
        tonic::Code::Cancelled => (Code::Cancelled, "The call was cancelled.".into()),
        _ => (Code::InternalError, "The call failed. The node's log has the cause.".into()),
    };
    fields.remove(Status::GRPC_MESSAGE);
    fields.remove(Status::GRPC_STATUS_DETAILS);
    let safe = operation.error(code, message).noting(status.message()).into_status(status.code());
    if let Err(error) = safe.add_header(fields) {
        tracing::error!(%error, "an error could not be encoded");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(status: &Status) -> Status {
        let mut fields = HeaderMap::new();
        status.add_header(&mut fields).unwrap();
        replace(&mut fields, Operation::Tool);
        Status::from_header_map(&fields).unwrap()
    }

    #[test]
    fn a_foreign_status_loses_its_text_and_ours_is_left_alone() {
        let foreign = sent(&Status::internal("/srv/private: os error 5"));
        assert_eq!(Error::in_status(&foreign).unwrap().code(), Code::InternalError);
        assert!(!format!("{foreign:?}").contains("private"));

        let ours = Operation::Launch.error(Code::LaunchFailed, "It did not start.");
        let arrived = Error::in_status(&sent(&ours.clone().into())).unwrap();
        assert_eq!(arrived.members(), ours.members());
    }
}
