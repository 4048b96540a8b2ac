//! What a launch host does when a session's next owner comes to it.

use outrigger_transport::{Hosted, Service, requests};
use outrigger_wire::Error;
use outrigger_wire::v1::LaunchContext;
use outrigger_wire::v1::model_service_client::ModelServiceClient;

use crate::support::*;

#[tokio::test]
async fn a_later_generation_ends_the_earlier_launches_and_shuts_them_out() {
    let laptop = Machine::founder();
    let (network, other_session) = (laptop.network(), laptop.context("workspace"));
    let first = LaunchContext { generation: 1, ..laptop.context("workspace") };
    let second = LaunchContext { generation: 2, ..first.clone() };
    let holder = ["flock", "lock", "sh", "-c", "trap '' TERM; echo held; sleep 600"];
    let mut old = Launch::start(&network, &first, &holder).await.unwrap();
    let mut bystander = Launch::start(&network, &other_session, &["cat"]).await.unwrap();
    assert_eq!(old.output().await, "held\n");

    let new = Launch::start(&network, &second, &["flock", "-n", "lock", "echo", "free"]).await;
    assert_eq!(new.unwrap().finish().await.0, "free\n");
    old.finish().await;
    assert_eq!(laptop.audited("fenced").len(), 1);
    let refused = Launch::start(&network, &first, &["true"]).await.err().unwrap();
    assert_eq!(refused.code(), Code::GenerationMismatch);

    let stdin = Some(v1::launch_request::Kind::Stdin("still here".into()));
    bystander.input.as_ref().unwrap().send(v1::LaunchRequest { kind: stdin }).await.unwrap();
    assert_eq!(bystander.output().await, "still here");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_also_ends_a_conversation_with_a_model() {
    let laptop = Machine::founder();
    let (network, first) = (laptop.network(), laptop.context("unconfined"));
    let (context, model_json) = (Some(first.clone()), echo().to_string());
    let start = v1::ConverseStart { context, model_json, ..Default::default() };
    let (_open, asked) =
        requests(v1::ConverseRequest { kind: Some(v1::converse_request::Kind::Start(start)) });
    let mut host = ModelServiceClient::new(network.own(Service::Executor));
    let mut said = host.converse(asked).await.unwrap().into_inner();
    said.message().await.unwrap().unwrap();

    Launch::start(&network, &LaunchContext { generation: 1, ..first }, &["true"]).await.unwrap();
    let ended = Error::in_status(&said.message().await.unwrap_err()).unwrap();
    assert_eq!(ended.code(), Code::GenerationMismatch);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_also_ends_the_use_of_an_http_server() {
    let laptop = Machine::founder();
    let (network, first) = (laptop.network(), laptop.context("unconfined"));
    let idle = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", idle.local_addr().unwrap());
    let server =
        Some(v1::open_start::Server::HttpServer(v1::HttpServer { url, ..Default::default() }));
    let start = v1::OpenStart { context: Some(first.clone()), server, ..Default::default() };
    let mut hosted = Hosted::open(network.own(Service::Relay), start, "laptop").await.unwrap();

    Launch::start(&network, &LaunchContext { generation: 1, ..first }, &["true"]).await.unwrap();
    assert_eq!(hosted.output.next().await.unwrap_err().code(), Code::GenerationMismatch);
}
