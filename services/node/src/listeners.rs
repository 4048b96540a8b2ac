//! Binding a process's ports, and working out its addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use outrigger_transport::Service;
use outrigger_wire::Code;
use tokio::net::TcpListener;

use crate::config::{Addresses, Config};
use crate::error::{Result, refuse};
use crate::options::NodeOptions;
use crate::ports::{Port, PortRequest, Ports, split};

pub(crate) const LOOPBACK: &str = "127.0.0.1";

pub(crate) struct Listeners {
    pub(crate) grpc: TcpListener,
    pub(crate) metrics: TcpListener,
    pub(crate) metrics_address: String,
    /// The address that other machines dial.
    pub(crate) advertised: String,
    /// The address that this machine's own processes dial.
    pub(crate) local: String,
    /// The addresses to save for the next start.
    pub(crate) to_save: Addresses,
}

impl Listeners {
    /// A flag overrides `config.toml`. An owner or a relay with no host of its own uses the
    /// executor's.
    pub(crate) async fn bind(
        ports: &mut Ports<'_>,
        config: &Config,
        service: Service,
        options: &NodeOptions,
    ) -> Result<Self> {
        let (own, node) = (config.addresses(service), config.addresses(Service::Executor));
        let host = |address: Option<String>| {
            address.map(|address| split(&address).map(|(host, _)| host)).transpose()
        };
        let default_host = host(node.listen)?.unwrap_or(LOOPBACK.into());
        let (flag, saved) = (options.listen.as_ref(), own.listen.as_ref());
        let request = PortRequest {
            name: "listen",
            flag,
            saved,
            default_host: &default_host,
            is_essential: true,
        };
        let Port { listener: grpc, bound, address: listen, .. } = ports.bind(request).await?;
        let (flag, saved) = (options.metrics.as_ref(), own.metrics.as_ref());
        let request = PortRequest {
            name: "metrics",
            flag,
            saved,
            default_host: LOOPBACK,
            is_essential: false,
        };
        let metrics = ports.bind(request).await?;

        let advertise = options.advertise.clone().or(own.advertise);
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
        let to_save = Addresses { listen: Some(listen), advertise, metrics: Some(metrics.to_save) };
        Ok(Self {
            grpc,
            metrics: metrics.listener,
            metrics_address: metrics.address,
            advertised,
            local: SocketAddr::new(local, bound.port()).to_string(),
            to_save,
        })
    }
}
