//! The certificate, the peers, their clocks, the revocations and the hub.

use outrigger_client::fleet::PATIENCE;
use outrigger_transport::{CLOCK_SKEW, Channel, Destination, Greeting, Network, Service, Way};
use outrigger_wire::v1::peer_service_client::PeerServiceClient;
use outrigger_wire::v1::{GreetRequest, Machine};
use outrigger_wire::{Code, Error, Operation};
use serde_json::{Value, json};

use crate::background;
use crate::commands::mesh::{date, route};
use crate::config::Config;
use crate::failure::{Failure, Outcome};
use crate::home::{self, Home};

/// Far less than certificates allow, and far more than a greeting takes.
const CLOCK_WARNING_SECONDS: f64 = 60.0;

fn verdict(check: &str, status: &str, detail: String, remedy: Option<&str>) -> Value {
    json!({"check": check, "status": status, "detail": detail, "remedy": remedy})
}

fn cause(error: &Error) -> &str {
    error.cause().unwrap_or(&error.members().message).trim_end_matches('.')
}

/// It starts no node. Like any call, its greetings exchange revocations.
pub(super) async fn checks(home: &Home) -> Outcome<Vec<Value>> {
    if !home.has_identity() {
        let remedy = "`outrigger up` makes one, and `outrigger join` enters another.";
        return Ok(vec![verdict(
            "certificate",
            "note",
            "This home is in no mesh.".into(),
            Some(remedy),
        )]);
    }
    let network = match home.identity() {
        Ok(network) => network,
        Err(Failure::Own { message, cause: Some(cause), .. }) => {
            let remedy = "Mend the file, or restore it from a backup.";
            return Ok(vec![verdict(
                "certificate",
                "failed",
                format!("{message} Cause: {cause}."),
                Some(remedy),
            )]);
        }
        Err(other) => return Err(other),
    };
    let mut checks = vec![certificate(home, &network)?];
    if !network.credentials().certificate.is_current() {
        return Ok(checks);
    }
    let mut machines = network.known_machines()?;
    machines.sort_by(|a, b| a.name.cmp(&b.name));
    let peers =
        machines.iter().filter(|it| it.presence.is_some() && it.id != network.me().machine_id);
    let greet = async |machine| (machine, network.greet(machine).await);
    let answers = futures::future::join_all(peers.map(greet)).await;
    checks
        .extend(answers.iter().map(|(machine, answer)| peer(&network, &machines, machine, answer)));
    let leads = answers
        .iter()
        .filter_map(|(it, answer)| Some((&*it.name, answer.as_ref().ok()?.clock_lead)));
    checks.extend(clock(leads));
    checks.push(revocations(&network, &answers));
    if let Some(url) = Config::read(home)?.hub {
        checks.push(hub(home, &network, url).await?);
    }
    Ok(checks)
}

fn certificate(home: &Home, network: &Network) -> Outcome<Value> {
    let certificate = &network.credentials().certificate;
    let (start, end) = (date(certificate.not_before), date(certificate.not_after));
    let founder = network.founder()?;
    let (is_renewed, key) = (outrigger_mesh::is_renewed(network), &network.files().key);
    let late = format!(
        "Have it renewed: run `outrigger up` here, and on `{}`. In a client's home, any command renews it.",
        founder.name
    );
    let (status, remedy) = if !certificate.is_current() {
        let is_own_ca = founder.id == network.me().machine_id && is_renewed;
        (if is_own_ca { "warning" } else { "failed" }, Some(home::way_back(network)))
    } else if certificate.is_due() && network.has_outside_ca() {
        (
            "warning",
            Some(
                "Half of its life is over. Replace the files under `[tls]`; no restart is needed."
                    .into(),
            ),
        )
    } else if certificate.is_due() && is_renewed {
        ("warning", Some(late))
    } else if key.canonicalize().is_ok_and(|key| !key.starts_with(&home.0)) {
        (
            "warning",
            Some("Move its key into the home, the only place that every sandbox hides.".into()),
        )
    } else {
        ("ok", None)
    };
    let detail = format!("`{}` is certified from {start} until {end}.", network.name());
    Ok(verdict("certificate", status, detail, remedy.as_deref()))
}

