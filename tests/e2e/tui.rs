//! The terminal UI, in tmux.
