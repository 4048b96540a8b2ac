//! Binding a process's ports, and working out its addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use outrigger_transport::Service;
use outrigger_wire::{Code, Operation};
use tokio::net::TcpListener;

use crate::args::{NodeFlags, split_address};
use crate::config::{Addresses, Config};
use crate::failure::{Failure, Outcome, refuse};

const LOOPBACK: &str = "127.0.0.1";

pub(super) struct Listeners {
    pub(super) grpc: TcpListener,
    pub(super) metrics: TcpListener,
    /// What other machines dial.
    pub(super) advertised: String,
    /// What this machine dials.
    pub(super) local: String,
    /// For the next start.
    pub(super) kept: Addresses,
}

fn split(address: &str) -> Outcome<(String, Option<u16>)> {
    split_address(address)
        .map_err(|why| refuse(Code::InvalidRequest, format!("`{address}` in config.toml: {why}.")))
}

impl Listeners {
    /// A flag wins over the file. An owner or a relay with no host of its own has the executor's.
    pub(super) async fn bind(
        config: &Config,
        service: Service,
        flags: &NodeFlags,
    ) -> Outcome<Self> {
        let (own, node) = (config.addresses(service), config.addresses(Service::Executor));
        let host = |address: Option<String>| {
            address.map(|address| split(&address).map(|(host, _)| host)).transpose()
        };
        let anywhere = format!("{}:0", host(node.listen)?.as_deref().unwrap_or(LOOPBACK));
        let listen = flags.listen.clone().or(own.listen).unwrap_or(anywhere);
        let (grpc, bound, listen) = bind(&listen, "--listen").await?;
        let metrics = flags.metrics.clone().or(own.metrics).unwrap_or(format!("{LOOPBACK}:0"));
        let (metrics, _, metrics_address) = bind(&metrics, "--metrics").await?;

        let advertise = flags.advertise.clone().or(own.advertise);
        let advertised = match advertise.clone().or(host(node.advertise)?) {
            Some(address) => {
                let (host, port) = split(&address)?;
                format!("{host}:{}", port.filter(|port| *port != 0).unwrap_or(bound.port()))
            }
            None if bound.ip().is_unspecified() => {
                let unnamed =
                    |_| refuse(Code::InvalidRequest, "This host has no name. Give `--advertise`.");
                format!("{}:{}", whoami::hostname().map_err(unnamed)?, bound.port())
            }
            None => listen.clone(),
        };
        let local = match bound.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            other => other,
        };
        let kept = Addresses { listen: Some(listen), advertise, metrics: Some(metrics_address) };
        Ok(Self {
            grpc,
            metrics,
            advertised,
            local: SocketAddr::new(local, bound.port()).to_string(),
            kept,
        })
    }
}

/// Also gives the address as it was written, with the port that it got.
pub(super) async fn bind(address: &str, flag: &str) -> Outcome<(TcpListener, SocketAddr, String)> {
    let (host, _) = split(address)?;
    let refused = |cause: std::io::Error| {
        let message =
            format!("Cannot listen on {address}. Free it, or give `{flag}` another address.");
        Failure::Local(Operation::Launch.error(Code::Unavailable, message).because(&cause))
    };
    let listener = TcpListener::bind(address).await.map_err(refused)?;
    let bound = listener.local_addr().map_err(refused)?;
    Ok((listener, bound, format!("{host}:{}", bound.port())))
}
