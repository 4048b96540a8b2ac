//! Listening at a hub, for a machine that can only dial out.
//!
//! Each tunnel is connected to the local port of the service that it asks for, where the caller's
//! TLS ends as usual. So this works the same whether the services run in one process or in three.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use outrigger_transport::{Channel, Network, Service, node_address, tunnel};
use outrigger_wire::v1::hub_service_client::HubServiceClient;
use outrigger_wire::v1::{ListenRequest, TunnelCall};
use outrigger_wire::{Error, Operation, limits};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::FailureLog;

const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// The delay doubles with each failure. Half of it is random, so that a hub that comes back is not
/// dialled by all of its machines at once.
fn backoff(failures: u32, jitter: f64) -> Duration {
    let ceiling = INITIAL_BACKOFF.saturating_mul(2_u32.saturating_pow(failures)).min(MAX_BACKOFF);
    ceiling.mul_f64(0.5 + jitter / 2.0)
}

/// Never returns. `tried` is cancelled once the first attempt has a result, and `open` tracks the
/// tunnels.
pub(crate) async fn keep_listening(
    network: &Network,
    url: &str,
    tried: &CancellationToken,
    open: &TaskTracker,
) {
    let failure_log = FailureLog::default();
    let mut failures = 0_u32;
    loop {
        let start = Instant::now();
        let on_connected = || {
            tracing::info!(url, "listens at its hub");
            failure_log.record(Ok(()));
            tried.cancel();
        };
        let ended = listen(network, url, open, on_connected).await.err();
        let status = ended.unwrap_or_else(|| Status::unavailable("the hub ended the stream"));
        failure_log.record(Err(Error::from_call(&status, Operation::Mesh, url)));
        tried.cancel();
        failures = if start.elapsed() > 2 * MAX_BACKOFF { 0 } else { failures.saturating_add(1) };
        tokio::time::sleep(backoff(failures, fastrand::f64())).await;
    }
}

/// Serves the hub's calls until its stream ends. Returning closes every tunnel.
async fn listen(
    network: &Network,
    url: &str,
    open: &TaskTracker,
    on_connected: impl Fn(),
) -> Result<(), Status> {
    let hub = network.dialer().node_at(&node_address(url).unwrap_or_default());
    let mut calls = HubServiceClient::new(hub.clone()).listen(ListenRequest {}).await?.into_inner();
    let mut tunnels = FuturesUnordered::new();
    loop {
        tokio::select! {
            response = calls.message() => match response?.map(|response| response.call) {
                None => return Ok(()),
                Some(None) => on_connected(),
                Some(Some(call)) if tunnels.len() < limits::HUB_TUNNELS => {
                    tunnels.push(open.track_future(serve_tunnel(network, hub.clone(), call)));
                }
                Some(Some(_)) => tracing::warn!("the hub asks for more tunnels than it may"),
            },
            Some(result) = tunnels.next() => {
                if let Err(error) = result {
                    tracing::debug!(%error, "a tunnel broke");
                }
            }
        }
    }
}

async fn serve_tunnel(network: &Network, hub: Channel, call: TunnelCall) -> io::Result<()> {
    // Answering comes first, so that the caller learns at once if the service is down.
    let mut tunnel = tunnel::answer(hub, call.id).await?;
    let service = Service::named(&call.service).ok_or(io::ErrorKind::InvalidInput)?;
    let mut socket = TcpStream::connect(network.directory().local_address(service)?).await?;
    socket.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut tunnel, &mut socket).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_a_limit_with_jitter() {
        let range = |failures| [0.0, 1.0].map(|jitter| backoff(failures, jitter).as_millis());
        assert_eq!([0, 1, 2].map(range), [[100, 200], [200, 400], [400, 800]]);
        assert_eq!([6, u32::MAX].map(range), [[5000, 10_000]; 2]);
    }
}
