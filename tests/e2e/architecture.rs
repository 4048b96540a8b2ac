//! The rules about which crate may depend on which.