fn peer(
    network: &Network,
    all: &[Machine],
    machine: &Machine,
    answer: &Result<Greeting, Error>,
) -> Value {
    let check = format!("peer/{}", machine.name);
    match answer {
        Ok(greeting) => {
            let version = machine.presence.as_ref().map_or("", |presence| &presence.version);
            let detail =
                format!("It answers ({}), at version {version}.", route(network, all, greeting));
            verdict(&check, "ok", detail, None)
        }
        Err(error) if error.code() == Code::Unauthorized => verdict(
            &check,
            "failed",
            "It refuses this machine.".into(),
            Some(&error.members().message),
        ),
        Err(error) => {
            let detail = format!("It does not answer: {}.", cause(error));
            let remedy = "Run `outrigger doctor` there. If it accepts no connection, give it `up --hub URL`.";
            verdict(&check, "warning", detail, Some(remedy))
        }
    }
}

/// From each peer's name, and the seconds by which its clock is ahead. `None` if no peer answered.
fn clock<'a>(leads: impl Iterator<Item = (&'a str, f64)>) -> Option<Value> {
    let (name, lead) = leads.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))?;
    let status = match lead.abs() {
        gap if gap >= CLOCK_SKEW.as_secs_f64() => "failed",
        gap if gap >= CLOCK_WARNING_SECONDS => "warning",
        _ => "ok",
    };
    let side = if lead < 0.0 { "behind" } else { "ahead" };
    let detail = format!("The furthest from this one is `{name}`'s, {:.0} s {side}.", lead.abs());
    let remedy = "Set both by NTP. From 5 minutes on, a new certificate is refused.";
    Some(verdict("clock", status, detail, Some(remedy).filter(|_| status != "ok")))
}

fn revocations(network: &Network, answers: &[(&Machine, Result<Greeting, Error>)]) -> Value {
    let list = network.revocations().current();
    let detail = format!("This home has list {}, which revokes {}.", list.number, list.names.len());
    let is_confirmed = answers.is_empty() || answers.iter().any(|(_, answer)| answer.is_ok());
    let remedy = "No peer answers, so there may be a newer list. Mend the connection to one.";
    let status = if is_confirmed { "ok" } else { "warning" };
    verdict("revocations", status, detail, Some(remedy).filter(|_| !is_confirmed))
}

/// Calls this machine's own node through its hub.
async fn hub(home: &Home, network: &Network, url: String) -> Outcome<Value> {
    if !background::is_running(home)? {
        return Ok(verdict(
            "hub",
            "note",
            format!("{url} was not tried, since the node is not running."),
            None,
        ));
    }
    let to = Destination {
        machine_id: Some(network.me().machine_id.clone()),
        service: Service::Executor,
    };
    let ways: Vec<_> = Way::hubs(std::slice::from_ref(&url)).collect();
    let mut own =
        PeerServiceClient::new(Channel::dial(network.dialer(), to, move || Ok(ways.clone())));
    let answer = tokio::time::timeout(PATIENCE, own.greet(GreetRequest::default())).await;
    Ok(match answer.unwrap_or_else(|_| Err(tonic::Status::unavailable("no answer in time"))) {
        Ok(_) => verdict("hub", "ok", format!("This machine answers through {url}."), None),
        Err(status) => {
            let error = Error::from_call(&status, Operation::Mesh, network.name());
            let cause = cause(&error);
            let remedy = "Check that a node of this mesh runs there, and `hub` in config.toml.";
            verdict(
                "hub",
                "failed",
                format!("This machine does not answer through {url}: {cause}."),
                Some(remedy),
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_is_judged_by_the_peer_that_is_furthest_off() {
        let judged = |lead| clock([("near", 2.0), ("far", lead)].into_iter()).unwrap();
        assert_eq!(
            [-5.0, 90.0, -400.0].map(|lead| judged(lead)["status"].clone()),
            ["ok", "warning", "failed"]
        );
        assert!(judged(-400.0)["detail"].to_string().contains("`far`'s, 400 s behind"));
        assert_eq!(clock(std::iter::empty()), None);
    }
}
