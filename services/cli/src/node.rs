//! A node's process: the whole node, or one service of it.

pub(crate) mod console;
mod listeners;
mod ports;
mod services;
pub(crate) mod store;

use std::time::Duration;

use futures::future::OptionFuture;
use outrigger_mesh::{Founder, Settings};
use outrigger_sandbox::daemon::{self, Lock};
use outrigger_sandbox::{Sandbox, heap};
use outrigger_transport::{Directory, Network, Service};
use outrigger_wire::Code;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::listeners::Listeners;
use self::ports::Ports;
use self::services::{Given, Services};
use crate::args::NodeFlags;
use crate::config::Config;
use crate::failure::{self, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

/// For last frames to reach their viewers. Other machines' streams would never end by themselves.
const DRAIN: Duration = Duration::from_secs(1);
const ANNOUNCE_AGAIN: Duration = Duration::from_millis(200);

/// Runs `wanted` until a signal asks it to stop.
pub(crate) async fn run(
    home: Home,
    wanted: &[Service],
    flags: NodeFlags,
    output: Output,
) -> Outcome {
    let stop_signal = stop_signal()?;
    allow_many_connections()?;
    let home = home.create()?;
    let config = Config::read(&home)?;
    let _locks = lock(&home, wanted)?;
    let (lead, log_name) = match wanted {
        [one] => (*one, one.name()),
        _ => (Service::Executor, "node"),
    };
    crate::telemetry::start_node(&home, log_name, flags.log_format)?;

    let mut ports = Ports::new(&home);
    let listeners = Listeners::bind(&mut ports, &config, lead, &flags).await?;
    let console = match (wanted.contains(&Service::Owner), &flags.console) {
        (true, flag) => Some(console::listen(&home, &config, flag.as_ref(), &mut ports).await?),
        (false, None) => None,
        (false, _) => {
            return Err(refuse(
                Code::InvalidRequest,
                "Only `up` and `serve owner` take `--console`.",
            ));
        }
    };
    let network = identity(&home, &config, flags.name.as_deref(), output)?;
    let probed =
        wanted.contains(&Service::Executor).then(|| Sandbox::open(home.host(), config.backends()));
    let (sandbox, store) = tokio::join!(
        OptionFuture::from(probed),
        store::for_node(&home, &config, wanted, &flags.store)
    );
    let store = store?;
    let sandbox =
        sandbox.transpose().map_err(failure::local("Processes cannot be launched here."))?;
    let hub_url = flags.hub.clone().or(config.hub.clone());
    let mesh = Settings { certificate_life: config.certificate_life(), hub_url };
    let services =
        Services::open(&home, &config, &network, wanted, Given { store, sandbox, mesh }).await?;
    Config::save(&home, lead, &listeners.kept)?;
    Config::keep(&home, None, &[("hub", &flags.hub)])?;

    let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
    tasks.spawn(outrigger_transport::serve(
        listeners.grpc,
        &network,
        services.handler(),
        stop.clone(),
    ));
    tasks.spawn(outrigger_telemetry::serve_metrics(listeners.metrics, stop.clone()));
    let mut link = None;
    if let Some(bound) = console
        && let Some((listener, settings)) = console::open(&home, &config, &network, bound)?
    {
        // Output that goes to a journal must not have the token.
        link = if flags.log_format.is_some() {
            Some(settings.url.to_string())
        } else {
            console::link(&home)?
        };
        tasks.spawn(outrigger_console::serve(listener, settings, stop.clone()));
    }

    ports.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut ready = json!({
        "machine": network.name(),
        "machineId": network.me().machine_id,
        "address": listeners.advertised,
        "console": link,
        "metrics": listeners.metrics_address,
        "pid": std::process::id(),
    });
    if !ports.warnings.is_empty() {
        ready["warnings"] = ports.warnings.into();
    }
    let mut tending = std::pin::pin!(services.tend(&network));
    let live = async {
        announce(&network, wanted, &listeners.advertised, output).await?;
        services.handler().open();
        for service in wanted {
            let noted = network.directory().set_local_address(*service, &listeners.local);
            noted.map_err(failure::local("The home cannot be written."))?;
        }
        let up = async {
            services.settle().await;
            tracing::info!(
                version = outrigger_wire::VERSION,
                address = listeners.advertised,
                "{log_name} is up"
            );
            say_ready(&ready, output)
        };
        tokio::try_join!(up, &mut tending).map(drop)
    };
    let outcome = tokio::select! {
        _ = stop_signal => Ok(()),
        outcome = live => outcome,
        never = heap::keep_trimmed() => match never {},
        Some(ended) = tasks.join_next() => Err(refuse(Code::InternalError, format!("A listener ended: {ended:?}"))),
    };

    let close = async {
        services.close().await;
        stop.cancel();
        tokio::time::timeout(DRAIN, tasks.join_all()).await.is_ok()
    };
    // The last frames may have to pass through the hub.
    let drained = tokio::select! {
        drained = close => drained,
        _ = tending => false,
    };
    tracing::info!(drained, "{log_name} is down");
    outcome
}

pub(crate) fn say_warnings(ready: &Value, output: Output) {
    let warnings = ready["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
    warnings.for_each(|warning| output.note(&format!("warning: {warning}")));
}

pub(crate) fn say_ready(ready: &Value, output: Output) -> Outcome {
    if !output.json {
        say_warnings(ready, output);
    }
    let text = |member: &str| ready[member].as_str().unwrap_or_default();
    let (machine, address, metrics) = (text("machine"), text("address"), text("metrics"));
    let console =
        ready["console"].as_str().map(|link| format!("\nIts console: {link}")).unwrap_or_default();
    output.result(
        ready,
        &format!(
            "`{machine}` is up at {address}, with metrics at http://{metrics}/metrics{console}"
        ),
    )
}

pub(crate) fn allow_many_connections() -> Outcome {
    daemon::allow_many_connections()
        .map_err(failure::local("The limit of open files cannot be set."))
}

/// Waits for SIGTERM or SIGINT, and gives its number.
pub(crate) fn stop_signal() -> Outcome<impl Future<Output = i32>> {
    let catch = |kind: SignalKind| {
        let mut caught = signal(kind).map_err(failure::local("Signals cannot be caught."))?;
        Outcome::Ok(async move { (caught.recv().await, kind.as_raw_value()).1 })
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
pub(crate) fn lock(home: &Home, wanted: &[Service]) -> Outcome<Vec<Lock>> {
    let fault = || failure::local("The home cannot be written.");
    let take = |service: &Service| {
        Lock::take(&home.service_lock(*service)).map_err(fault())?.ok_or_else(|| {
            let what = if wanted.len() == 1 { service.name() } else { "node" };
            let message =
                format!("This home's {what} is already running. `outrigger down` stops it.");
            refuse(Code::Conflict, message)
        })
    };
    let locks = wanted.iter().map(take).collect::<Outcome<_>>()?;
    let directory = Directory::in_home(&home.0);
    wanted
        .iter()
        .try_for_each(|service| directory.clear_local_address(*service))
        .map_err(fault())?;
    Ok(locks)
}

/// The home's identity, in a new mesh if it has none.
fn identity(home: &Home, config: &Config, name: Option<&str>, output: Output) -> Outcome<Network> {
    let name = name.or(config.name.as_deref());
    if !home.has_identity() {
        let host = usable(
            whoami::hostname().unwrap_or_default().split('.').next().unwrap_or_default(),
            "machine",
        );
        let user = usable(&whoami::username().unwrap_or_default(), "user");
        let outside = config.outside_files(home);
        let founder = Founder {
            name: name.unwrap_or(&host),
            user: &user,
            certificate_life: config.certificate_life(),
            outside: outside.as_ref(),
        };
        outrigger_mesh::found(&home.0, founder).map_err(failure::Failure::Local)?;
        if !output.json {
            output.note(&format!("Made a new mesh in {}.", home.0.display()));
        }
    }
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

/// A name from the system, if a mesh can use it.
fn usable(name: &str, otherwise: &str) -> String {
    if outrigger_mesh::is_usable_name(name) { name } else { otherwise }.into()
}

/// A service in a process of its own waits here for its executor.
async fn announce(network: &Network, wanted: &[Service], address: &str, output: Output) -> Outcome {
    for attempt in 0.. {
        match outrigger_mesh::announce(network, wanted, address).await {
            Err(error) if error.code() == Code::Unavailable => {
                if attempt == 10 {
                    output.note("Waiting for `outrigger serve executor` in this home.");
                }
                tokio::time::sleep(ANNOUNCE_AGAIN).await;
            }
            other => return Ok(other?),
        }
    }
    Ok(())
}
