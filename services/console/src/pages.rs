//! The parts of the page that are fetched whole.

mod entity;
mod launch;
mod launchpad;
mod machines;
mod sessions;

use maud::{Markup, html};
use outrigger_wire::v1::Machine;

pub(crate) use self::entity::entity;
pub(crate) use self::launch::{launch, preview};
pub(crate) use self::launchpad::launchpad;
pub(crate) use self::machines::machines;
pub(crate) use self::sessions::{sessions, takeover};
use crate::Shared;
use crate::widgets::{Answer, on};

impl Shared {
    /// The machine with this id, or for an empty one this machine.
    async fn machine(&self, id: &str) -> Answer<Machine> {
        let network = &self.settings.network;
        let id = if id.is_empty() { &network.me().machine_id } else { id };
        network.machine(id).await.map_err(on(network.name()))
    }
}

/// An answer that has the page open a session's tab.
fn opening(session_id: &str, owner: &Machine) -> Markup {
    html! { data data-open=(session_id) data-owner=(owner.id) data-start {} }
}
