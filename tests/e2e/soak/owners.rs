//! Calls about one session to any of the nodes. No redirect is followed, so the history knows which
//! node gave each answer.

use std::cell::{RefCell, RefMut};
use std::time::{Duration, Instant};

use futures::FutureExt;
use outrigger_transport::Channel;
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use outrigger_wire::{Error, Operation};
use tonic::{Response, Status};

use super::history::{Claim, History};
use crate::support::*;

/// After this long a caller tries another node. The call may still take effect.
pub(super) const GLANCE: Duration = Duration::from_secs(3);

pub(super) type Rpc = SessionServiceClient<Channel>;

pub(super) struct Owners {
    pub(super) session_id: String,
    /// Each node's client comes with its machine id.
    pub(super) nodes: [(String, Rpc); 3],
    pub(super) history: RefCell<History>,
}

pub(super) async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

impl Owners {
    pub(super) fn rpc(&self, node: usize) -> Rpc {
        self.nodes[node].1.clone()
    }

    pub(super) fn history(&self) -> RefMut<'_, History> {
        self.history.borrow_mut()
    }

    /// Notes that a node, asked at that time, has just answered as the owner.
    pub(super) fn claim(&self, node: usize, generation: u64, asked: Instant) {
        self.history().claims.push(Claim { node, generation, asked, answered: Instant::now() });
    }

    /// The answer, if a good one comes in time.
    pub(super) async fn within<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Option<T> {
        let status = match tokio::time::timeout(patience, call).await.ok()? {
            Ok(response) => return Some(response.into_inner()),
            Err(status) => status,
        };
        let error = Error::from_call(&status, Operation::Attach, "a node");
        if error.code() == Code::InternalError {
            self.history().tally.add(format!("errors: {}", error.members().message), 1);
        }
        None
    }

    /// Waits for a node that says that the session is its own.
    pub(super) async fn find(&self) -> (usize, v1::SessionStatus) {
        let ask = async |node| {
            let request = v1::GetStatusRequest { session_id: self.session_id.clone() };
            let (asked, mut rpc) = (Instant::now(), self.rpc(node));
            let answer = self.within(GLANCE, rpc.get_status(request)).await.ok_or(())?;
            let status = answer.session.unwrap();
            self.claim(node, status.generation, asked);
            Ok::<_, ()>((node, status))
        };
        loop {
            let asks = (0..self.nodes.len()).map(|node| ask(node).boxed_local());
            match futures::future::select_ok(asks).await {
                Ok((found, _)) => return found,
                Err(()) => pause(200).await,
            }
        }
    }

    /// Every node that lists the session, also as another's or as moving. `None` for a silent one.
    pub(super) async fn survey(&self) -> Vec<Option<Vec<v1::SessionStatus>>> {
        let ask = async |node: usize| {
            let request = v1::ListSessionsRequest {
                id_prefix: self.session_id.clone(),
                include_other_owners: true,
                ..Default::default()
            };
            let (asked, mut rpc) = (Instant::now(), self.rpc(node));
            let listed = self.within(GLANCE, rpc.list_sessions(request)).await?.sessions;
            for own in listed.iter().filter(|it| it.owner_machine_id == self.nodes[node].0) {
                self.claim(node, own.generation, asked);
            }
            Some(listed)
        };
        futures::future::join_all((0..self.nodes.len()).map(ask)).await
    }
}
