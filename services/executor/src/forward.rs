//! `Forward`: one connection to a server inside a sandbox.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::BytesMut;
use outrigger_transport::{Peer, Responder};
use outrigger_wire::v1::forward_request::Kind;
use outrigger_wire::v1::{ForwardRequest, ForwardResponse, ForwardStart};
use outrigger_wire::{Code, Error, Operation};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::{Status, Streaming};

use crate::Executor;

const READ_BYTES: usize = 64 << 10;

fn out_of_order() -> Error {
    let message = "Send `start` first, with a port from 1 to 65535, and then only `data`.";
    Operation::Attach.error(Code::InvalidRequest, message)
}

impl Executor {
    pub(crate) async fn forward_port(
        self,
        caller: Peer,
        mut requests: Streaming<ForwardRequest>,
        responder: Responder<ForwardResponse>,
    ) -> Result<(), Status> {
        let Some(ForwardRequest { kind: Some(Kind::Start(start)) }) = requests.message().await?
        else {
            return Err(out_of_order().into());
        };
        let (mut from_server, mut to_server) = self.connect(&caller, &start).await?.into_split();
        responder.send(ForwardResponse::default()).await?;
        let inward = async {
            while let Some(request) = requests.message().await? {
                let Some(Kind::Data(data)) = request.kind else {
                    return Err(out_of_order().into());
                };
                // A server that has stopped reading may still have an answer to give.
                if to_server.write_all(&data).await.is_err() {
                    break;
                }
            }
            drop(to_server);
            Ok::<_, Status>(())
        };
        let outward = async {
            let mut buffer = BytesMut::with_capacity(READ_BYTES);
            let broken = |error| {
                Operation::Attach.error(Code::Unavailable, "The connection broke.").because(&error)
            };
            while from_server.read_buf(&mut buffer).await.map_err(broken)? > 0 {
                responder
                    .send(ForwardResponse { data: buffer.split().freeze(), closed: false })
                    .await?;
                buffer.reserve(READ_BYTES);
            }
            responder.send(ForwardResponse { closed: true, ..Default::default() }).await
        };
        tokio::try_join!(inward, outward).map(drop)
    }

    /// Tries each sandbox that this machine has launched for the caller's session.
    async fn connect(&self, caller: &Peer, start: &ForwardStart) -> Result<TcpStream, Error> {
        let port =
            u16::try_from(start.port).ok().filter(|port| *port > 0).ok_or_else(out_of_order)?;
        let gateways = self.0.running.gateways(caller, &start.session_id);
        for gateway in &gateways {
            for address in [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)] {
                if let Ok(stream) = gateway.connect_inside((address, port).into()).await {
                    stream.set_nodelay(true).ok();
                    return Ok(stream);
                }
            }
        }
        let machine = self.0.gate.network.name();
        let message = if gateways.is_empty() {
            format!(
                "The session has no sandbox with a network of its own on `{machine}`. It must be \
                 running, under `mxc`; any other process listens on that machine itself."
            )
        } else {
            format!("Nothing listens on port {port} in the session's sandboxes on `{machine}`.")
        };
        Err(Operation::Attach.error(Code::NotFound, message))
    }
}
