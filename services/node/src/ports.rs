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
pub(crate) struct PortRequest<'a> {
    /// Its flag, without the dashes.
    pub(crate) name: &'a str,
    pub(crate) flag: Option<&'a String>,
    pub(crate) saved: Option<&'a String>,
    pub(crate) default_host: &'a str,
    /// If the user's chosen port is taken, this makes the start fail instead of using another port.
    pub(crate) is_essential: bool,
}

pub(crate) struct Port {
    pub(crate) listener: TcpListener,
    pub(crate) bound: SocketAddr,
    /// The host as it was written, with the port that it got.
    pub(crate) address: String,
    /// The address to save for the next start.
    pub(crate) to_save: String,
}

/// Binds ports, and records which ones the node picked itself, since only those may move for good.
pub(crate) struct Ports<'a> {
    home: &'a Home,
    /// Tells the user about each listener that had to move to another port.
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

    /// A flag overrides the saved address.
    pub(crate) async fn bind(&mut self, request: PortRequest<'_>) -> Result<Port> {
        let PortRequest { name, flag, saved, default_host, is_essential } = request;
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
            self.record(&address, port == Some(0) || was_picked)?;
        }
        let to_save = if has_moved && !was_picked { asked } else { address.clone() };
        Ok(Port { listener, bound, address, to_save })
    }

    /// Whether the node picked this address itself, going by the record's last line about it.
    fn was_picked(&self, address: &str) -> bool {
        let record = fs::read_to_string(self.home.ports()).unwrap_or_default();
        record.lines().rev().find_map(|line| line.strip_suffix(address)) == Some("picked ")
    }

    fn record(&self, address: &str, is_picked: bool) -> Result {
        if is_picked == self.was_picked(address) {
            return Ok(());
        }
        let line = format!("{} {address}\n", if is_picked { "picked" } else { "chosen" });
        let record = File::options().create(true).append(true).open(self.home.ports());
        record.and_then(|mut file| file.write_all(line.as_bytes())).map_err(error::unwritable_home)
    }
}
