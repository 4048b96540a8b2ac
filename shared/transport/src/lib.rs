//! Identity, mutual TLS, the layers that every RPC passes, and channels to machines. Internal.

mod channel;
mod credentials;
mod directory;
pub mod files;
mod hosted;
mod layers;
mod network;
mod peer;
mod server;
mod streams;
pub mod tls;
mod tracing;

pub use channel::Channel;
pub use credentials::{Credentials, IdentityFolder};
pub use directory::{Directory, Service};
pub use hosted::{Hosted, HostedOutput};
pub use network::Network;
pub use peer::{Peer, is_valid_name, role_name, server_name};
pub use server::{Handler, serve};
pub use streams::{Responder, ResponseStream, requests, respond};
