//! The files of a running session, as a person names them in a message.

use outrigger_wire::Error;
use outrigger_wire::v1::Media;

/// Its calls do not pass through the session's driver, so they hold no turn up.
#[tonic::async_trait]
pub(crate) trait ProjectFiles: Send + Sync {
    /// The paths that best match a part of one.
    async fn find(&self, typed: &str) -> Result<Vec<String>, Error>;

    async fn read(&self, path: &str) -> Result<Media, Error>;
}
