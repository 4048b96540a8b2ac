//! Binding a saved address that another program may have taken since.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;

use outrigger_wire::{Code, Operation};
use tokio::net::TcpListener;

use crate::error::{self, NodeError, Result, refuse};
use crate::home::Home;
use crate::options::split_address;

/// One of a process's listeners, and where it is asked to be.
pub(crate) struct Wanted<'a> {
    /// Its flag, without the dashes.
    pub(crate) name: &'a str,
    pub(crate) flag: Option<&'a String>,
    pub(crate) saved: Option<&'a String>,
    pub(crate) default_host: &'a str,
    /// Whether a port that the user chose is better refused than replaced for one run.
    pub(crate) is_essential: bool,
}

pub(crate) struct Port {
    pub(crate) listener: TcpListener,
    pub(crate) bound: SocketAddr,
    /// The host as it was written, with the port that it got.
    pub(crate) address: String,
    /// For the next start.
    pub(crate) kept: String,
}

/// Knows which of the saved ports were picked by us, and so may be picked again.
pub(crate) struct Ports<'a> {
    home: &'a Home,
    /// For the user: what is not where it was.
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn split(address: &str) -> Result<(String, Option<u16>)> {
    split_address(address)
        .map_err(|why| refuse(Code::InvalidRequest, format!("`{address}` in config.toml: {why}.")))
}

impl<'a> Ports<'a> {
    pub(crate) fn new(home: &'a Home) -> Self {
        Self { home, warnings: Vec::new() }
    }

    /// A flag wins over the file.
    pub(crate) async fn bind(&mut self, wanted: Wanted<'_>) -> Result<Port> {
        let Wanted { name, flag, saved, default_host, is_essential } = wanted;
        let asked = flag.or(saved).cloned().unwrap_or_else(|| format!("{default_host}:0"));
        let (host, port) = split(&asked)?;
        let was_picked = flag.is_none() && self.was_picked(&asked);
        let may_move = flag.is_none() && (was_picked || !is_essential);
        let (bound, has_moved) = match TcpListener::bind(&asked).await {
            Err(error) if may_move && error.kind() == io::ErrorKind::AddrInUse => {
                (TcpListener::bind(format!("{host}:0")).await, true)
            }
            bound => (bound, false),
        };
        let refused = |cause: io::Error| {
            let message = format!(
                "Cannot listen on {asked}. Free it, or give `--{name}` another address, where port 0 picks a free one."
            );
            NodeError::Local(Operation::Launch.error(Code::Unavailable, message).because(&cause))
        };
        let listener = bound.map_err(refused)?;
        let bound = listener.local_addr().map_err(refused)?;
        let address = format!("{host}:{}", bound.port());
        if has_moved {
            let when = if was_picked { "from now on" } else { "until the next start" };
            self.warnings
                .push(format!("Another program holds {asked}, so `{name}` is {address} {when}."));
        }
        if flag.is_some() || address != asked {
            self.note(&address, port == Some(0) || was_picked)?;
        }
        let kept = if has_moved && !was_picked { asked } else { address.clone() };
        Ok(Port { listener, bound, address, kept })
    }

    /// The last line about an address counts.
    fn was_picked(&self, address: &str) -> bool {
        let record = fs::read_to_string(self.home.ports()).unwrap_or_default();
        record.lines().rev().find_map(|line| line.strip_suffix(address)) == Some("picked ")
    }

    fn note(&self, address: &str, is_picked: bool) -> Result {
        if is_picked == self.was_picked(address) {
            return Ok(());
        }
        let line = format!("{} {address}\n", if is_picked { "picked" } else { "chosen" });
        let record = File::options().create(true).append(true).open(self.home.ports());
        record.and_then(|mut it| it.write_all(line.as_bytes())).map_err(error::unwritable_home)
    }
}
