//! The terminal UI, in a real tmux.

mod conversing;
pub(crate) mod day;
mod leaving;
mod modals;
pub(crate) mod pane;
mod placing;
mod showing;
