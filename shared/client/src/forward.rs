//! A connection to a server that runs inside a session's sandbox.

use outrigger_transport::requests;
use outrigger_wire::v1::forward_request::Kind;
use outrigger_wire::v1::{ForwardRequest, ForwardStart};
use outrigger_wire::{Code, Error, Operation};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tonic::Response;

use crate::client::Client;
use crate::router::Rpc;

const READ_BYTES: usize = 64 << 10;

impl Client {
    /// Joins `local` to a TCP port on the loopback of a running session's sandbox, on whichever
    /// machine that is. It returns once both sides have closed, or `not-found` if nothing listens.
    pub async fn forward(
        &self,
        session_id: &str,
        port: u16,
        local: impl AsyncRead + AsyncWrite,
    ) -> Result<(), Error> {
        let start = ForwardStart { session_id: session_id.into(), port: port.into() };
        let connect = |mut rpc: Rpc| {
            let (sender, requests) =
                requests(ForwardRequest { kind: Some(Kind::Start(start.clone())) });
            async move {
                let mut responses = rpc.forward(requests).await?.into_inner();
                responses.message().await?;
                Ok(Response::new((sender, responses)))
            }
        };
        let (sender, mut responses) =
            self.router.call(session_id, Operation::Attach, connect).await?;
        let owner = self.router.of(session_id);
        let broken = |error| {
            Operation::Attach.error(Code::Cancelled, "The local connection broke.").because(&error)
        };
        let (mut reader, mut writer) = tokio::io::split(local);
        let inward = async move {
            loop {
                let mut data = Vec::with_capacity(READ_BYTES);
                let is_over = reader.read_buf(&mut data).await.map_err(broken)? == 0;
                // If the owner has gone, its responses say why.
                if is_over
                    || sender
                        .send(ForwardRequest { kind: Some(Kind::Data(data.into())) })
                        .await
                        .is_err()
                {
                    return Ok(());
                }
            }
        };
        let outward = async {
            while let Some(response) =
                responses.message().await.map_err(owner.failed(Operation::Attach))?
            {
                writer.write_all(&response.data).await.map_err(broken)?;
                if response.closed {
                    writer.shutdown().await.map_err(broken)?;
                }
            }
            Ok(())
        };
        tokio::try_join!(inward, outward).map(drop)
    }
}
