//! Attaching, wherever the session is now.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use outrigger_client::{Attachment, Client};
use outrigger_fleet as fleet;
use outrigger_wire::v1::{AttachIntent, AttachRequest, SessionStatus};
use outrigger_wire::{Code, Error};

use crate::Console;
use crate::session::Opening;
use crate::session::tab::BEAT;

/// The `workspace-gui` tools, which the page runs.
const TOOLS: [&str; 4] = ["workspace_list", "tab_list", "open_tab", "tab_close"];
/// After this the page is told that the owner is silent. The viewer goes on trying.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) type Connecting = BoxFuture<'static, Result<(Client, Attachment), Error>>;

pub(super) enum Wait {
    No,
    For(Duration),
    /// Until a stopped session, which sends no frames, is no longer as this.
    ForChange(Box<SessionStatus>),
}

pub(super) fn connect(console: &Console, opening: &Opening, wait: Wait) -> Connecting {
    let (console, owner) = (console.clone(), opening.owner.clone());
    let request = AttachRequest {
        session_id: opening.id.clone(),
        intent: if opening.start { AttachIntent::StartOrAttach } else { AttachIntent::Attach }
            .into(),
        attachment_token: opening.seat.clone(),
        interactive: true,
        viewer_tools: TOOLS.map(Into::into).into(),
        ..Default::default()
    };
    async move {
        let network = &console.settings.network;
        let owner = network.machine(&owner).await?;
        let (mut client, id) = (Client::in_mesh(network, &owner), &request.session_id);
        let essence = |it: &SessionStatus| (it.generation, it.epoch, it.queue_revision);
        match wait {
            Wait::No => {}
            Wait::For(pause) => tokio::time::sleep(pause).await,
            Wait::ForChange(seen) => loop {
                tokio::time::sleep(BEAT).await;
                if !client.status(id).await.is_ok_and(|now| essence(&now) == essence(&seen)) {
                    break;
                }
            },
        }
        // An owner that is down cannot say that its session has been taken over.
        if client.status(id).await.is_err_and(|error| error.code() == Code::Unavailable) {
            let survey = fleet::survey(network, id).await.unwrap_or_default();
            client = survey.found.into_iter().next().map_or(client, |found| found.client);
        }
        let client = client.with_patience(PATIENCE);
        let attachment = client.attach_with(request).await?;
        Ok((client, attachment))
    }
    .boxed()
}
