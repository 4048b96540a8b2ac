//! The certificate, the node, the peers, their clocks, the revocations and the hub.

use outrigger_fleet::PATIENCE;
use outrigger_transport::{
    CLOCK_SKEW, Channel, Destination, DialTarget, Greeting, Network, Service,
};
use outrigger_wire::v1::peer_service_client::PeerServiceClient;
use outrigger_wire::v1::{GreetRequest, Machine, MachineRole};
use outrigger_wire::{Code, Error, Operation};

use super::check::{Check, Status};
use crate::background;
use crate::config::Config;
use crate::error::{NodeError, Result};
use crate::home::Home;
use crate::identity::certificate_remedy;
use crate::machines::{date, route};

const CERTIFICATE: &str = "certificate";
/// This is far less skew than certificates allow, and far more time than a greeting takes.
const CLOCK_WARNING_SECONDS: f64 = 60.0;

type Answer<'a> = (&'a Machine, Result<Greeting, Error>);

fn cause(error: &Error) -> &str {
    error.cause().unwrap_or(&error.members().message).trim_end_matches('.')
}

/// Runs the checks without starting a node. Like any call, their greetings exchange revocations.
pub(super) async fn checks(home: &Home, config: &Config) -> Result<Vec<Check>> {
    if !home.has_identity() {
        let remedy = "`outrigger up` makes one, and `outrigger join` enters another.";
        return Ok(vec![Status::Note.of(CERTIFICATE, "This home is in no mesh.").remedy(remedy)]);
    }
    let network = match home.identity() {
        Ok(network) => network,
        Err(NodeError::Own { message, cause: Some(cause), .. }) => {
            let unusable = Status::Failed.of(CERTIFICATE, format!("{message} Cause: {cause}."));
            return Ok(vec![unusable.remedy("Fix the file, or restore it from a backup.")]);
        }
        Err(other) => return Err(other),
    };
    let mut checks = vec![certificate(home, &network)?];
    if !network.credentials().certificate.is_current() {
        return Ok(checks);
    }
    let mut machines = network.known_machines()?;
    machines.sort_by(|a, b| a.name.cmp(&b.name));
    let is_own = |machine: &&Machine| machine.id == network.me().machine_id;
    let is_running = background::is_running(home)?;
    if !network.is_client() {
        checks.push(node(machines.iter().find(is_own), is_running));
    }
    let (peers, absent): (Vec<_>, Vec<_>) = machines
        .iter()
        .filter(|machine| !is_own(machine))
        .partition(|machine| machine.presence.is_some());
    let greet = async |machine| (machine, network.greet(machine).await);
    let answers = futures::future::join_all(peers.into_iter().map(greet)).await;
    checks.extend(answers.iter().map(|answer| peer(&network, &machines, answer)));
    checks.extend(absent.into_iter().filter_map(unannounced));
    let leads = answers
        .iter()
        .filter_map(|(machine, answer)| Some((&*machine.name, answer.as_ref().ok()?.clock_lead)));
    checks.extend(clock(leads));
    checks.push(revocations(&network, &answers));
    match &config.hub {
        Some(url) if is_running => checks.push(hub(&network, url).await),
        Some(url) => checks.push(
            Status::Note.of("hub", format!("{url} was not tried, since the node is not running.")),
        ),
        None => {}
    }
    Ok(checks)
}

fn certificate(home: &Home, network: &Network) -> Result<Check> {
    let certificate = &network.credentials().certificate;
    let (start, end) = (date(certificate.not_before), date(certificate.not_after));
    let founder = network.founder()?;
    let is_auto_renewed = outrigger_mesh::is_auto_renewed(network);
    let key = &network.files().key;
    let detail = format!("`{}` is certified from {start} until {end}.", network.name());
    let found = |status: Status| status.of(CERTIFICATE, detail);
    Ok(if !certificate.is_current() {
        let is_own_ca = founder.id == network.me().machine_id && is_auto_renewed;
        found(if is_own_ca { Status::Warning } else { Status::Failed })
            .remedy(certificate_remedy(network))
    } else if certificate.is_due() && network.has_outside_ca() {
        found(Status::Warning).remedy(
            "Half of its life is over. Replace the files under `[tls]`; no restart is needed.",
        )
    } else if certificate.is_due() && is_auto_renewed {
        found(Status::Warning).remedy(format!(
            "Have it renewed: run `outrigger up` here, and on `{}`. In a client's home, any command renews it.",
            founder.name
        ))
    } else if key.canonicalize().is_ok_and(|key| !key.starts_with(&home.0)) {
        found(Status::Warning)
            .remedy("Move its key into the home, the only place that every sandbox hides.")
    } else {
        found(Status::Ok)
    })
}

