//! Who may make which call of `SessionService`.

use outrigger_chat::Caller;
use outrigger_transport::Peer;
use outrigger_wire::v1::MachineRole;
use outrigger_wire::{Code, Error, Operation, SessionId};
use tonic::Request;

use crate::guests::Pass;
use crate::{Owner, no_such_session, parse_session_id};

impl Owner {
    /// Returns the caller and the session that it names, if it is the owning user or a guest.
    pub(crate) async fn authorize_watcher<T>(
        &self,
        request: &Request<T>,
        id: &str,
        operation: Operation,
    ) -> Result<(Caller, SessionId, Option<Pass>), Error> {
        let peer = Peer::of(request, operation)?;
        let session = parse_session_id(id, operation)?;
        let pass = match self.authorize_viewer(request, operation) {
            Ok(_) => None,
            Err(refusal) if peer.role == MachineRole::Worker => return Err(refusal),
            Err(_) => Some(self.state.pass(&peer.user, session, operation).await?),
        };
        let caller =
            Caller { identity: peer.to_string(), user: peer.user, is_guest: pass.is_some() };
        Ok((caller, session, pass))
    }

    /// Returns the caller and the session that it names, if it is the owning user.
    pub(crate) async fn authorize<T>(
        &self,
        request: &Request<T>,
        id: &str,
        operation: Operation,
    ) -> Result<(Caller, SessionId), Error> {
        let (caller, session, pass) = self.authorize_watcher(request, id, operation).await?;
        if pass.is_none() {
            return Ok((caller, session));
        }
        let user = &self.state.network.me().user;
        let message = format!("You are a guest of this session, and only `{user}` may do that.");
        Err(operation.error(Code::Unauthorized, message))
    }

    pub(crate) fn authorize_viewer<T>(
        &self,
        request: &Request<T>,
        operation: Operation,
    ) -> Result<Peer, Error> {
        let peer = Peer::of(request, operation)?;
        if peer.may_use_sessions_of(self.state.network.me()) {
            return Ok(peer);
        }
        Err(no_such_session(operation).noting(format!("{peer} may not see sessions here")))
    }

    /// Returns the caller, if it may create a session here.
    pub(crate) fn authorize_creation<T>(
        &self,
        request: &Request<T>,
        operation: Operation,
    ) -> Result<Peer, Error> {
        let caller = Peer::of(request, operation)?;
        let me = self.state.network.me();
        if !caller.may_use_sessions_of(me) || !me.may_use_sessions_of(me) {
            let message = "Sessions are for a machine's own user, and a `worker` has none. Run \
                           this on another of your machines.";
            return Err(operation.error(Code::Unauthorized, message));
        }
        Ok(caller)
    }
}
