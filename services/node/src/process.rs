//! A node's process: the whole node, or one service of it.

use std::time::Duration;

use futures::TryFutureExt;
use futures::future::OptionFuture;
use outrigger_mesh::{Founder, Settings};
use outrigger_sandbox::daemon::{self, Lock};
use outrigger_sandbox::{Sandbox, heap};
use outrigger_telemetry::log;
use outrigger_transport::{Directory, Network, Service};
use outrigger_wire::Code;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::error::{self, NodeError, Result, refuse};
use crate::home::Home;
use crate::listeners::Listeners;
use crate::options::NodeOptions;
use crate::ports::Ports;
use crate::services::{Resources, Services};
use crate::{console, store};

/// How long the last frames get to reach their viewers. Other machines' streams never end by
/// themselves.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(200);

/// What a starting node has to tell its user.
pub enum Progress<'a> {
    /// This home had no identity, so a new mesh was made in it.
    MeshCreated(&'a Home),
    /// An owner or a relay is waiting for the executor's process to start.
    WaitingForExecutor,
    Ready(&'a Ready),
}

/// Where a node that has started can be reached. `up --json` prints it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ready {
    pub machine: String,
    pub machine_id: String,
    pub address: String,
    pub console: Option<String>,
    pub metrics: String,
    pub pid: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Runs the `wanted` services until a signal asks them to stop, or `report` fails.
pub async fn run<E: From<NodeError>>(
    home: Home,
    wanted: &[Service],
    options: NodeOptions,
    report: impl Fn(Progress<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let stop_signal = stop_signal()?;
    allow_many_connections()?;
    let home = home.create()?;
    let config = Config::read(&home)?;
    let _locks = lock(&home, wanted)?;
    let (lead, log_name) = match wanted {
        [one] => (*one, one.name()),
        _ => (Service::Executor, "node"),
    };
    log::start_with_copy(&home.logs(), log_name, options.log_format)
        .map_err(error::internal("The log cannot be opened."))?;

    let mut ports = Ports::new(&home);
    let listeners = Listeners::bind(&mut ports, &config, lead, &options).await?;
    let console = if wanted.contains(&Service::Owner) {
        Some(console::listen(&home, &config, options.console.as_ref(), &mut ports).await?)
    } else if options.console.is_some() {
        let message = "Only `up` and `serve owner` take `--console`.";
        return Err(refuse(Code::InvalidRequest, message).into());
    } else {
        None
    };
    let name = options.name.as_deref().or(config.name.as_deref());
    if !home.has_identity() {
        create_mesh(&home, &config, name)?;
        report(Progress::MeshCreated(&home))?;
    }
    let network = host_network(&home, name)?;
    let probed =
        wanted.contains(&Service::Executor).then(|| Sandbox::open(home.host(), config.backends()));
    let (sandbox, store) = tokio::join!(
        OptionFuture::from(probed),
        store::for_node(&home, &config, wanted, options.store.as_ref())
    );
    let store = store?;
    let sandbox =
        sandbox.transpose().map_err(error::internal("Processes cannot be launched here."))?;
    let hub_url = options.hub.clone().or(config.hub.clone());
    let mesh = Settings {
        certificate_life: config.certificate_life(),
        ephemeral_grace: config.ephemeral_grace(),
        hub_url,
    };
    let reconnect_grace = config.reconnect_grace();
    let (attention, to_notify) = tokio::sync::broadcast::channel(crate::notify::BACKLOG);
    let project_rules = outrigger_owner::ProjectRules::in_home(&home.0);
    let services = Services::open(
        home.gate(&network, &config),
        &network,
        Resources { wanted, store, sandbox, mesh, reconnect_grace, project_rules, attention },
    )
    .await?;
    Config::save_addresses(&home, lead, &listeners.to_save)?;
    Config::save_values(&home, None, &[("hub", &options.hub)])?;

    let stop = CancellationToken::new();
    let mut tasks = JoinSet::new();
    tasks.spawn(outrigger_transport::serve(
        listeners.grpc,
        &network,
        services.handler(),
        stop.clone(),
    ));
    tasks.spawn(outrigger_exporter::serve_metrics(listeners.metrics, stop.clone()));
    let _notifier = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(crate::notify::serve(
        Home(home.0.clone()),
        network.name().into(),
        to_notify,
    )));
    let mut link = None;
    if let Some(bound) = console
        && let Some((listener, settings)) = console::open(&home, &config, &network, bound)?
    {
        // Output that goes to a journal must not have the token.
        link = if options.log_format.is_some() {
            Some(settings.url.to_string())
        } else {
            console::link(&home)?
        };
        tasks.spawn(outrigger_console::serve(listener, settings, stop.clone()));
    }

    for warning in &ports.warnings {
        tracing::warn!("{warning}");
    }
    let ready = Ready {
        machine: network.name().into(),
        machine_id: network.me().machine_id.clone(),
        address: listeners.advertised.clone(),
        console: link,
        metrics: listeners.metrics_address,
        pid: std::process::id(),
        warnings: ports.warnings,
    };
    let mut maintenance = std::pin::pin!(services.maintain(&network));
    let live = async {
        announce(&network, wanted, &listeners.advertised, &report).await?;
        services.handler().open();
        for service in wanted {
            let noted = network.directory().set_local_address(*service, &listeners.local);
            noted.map_err(error::unwritable_home)?;
        }
        let up = async {
            services.wait_until_reachable().await;
            tracing::info!(
                version = outrigger_wire::VERSION,
                address = listeners.advertised,
                "{log_name} is up"
            );
            report(Progress::Ready(&ready))
        };
        tokio::try_join!(up, (&mut maintenance).err_into()).map(drop)
    };
    let outcome = tokio::select! {
        _ = stop_signal => Ok(()),
        outcome = live => outcome,
        never = heap::keep_trimmed() => match never {},
        Some(ended) = tasks.join_next() => Err(refuse(Code::InternalError, format!("A listener ended: {ended:?}")).into()),
    };

    let close = async {
        services.close().await;
        stop.cancel();
        let drain = futures::future::join(tasks.join_all(), services.wait_for_tunnels());
        tokio::time::timeout(DRAIN_TIMEOUT, drain).await.is_ok()
    };
    // The last frames may have to pass through the hub.
    let drained = tokio::select! {
        drained = close => drained,
        _ = maintenance => false,
    };
    tracing::info!(drained, "{log_name} is down");
    outcome
}

pub fn allow_many_connections() -> Result {
    daemon::allow_many_connections()
        .map_err(error::internal("The limit of open files cannot be set."))
}

/// Waits for SIGTERM or SIGINT, and returns its number.
pub fn stop_signal() -> Result<impl Future<Output = i32>> {
    let catch = |kind: SignalKind| {
        let mut caught = signal(kind).map_err(error::internal("Signals cannot be caught."))?;
        Result::<_>::Ok(async move {
            caught.recv().await;
            kind.as_raw_value()
        })
    };
    let (terminate, interrupt) = (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            number = terminate => number,
            number = interrupt => number,
        }
    })
}

