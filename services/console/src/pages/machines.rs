//! The mesh's machines.

use axum::extract::State;
use maud::{Markup, html};
use outrigger_fleet::PATIENCE;
use outrigger_transport::{Network, Service, role_name};
use outrigger_viewer::format::Tone;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{DescribeHostRequest, Machine, MachineRole};

use crate::state::Console;
use crate::widgets::{PageResult, failed_on, pill};

pub(crate) async fn machines(State(console): State<Console>) -> PageResult {
    let network = &console.settings.network;
    let mut machines = network.machines().await.map_err(failed_on(network.name()))?;
    machines.sort_by(|a, b| a.name.cmp(&b.name));
    let cards =
        futures::future::join_all(machines.iter().map(|machine| card(network, machine))).await;
    Ok(html! {
        h2 { "Machines" }
        div.machines { @for card in cards { (card) } }
        p.fine { "To add one: " code { "outrigger invite NAME --mine" } }
    })
}

async fn card(network: &Network, machine: &Machine) -> Markup {
    let channel = network.channel(&machine.id, Service::Executor);
    let mut host = ExecutorServiceClient::new(channel.clone());
    let describe = async {
        machine.presence.as_ref()?;
        let described =
            tokio::time::timeout(PATIENCE, host.describe_host(DescribeHostRequest {})).await;
        match described.ok()? {
            Ok(host) => Some(Some(host.into_inner().sandbox_backends)),
            // The machine answered, but does not let this user launch.
            Err(status) => outrigger_wire::Error::in_status(&status).map(|_| None),
        }
    };
    let reply = describe.await;
    let is_relayed = channel.reached().is_some_and(|reached| reached.hub_id.is_some());
    html! {
        section.machine aria-label={ "Machine " (machine.name) } {
            h3 {
                (machine.name)
                @if machine.id == network.me().machine_id { span.fine { "this one" } }
                span.end {
                    @if machine.revoked { (pill(Tone::Bad, "revoked")) }
                    @else if machine.role() == MachineRole::Client { (pill(Tone::Plain, "no node")) }
                    @else if reply.is_none() { (pill(Tone::Bad, "unreachable")) }
                    @else if is_relayed { (pill(Tone::Good, "through a hub")) }
                    @else { (pill(Tone::Good, "reachable")) }
                }
            }
            dl {
                dt { "Role" } dd { (role_name(machine.role())) ", " (machine.user) "’s" }
                @if let Some(presence) = &machine.presence {
                    dt { "Version" } dd { (presence.version) }
                    @if let Some(address) = presence.addresses.get(Service::Executor.name()) {
                        dt { "Address" } dd { code { (address) } }
                    }
                }
                @if let Some(backends) = &reply {
                    dt { "Sandbox" }
                    dd {
                        @match backends {
                            None => span.fine { "You may not launch there" },
                            Some(none) if none.is_empty() => (pill(Tone::Warning, "none works")),
                            Some(backends) => @for backend in backends { (pill(Tone::Good, backend)) " " },
                        }
                    }
                }
            }
        }
    }
}
