//! Renewing this machine's certificate and key once half of their lifetime has passed.

use std::time::Duration;

use outrigger_transport::{Network, Route, Service};
use outrigger_wire::v1::RenewRequest;
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::{Code, Error, blocking};

use crate::new_key::NewKey;
use crate::registrar::Registrar;
use crate::roster::call_with_timeout;
use crate::trust::{ROTATION_INTERVAL, awaits_renewal, follow_ca, newest_bundle, resume};
use crate::{FailureLog, disk_error};

/// How soon a machine learns that a rotation has begun.
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(10);
const CHECKS_PER_LIFETIME: u32 = 32;

/// Whether the mesh renews this home's certificate. It renews no outside or temporary one.
pub fn is_auto_renewed(network: &Network) -> bool {
    let own = network.directory().find(&network.me().machine_id);
    !network.has_outside_ca() && !own.is_ok_and(|own| own.is_some_and(|own| own.temporary))
}

/// If this home holds the CA, issues it a new certificate, even if the old one has expired. Returns
/// whether it did. Blocks on the disk.
pub fn renew_with_own_ca(network: &Network, life: Duration) -> Result<bool, Error> {
    let registrar = Registrar::new(network, life);
    if !registrar.is_holder() || network.has_outside_ca() {
        return Ok(false);
    }
    resume(network)?;
    registrar.renew_self().map(|()| true)
}

/// Renews the certificate if it is due. `life` applies only on the CA's machine.
async fn renew_if_due(network: &Network, life: Duration) -> Result<(), Error> {
    let certificate = &network.credentials().certificate;
    let is_due = !certificate.is_current() || certificate.is_due() || awaits_renewal(network)?;
    if !is_due || !is_auto_renewed(network) {
        return Ok(());
    }
    let founder = network.founder()?;
    let network = network.clone();
    if founder.id == network.me().machine_id {
        return blocking(move || renew_with_own_ca(&network, life).map(drop)).await;
    }
    let new_key = NewKey::generate().map_err(disk_error)?;
    let mut mesh = MeshServiceClient::new(network.dial(&founder.id, Service::Executor, Route::Any));
    let request = RenewRequest { certificate_request_pem: new_key.csr_pem.clone() };
    let certificate = call_with_timeout(&founder, mesh.renew(request)).await?.certificate_pem;
    blocking(move || new_key.install(network.folder(), &certificate).map_err(disk_error)).await?;
    tracing::info!("renewed the certificate");
    Ok(())
}

/// Adopts any new CA, renews the certificate if that is due, and tells the CA's machine of both.
pub async fn catch_up(network: &Network, life: Duration) -> Result<(), Error> {
    // A CA's machine that is away, or a home that cannot be written, matters only to a renewal.
    let follow = async || {
        follow_ca(network)
            .await
            .inspect_err(|error| tracing::debug!(%error, "no trust bundle was fetched"))
    };
    let followed = follow().await;
    let key = network.credentials().certificate.key;
    renew_if_due(network, life).await?;
    let has_news = matches!(followed, Ok(true)) || key != network.credentials().certificate.key;
    // That news may be what finishes the rotation, whose last bundle must be confirmed in its turn.
    if has_news && matches!(follow().await, Ok(true)) {
        drop(follow().await);
    }
    followed
        .map(drop)
        .or_else(|error| if error.code() == Code::Unauthorized { Err(error) } else { Ok(()) })
}

/// Calls [`catch_up`] periodically, until the future is dropped.
pub async fn keep_renewed(network: &Network, life: Duration) {
    let failure_log = FailureLog::default();
    loop {
        failure_log.record(catch_up(network, life).await);
        let is_rotating = newest_bundle(network)
            .is_ok_and(|bundle| bundle.is_some_and(|it| it.ca_pems.len() > 1));
        let longest = if is_rotating { ROTATION_INTERVAL } else { MAX_CHECK_INTERVAL };
        let pause = network.credentials().certificate.life() / CHECKS_PER_LIFETIME;
        tokio::time::sleep(pause.clamp(Duration::from_millis(100), longest)).await;
    }
}
