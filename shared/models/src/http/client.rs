//! The HTTP clients with which every model request is sent.

use std::sync::OnceLock;
use std::time::Duration;

use outrigger_wire::{Code, Error, Operation, VERSION, is_loopback};
use reqwest::Client;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns the client for this URL. It follows no redirect, and the process shares its connections.
pub fn client(url: &Url, machine: &str) -> Result<Client, Error> {
    static DIRECT: OnceLock<Client> = OnceLock::new();
    static PROXIED: OnceLock<Client> = OnceLock::new();
    // A proxy would take loopback to mean its own machine, and would see the key on the way.
    let is_direct = is_loopback(url);
    let shared = if is_direct { &DIRECT } else { &PROXIED };
    if let Some(client) = shared.get() {
        return Ok(client.clone());
    }
    let builder = Client::builder()
        // A redirect would take the key and the conversation to a place that nobody configured.
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(format!("outrigger/{VERSION}"))
        .connect_timeout(CONNECT_TIMEOUT);
    let client = if is_direct { builder.no_proxy() } else { builder }.build().map_err(|error| {
        let message =
            format!("`{machine}` cannot make an HTTP client. Install its CA certificates.");
        Operation::Model.error(Code::LaunchFailed, message).because(&error)
    })?;
    Ok(shared.get_or_init(|| client).clone())
}
