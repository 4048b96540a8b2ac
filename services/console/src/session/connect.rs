//! Attaching, wherever the session is now.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use outrigger_client::{Attachment, Client};
use outrigger_fleet as fleet;
use outrigger_wire::v1::{AttachIntent, AttachRequest, SessionStatus};
use outrigger_wire::{Code, Error};

use super::requests::TabParams;
use crate::state::Console;

/// The `workspace-gui` tools, which the page runs.
const TOOLS: [&str; 4] = ["workspace_list", "tab_list", "open_tab", "tab_close"];
/// After this the page is told that the owner is silent. The viewer goes on trying.
const PATIENCE: Duration = Duration::from_secs(1);

/// How often a stopped session, or an owner that is down, is checked.
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Connecting = BoxFuture<'static, Result<(Client, Attachment), Error>>;

/// How long to wait before attaching.
pub(super) enum Delay {
    None,
    For(Duration),
    /// A stopped session sends no frames, so it is polled until its status differs from this.
    UntilChange(Box<SessionStatus>),
}

pub(super) fn connect(console: &Console, params: &TabParams, delay: Delay) -> Connecting {
    let console = console.clone();
    let own_id = &console.settings.network.me().machine_id;
    let owner = if params.owner.is_empty() { own_id } else { &params.owner }.clone();
    let request = AttachRequest {
        session_id: params.id.clone(),
        intent: if params.start { AttachIntent::StartOrAttach } else { AttachIntent::Attach }
            .into(),
        attachment_token: params.seat.clone(),
        interactive: true,
        viewer_tools: TOOLS.map(Into::into).into(),
        ..Default::default()
    };
    async move {
        let network = &console.settings.network;
        let owner = network.machine(&owner).await?;
        let mut client = Client::in_mesh(network, &owner);
        let id = &request.session_id;
        let version =
            |status: &SessionStatus| (status.generation, status.epoch, status.queue_revision);
        match delay {
            Delay::None => {}
            Delay::For(pause) => tokio::time::sleep(pause).await,
            Delay::UntilChange(seen) => loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                if !client.status(id).await.is_ok_and(|now| version(&now) == version(&seen)) {
                    break;
                }
            },
        }
        // An owner that is down cannot say that its session has been taken over.
        if client.status(id).await.is_err_and(|error| error.code() == Code::Unavailable) {
            let listing = fleet::find_sessions(network, id).await.unwrap_or_default();
            client = listing.sessions.into_iter().next().map_or(client, |found| found.client);
        }
        let client = client.with_patience(PATIENCE);
        let attachment = client.attach_with(request).await?;
        Ok((client, attachment))
    }
    .boxed()
}
