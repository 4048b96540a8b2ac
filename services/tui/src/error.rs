//! Why the terminal UI ended, other than by a normal exit.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Session(#[from] outrigger_wire::Error),
    #[error("The terminal cannot be used. With TERM=dumb, plain lines are printed.")]
    Terminal(#[source] io::Error),
    #[error("Signals cannot be caught.")]
    SignalHandler(#[source] io::Error),
    #[error("The terminal has closed.")]
    Closed,
    /// The person pressed Ctrl-C or cancelled a form, or SIGINT arrived.
    #[error("Interrupted.")]
    Interrupted,
    #[error("Ended by signal {0}.")]
    Signal(u8),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;
