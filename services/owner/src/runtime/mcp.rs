//! The session's MCP client: rmcp over a relay, for old and new versions of the protocol.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::channel::mpsc;
use futures::{SinkExt, Stream, StreamExt, stream};
use outrigger_transport::{HostedEvent, HostedOutput};
use outrigger_wire::v1::Media;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::{Error, limits};
use rmcp::model::{
    ClientJsonRpcMessage, ContentBlock, GetMeta, JsonRpcMessage, ProgressNotificationParam,
    ProtocolVersion, ResourceContents, ServerJsonRpcMessage, ServerNotification,
    SubscriptionFilter, Tool,
};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService,
};
use rmcp::{Peer, RoleClient, ServiceError, ServiceExt};
use tokio::sync::{Mutex, broadcast, watch};

use super::elicitation::Elicitor;
use super::sandbox::{SandboxListener, SandboxState};

const IN_FLIGHT: usize = 16;
const MAX_PAGES: usize = 256;
/// How long a result waits for a tool list that its call has changed.
const RELIST_WAIT: Duration = Duration::from_secs(5);

/// A server's notifications. They are read here because rmcp would deliver them out of order.
pub(super) struct Notifications {
    pub(super) progress: broadcast::Sender<ProgressNotificationParam>,
    /// Counts the changes of the tool list: first those announced, then those that have been listed
    /// again.
    pub(super) changes: watch::Sender<(u64, u64)>,
    pub(super) sandbox: Arc<SandboxState>,
}

/// A connection to a server that has been initialized.
pub(super) struct Client {
    pub(super) peer: Peer<RoleClient>,
    pub(super) elicitor: Elicitor,
    pub(super) notifications: Arc<Notifications>,
}

/// The channels between rmcp and the two tasks that pump its messages.
pub(super) struct Pipes {
    to_server: mpsc::Sender<ClientJsonRpcMessage>,
    from_server: Arc<Mutex<mpsc::Receiver<ServerJsonRpcMessage>>>,
    notifications: Arc<Notifications>,
}

/// The pumps end with the server's output. Dropping them drops `input`, which ends the server.
pub(super) fn join(
    input: tokio::sync::mpsc::Sender<Bytes>,
    output: &mut HostedOutput,
    sandbox_listener: SandboxListener,
    sandbox: Arc<SandboxState>,
) -> (Pipes, impl Future<Output = Result<(), Error>>) {
    let (to_server, from_client) = mpsc::channel(IN_FLIGHT);
    let (to_client, from_server) = mpsc::channel(IN_FLIGHT);
    let notifications = Arc::new(Notifications {
        progress: broadcast::Sender::new(IN_FLIGHT),
        changes: Default::default(),
        sandbox,
    });
    let pipes = Pipes {
        to_server,
        from_server: Arc::new(from_server.into()),
        notifications: notifications.clone(),
    };
    let pumps = async move {
        tokio::select! {
            ended = incoming(output, to_client, &notifications, sandbox_listener) => ended,
            never = outgoing(from_client, input) => never,
        }
    };
    (pipes, pumps)
}

async fn outgoing<T>(
    mut messages: mpsc::Receiver<ClientJsonRpcMessage>,
    server: tokio::sync::mpsc::Sender<Bytes>,
) -> T {
    while let Some(message) = messages.next().await {
        match serde_json::to_vec(&message) {
            // If the server is gone, its output says so.
            Ok(json) => drop(server.send(json.into()).await),
            Err(error) => tracing::error!(%error, "an MCP message could not be encoded"),
        }
    }
    std::future::pending().await
}

async fn incoming(
    server: &mut HostedOutput,
    mut client: mpsc::Sender<ServerJsonRpcMessage>,
    notifications: &Notifications,
    mut sandbox_listener: SandboxListener,
) -> Result<(), Error> {
    while let Some(event) = server.next_event().await? {
        let json = match event {
            HostedEvent::Message(json) => json,
            HostedEvent::Sandbox(event) => {
                sandbox_listener.handle_event(event);
                continue;
            }
        };
        let message = match serde_json::from_slice(&json) {
            Ok(message) => message,
            Err(error) => {
                tracing::warn!(%error, "an MCP message could not be read");
                continue;
            }
        };
        if let JsonRpcMessage::Notification(received) = &message {
            match &received.notification {
                ServerNotification::ToolListChangedNotification(_) => {
                    notifications.changes.send_modify(|(announced, _)| *announced += 1)
                }
                // Progress is dropped if no call is running.
                ServerNotification::ProgressNotification(progress) => {
                    let mut params = progress.params.clone();
                    params.meta = Some(received.notification.get_meta().clone());
                    drop(notifications.progress.send(params))
                }
                _ => {}
            }
        }
        // Once the client has stopped, this goes on only to see the stream end.
        drop(client.send(message).await);
    }
    Ok(())
}

