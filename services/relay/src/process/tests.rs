//! Faults that a real executor cannot be made to have on demand. Channels stand in for its stream.

use futures::{StreamExt, stream};
use outrigger_telemetry::log;
use outrigger_transport::respond;
use outrigger_wire::v1::{Launched, OpenRequest, ProcessExit, StdoutClosed};

use super::*;
use crate::caller::ServerName;
use crate::guard::Guard;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The caller sends something that is no fragment.
    Inward,
    /// The server's line never ends.
    Outward,
    /// The link to the executor breaks before the tree is seen to be gone.
    Teardown,
    /// The executor goes silent instead.
    Hang,
}

/// Returns the code that the caller gets, and the codes that are logged under the same id.
async fn outcome(faults: &'static [Fault]) -> (String, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let _logging = log::capture(folder.path()).unwrap();
    let has = |fault| faults.contains(&fault);
    let (input, mut stdin) = mpsc::channel(1);

    let inbound = stream::iter(has(Fault::Inward).then(|| Ok(OpenRequest::default())));
    let response = |kind| Ok(LaunchResponse { kind: Some(kind) });
    let first = if has(Fault::Outward) {
        response(Kind::Stdout(vec![b'x'; limits::MCP_MESSAGE_BYTES + 1].into()))
    } else {
        response(Kind::StdoutClosed(StdoutClosed {}))
    };
    // Like the real one, it ends only after its input has.
    let last = async move {
        assert!(stdin.recv().await.is_none());
        match (has(Fault::Teardown), has(Fault::Hang)) {
            (true, _) => Err(Operation::Launch.error(Code::InternalError, "Broken.").into()),
            (_, true) => std::future::pending().await,
            _ => response(Kind::Exit(ProcessExit::default())),
        }
    };
    let output = stream::iter([first]).chain(stream::once(last));

    let responses = respond(|responder| async move {
        let launched = Launched { launch_id: "id".into(), ..Default::default() };
        let name = ServerName { component: "tool", machine: "here" };
        let caller = Caller::new(responder, Guard::default(), name).send_launched(launched).await?;
        Ok(relay_messages(&caller, inbound.chain(stream::pending()).boxed(), (input, output))
            .await?)
    });
    let status = responses.into_inner().try_collect::<Vec<_>>().await.unwrap_err();
    let error = Error::in_status(&status).unwrap().members().clone();
    let entries = log::read(folder.path(), Some(&error.correlation_id)).unwrap();
    let mut logged: Vec<String> =
        entries.iter().filter_map(|entry| entry["code"].as_str()).map(Into::into).collect();
    logged.sort();
    assert_eq!(error.correlation_id, "id");
    (error.code, logged)
}

#[tokio::test(start_paused = true)]
async fn the_first_fault_is_reported_and_every_one_is_logged_under_its_id() {
    use Fault::*;
    let invalid = "invalid-request";
    let limit = "limit-exceeded";
    let internal = "internal-error";
    let cases: [(&[Fault], &str, &[&str]); 7] = [
        (&[], "unavailable", &["unavailable"]),
        (&[Inward], invalid, &[invalid]),
        (&[Outward], limit, &[limit]),
        (&[Inward, Outward], invalid, &[invalid, limit]),
        (&[Teardown], "unavailable", &[internal, "unavailable"]),
        (&[Inward, Outward, Teardown], invalid, &[internal, invalid, limit]),
        (&[Outward, Hang], limit, &[limit, "unavailable"]),
    ];
    for (faults, reported, logged) in cases {
        let got = outcome(faults).await;
        assert_eq!(
            (got.0.as_str(), &got.1),
            (reported, &logged.iter().map(ToString::to_string).collect()),
            "{faults:?}"
        );
    }
}
