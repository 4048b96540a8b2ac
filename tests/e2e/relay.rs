//! The relay's lifecycle, as a caller sees it.

use outrigger_transport::Hosted;
use outrigger_wire::{Error, limits};
use serde_json::json;

use crate::support::*;

const MESSAGE: &str = r#"{"jsonrpc":"2.0"}"#;

/// Sends messages to a shell script, and gives what comes back before the stream fails.
async fn exchange(script: &str, messages: &[&str]) -> (Vec<String>, Error) {
    let machine = Machine::founder();
    let Hosted { input, mut output, launched } = machine.host("workspace", script).await;
    let send = async {
        for message in messages {
            input.send(message.to_string().into()).await.unwrap();
        }
    };
    let mut received = Vec::new();
    let receive = async {
        loop {
            match output.next().await {
                Ok(message) => received.push(String::from_utf8(message.unwrap().into()).unwrap()),
                Err(error) => return error,
            }
        }
    };
    let error = tokio::join!(send, receive).1;
    assert_eq!(descendants(machine.pid()), [0; 0]);
    assert_eq!(error.members().correlation_id, launched.launch_id);
    // The stream takes what was under way, and then nothing.
    drop(output);
    while input.send(MESSAGE.into()).await.is_ok() {}
    (received, error)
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
    let (received, error) = exchange(&format!("printf '{MESSAGE}'; exec sleep 600 >&-"), &[]).await;
    assert_eq!((received, error.code()), (vec![MESSAGE.into()], Code::Unavailable));
    assert!(error.members().message.starts_with("`script` on `laptop` ended"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_send_ends_a_server_that_stays_alive() {
    let large = format!(r#"{{"jsonrpc":"2.0","x":"{}"}}"#, "y".repeat(1 << 20));
    assert_eq!(exchange("exec sleep 600 <&-", &[&large]).await.1.code(), Code::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_reads_nothing_is_ended_with_its_input_still_waiting() {
    let machine = Machine::founder();
    let Hosted { input, output, .. } = machine.host("workspace", "exec sleep 600").await;
    let large = format!(r#"{{"jsonrpc":"2.0","x":"{}"}}"#, "y".repeat(10 << 20));
    input.send(large.into()).await.unwrap();
    drop(input);
    output.finish().await.unwrap();
    assert_eq!(descendants(machine.pid()), [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endless_line_or_two_messages_in_one_is_an_error() {
    assert_eq!(exchange("cat /dev/zero", &[]).await.1.code(), Code::LimitExceeded);
    assert_eq!(exchange("cat", &["{}\n{}"]).await.1.code(), Code::InvalidRequest);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_open_has_its_own_process_which_the_closing_of_its_channel_ends_once() {
    let machine = Machine::founder();
    let mut ids = Vec::new();
    for is_graceful in [true, false] {
        let mut hosted = machine.host("workspace", "trap '' TERM; cat; sleep 600").await;
        hosted.input.send(MESSAGE.into()).await.unwrap();
        assert_eq!(hosted.output.next().await.unwrap().unwrap(), MESSAGE);
        let (processes, Hosted { input, output, launched }) = (descendants(machine.pid()), hosted);
        ids.push(launched.launch_id);
        if is_graceful {
            drop(input);
            output.finish().await.unwrap();
        } else {
            drop((output, input));
            eventually("both have ended", || machine.audited("ended").len() == 2);
        }
        assert!(!processes.into_iter().any(is_alive));
    }
    for event in ["launched", "ended"] {
        let audited: Vec<_> =
            machine.audited(event).iter().map(|it| it["correlationId"].clone()).collect();
        assert_eq!(audited, ids);
    }
    assert_ne!(ids[0], ids[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_opens_only_once() {
    use v1::{
        OpenRequest, OpenStart, open_request, open_start, relay_service_client::RelayServiceClient,
    };
    let machine = Machine::founder();
    let server = Some(open_start::Server::Program(program(&["cat"])));
    let start =
        OpenStart { context: Some(machine.context("workspace")), server, ..Default::default() };
    let start = OpenRequest { kind: Some(open_request::Kind::Start(start)) };
    let (again, requests) = outrigger_transport::requests(start.clone());
    let mut relay =
        RelayServiceClient::new(machine.network().own(outrigger_transport::Service::Relay));
    let mut responses = relay.open(requests).await.unwrap().into_inner();
    responses.message().await.unwrap();
    again.send(start).await.unwrap();
    assert_eq!(
        Error::in_status(&responses.message().await.unwrap_err()).unwrap().code(),
        Code::InvalidRequest
    );
    assert_eq!((machine.audited("launched").len(), descendants(machine.pid()).len()), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn disposal_during_start_up_joins_the_start_up() {
    let machine = Machine::founder();
    let mute = json!({"kind": "mcp", "serverName": "mute", "connection": stdio("sh", &["-c", "trap '' TERM; sleep 600"]), "trust-profile": "workspace"});
    for waits_for_the_process in [false, true] {
        let (_, mut viewer) = machine.open(&manifest(echo(), std::slice::from_ref(&mute))).await;
        eventually("it runs", || !waits_for_the_process || descendants(machine.pid()).len() > 4);
        viewer.command(Do::TerminateSession(v1::TerminateSession {})).await.unwrap();
        assert_eq!(descendants(machine.pid()), [0; 0]);
        next!(viewer, SessionTerminal);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_of_two_servers_dies_while_the_other_lives_and_is_wholly_gone_before_it_is_back() {
    let machine = Machine::founder();
    machine.write("work/server.py", SERVER);
    // A stray holds the lock until it is killed, and a start that finds it held fails.
    let script = "exec 9>lock; flock -n 9 || exit; trap '' TERM; setsid sleep 600 >&- & exec python3 server.py";
    let tool = |name, connection| json!({"kind": "mcp", "serverName": name, "connection": connection, "trust-profile": "workspace"});
    let tools = [tool("frail", stdio("sh", &["-c", script])), tool("sound", teller(&[], "k"))];
    let (_, mut viewer) = machine.open(&manifest(echo(), &tools)).await;
    let before = call(&mut viewer, "sound_about", json!({})).await;

    assert!(call(&mut viewer, "crash", json!({})).await.starts_with("`frail` on `laptop` ended"));
    assert_eq!(call(&mut viewer, "sound_about", json!({})).await, before);
    while call(&mut viewer, "greet", json!({})).await != "hello" {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert_eq!(call(&mut viewer, "sound_about", json!({})).await, before);
    assert_eq!((machine.audited("launched").len(), machine.audited("ended").len()), (3, 1));
}