/// Keeps any other process from running these services.
pub(crate) fn lock(home: &Home, wanted: &[Service]) -> Result<Vec<Lock>> {
    let take = |service: &Service| {
        Lock::take(&home.service_lock(*service)).map_err(error::unwritable_home)?.ok_or_else(|| {
            let what = if wanted.len() == 1 { service.name() } else { "node" };
            let message =
                format!("This home's {what} is already running. `outrigger down` stops it.");
            refuse(Code::Conflict, message)
        })
    };
    let locks = wanted.iter().map(take).collect::<Result<_>>()?;
    let directory = Directory::in_home(&home.0);
    wanted
        .iter()
        .try_for_each(|service| directory.clear_local_address(*service))
        .map_err(error::unwritable_home)?;
    Ok(locks)
}

/// Makes a mesh whose first machine is this home. The default names come from the system.
fn create_mesh(home: &Home, config: &Config, name: Option<&str>) -> Result {
    let host = host_name();
    let username = whoami::username().unwrap_or_default();
    let outside = config.outside_files(home);
    let founder = Founder {
        name: name.unwrap_or(&host),
        user: usable_or(&username, "user"),
        certificate_life: config.certificate_life(),
        outside: outside.as_ref(),
    };
    outrigger_mesh::create_mesh(&home.0, founder).map_err(NodeError::Local)?;
    Ok(())
}

/// Opens the home's network, and checks that it may host services under this `name`.
fn host_network(home: &Home, name: Option<&str>) -> Result<Network> {
    let network = home.network()?;
    if network.is_client() {
        let message = "This home is a client, which hosts nothing. Its commands need no node.";
        return Err(refuse(Code::Unauthorized, message));
    }
    if name.is_some_and(|name| name != network.name()) {
        let message = format!(
            "This machine is called `{}`, and cannot be renamed. Leave the name out.",
            network.name()
        );
        return Err(refuse(Code::Conflict, message));
    }
    Ok(network)
}

pub(crate) fn host_name() -> String {
    let hostname = whoami::hostname().unwrap_or_default();
    usable_or(hostname.split('.').next().unwrap_or_default(), "machine").into()
}

fn usable_or<'a>(name: &'a str, fallback: &'a str) -> &'a str {
    if outrigger_mesh::is_usable_name(name) { name } else { fallback }
}

/// Tells the mesh where these services are. An owner or a relay retries until its executor is up.
async fn announce<E: From<NodeError>>(
    network: &Network,
    wanted: &[Service],
    address: &str,
    report: impl Fn(Progress<'_>) -> Result<(), E>,
) -> Result<(), E> {
    for attempt in 0.. {
        match outrigger_mesh::announce(network, wanted, address).await {
            Ok(()) => break,
            Err(error) if error.code() != Code::Unavailable => {
                return Err(NodeError::Remote(error).into());
            }
            Err(_) if attempt == 10 => report(Progress::WaitingForExecutor)?,
            Err(_) => {}
        }
        tokio::time::sleep(ANNOUNCE_INTERVAL).await;
    }
    Ok(())
}
