//! Which machine a command means, and how machines are described.

use std::time::SystemTime;

use outrigger_transport::{Greeting, Network};
use outrigger_wire::Code;
use outrigger_wire::v1::Machine;

use crate::config::Config;
use crate::error::{NodeError, Result, refuse};
use crate::home::Home;

/// Returns the named machine, or else this one. A client falls back to `default-owner`, or to the
/// only machine of its user that can own sessions.
pub async fn named_or_own(network: &Network, named: Option<&str>) -> Result<Machine> {
    let default = if network.is_client() {
        Config::read(&Home::locate()?)?.default_owner
    } else {
        Some(network.me().machine_id.clone())
    };
    if let Some(named) = named.or(default.as_deref()) {
        return network.machine(named).await.map_err(NodeError::Local);
    }
    let mut owners = network.machines().await?;
    owners.retain(|machine| network.may_own(machine));
    owners.pop().filter(|_| owners.is_empty()).ok_or_else(|| {
        let message = "This home is a client, and has no node. Name one of your machines with \
                       `--on`, or as `default-owner` in config.toml.";
        refuse(Code::InvalidRequest, message)
    })
}

/// Describes how a greeting reached its machine: `local`, `direct`, or `via` a hub.
pub fn route(network: &Network, machines: &[Machine], greeting: &Greeting) -> String {
    let Some(reached) = &greeting.reached else { return "local".into() };
    match &reached.hub_id {
        Some(id) => {
            format!("via {}", machines.iter().find(|hub| hub.id == *id).map_or(id, |hub| &hub.name))
        }
        None if reached.certificate.identity == *network.me() => "local".into(),
        None => "direct".into(),
    }
}

/// Formats a certificate's date as RFC 3339, to the second.
pub fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