fn node(own: Option<&Machine>, is_running: bool) -> Check {
    let address =
        own.and_then(|own| own.presence.as_ref()?.addresses.get(Service::Executor.name()));
    match address {
        _ if !is_running => Status::Note
            .of("node", "It is not running, so no other machine can use this one.")
            .remedy("`outrigger up --detach` starts it."),
        Some(address) => Status::Ok.of("node", format!("It runs, and others dial {address}.")),
        None => Status::Ok.of("node", "It runs, and announces no address."),
    }
}

fn peer(network: &Network, all: &[Machine], (machine, answer): &Answer) -> Check {
    let name = format!("peer/{}", machine.name);
    match answer {
        Ok(greeting) => {
            let version = machine.presence.as_ref().map_or("", |presence| &presence.version);
            let route = route(network, all, greeting);
            Status::Ok.of(&name, format!("It answers ({route}), at version {version}."))
        }
        Err(error) if error.code() == Code::Unauthorized => {
            Status::Failed.of(&name, "It refuses this machine.").remedy(&error.members().message)
        }
        Err(error) => Status::Warning.of(&name, format!("It does not answer: {}.", cause(error))).remedy(
            "Run `outrigger doctor` there. If it accepts no connection, give it `up --hub URL`.",
        ),
    }
}

/// Warns about a machine with no address, unless it is not meant to have a node.
fn unannounced(machine: &Machine) -> Option<Check> {
    (!machine.revoked && machine.role() != MachineRole::Client).then(|| {
        Status::Warning
            .of(&format!("peer/{}", machine.name), "It has joined, but has announced no address.")
            .remedy("Run `outrigger up` there.")
    })
}

/// Judges the clock by how many seconds each named peer is ahead. Returns `None` if none answered.
fn clock<'a>(leads: impl Iterator<Item = (&'a str, f64)>) -> Option<Check> {
    let (name, lead) = leads.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))?;
    let status = match lead.abs() {
        ..1.0 => return Some(Status::Ok.of("clock", "It is within a second of each peer's.")),
        ..CLOCK_WARNING_SECONDS => Status::Ok,
        gap if gap < CLOCK_SKEW.as_secs_f64() => Status::Warning,
        _ => Status::Failed,
    };
    let side = if lead < 0.0 { "behind" } else { "ahead" };
    let detail = format!("The furthest from this one is `{name}`'s, {:.0} s {side}.", lead.abs());
    let remedy = "Set both by NTP. From 5 minutes on, a new certificate is refused.";
    Some(status.of("clock", detail).remedy(remedy))
}

fn revocations(network: &Network, answers: &[Answer]) -> Check {
    let list = network.revocations().current();
    let detail = match list.names.len() {
        0 => "This home knows of none.".into(),
        count => format!("This home knows of {count}, from list {}.", list.number),
    };
    let is_confirmed = answers.is_empty() || answers.iter().any(|(_, answer)| answer.is_ok());
    let status = if is_confirmed { Status::Ok } else { Status::Warning };
    let remedy = "No peer answers, so there may be a newer list. Fix the connection to one.";
    status.of("revocations", detail).remedy(remedy)
}

/// Calls this machine's own node through its hub.
async fn hub(network: &Network, url: &String) -> Check {
    let to = Destination {
        machine_id: Some(network.me().machine_id.clone()),
        service: Service::Executor,
    };
    let ways: Vec<_> = DialTarget::hubs(std::slice::from_ref(url)).collect();
    let mut own =
        PeerServiceClient::new(Channel::dial(network.dialer(), to, move || Ok(ways.clone())));
    let answer = tokio::time::timeout(PATIENCE, own.greet(GreetRequest::default())).await;
    match answer.unwrap_or_else(|_| Err(tonic::Status::unavailable("no answer in time"))) {
        Ok(_) => Status::Ok.of("hub", format!("This machine answers through {url}.")),
        Err(status) => {
            let error = Error::from_call(&status, Operation::Mesh, network.name());
            Status::Failed
                .of("hub", format!("This machine does not answer at {url}: {}.", cause(&error)))
                .remedy("Check that a node of this mesh runs there, and `hub` in config.toml.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_is_judged_by_the_peer_that_is_furthest_off() {
        let judged = |lead| clock([("near", 0.2), ("far", lead)].into_iter()).unwrap();
        assert_eq!(
            [-5.0, 90.0, -400.0].map(|lead| judged(lead).status),
            [Status::Ok, Status::Warning, Status::Failed]
        );
        assert!(judged(-400.0).detail.contains("`far`'s, 400 s behind"));
        assert!(judged(-0.4).detail.contains("within a second"));
        assert!(clock(std::iter::empty()).is_none());
    }
}
