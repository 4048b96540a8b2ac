//! Setting up this process's log and traces.

use clap::ValueEnum;

use crate::failure::Outcome;
use crate::home::Home;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// For a node's process, whose log is called `name`.
pub(crate) fn start_node(home: &Home, name: &str, _: Option<LogFormat>) -> Outcome {
    home.start_log(name)
}
