//! Makes a home's CAs, keys and revocations follow its newest trust bundle.

use std::time::Duration;
use std::{fs, io};

use outrigger_transport::{Credentials, Network, Service, files};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{
    GetBundlesRequest, GetBundlesResponse, PrepareCaResponse, Revocation, RevocationList,
    RotationStep, TrustBundle,
};
use outrigger_wire::{Code, Error, blocking};

use crate::authority::{Authority, NewCa, key_file};
use crate::bundles::{Chain, Seed};
use crate::invitations::Invitations;
use crate::roster::{Roster, call_with_timeout};
use crate::{disk_error, mesh_error};

/// How often a machine asks for news while a rotation is under way.
pub(crate) const ROTATION_INTERVAL: Duration = Duration::from_secs(1);

/// A client asks before each command, which a CA's machine that is away must not hold up.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn newest_bundle(network: &Network) -> Result<Option<TrustBundle>, Error> {
    Ok(Chain::read(network.folder()).map_err(disk_error)?.newest())
}

/// Whether this home's certificate is from this CA.
pub(crate) fn is_issued_by(network: &Network, ca_pem: &str) -> bool {
    let [cert, key] = [&network.files().cert, &network.files().key]
        .map(|file| fs::read(file).unwrap_or_default());
    Credentials::parse([ca_pem.as_bytes(), &cert, &key]).is_ok()
}

/// Whether a rotation waits for this home to get a certificate from the new CA.
pub(crate) fn awaits_renewal(network: &Network) -> Result<bool, Error> {
    // The CA's machine changes last, so that a machine which was away can still reach it.
    Ok(newest_bundle(network)?.is_some_and(|bundle| {
        bundle.step() == RotationStep::Issue
            && bundle.holder_id != network.me().machine_id
            && !bundle.ca_pems.first().is_some_and(|new| is_issued_by(network, new))
    }))
}

/// Changes the chain, and then the files that follow from it. Blocks on the disk.
pub(crate) fn update_chain<T>(
    network: &Network,
    change: impl FnOnce(&mut Chain) -> io::Result<T>,
) -> Result<T, Error> {
    let folder = network.folder();
    // Nothing is issued while the list is locked.
    Roster(network.clone()).update(|_| {
        let update = || {
            let _no_revoking = folder.lock("signing")?;
            let mut chain = Chain::read(folder)?;
            let result = change(&mut chain)?;
            chain.write(folder)?;
            settle(network, &mut chain).map(|()| result)
        };
        update().map_err(disk_error)
    })
}

/// Completes a step that a crash has cut short. Blocks on the disk.
pub(crate) fn resume(network: &Network) -> Result<(), Error> {
    let settle = || settle(network, &mut Chain::read(network.folder())?);
    Roster(network.clone()).update(|_| settle().map_err(disk_error))
}

fn settle(network: &Network, chain: &mut Chain) -> io::Result<()> {
    let (folder, Some(bundle)) = (network.folder(), chain.newest()) else { return Ok(()) };
    let is_holder = bundle.holder_id == network.me().machine_id;
    let is_issuing = |new: &&NewCa| is_holder && bundle.ca_pems.first() == Some(&new.pem);
    let promoted = chain.next_ca.as_ref().filter(is_issuing);
    if let Some(new) = promoted {
        new.store_key(folder)?;
    }
    if !is_holder && key_file(folder).exists() {
        fs::remove_file(key_file(folder))?;
    }
    // A token pins the CA that it was made under.
    if bundle.step() == RotationStep::Issue {
        Invitations::in_folder(folder).remove(|_| true)?;
    }
    let trusted = bundle.ca_pems.concat();
    if fs::read_to_string(folder.ca_file())? != trusted {
        if is_holder && bundle.step() == RotationStep::Unspecified {
            sign_revocations_anew(network)?;
        }
        files::replace(&folder.ca_file(), trusted)?;
        tracing::info!(step = bundle.step().as_str_name(), "the trusted CAs have changed");
    }
    if promoted.is_some() {
        chain.next_ca = None;
        chain.write(folder)?;
    }
    Ok(())
}

