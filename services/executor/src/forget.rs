//! Removes what this machine keeps for a session.

use outrigger_transport::Peer;
use outrigger_wire::{Code, Error, Operation};
use uuid::Uuid;

use crate::ExecutorState;

impl ExecutorState {
    /// A kept folder that is no copy stays, since it may hold the user's only files. Blocks on the disk.
    pub(crate) fn forget_session(&self, caller: &Peer, session_id: &str) -> Result<(), Error> {
        let root = Uuid::try_parse(session_id).map_err(|_| {
            Operation::Launch.error(Code::InvalidRequest, "`session_id` must be a UUID.")
        })?;
        let storage = self.storage(caller);
        let name = root.to_string();
        self.gate.forget(&caller.user, &name);
        self.compiled.forget(&caller.user, &name);
        let copy = storage.has_copy(&name).then(|| storage.workspaces().join(&name));
        let others = [storage.checkpoints().join(&name), self.session_folder(caller, root)];
        copy.into_iter()
            .chain(others)
            .try_for_each(|folder| self.sandbox.host().discard(&folder))
            .map_err(|error| {
                let message =
                    "What is kept for the session could not be removed. Check the disk there.";
                Operation::Launch.error(Code::InternalError, message).because(&error)
            })
    }
}
