//! What the editor's connection needs from the command that serves it.

use std::path::Path;

use outrigger_client::Client;
use outrigger_fleet::FoundSession;
use outrigger_wire::Error;
use outrigger_wire::v1::{self, Information};

/// A stored session, and the way to its owner.
pub struct SessionHandle {
    /// It carries the approvals of the editor's own turns.
    pub client: Client,
    pub id: String,
    /// Warnings for the person at the editor.
    pub notes: Vec<String>,
}

/// Makes and finds sessions, with the command's flags and this machine's home.
pub trait Launcher {
    /// Stores a new session for an editor that has `folder` open.
    fn create(&self, folder: &Path) -> impl Future<Output = Result<SessionHandle, Error>>;

    /// Finds a session on any of the user's machines.
    fn find(&self, id: &str) -> impl Future<Output = Result<SessionHandle, Error>>;

    /// Lists the sessions on all of the user's machines.
    fn list(&self) -> impl Future<Output = Result<Vec<FoundSession>, Error>>;

    /// The folder that new sessions get in place of the editor's, if there is one.
    fn fixed_folder(&self) -> Option<&Path>;

    /// A warning, if an existing session would use another key than the one that the editor gave.
    fn key_warning(
        &self,
        client: &Client,
        session: &Information,
    ) -> impl Future<Output = Option<String>>;

    /// The cause of an error, if this machine's private log has it.
    fn find_cause(&self, error: &v1::Error) -> Option<String>;
}
