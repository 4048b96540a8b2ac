//! `forward`: connects a local port to a server in a session's sandbox.

use std::net::Ipv4Addr;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use outrigger_fleet::FoundSession;
use outrigger_viewer::format::short_id;
use outrigger_wire::Code;
use outrigger_wire::v1::SessionState;
use serde_json::json;
use tokio::net::TcpListener;

use super::search::find;
use crate::args::Forward;
use crate::failure::{self, Outcome, refuse};
use crate::node::stop_signal;
use crate::output::Output;

/// Further connections wait until one has closed.
const MAX_CONNECTIONS: usize = 256;

pub(super) async fn forward(
    Forward { session, ports: (port, local) }: Forward,
    output: Output,
) -> Outcome {
    let mut stop = std::pin::pin!(stop_signal()?);
    let FoundSession { client, status, .. } = find(&session.id, output).await?;
    let id = &status.session_id;
    if status.state() != SessionState::Running {
        let message =
            format!("The session is stopped. `outrigger attach {}` starts it.", short_id(id));
        return Err(refuse(Code::InvalidRequest, message));
    }
    let port_unusable = || {
        failure::internal(format!(
            "Port {local} cannot be used here. Give another, as in {port}:8080, or {port}:0 for any."
        ))
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(port_unusable())?;
    let address = listener.local_addr().map_err(port_unusable())?;
    let plain = format!(
        "http://{address} leads to port {port} of session {}. Ctrl-C ends that.",
        short_id(id)
    );
    output.result(&json!({"id": id, "port": port, "address": address.to_string()}), &plain)?;

    let mut connections = FuturesUnordered::new();
    let mut last_failure = String::new();
    loop {
        tokio::select! {
            _ = &mut stop => return Ok(()),
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                let (stream, _) = accepted.map_err(failure::internal("No more connections can be taken."))?;
                stream.set_nodelay(true).ok();
                connections.push(client.forward(id, port, stream));
            }
            Some(ended) = connections.next() => match ended {
                // A browser opens several connections, and drops them as it likes.
                Err(error) if error.code() != Code::Cancelled && error.members().message != last_failure => {
                    last_failure.clone_from(&error.members().message);
                    output.error(&error, false);
                }
                Err(_) => {}
                Ok(()) => last_failure.clear(),
            },
        }
    }
}
