//! Identities over time, and routes between machines.