fn sign_revocations_anew(network: &Network) -> io::Result<()> {
    let old = network.revocations().current();
    if old.names.is_empty() {
        return Ok(());
    }
    let entries =
        old.names.clone().into_iter().map(|(machine_id, name)| Revocation { machine_id, name });
    let list = RevocationList { number: old.number + 1, revocations: entries.collect() };
    network.revocations().replace(vec![Authority::load(network.folder())?.sign(&list)?])
}

/// Makes the next CA on a machine that is to hold it. Blocks on the disk.
pub(crate) fn prepare_ca(network: &Network) -> Result<PrepareCaResponse, Error> {
    update_chain(network, |chain| {
        let ca = chain.next_ca.take().map_or_else(|| NewCa::generate(&network.me().mesh), Ok)?;
        let seed = chain.seed.take().map_or_else(Seed::generate, Ok)?;
        let ca_pem = chain.next_ca.insert(ca).pem.clone();
        Ok(PrepareCaResponse { ca_pem, next_key: chain.seed.insert(seed).public_key()? })
    })
}

/// Asks the CA's machine for newer bundles, and adopts them. Returns whether there were any.
pub(crate) async fn follow_ca(network: &Network) -> Result<bool, Error> {
    let newest = newest_bundle(network)?;
    let holder = network.founder()?;
    let holder_id = newest.as_ref().map_or(&holder.id, |bundle| &bundle.holder_id);
    if network.has_outside_ca() || *holder_id == network.me().machine_id || holder.lacks("rotation")
    {
        return Ok(false);
    }
    let mut mesh = MeshServiceClient::new(network.channel(holder_id, Service::Executor));
    let TrustBundle { next_key, ca_pems, .. } = newest.unwrap_or_default();
    let is_renewed = ca_pems.len() < 2 || is_issued_by(network, &ca_pems[0]);
    let call =
        call_with_timeout(&holder, mesh.get_bundles(GetBundlesRequest { next_key, is_renewed }));
    let timeout =
        if network.is_client() && ca_pems.len() == 1 { CLIENT_TIMEOUT } else { Duration::MAX };
    let Ok(answer) = tokio::time::timeout(timeout, call).await else { return Ok(false) };
    let (answer, network) = (answer?, network.clone());
    if answer.bundles.is_empty() {
        return Ok(false);
    }
    blocking(move || adopt(&network, answer).map(|()| true)).await
}

fn adopt(network: &Network, answer: GetBundlesResponse) -> Result<(), Error> {
    let GetBundlesResponse { bundles, revocations, machines } = answer;
    let trusted = fs::read_to_string(network.folder().ca_file()).map_err(disk_error)?;
    let accept = |chain: &mut Chain| {
        bundles.iter().try_for_each(|bundle| chain.accept(bundle.clone(), &trusted))
    };
    let mut checked = Chain::read(network.folder()).map_err(disk_error)?;
    accept(&mut checked).map_err(|error| {
        let message = "A machine that is not the CA's, by its key on record, has offered a new CA. It was refused.";
        mesh_error(Code::Unauthorized, message).because(&error)
    })?;
    let newest = checked.newest().unwrap_or_default();
    if newest.holder_id == network.me().machine_id {
        Roster(network.clone()).adopt(machines)?;
    }
    if let [only] = &newest.ca_pems[..]
        && *only != trusted
    {
        if !is_issued_by(network, only) {
            let message = format!(
                "The mesh has a new CA. Ask an admin for `outrigger invite {} --rejoin`.",
                network.name()
            );
            return Err(mesh_error(Code::Unauthorized, message));
        }
        network.revocations().replace(revocations).map_err(disk_error)?;
    }
    update_chain(network, accept)
}
