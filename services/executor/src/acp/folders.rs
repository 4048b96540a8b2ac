//! Where agents' state is kept, below the node's home.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use outrigger_acp::SignInStore;
use outrigger_manifest::acp::AcpAgent;
use outrigger_transport::Peer;
use outrigger_wire::{Code, Error, Operation};
use uuid::Uuid;

use crate::ExecutorState;
use crate::resolve::digest;

impl ExecutorState {
    fn agents_folder(&self, caller: &Peer) -> PathBuf {
        self.sandbox.host().node_home.join("agents").join(&caller.user)
    }

    /// It holds the state of the agents of a root session and its subagents.
    pub(super) fn session_folder(&self, caller: &Peer, root: Uuid) -> PathBuf {
        self.agents_folder(caller).join("sessions").join(root.to_string())
    }

    pub(super) fn sign_in_store(&self, caller: &Peer, agent: &AcpAgent) -> SignInStore {
        let folder =
            self.agents_folder(caller).join("sign-ins").join(digest(agent.command.command.clone()));
        let files = agent.options.sign_in.iter().flat_map(|sign_in| sign_in.files.clone());
        SignInStore { folder, files: files.collect() }
    }

    /// Blocks on the disk.
    pub(crate) fn forget_session(&self, caller: &Peer, session_id: &str) -> Result<(), Error> {
        let root = Uuid::try_parse(session_id).map_err(|_| {
            Operation::Launch.error(Code::InvalidRequest, "`session_id` must be a UUID.")
        })?;
        self.discard(self.session_folder(caller, root)).map_err(|error| {
            let message = "An agent's state could not be removed. Check the disk there.";
            Operation::Launch.error(Code::InternalError, message).because(&error)
        })
    }

    /// Moves a folder into scratch space, which is removed even if this process is killed first.
    pub(super) fn discard(&self, folder: PathBuf) -> io::Result<()> {
        let scratch = self.sandbox.scratch()?;
        match std::fs::rename(folder, scratch.path().join("discarded")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}