impl Pipes {
    fn transport(
        &self,
    ) -> (
        mpsc::Sender<ClientJsonRpcMessage>,
        impl Stream<Item = ServerJsonRpcMessage> + Send + Unpin + use<>,
    ) {
        let messages = stream::unfold(self.from_server.clone(), |shared| async move {
            let message = shared.lock().await.next().await?;
            Some((message, shared))
        });
        (self.to_server.clone(), messages.boxed())
    }

    /// Tries `initialize` first, since some older servers crash on any other opening request.
    pub(super) async fn initialize(
        self,
        elicitor: Elicitor,
    ) -> Result<(RunningService<RoleClient, Elicitor>, Client), ClientInitializeError> {
        let service = match elicitor.clone().serve(self.transport()).await {
            Err(first @ ClientInitializeError::JsonRpcError(_)) => {
                let newer = ClientLifecycleMode::Discover {
                    preferred_versions: vec![ProtocolVersion::V_2026_07_28],
                };
                elicitor.clone().serve_with_lifecycle(self.transport(), newer).await.map_err(
                    |second| {
                        tracing::info!(%second, "`server/discover` failed too");
                        first
                    },
                )?
            }
            greeted => greeted?,
        };
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let client =
            Client { peer: service.peer().clone(), elicitor, notifications: self.notifications };
        Ok((service, client))
    }
}

impl Client {
    pub(super) async fn tools(&self) -> Result<Vec<Tool>, ServiceError> {
        if self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some()) {
            Ok(self.peer.list_all_tools_with_max_pages(MAX_PAGES).await?.items)
        } else {
            Ok(Vec::new())
        }
    }

    /// Subscribes to changes of the tool list, which newer servers announce only on request.
    pub(super) async fn subscribe(&self) -> Result<(), ServiceError> {
        let is_needed = self.peer.peer_info().is_some_and(|info| {
            let may_change =
                info.capabilities.tools.iter().any(|tools| tools.list_changed == Some(true));
            may_change && info.protocol_version > ProtocolVersion::LATEST_WITH_INITIALIZE
        });
        if is_needed {
            let filter = SubscriptionFilter::builder().tools_list_changed().build();
            let mut subscription = self.peer.listen(filter).await?;
            while subscription.next().await?.is_some() {}
        }
        Ok(())
    }

    /// Waits for a changed tool list, so that the next step sees any tools that a call has added.
    pub(super) async fn until_listed(&self) {
        let mut changes = self.notifications.changes.subscribe();
        let announced = self.notifications.changes.borrow().0;
        if tokio::time::timeout(RELIST_WAIT, changes.wait_for(|(_, listed)| *listed >= announced))
            .await
            .is_err()
        {
            tracing::info!("a changed tool list has not come yet");
        }
    }
}

/// Returns `None` for content that a history cannot keep.
pub(super) fn part(block: ContentBlock) -> Option<Part> {
    let (media_type, data) = match block {
        ContentBlock::Text(text) => return Some(Part::Text(text.text)),
        ContentBlock::ResourceLink(link) => return Some(Part::Text(link.uri)),
        ContentBlock::Image(image) => (image.mime_type, image.data),
        ContentBlock::Audio(audio) => (audio.mime_type, audio.data),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => return Some(Part::Text(text)),
            ResourceContents::BlobResourceContents { mime_type, blob, .. } => (mime_type?, blob),
            _ => return None,
        },
        _ => return None,
    };
    let data =
        BASE64_STANDARD.decode(data).ok().filter(|_| media_type.len() <= limits::NAME_BYTES)?;
    Some(Part::Media(Media { media_type, data: data.into(), ..Default::default() }))
}
