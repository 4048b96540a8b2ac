//! The agent's own MCP client: rmcp over a relay's messages, in either era of the protocol.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::{SinkExt, Stream, StreamExt, stream};
use outrigger_transport::{HostedEvent, HostedOutput};
use outrigger_wire::Error;
use rmcp::model::{
    ClientJsonRpcMessage, JsonRpcMessage, ProgressNotificationParam, ProtocolVersion,
    ServerJsonRpcMessage, ServerNotification, SubscriptionFilter, Tool,
};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService,
};
use rmcp::{Peer, RoleClient, ServiceError, ServiceExt};
use tokio::sync::{Mutex, broadcast, watch};

use super::elicitation::Elicitor;
use super::sandbox::{Attendant, SandboxState};

const IN_FLIGHT: usize = 16;
const MAX_PAGES: usize = 256;
/// How long a result waits for a tool list that its call has changed.
const RELIST_WAIT: Duration = Duration::from_secs(5);

/// What a server says beside its answers. rmcp would hand it over out of order.
pub(super) struct News {
    pub(super) progress: broadcast::Sender<ProgressNotificationParam>,
    /// How many changes of the tool list were announced, and how many of them have been followed.
    pub(super) changes: watch::Sender<(u64, u64)>,
    pub(super) sandbox: Arc<SandboxState>,
}

/// A server that has been greeted.
pub(super) struct Client {
    pub(super) peer: Peer<RoleClient>,
    pub(super) elicitor: Elicitor,
    pub(super) news: Arc<News>,
}

/// rmcp's ends of the two pumps.
pub(super) struct Ends {
    to_server: mpsc::Sender<ClientJsonRpcMessage>,
    from_server: Arc<Mutex<mpsc::Receiver<ServerJsonRpcMessage>>>,
    news: Arc<News>,
}

/// The pumps end with the server's output. Dropping them drops `input`, which ends the server.
pub(super) fn join(
    input: tokio::sync::mpsc::Sender<Bytes>,
    output: &mut HostedOutput,
    attendant: Attendant,
    sandbox: Arc<SandboxState>,
) -> (Ends, impl Future<Output = Result<(), Error>>) {
    let (to_server, from_client) = mpsc::channel(IN_FLIGHT);
    let (to_client, from_server) = mpsc::channel(IN_FLIGHT);
    let news = Arc::new(News {
        progress: broadcast::Sender::new(IN_FLIGHT),
        changes: Default::default(),
        sandbox,
    });
    let ends = Ends { to_server, from_server: Arc::new(from_server.into()), news: news.clone() };
    let pumps = async move {
        tokio::select! {
            ended = incoming(output, to_client, &news, attendant) => ended,
            never = outgoing(from_client, input) => never,
        }
    };
    (ends, pumps)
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
    news: &News,
    mut attendant: Attendant,
) -> Result<(), Error> {
    while let Some(event) = server.next_event().await? {
        let json = match event {
            HostedEvent::Message(json) => json,
            HostedEvent::Sandbox(event) => {
                attendant.take(event);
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
        if let JsonRpcMessage::Notification(said) = &message {
            match &said.notification {
                ServerNotification::ToolListChangedNotification(_) => {
                    news.changes.send_modify(|it| it.0 += 1)
                }
                // With no call running, nobody needs it.
                ServerNotification::ProgressNotification(it) => {
                    drop(news.progress.send(it.params.clone()))
                }
                _ => {}
            }
        }
        // Once the client has stopped, this goes on only to see the stream end.
        drop(client.send(message).await);
    }
    Ok(())
}

impl Ends {
    fn transport(
        &self,
    ) -> (
        mpsc::Sender<ClientJsonRpcMessage>,
        impl Stream<Item = ServerJsonRpcMessage> + Send + Unpin + use<>,
    ) {
        let heard = stream::unfold(self.from_server.clone(), |shared| async move {
            let message = shared.lock().await.next().await?;
            Some((message, shared))
        });
        (self.to_server.clone(), heard.boxed())
    }

    /// `initialize` is tried first, since some older servers die of any other greeting.
    pub(super) async fn greet(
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
        let client = Client { peer: service.peer().clone(), elicitor, news: self.news };
        Ok((service, client))
    }
}

impl Client {
    pub(super) async fn tools(&self) -> Result<Vec<Tool>, ServiceError> {
        match self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some()) {
            true => Ok(self.peer.list_all_tools_with_max_pages(MAX_PAGES).await?.items),
            false => Ok(Vec::new()),
        }
    }

    /// In the newer era a server announces changes only while it is asked to.
    pub(super) async fn subscribe(&self) -> Result<(), ServiceError> {
        let is_needed = self.peer.peer_info().is_some_and(|info| {
            let may_change = info.capabilities.tools.iter().any(|it| it.list_changed == Some(true));
            may_change && info.protocol_version > ProtocolVersion::LATEST_WITH_INITIALIZE
        });
        if is_needed {
            let filter = SubscriptionFilter::builder().tools_list_changed().build();
            let mut subscription = self.peer.listen(filter).await?;
            while subscription.next().await?.is_some() {}
        }
        Ok(())
    }

    /// So that the model's next step sees the tools that a call has added.
    pub(super) async fn until_listed(&self) {
        let (mut changes, announced) =
            (self.news.changes.subscribe(), self.news.changes.borrow().0);
        if tokio::time::timeout(RELIST_WAIT, changes.wait_for(|it| it.1 >= announced))
            .await
            .is_err()
        {
            tracing::info!("a changed tool list has not come yet");
        }
    }
}
