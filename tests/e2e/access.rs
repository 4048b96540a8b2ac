//! Who may call what.

use outrigger_client::Error;
use outrigger_transport::{Channel, Dialer, Service, tls};
use serde_json::json;
use tonic::codegen::http::uri::PathAndQuery;

use crate::support::*;

/// Every RPC of the API.
fn methods() -> Vec<String> {
    let api: prost_types::FileDescriptorSet =
        prost::Message::decode(outrigger_wire::DESCRIPTORS).unwrap();
    let services = api.file.iter().flat_map(|file| &file.service);
    services.flat_map(|s| s.method.iter().map(|m| format!("{}/{}", s.name(), m.name()))).collect()
}

/// The status that a call with this one message ends in.
async fn failure<M: prost::Message + 'static>(
    channel: &Channel,
    method: &str,
    message: M,
) -> tonic::Status {
    let path = PathAndQuery::try_from(format!("/outrigger.v1.{method}")).unwrap();
    let codec = tonic_prost::ProstCodec::<M, ()>::default();
    tonic::client::Grpc::new(channel.clone())
        .unary(tonic::Request::new(message), path, codec)
        .await
        .unwrap_err()
}

async fn refusal<M: prost::Message + 'static>(
    channel: &Channel,
    method: &str,
    message: M,
) -> Error {
    let status = failure(channel, method, message).await;
    Error::in_status(&status).unwrap_or_else(|| panic!("{method}: {status:?}"))
}

/// All that a caller can see of a failure, but for what is new each time.
async fn answer(channel: &Channel, method: &str, session_id: &str) -> String {
    // Every other request about a session has its id as field 1, which is how a lone string is encoded.
    let status = if method.ends_with("/Forward") {
        let start = v1::ForwardStart { session_id: session_id.into(), port: 80 };
        failure(
            channel,
            method,
            v1::ForwardRequest { kind: Some(v1::forward_request::Kind::Start(start)) },
        )
        .await
    } else if method.ends_with("/Sync") {
        let operation = v1::SyncOperation::Pull.into();
        let start =
            v1::SyncStart { session_id: session_id.into(), operation, ..Default::default() };
        let kind = Some(v1::sync_message::Kind::Start(start));
        failure(channel, method, v1::SyncMessage { kind }).await
    } else {
        failure(channel, method, session_id.to_owned()).await
    };
    let id = Error::in_status(&status).unwrap().members().correlation_id.clone();
    let mut headers = status.metadata().clone().into_headers();
    headers.remove("date");
    format!(
        "{:?} {} {headers:?} {}",
        status.code(),
        status.message(),
        String::from_utf8_lossy(status.details())
    )
    .replace(&id, "")
}

