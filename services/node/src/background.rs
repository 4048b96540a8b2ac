//! The node as a background process: starting it, finding it and stopping it.

use std::ffi::OsString;
use std::fs::File;
use std::sync::OnceLock;
use std::time::Duration;

use outrigger_sandbox::daemon::{self, LockHolder};
use outrigger_transport::{Directory, Network, Service};
use outrigger_wire::{Code, Error, v1};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::error::{self, NodeError, Result, refuse};
use crate::home::{self, Home};
use crate::options::NodeOptions;
use crate::process::Ready;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// What started a node in the background. The node inherited that process's variables.
#[derive(Clone, Copy)]
pub enum Starter {
    /// The user ran `up --detach`.
    User,
    /// Another command needed the node.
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

/// Starts the node in the background, and waits until it is ready.
pub async fn start(home: &Home, options: NodeOptions, starter: Starter) -> Result<Ready> {
    // A detached node has no standard error to log to.
    let NodeOptions { name, listen, advertise, metrics, console, hub, store, log_format: _ } =
        options;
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

    let fault = || error::internal("The node could not be started.");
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
    let output = node.wait_with_output().await.map_err(fault())?.stderr;
    let mut reported: Value = serde_json::from_slice(&output).unwrap_or_default();
    let Ok(error) = outrigger_wire::from_json::<v1::Error>(reported["error"].take()) else {
        return Err(fault()(std::io::Error::other(String::from_utf8_lossy(&output))));
    };
    let mut error = Error::from(error);
    if let Some(cause) = reported["cause"].as_str() {
        error = error.noting(cause);
    }
    Err(NodeError::Local(error))
}

/// Opens the mesh, and starts this home's node if it is not running. A client's home needs no node.
pub async fn connect(notify: impl Fn(&str)) -> Result<Network> {
    let home = Home::locate()?;
    let known = home.has_identity().then(|| home.network()).transpose()?;
    if let Some(client) = known.clone().filter(Network::is_client) {
        renew_client(&client, notify).await;
        return Ok(client);
    }
    use_node(&home);
    if !is_running(&home)? && !crate::user_unit::start_if_installed(&home).await? {
        let is_new = !home.has_identity();
        match start(&home, NodeOptions::default(), Starter::Command).await {
            Ok(ready) => {
                for warning in &ready.warnings {
                    notify(&format!("warning: {warning}"));
                }
                let what = if is_new { "Made a new mesh, and started" } else { "Started" };
                notify(&format!(
                    "{what} this machine's node in the background. `outrigger down` stops it."
                ));
            }
            // Another command got there first.
            Err(NodeError::Local(error))
                if error.code() == Code::Conflict && is_running(&home)? => {}
            Err(error) => return Err(error),
        }
    }
    use_node(&home);
    let directory = Directory::in_home(&home.0);
    let is_ready =
        || Ok(running(&home)?.iter().all(|(service, _)| directory.local_address(*service).is_ok()));
    wait_until(is_ready, "The node has not become ready. `outrigger logs` may say why.").await?;
    known.map_or_else(|| home.network(), Ok)
}

pub(crate) fn lock_file(home: &Home) -> Option<File> {
    File::options().create(true).append(true).open(home.commands_lock()).ok()
}

/// Keeps other commands from restarting the node for as long as this one runs.
fn use_node(home: &Home) {
    static HELD: OnceLock<File> = OnceLock::new();
    if HELD.get().is_none()
        && let Some(file) = lock_file(home).filter(|file| file.lock_shared().is_ok())
    {
        HELD.get_or_init(|| file);
    }
}

/// A client has no node to renew its certificate, so each command does. The old one serves
/// meanwhile.
pub async fn renew_client(network: &Network, notify: impl Fn(&str)) {
    if network.is_client()
        && network.credentials().certificate.is_current()
        && let Err(error) = outrigger_mesh::catch_up(network, Duration::ZERO).await
    {
        notify(&format!("warning: the certificate was not renewed: {error}"));
    }
}

pub(crate) fn is_running(home: &Home) -> Result<bool> {
    Ok(!running(home)?.is_empty())
}

/// Waits for a node that something else is starting.
pub(crate) async fn wait_until_running(home: &Home) -> Result {
    let is_up = || {
        Ok(is_running(home)?
            && Directory::in_home(&home.0).local_address(Service::Executor).is_ok())
    };
    wait_until(is_up, "The node has not started. `journalctl --user -u outrigger` may say why.")
        .await
}

/// Stops the home's processes, the owner first, and returns whether there were any.
pub async fn stop(home: &Home) -> Result<bool> {
    let mut services = running(home)?;
    services.sort_by_key(|(service, _)| *service == Service::Executor);
    for (service, holder) in &services {
        let is_gone = || Ok(!running(home)?.contains(&(*service, *holder)));
        if !is_gone()? {
            holder
                .terminate()
                .map_err(error::internal("The node could not be sent the signal to stop."))?;
            wait_until(is_gone, "The node has not stopped. `outrigger logs` may say why.").await?;
        }
    }
    Ok(!services.is_empty())
}

pub(crate) fn running(home: &Home) -> Result<Vec<(Service, LockHolder)>> {
    let mut running = Vec::new();
    for service in Service::ALL {
        let holder = LockHolder::of(&home.service_lock(service));
        let unreadable = format!("The home {} cannot be read.", home.0.display());
        running
            .extend(holder.map_err(error::internal(unreadable))?.map(|holder| (service, holder)));
    }
    Ok(running)
}

async fn wait_until(is_done: impl Fn() -> Result<bool>, timeout_message: &str) -> Result {
    let deadline = tokio::time::Instant::now() + WAIT_TIMEOUT;
    while !is_done()? {
        if tokio::time::Instant::now() > deadline {
            return Err(refuse(Code::Unavailable, timeout_message));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
