//! The changes that a session has made to its project.

use outrigger_transport::requests;
use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{
    CopyOrigin, DiffRequest, DiffResponse, SyncMessage, SyncOperation, SyncStart, UndoRequest,
    UndoResponse,
};
use outrigger_wire::{Error, Operation};
use tokio::sync::mpsc;
use tonic::{Response, Streaming};

use crate::client::Client;
use crate::router::{Rpc, call};

impl Client {
    /// Gives each part of a session's changes to `take`, for as long as that returns true.
    pub async fn diff(
        &self,
        request: DiffRequest,
        mut take: impl FnMut(DiffResponse) -> bool,
    ) -> Result<(), Error> {
        let mut parts = call!(self, Attach, diff(request)).await?;
        let failed = self.router.of(&request.session_id).failed(Operation::Attach);
        while parts.message().await.map_err(&failed)?.is_some_and(&mut take) {}
        Ok(())
    }

    /// Takes back what changed during a turn.
    pub async fn undo(&self, request: UndoRequest) -> Result<UndoResponse, Error> {
        call!(self, Mutate, undo(request)).await
    }

    /// Opens an exchange with a session's working copy.
    #[doc(hidden)]
    pub async fn sync(
        &self,
        session_id: &str,
        operation: SyncOperation,
    ) -> Result<(CopyOrigin, mpsc::Sender<SyncMessage>, Streaming<SyncMessage>), Error> {
        let start = SyncStart {
            session_id: session_id.into(),
            operation: operation.into(),
            ..Default::default()
        };
        let open = |mut rpc: Rpc| {
            let (sender, requests) =
                requests(SyncMessage { kind: Some(Kind::Start(start.clone())) });
            async move {
                let mut responses = rpc.sync(requests).await?.into_inner();
                let origin = match responses.message().await?.and_then(|first| first.kind) {
                    Some(Kind::Origin(origin)) => origin,
                    _ => CopyOrigin::default(),
                };
                Ok(Response::new((origin, sender, responses)))
            }
        };
        self.router.call(session_id, Operation::Mutate, open).await
    }

    /// What error messages call a session's owner.
    #[doc(hidden)]
    pub fn owner_name(&self, session_id: &str) -> String {
        self.router.of(session_id).name
    }
}