#[tokio::test(flavor = "multi_thread")]
async fn on_every_rpc_a_worker_and_another_user_get_the_answer_for_a_missing_session() {
    let (laptop, worker) = Machine::pair();
    let guest = laptop.enrol(Machine::new(), &["guest", "--user", "guest", "--role", "admin"]);
    let (client, running) = laptop.open(&manifest(echo(), &[])).await;
    let (_, stopped) = laptop.create(&manifest(echo(), &[])).await;
    let (owner, own) =
        (laptop.ready["machineId"].as_str().unwrap(), laptop.network().own(Service::Owner));
    let before = client.sessions("").await.unwrap();
    let listed = laptop.network().machine(owner).await.unwrap();

    for outsider in [&worker, &guest] {
        let channel = outsider.network().channel(owner, Service::Owner);
        for method in methods().iter().filter(|method| method.starts_with("SessionService/")) {
            match method.trim_start_matches("SessionService/") {
                "ListSessions" => assert_eq!(
                    Client::in_mesh(&outsider.network(), &listed).sessions(&stopped).await.unwrap(),
                    []
                ),
                "CreateSession" | "Import" | "Takeover" => {
                    assert_eq!(refusal(&channel, method, ()).await.code(), Code::Unauthorized)
                }
                _ => {
                    let missing = answer(&own, method, &uuid::Uuid::new_v4().to_string()).await;
                    assert!(missing.starts_with("NotFound"), "{method}: {missing}");
                    for id in [running.session_id(), &stopped, "nonsense"] {
                        assert_eq!(answer(&channel, method, id).await, missing, "{method}");
                    }
                }
            }
        }
        let channel = outsider.network().channel(owner, Service::Executor);
        for method in [
            "ExecutorService/Launch",
            "ExecutorService/Forward",
            "RelayService/Open",
            "ModelService/Converse",
        ] {
            assert_eq!(refusal(&channel, method, ()).await.code(), Code::Unauthorized, "{method}");
        }
    }
    assert_eq!(client.sessions("").await.unwrap(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sessions_identity_is_its_owners_whatever_the_viewer_claims() {
    let laptop = Machine::founder();
    let phone = laptop.enrol(Machine::new(), &["phone", "--mine"]);
    let (owner, viewer) = (laptop.network().me().clone(), phone.network().me().machine_id.clone());
    let client =
        Client::in_mesh(&phone.network(), &phone.network().machine("laptop").await.unwrap());
    let claims = json!({
        "agent-session-id": uuid::Uuid::nil(),
        "host-profile-entity-id": viewer,
        "ownership-generation": 9,
        "executor-bindings": {"session": {"type": "local"}},
        "definition": manifest(echo(), &[])["template"],
    });
    let entry =
        v1::ArchiveEntry { kind: Some(v1::archive_entry::Kind::SessionJson(claims.to_string())) };
    let status = client.import(futures::stream::iter([entry])).await.unwrap();
    assert_eq!((&status.owner_machine_id, status.generation), (&owner.machine_id, 1));
    assert_ne!(status.session_id, uuid::Uuid::nil().to_string());

    let claim = v1::AttachRequest {
        session_id: status.session_id.clone(),
        expected_owner_machine_id: viewer,
        ..Default::default()
    };
    assert_eq!(client.attach_with(claim).await.err().unwrap().code(), Code::OwnerMismatch);
    let mut attached = client.attach(&status.session_id, AttachIntent::Start).await.unwrap();
    turn(&mut attached, "Hi").await;
    let history = &attached.state().history;
    assert!(history.len() == 2 && history.iter().all(|item| item.machine_id == owner.machine_id));
    assert_eq!(
        (&history[0].author, &attached.state().owner_machine_id),
        (&owner.user, &owner.machine_id)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_machines_own_services_may_launch_on_anothers_behalf() {
    let (laptop, worker) = Machine::pair();
    let start =
        v1::LaunchStart { on_behalf_of: worker.network().me().to_string(), ..Default::default() };
    let request = v1::LaunchRequest { kind: Some(v1::launch_request::Kind::Start(start)) };
    for (caller, code) in [(&laptop, Code::Unauthorized), (&worker, Code::InvalidRequest)] {
        let channel =
            caller.network().channel(&worker.network().me().machine_id, Service::Executor);
        assert_eq!(refusal(&channel, "ExecutorService/Launch", request.clone()).await.code(), code);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_certificate_every_call_but_enrolment_is_refused() {
    let laptop = Machine::founder();
    let pem = laptop.read("home/identity/ca.pem");
    let ca = rustls::pki_types::pem::PemObject::from_pem_slice(pem.as_bytes());
    let ca: rustls::pki_types::CertificateDer<'_> = ca.unwrap();
    let address = laptop.ready["address"].as_str().unwrap().to_owned();
    let tls = tls::enrolling(tls::fingerprint(&ca)).unwrap();
    let channel = Dialer::Fixed(tls).node_at(&address);

    let methods = methods();
    assert!(methods.len() > 10);
    for method in methods.iter().map(String::as_str).chain(["Nonesuch/Call"]) {
        let is_refused =
            refusal(&channel, method, ()).await.members().message.contains("client certificate");
        assert_eq!(is_refused, method != "MeshService/Enroll", "{method}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_field_or_an_oversized_request_is_refused() {
    /// A launch with a policy in its context, as no version sends it.
    #[derive(Clone, PartialEq, prost::Message)]
    struct Nested {
        #[prost(message, optional, boxed, tag = 1)]
        inner: Option<Box<Nested>>,
        #[prost(string, tag = 99)]
        compiled_policy: String,
    }
    let laptop = Machine::founder();
    let channel = laptop.network().own(Service::Executor);
    let context = Nested { inner: None, compiled_policy: "everything".into() };
    let wrap = |inner| Nested { inner: Some(Box::new(inner)), ..Default::default() };

    for method in ["ExecutorService/Launch", "RelayService/Open", "ModelService/Converse"] {
        let error = refusal(&channel, method, wrap(wrap(context.clone()))).await;
        assert_eq!(error.code(), Code::InvalidRequest);
        let message = &error.members().message;
        assert!(
            message.contains("field 99 of outrigger.v1.LaunchContext")
                && message.contains(outrigger_wire::VERSION)
        );
    }
    assert_eq!(
        refusal(&channel, "SessionService/ListSessions", context).await.code(),
        Code::InvalidRequest
    );
    assert_eq!(
        refusal(&channel, "SessionService/GetStatus", "x".repeat(4 << 20)).await.code(),
        Code::LimitExceeded
    );
    assert_eq!(refusal(&channel, "SessionService/Unheard", ()).await.code(), Code::Unsupported);
}
