//! Validating the catalog entry of an HTTP server.

use outrigger_manifest::placeholder::unescape;
use outrigger_wire::{Code, Error, Operation};
use reqwest::Url;

pub(crate) fn invalid_entry(problem: &str) -> Error {
    Operation::Launch
        .error(Code::InvalidRequest, format!("An MCP server's {problem}. Fix its entry."))
}

pub(crate) fn parse_url(text: &str) -> Result<Url, Error> {
    let url =
        Url::parse(&unescape(text)).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| invalid_entry("`endpoint` must be an `http://` or `https://` URL"))
}
