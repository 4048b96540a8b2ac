//! gRPC reflection. Its tables are large and few callers ask, so they are made for each call.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::Request;
use tonic::Status;
use tonic::service::Routes;
use tonic_reflection::pb::{v1, v1alpha};
use tonic_reflection::server::{Builder, Error};
use tower::{ServiceExt, service_fn};

/// Adds reflection, which lists the services in `names` and the health service.
pub(crate) fn add(mut routes: Routes, names: &[&str]) -> Routes {
    let names = names.iter().chain(&[tonic_health::pb::health_server::SERVICE_NAME]);
    let names: Arc<[String]> = names.map(ToString::to_string).collect();
    let answer = service_fn(move |request: Request| {
        let built = build(&names);
        async {
            match built {
                Ok(routes) => routes.oneshot(request).await,
                Err(error) => Ok::<_, Infallible>(Status::internal(error.to_string()).into_http()),
            }
        }
    });
    let router = routes.axum_router_mut();
    for service in [
        v1::server_reflection_server::SERVICE_NAME,
        v1alpha::server_reflection_server::SERVICE_NAME,
    ] {
        *router = std::mem::take(router)
            .route_service(&format!("/{service}/{{*method}}"), answer.clone());
    }
    routes
}

fn build(names: &[String]) -> Result<Routes, Error> {
    let builder = || {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(outrigger_wire::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        names.iter().fold(builder, Builder::with_service_name)
    };
    Ok(Routes::new(builder().build_v1()?).add_service(builder().build_v1alpha()?))
}
