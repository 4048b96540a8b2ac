//! Sessions through the Rust client.

pub(crate) use outrigger_client::v1::command::Kind as Do;
pub(crate) use outrigger_client::v1::frame::Kind as Seen;
pub(crate) use outrigger_client::v1::{self, AttachIntent};
pub(crate) use outrigger_client::{Attachment, Client, Code};
use serde_json::Value;

use super::{Machine, PATIENCE};

impl Machine {
    /// A new session in this machine's `work`, which asks for approvals.
    pub(crate) async fn create(&self, manifest: &Value) -> (Client, String) {
        let request = v1::CreateSessionRequest {
            source: Some(v1::create_session_request::Source::Manifest(manifest.to_string())),
            caller_directory: self.text_path("work"),
            ..Default::default()
        };
        let client = self.client();
        let id = client.create_session(request).await.unwrap().session.unwrap().session_id;
        (client, id)
    }

    /// The same, started.
    pub(crate) async fn open(&self, manifest: &Value) -> (Client, Attachment) {
        let (client, id) = self.create(manifest).await;
        let viewer = client.attach(&id, AttachIntent::Start).await.unwrap();
        (client, viewer)
    }
}

pub(crate) fn input(queue: &str, text: &str) -> Do {
    Do::EnqueueInput(v1::EnqueueInput {
        queue_id: queue.into(),
        parts: vec![v1::ContentPart::text(text)],
    })
}

/// Reads frames up to the first that `pick` takes.
pub(crate) async fn until<T>(
    viewer: &mut Attachment,
    mut pick: impl FnMut(Seen) -> Option<T>,
) -> T {
    loop {
        let frame = tokio::time::timeout(PATIENCE, viewer.next()).await.unwrap().unwrap().unwrap();
        if let Some(picked) = pick(frame.kind.unwrap()) {
            return picked;
        }
    }
}

/// Reads frames until the mirror is so.
pub(crate) async fn until_state(viewer: &mut Attachment, is_so: impl Fn(&v1::Snapshot) -> bool) {
    while !is_so(viewer.state()) {
        until(viewer, Some).await;
    }
}

/// Reads frames up to the next of this kind, and gives what it holds.
macro_rules! next {
    ($viewer:expr, $kind:ident) => {
        until(&mut $viewer, |seen| match seen {
            Seen::$kind(held) => Some(held),
            _ => None,
        })
        .await
    };
}
pub(crate) use next;

pub(crate) async fn turn(viewer: &mut Attachment, text: &str) -> v1::TurnCompleted {
    viewer.enqueue(text).await.unwrap();
    next!(*viewer, TurnCompleted)
}

/// Has `echo` make a call, and gives its result.
pub(crate) async fn call(viewer: &mut Attachment, name: &str, arguments: Value) -> String {
    turn(viewer, &format!("/tool {name} {arguments}")).await.final_text
}

pub(crate) async fn texts(client: &Client, id: &str) -> Vec<String> {
    client.history(id, 0..u64::MAX).await.unwrap().iter().map(v1::HistoryItem::text).collect()
}
