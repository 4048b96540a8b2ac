//! Tells the user when a node in the background has other variables than this command.

pub(crate) use outrigger_node::environment::check_keys;

use crate::failure::Outcome;
use crate::output::Output;

/// Call this before anything else uses the node. Returns the warning that it printed, if any.
pub(crate) async fn refresh(output: Output) -> Outcome<Option<String>> {
    Ok(outrigger_node::environment::refresh(|note| output.note(note)).await?)
}
