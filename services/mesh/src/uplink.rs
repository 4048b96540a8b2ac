//! Listening at a hub, for a machine that can only dial out.
//!
//! Each tunnel is joined to the port of the service that it asks for, where the caller's TLS ends
//! as any other's does. So this works alike for one process and for three.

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
use tonic::Status;

use crate::Outage;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Doubles with each failure. Half of it is left to chance, so that a hub which comes back is not
/// dialled by all of its machines at once.
fn pause(failures: u32, chance: f64) -> Duration {
    let most = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures)).min(LONGEST_PAUSE);
    most.mul_f64(0.5 + chance / 2.0)
}

/// Never returns. `tried` is cancelled once the first attempt has a result.
pub(crate) async fn keep_listening(network: &Network, url: &str, tried: &CancellationToken) {
    let (outage, mut failures) = (Outage::default(), 0_u32);
    loop {
        let start = Instant::now();
        let linked = || {
            tracing::info!(url, "listens at its hub");
            outage.note(Ok(()));
            tried.cancel();
        };
        let ended = listen(network, url, linked).await.err();
        let status = ended.unwrap_or_else(|| Status::unavailable("the hub ended the stream"));
        outage.note(Err(Error::from_call(&status, Operation::Mesh, url)));
        tried.cancel();
        failures = if start.elapsed() > 2 * LONGEST_PAUSE { 0 } else { failures.saturating_add(1) };
        tokio::time::sleep(pause(failures, fastrand::f64())).await;
    }
}

/// The tunnels end with it.
async fn listen(network: &Network, url: &str, linked: impl Fn()) -> Result<(), Status> {
    let hub = network.dialer().node_at(&node_address(url).unwrap_or_default());
    let mut calls = HubServiceClient::new(hub.clone()).listen(ListenRequest {}).await?.into_inner();
    let mut tunnels = FuturesUnordered::new();
    loop {
        tokio::select! {
            heard = calls.message() => match heard?.map(|heard| heard.call) {
                None => return Ok(()),
                Some(None) => linked(),
                Some(Some(call)) if tunnels.len() < limits::HUB_TUNNELS => {
                    tunnels.push(carry(network, hub.clone(), call));
                }
                Some(Some(_)) => tracing::warn!("the hub asks for more tunnels than it may"),
            },
            Some(carried) = tunnels.next() => {
                if let Err(error) = carried {
                    tracing::debug!(%error, "a tunnel broke");
                }
            }
        }
    }
}

async fn carry(network: &Network, hub: Channel, call: TunnelCall) -> io::Result<()> {
    // First, so that the caller learns at once of a service that is down.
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
    fn pauses_double_up_to_a_limit_and_are_spread() {
        let range = |failures| [0.0, 1.0].map(|chance| pause(failures, chance).as_millis());
        assert_eq!([0, 1, 2].map(range), [[100, 200], [200, 400], [400, 800]]);
        assert_eq!([6, u32::MAX].map(range), [[5000, 10_000]; 2]);
    }
}
