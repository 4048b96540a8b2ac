//! Connects a command to the mesh, and prints what that took.

use outrigger_transport::Network;

use crate::failure::Outcome;
use crate::output::Output;

/// Starts this home's node in the background if it is not running.
pub(crate) async fn connect(output: Output) -> Outcome<Network> {
    Ok(outrigger_node::background::connect(|note| output.note(note)).await?)
}
