//! What every viewer shows and does, with no I/O. Internal.

pub mod format;
