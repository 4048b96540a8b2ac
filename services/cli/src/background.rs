//! The node as a background process: starting it, finding it and stopping it.

use std::ffi::OsString;
use std::time::Duration;

use outrigger_sandbox::daemon::{self, Holder};
use outrigger_transport::{Directory, Network, Service};
use outrigger_wire::{Code, Error, v1};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::args::NodeFlags;
use crate::environment;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::{self, Home};
use crate::output::Output;

const POLL: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(60);

/// What has started a node in the background, and so given it its variables.
#[derive(Clone, Copy)]
pub(crate) enum Starter {
    /// `up --detach`.
    User,
    /// One that needed it.
    Command,
}

impl Starter {
    pub(crate) const VARIABLE: &str = "OUTRIGGER_STARTED_BY";

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Command => "command",
        }
    }
}

/// Starts the node, and gives its ready line.
pub(crate) async fn start(home: &Home, flags: NodeFlags, starter: Starter) -> Outcome<Value> {
    // A detached node has no standard error to log to.
    let NodeFlags { name, listen, advertise, metrics, console, hub, store, log_format: _ } = flags;
    let given = [
        ("name", name),
        ("listen", listen),
        ("advertise", advertise),
        ("metrics", metrics),
        ("console", console),
        ("hub", hub),
        ("store", store),
    ];
    let given = given.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
    let args: Vec<OsString> =
        ["up".into(), "--json".into()].into_iter().chain(given).map(Into::into).collect();

    let fault = || failure::local("The node could not be started.");
    let mut node = daemon::spawn(
        &args,
        &[(home::VARIABLE, &home.0), (Starter::VARIABLE, starter.name().as_ref())],
    )
    .map_err(fault())?;
    let mut line = String::new();
    if let Some(stdout) = node.stdout.take() {
        BufReader::new(stdout).read_line(&mut line).await.map_err(fault())?;
    }
    if let Ok(ready) = serde_json::from_str(&line) {
        return Ok(ready);
    }
    let said = node.wait_with_output().await.map_err(fault())?.stderr;
    let mut reported: Value = serde_json::from_slice(&said).unwrap_or_default();
    let Ok(error) = outrigger_wire::from_json::<v1::Error>(reported["error"].take()) else {
        return Err(fault()(std::io::Error::other(String::from_utf8_lossy(&said))));
    };
    let cause = reported["cause"].as_str();
    Err(Failure::Local(cause.into_iter().fold(Error::from(error), Error::noting)))
}

/// The mesh through this home's node, which is started if it is not running. A client has none.
pub(crate) async fn connect(output: Output) -> Outcome<Network> {
    let home = Home::locate()?;
    let known = home.has_identity().then(|| home.network()).transpose()?;
    if let Some(client) = known.clone().filter(Network::is_client) {
        renew_client(&client, output).await;
        return Ok(client);
    }
    environment::use_node(&home);
    if !is_running(&home)? {
        let is_new = !home.has_identity();
        match start(&home, NodeFlags::default(), Starter::Command).await {
            Ok(ready) => {
                crate::node::say_warnings(&ready, output);
                let what = if is_new { "Made a new mesh, and started" } else { "Started" };
                output.note(&format!(
                    "{what} this machine's node in the background. `outrigger down` stops it."
                ));
            }
            // Another command got there first.
            Err(Failure::Local(error)) if error.code() == Code::Conflict && is_running(&home)? => {}
            Err(failure) => return Err(failure),
        }
    }
    environment::use_node(&home);
    let directory = Directory::in_home(&home.0);
    let is_ready =
        || Ok(running(&home)?.iter().all(|(service, _)| directory.local_address(*service).is_ok()));
    until(is_ready, "The node has not become ready. `outrigger logs` may say why.").await?;
    known.map_or_else(|| home.network(), Ok)
}

/// A client has no node to renew its certificate, so each command does. The old one serves meanwhile.
pub(crate) async fn renew_client(network: &Network, output: Output) {
    if network.is_client()
        && network.credentials().certificate.is_current()
        && let Err(error) = outrigger_mesh::renew_if_due(network, Duration::ZERO).await
    {
        output.note(&format!("warning: the certificate is due, and was not renewed: {error}"));
    }
}

pub(crate) fn is_running(home: &Home) -> Outcome<bool> {
    Ok(!running(home)?.is_empty())
}

/// Stops the home's processes, the owner first, and says whether there were any.
pub(crate) async fn stop(home: &Home) -> Outcome<bool> {
    let mut services = running(home)?;
    services.sort_by_key(|(service, _)| *service == Service::Executor);
    for (service, holder) in &services {
        let is_gone = || Ok(!running(home)?.contains(&(*service, *holder)));
        if !is_gone()? {
            holder.terminate().map_err(failure::local("The node could not be told to stop."))?;
            until(is_gone, "The node has not stopped. `outrigger logs` may say why.").await?;
        }
    }
    Ok(!services.is_empty())
}

pub(crate) fn running(home: &Home) -> Outcome<Vec<(Service, Holder)>> {
    let mut running = Vec::new();
    for service in Service::ALL {
        let holder = Holder::of(&home.service_lock(service));
        let unreadable = format!("The home {} cannot be read.", home.0.display());
        running.extend(holder.map_err(failure::local(unreadable))?.map(|holder| (service, holder)));
    }
    Ok(running)
}

async fn until(is_done: impl Fn() -> Outcome<bool>, otherwise: &str) -> Outcome {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while !is_done()? {
        if tokio::time::Instant::now() > deadline {
            return Err(refuse(Code::Unavailable, otherwise));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
