//! What the user may give for one start of a node, in place of what `config.toml` says.

use outrigger_telemetry::log::Format;

/// The message for an address that is not well formed.
pub const ADDRESS_FORM: &str = "expected HOST:PORT, such as 127.0.0.1:7420 or [::1]:7420";

/// Each field is the flag of `outrigger up` that has the same name.
#[derive(Default)]
pub struct NodeOptions {
    pub name: Option<String>,
    pub listen: Option<String>,
    pub advertise: Option<String>,
    pub metrics: Option<String>,
    pub console: Option<String>,
    pub hub: Option<String>,
    pub store: Option<String>,
    pub log_format: Option<Format>,
}

/// Splits `HOST:PORT`, `[IPv6]:PORT` or a bare host into its host and its port.
pub fn split_address(text: &str) -> Result<(String, Option<u16>), String> {
    let invalid = || ADDRESS_FORM.to_owned();
    let authority: http::uri::Authority = text.parse().map_err(|_| invalid())?;
    let (host, port) = (authority.host(), authority.port_u16());
    let is_whole = text == host || port.is_some_and(|port| text == format!("{host}:{port}"));
    (is_whole && !host.is_empty()).then(|| (host.to_owned(), port)).ok_or_else(invalid)
}
