//! Runs Outrigger and its peers side by side, checks every reply, and prints medians and ratios.
//! `tests/bench` starts it, in a network namespace that has only loopback.

#![expect(clippy::print_stdout, reason = "the report is plain text of our own")]

mod agent;
mod coder;
mod distance;
mod fleet;
mod launches;
mod listing;
mod mcp;
mod mesh;
mod model;
mod process;
mod projects;
mod report;
mod repository;
mod scale;
mod sessions;
mod web;
mod work;

use std::path::PathBuf;

use anyhow::{Result, bail};

const PARTS: &str = "mcp launches sessions coder coders agent distance build download viewers \
                     streams history listing projects fleet";

/// A file below `tests`.
fn in_tests(path: &str) -> Result<PathBuf> {
    Ok(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?.join(path))
}

fn main() -> Result<()> {
    let mut parts: Vec<_> = std::env::args().skip(1).collect();
    if parts == [mcp::echo::ARGUMENT] {
        return mcp::echo::serve();
    }
    if parts.is_empty() {
        parts = PARTS.split(' ').map(String::from).collect();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    parts.iter().try_for_each(|part| runtime.block_on(run(part)))
}

async fn run(part: &str) -> Result<()> {
    match part {
        "mcp" => mcp::run().await,
        "launches" => launches::run().await,
        "sessions" => sessions::run().await,
        "coder" => coder::beside_peers().await,
        "coders" => coder::many().await,
        "agent" => agent::run().await,
        "distance" => distance::run().await,
        "build" => work::build().await,
        "download" => work::download().await,
        "listing" => listing::run().await,
        "fleet" => fleet::run().await,
        "viewers" => scale::viewers().await,
        "streams" => scale::streams().await,
        "history" => scale::history().await,
        "projects" => projects::run().await,
        _ => bail!("there is no part `{part}`; the parts are {PARTS}"),
    }
}
