//! Replacing this machine's certificate and key, from half of their life on.

use std::io;
use std::time::Duration;

use outrigger_transport::{IdentityFolder, Network, Route, Service};
use outrigger_wire::Error;
use outrigger_wire::v1::RenewRequest;
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use rcgen::{CertificateParams, KeyPair};

use crate::registrar::Registrar;
use crate::roster::{answer, blocking};
use crate::{Outage, disk_fault};

/// The wall clock is read this often at least, since a timer stands still in a suspend.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CHECKS_IN_A_LIFE: u32 = 32;

/// A key that has no certificate yet.
pub(crate) struct NewKey {
    key: KeyPair,
    /// PKCS #10, in PEM.
    pub(crate) request: String,
}

impl NewKey {
    pub(crate) fn generate() -> io::Result<Self> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let request = CertificateParams::default().serialize_request(&key).and_then(|it| it.pem());
        Ok(Self { request: request.map_err(io::Error::other)?, key })
    }

    pub(crate) fn install(&self, folder: &IdentityFolder, certificate: &str) -> io::Result<()> {
        folder.replace_credentials(certificate, &self.key.serialize_pem())
    }
}

/// Whether the mesh renews this home's certificate: it is no outside CA's, and no temporary one.
pub fn is_renewed(network: &Network) -> bool {
    let own = network.directory().find(&network.me().machine_id);
    !network.has_outside_ca() && !own.is_ok_and(|own| own.is_some_and(|own| own.temporary))
}

/// If this home holds the CA, it certifies itself anew, however long it was away. Says whether it
/// did. Blocks on the disk.
pub fn renew_itself(network: &Network, life: Duration) -> Result<bool, Error> {
    let registrar = Registrar::open(network, life)?.filter(|_| !network.has_outside_ca());
    let Some(registrar) = registrar else { return Ok(false) };
    let new = NewKey::generate().map_err(disk_fault)?;
    let certificate = registrar.renew(network.me(), &new.key)?;
    new.install(network.folder(), &certificate).map(|()| true).map_err(disk_fault)
}

/// Renews the certificate if it is time. `life` counts only where the CA is.
pub async fn renew_if_due(network: &Network, life: Duration) -> Result<(), Error> {
    let certificate = &network.credentials().certificate;
    if (certificate.is_current() && !certificate.is_due()) || !is_renewed(network) {
        return Ok(());
    }
    let (founder, own) = (network.founder()?, network.clone());
    if founder.id == network.me().machine_id {
        return blocking(move || renew_itself(&own, life).map(drop)).await;
    }
    let new = NewKey::generate().map_err(disk_fault)?;
    let mut mesh = MeshServiceClient::new(network.dial(&founder.id, Service::Executor, Route::Any));
    let request = RenewRequest { certificate_request_pem: new.request.clone() };
    let certificate = answer(&founder, mesh.renew(request)).await?.certificate_pem;
    blocking(move || new.install(own.folder(), &certificate).map_err(disk_fault)).await?;
    tracing::info!("renewed the certificate");
    Ok(())
}

/// Does that whenever it is time, until it is dropped.
pub async fn keep_renewed(network: &Network, life: Duration) {
    let outage = Outage::default();
    loop {
        outage.note(renew_if_due(network, life).await);
        let pause = network.credentials().certificate.life() / CHECKS_IN_A_LIFE;
        tokio::time::sleep(pause.clamp(Duration::from_millis(100), LONGEST_PAUSE)).await;
    }
}
