//! What every RPC passes before its handler, whether it comes over TLS or from this process.

mod identify;
mod observe;
mod sanitize;
mod strict;

use axum::middleware::{from_fn, from_fn_with_state};
use outrigger_wire::Operation;
use tonic::service::Routes;

pub(crate) use self::identify::Authenticator;

/// The layer that is added last sees a request first.
pub(crate) fn wrap(routes: Routes, authenticator: Authenticator) -> Routes {
    let router = routes.into_axum_router();
    let router = router
        .layer(from_fn(strict::layer))
        .layer(from_fn_with_state(authenticator, identify::layer))
        .layer(from_fn(sanitize::layer))
        .layer(from_fn(observe::layer));
    Routes::from(router).prepare()
}

/// The operation that a layer's error for this request path belongs to.
pub(crate) fn operation(path: &str) -> Operation {
    match path.trim_start_matches("/outrigger.v1.").split_once('/') {
        Some((
            "SessionService",
            "Mutate" | "Prompt" | "Repin" | "DeleteSession" | "Undo" | "Sync" | "Share"
            | "ChangeWorker",
        )) => Operation::Mutate,
        Some(("SessionService", "CreateSession" | "Import")) => Operation::Launch,
        Some(("SessionService", "Takeover" | "HandOver")) => Operation::Takeover,
        Some(("SessionService", _)) => Operation::Attach,
        Some(("ExecutorService", _)) => Operation::Launch,
        Some(("RelayService", _)) => Operation::Tool,
        Some(("ModelService", _)) => Operation::Model,
        Some(("CatalogService", _)) => Operation::Catalog,
        _ => Operation::Mesh,
    }
}

/// Lets `edit` see the fields that end a call: a response's headers, and its trailers.
fn on_status(
    response: axum::response::Response,
    mut edit: impl FnMut(&mut http::HeaderMap) + Send + 'static,
) -> axum::response::Response {
    use http_body_util::BodyExt;

    let (mut head, body) = response.into_parts();
    edit(&mut head.headers);
    let body = body.map_frame(move |mut frame| {
        if let Some(trailers) = frame.trailers_mut() {
            edit(trailers);
        }
        frame
    });
    http::Response::from_parts(head, axum::body::Body::new(body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_names_the_operation_that_the_handler_would() {
        for (method, expected) in [
            ("CatalogService/ApplyEntity", Operation::Catalog),
            ("SessionService/CreateSession", Operation::Launch),
            ("SessionService/Import", Operation::Launch),
            ("SessionService/Prompt", Operation::Mutate),
            ("SessionService/Repin", Operation::Mutate),
            ("SessionService/DeleteSession", Operation::Mutate),
            ("SessionService/Export", Operation::Attach),
        ] {
            let path = format!("/outrigger.v1.{method}");
            assert!(outrigger_wire::method(&path).is_some(), "{method}");
            assert_eq!(operation(&path), expected, "{method}");
        }
    }
}
