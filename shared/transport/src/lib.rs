//! Identity, mutual TLS, the layers that every RPC passes, and channels to machines. Internal.

mod certificate;
mod channel;
mod credentials;
mod dial;
mod directory;
pub mod files;
mod folder;
mod greeting;
mod guarded;
mod hosted;
mod layers;
mod network;
mod peer;
mod revocations;
mod route;
mod server;
mod streams;
pub mod tls;
mod tracing;
pub mod tunnel;
mod watched;

pub use certificate::{CLOCK_SKEW, Certificate};
pub use channel::Channel;
pub use credentials::{CredentialFiles, Credentials, Keyring};
pub use dial::{Destination, Dialer, Reached};
pub use directory::{Directory, Service};
pub use folder::IdentityFolder;
pub use greeting::Greeting;
pub use hosted::{Hosted, HostedOutput};
pub use network::Network;
pub use outrigger_wire::{Route, node_address};
pub use peer::{Peer, is_valid_name, role_name, server_name};
pub use revocations::{Revocations, Revoked};
pub use route::{Way, is_loopback};
pub use server::{Handler, serve};
pub use streams::{Responder, ResponseStream, requests, respond};
