//! The terminal UI, in a real tmux.

mod conversing;
mod leaving;
mod modals;
pub(crate) mod pane;
mod placing;
mod showing;
