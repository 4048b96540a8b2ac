//! Where agents' state is kept, below the node's home.

use std::path::PathBuf;

use outrigger_acp::SignInStore;
use outrigger_manifest::acp::AcpAgent;
use outrigger_transport::Peer;
use uuid::Uuid;

use crate::ExecutorState;
use crate::resolve::digest;

impl ExecutorState {
    fn agents_folder(&self, caller: &Peer) -> PathBuf {
        self.sandbox.host().node_home.join("agents").join(&caller.user)
    }

    /// It holds the state of the agents of a root session and its subagents.
    pub(crate) fn session_folder(&self, caller: &Peer, root: Uuid) -> PathBuf {
        self.agents_folder(caller).join("sessions").join(root.to_string())
    }

    pub(super) fn sign_in_store(&self, caller: &Peer, agent: &AcpAgent) -> SignInStore {
        let folder =
            self.agents_folder(caller).join("sign-ins").join(digest(agent.command.command.clone()));
        let files = agent.options.sign_in.iter().flat_map(|sign_in| sign_in.files.clone());
        SignInStore { folder, files: files.collect() }
    }
}
