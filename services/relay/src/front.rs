//! Offers a hosted server to an ordinary MCP client, over stdio or HTTP.

mod http;
mod stdio;

use outrigger_transport::{Channel, Hosted};
use outrigger_wire::v1::OpenStart;
use outrigger_wire::{Code, Error, Operation};

pub use self::http::{Access, HttpFront};
pub use self::stdio::connect;

/// A server that can be opened any number of times, each with a process of its own.
pub struct Target {
    pub relay: Channel,
    pub machine: String,
    pub start: OpenStart,
}

impl Target {
    pub async fn open(&self) -> Result<Hosted, Error> {
        let mut start = self.start.clone();
        // Each use is an epoch of its own, so a refusal does not outlast its cause.
        if let Some(context) = &mut start.context {
            context.epoch = uuid::Uuid::new_v4().as_u64_pair().1;
        }
        Hosted::open(self.relay.clone(), start, &self.machine).await
    }
}

/// The error for requests that are still open when a server is closed on purpose.
fn closed() -> Error {
    Operation::Tool.error(Code::Cancelled, "The server was closed before it answered.")
}
