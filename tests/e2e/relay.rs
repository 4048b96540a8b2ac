//! The relay as another client sees it.

use futures::StreamExt;
use outrigger_transport::Service;
use outrigger_wire::v1::relay_service_client::RelayServiceClient;
use outrigger_wire::v1::*;
use outrigger_wire::{Code, Error, limits, mcp};

use crate::support::Machine;

/// Sends messages to a shell script, and gives what comes back before the stream ends.
async fn exchange(script: &str, messages: &[&str]) -> (Vec<String>, Error) {
    let machine = Machine::founder();
    let line = CommandLine {
        command: "sh".into(),
        args: vec!["-c".into(), script.into()],
        ..Default::default()
    };
    let start = OpenStart {
        context: Some(LaunchContext {
            session_id: uuid::Uuid::new_v4().to_string(),
            component: "script".into(),
            ..Default::default()
        }),
        server: Some(open_start::Server::Program(Program {
            kind: Some(program::Kind::CommandLine(line)),
        })),
    };

    let fragments = messages.iter().flat_map(|message| mcp::fragments(message.to_string().into()));
    let kinds = [open_request::Kind::Start(start)]
        .into_iter()
        .chain(fragments.map(open_request::Kind::Fragment));
    let requests: Vec<_> = kinds.map(|kind| OpenRequest { kind: Some(kind) }).collect();
    let stream = futures::stream::iter(requests).chain(futures::stream::pending());
    let mut relay = RelayServiceClient::new(machine.network().own(Service::Relay));
    let mut responses = relay.open(stream).await.unwrap().into_inner();

    let (mut assembler, mut received) = (mcp::Assembler::default(), Vec::new());
    loop {
        match responses.message().await.map(|response| response.unwrap().kind.unwrap()) {
            Ok(open_response::Kind::Launched(_)) => {}
            Ok(open_response::Kind::Fragment(part)) => {
                received.extend(
                    assembler
                        .push(part)
                        .unwrap()
                        .map(|bytes| String::from_utf8(bytes.into()).unwrap()),
                );
            }
            Err(status) => {
                assert_eq!(crate::support::descendants(machine.pid()), [0; 0]);
                return (received, Error::in_status(&status).unwrap());
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_cross_byte_for_byte_up_to_the_limit() {
    let odd =
        r#"{"jsonrpc":"2.0", "id":1.50e+1,"method":"x/unknown","extra":{"b":1,"a":"\u00e9"}}"#;
    let full =
        format!(r#"{{"jsonrpc":"2.0","x":"{}"}}"#, "y".repeat(limits::MCP_MESSAGE_BYTES - 24));
    assert_eq!(full.len(), limits::MCP_MESSAGE_BYTES);
    let (received, _) = exchange("head -n 2", &[odd, &full]).await;
    assert!(received == [odd, &full]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_end_of_output_ends_a_server_that_stays_alive_and_its_last_message_arrives() {
    let (received, error) =
        exchange(r#"printf '{"jsonrpc":"2.0"}'; exec sleep 600 >&-"#, &[]).await;
    assert_eq!((received, error.code()), (vec![r#"{"jsonrpc":"2.0"}"#.into()], Code::Unavailable));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endless_line_or_two_messages_in_one_is_an_error() {
    assert_eq!(exchange("cat /dev/zero", &[]).await.1.code(), Code::LimitExceeded);
    assert_eq!(exchange("cat", &["{}\n{}"]).await.1.code(), Code::InvalidRequest);
}
