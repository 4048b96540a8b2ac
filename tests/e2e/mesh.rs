//! Enrolment, identity, and who may do what.

use std::os::unix::fs::PermissionsExt;

use outrigger_client::v1::{self, AttachIntent};
use outrigger_client::{Client, Code, Error};
use outrigger_transport::{Channel, Service, tls};
use serde_json::json;
use tonic::codegen::http::uri::PathAndQuery;

use crate::support::*;

#[test]
fn an_invitation_adds_one_machine_once() {
    let laptop = Machine::founder();
    let invited = laptop.run(&["invite", "worker", "--mine", "--role", "worker"]).ok();
    assert!(
        invited.stderr.contains("see no session")
            && invited.stderr.contains("warning: its address")
    );
    let (token, mut worker, late) = (invited.stdout.trim(), Machine::new(), Machine::new());

    worker.run(&["join", &token[..token.len() - 3]]).fails(&["not a whole invitation"]);
    worker.run(&["join", token]).ok();
    late.run(&["join", token]).fails(&["unauthorized", "used, expired or unknown"]);
    late.run(&["identity"]).fails(&["in no mesh"]);
    worker.up(&[]);

    let machines = laptop.run(&["machines", "--json"]).ok().json();
    assert_eq!(
        (&machines[1]["name"], &machines[1]["role"], &machines[1]["reachable"]),
        (&json!("worker"), &json!("worker"), &json!(true))
    );
    assert_eq!(machines[1]["id"], worker.ready["machineId"]);
    laptop.run(&["invite", "Worker", "--mine"]).fails(&["conflict"]);
    laptop.run(&["invite", "../x", "--mine"]).fails(&["invalid-request"]);
    worker.run(&["invite", "other", "--mine"]).fails(&["unauthorized"]);
    worker.run(&["run", "-p", "Hi"]).fails(&["unauthorized"]);

    let mode = |path| worker.path(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["home", "home/identity/key.pem", "home/logs/node.log"].map(mode),
        [0o700, 0o600, 0o600]
    );
    assert!(!worker.path("home/identity/ca-key.pem").exists());
    assert!(!laptop.read("home/logs/node.log").contains(token));
}

#[test]
fn a_token_is_not_shown_to_another_mesh_at_its_address() {
    let mut laptop = Machine::founder();
    let token = laptop.run(&["invite", "worker", "--mine"]).ok().stdout;
    laptop.node = None;
    let mut other = Machine::new();
    other.up(&["--listen", laptop.ready["address"].as_str().unwrap()]);

    Machine::new().run(&["join", token.trim()]).fails(&["UnknownIssuer"]);
    assert!(!other.metrics().contains("Enroll"));
}

#[test]
fn two_members_go_on_while_the_founder_is_down() {
    let (mut laptop, _worker) = Machine::pair();
    let phone = laptop.enrol(Machine::new(), &["phone", "--mine"]);
    laptop.node = None;
    phone
        .run_agent(
            &manifest(echo(), &[json!({"kind": "filesystem", "executor": "far"})]),
            &["-p", "Hi"],
        )
        .ok();
    assert!(phone.run(&["sessions"]).ok().stderr.contains("`laptop` does not answer"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_accepts_only_the_machine_that_it_meant() {
    let (laptop, worker) = Machine::pair();
    let mut endpoint = laptop.identity();
    endpoint["address"] = worker.ready["address"].clone();
    let error = Client::new(&serde_json::from_value(endpoint).unwrap())
        .unwrap()
        .sessions("")
        .await
        .unwrap_err();
    assert!(error.cause().unwrap().contains("not valid for name"), "{error:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_and_another_user_see_no_session_and_launch_nothing() {
    let (laptop, worker) = Machine::pair();
    let guest = laptop.enrol(Machine::new(), &["guest", "--user", "guest"]);
    laptop.run(&["run", "-p", "Private"]).ok();
    let (id, owner) = (laptop.session("id"), laptop.ready["machineId"].as_str().unwrap());
    let answer =
        |error: Error| v1::Error { correlation_id: String::new(), ..error.members().clone() };
    let missing =
        answer(laptop.client().status(&uuid::Uuid::new_v4().to_string()).await.unwrap_err());

    for outsider in [&worker, &guest] {
        let client = Client::over(outsider.network().channel(owner, Service::Owner), "laptop");
        assert_eq!(client.sessions("").await.unwrap(), []);
        assert_eq!(answer(client.status(&id).await.unwrap_err()), missing);
        assert_eq!(answer(client.history(&id, 0..9).await.unwrap_err()), missing);
        assert_eq!(
            answer(client.attach(&id, AttachIntent::StartOrAttach).await.err().unwrap()),
            missing
        );
        let mutate =
            client.mutate(v1::MutateRequest { session_id: id.clone(), ..Default::default() });
        assert_eq!(mutate.await.unwrap_err().members().message, missing.message);
        assert_eq!(
            client.create_session(Default::default()).await.unwrap_err().code(),
            Code::Unauthorized
        );

        let channel = outsider.network().channel(owner, Service::Executor);
        for method in ["ExecutorService/Launch", "RelayService/Open", "ModelService/Converse"] {
            assert_eq!(refusal(&channel, method, ()).await.code(), Code::Unauthorized, "{method}");
        }
    }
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

/// The error that a call with this one message ends in.
async fn refusal<M: prost::Message + 'static>(
    channel: &Channel,
    method: &str,
    message: M,
) -> Error {
    let path = PathAndQuery::try_from(format!("/outrigger.v1.{method}")).unwrap();
    let codec = tonic_prost::ProstCodec::<M, ()>::default();
    let status = tonic::client::Grpc::new(channel.clone())
        .unary(tonic::Request::new(message), path, codec)
        .await
        .unwrap_err();
    Error::in_status(&status).unwrap_or_else(|| panic!("{method}: {status:?}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_certificate_every_call_but_enrolment_is_refused() {
    let laptop = Machine::founder();
    let pem = laptop.read("home/identity/ca.pem");
    let ca = rustls::pki_types::pem::PemObject::from_pem_slice(pem.as_bytes());
    let ca: rustls::pki_types::CertificateDer<'_> = ca.unwrap();
    let address = laptop.ready["address"].as_str().unwrap().to_owned();
    let tls = tls::enrolling(tls::fingerprint(&ca)).unwrap();
    let channel =
        Channel::dial(
            tls,
            laptop.ready["machineId"].as_str().unwrap(),
            move || Ok(address.clone()),
        );

    let api: prost_types::FileDescriptorSet =
        prost::Message::decode(outrigger_wire::DESCRIPTORS).unwrap();
    let services = api.file.iter().flat_map(|file| &file.service);
    let methods: Vec<_> = services
        .flat_map(|s| s.method.iter().map(|m| format!("{}/{}", s.name(), m.name())))
        .collect();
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
    assert_eq!(refusal(&channel, "SessionService/Takeover", ()).await.code(), Code::Unsupported);
}
