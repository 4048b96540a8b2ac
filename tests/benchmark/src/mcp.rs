//! One stdio MCP server, through `mcp serve`, `mcp connect` and three gateways.

mod client;
pub(crate) mod echo;

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use self::client::Client;
use crate::in_tests;
use crate::mesh::Mesh;
use crate::process::{Memory, Process, command};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Samples, compare};
use crate::web::{Connection, free_port};

/// The gateways take turns, so that a slow moment of the machine falls on all of them.
const ROUNDS: usize = 7;
const WARM_UP_CALLS: usize = 2000;
const CALLS_A_ROUND: usize = 500;
const LARGE_CALLS_A_ROUND: usize = 5;
const IN_FLIGHT: usize = 32;
const LOAD_A_ROUND: Duration = Duration::from_secs(1);

struct Gateway {
    name: &'static str,
    process: Process,
    port: u16,
    session: http::HeaderMap,
    call: Samples,
    rate: Samples,
    large: Samples,
}

impl Gateway {
    async fn start(name: &'static str, command: impl Fn(&str) -> Result<Command>) -> Result<Self> {
        let port = free_port()?;
        let process = Process::start(command(&port.to_string())?.stderr(Stdio::null()))?;
        let mut client = Client::Http(Connection::open(port).await?).initialize().await?;
        time_calls(&mut client, WARM_UP_CALLS, 1, &mut Samples::default()).await?;
        let Client::Http(Connection { headers: session, .. }) = client else { unreachable!() };
        let (call, rate, large) = Default::default();
        Ok(Self { name, process, port, session, call, rate, large })
    }

    /// A new connection of the same session: servers close those that have been idle.
    async fn connect(&self) -> Result<Client> {
        let mut connection = Connection::open(self.port).await?;
        connection.headers.clone_from(&self.session);
        Ok(Client::Http(connection))
    }

    async fn round(&mut self) -> Result<()> {
        let mut client = self.connect().await?;
        time_calls(&mut client, CALLS_A_ROUND, 1, &mut self.call).await?;
        time_calls(&mut client, LARGE_CALLS_A_ROUND, (1 << 20) / 16, &mut self.large).await?;

        let clients = try_join_all((0..IN_FLIGHT).map(|_| self.connect())).await?;
        let start = Instant::now();
        let load = async |mut client: Client| {
            let mut calls = 0.0;
            while start.elapsed() < LOAD_A_ROUND {
                client.call(1).await?;
                calls += 1.0;
            }
            anyhow::Ok(calls)
        };
        let calls: f64 = try_join_all(clients.into_iter().map(load)).await?.into_iter().sum();
        self.rate.0.push(calls / start.elapsed().as_secs_f64());
        Ok(())
    }
}

async fn time_calls(
    client: &mut Client,
    count: usize,
    times: usize,
    samples: &mut Samples,
) -> Result<()> {
    for _ in 0..count {
        let start = Instant::now();
        client.call(times).await?;
        samples.add_milliseconds_since(start);
    }
    Ok(())
}

pub(crate) async fn run() -> Result<()> {
    let (mesh, home) = (Mesh::start("").await?, TempDir::new()?);
    let server = std::env::current_exe()?.display().to_string();
    let connection = json!({"kind": "stdio", "command": server, "args": [echo::ARGUMENT]});
    let entry = json!({
        "entity-types": ["entity", "mcp-server"],
        "names": [["mcp-servers", "echo"]],
        "mcp-server": {"serverName": "echo", "connection": connection, "trust-profile": "read-only"},
    });
    mesh.worker.apply(&entry).await?;

    let ours = |verb, flags: &[&str]| {
        mesh.laptop.command(&[&["mcp", verb, "echo", "--on", "worker"], flags].concat())
    };
    let peer = |program: &str, port: &str, args: &[&str]| {
        let mut command = command(in_tests(program)?, home.path())?;
        command.args(["--port", port]).args(args);
        Ok(command)
    };
    let mut gateways = [
        Gateway::start("outrigger", |port| {
            ours("serve", &["--no-auth", "--listen", &format!("127.0.0.1:{port}")])
        })
        .await?,
        Gateway::start("supergateway", |port| {
            let line = format!("'{server}' {}", echo::ARGUMENT);
            let mode = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"];
            let args = [&mode[..], &["--stdio", &line]].concat();
            peer(".tools/peers/node_modules/.bin/supergateway", port, &args)
        })
        .await?,
        Gateway::start("mcp-proxy (PyPI)", |port| {
            let args = ["--log-level", "ERROR", &server, echo::ARGUMENT];
            peer(".tools/python-peers/bin/mcp-proxy", port, &args)
        })
        .await?,
        Gateway::start("mcp-proxy (npm)", |port| {
            let args = ["--host", "127.0.0.1", "--server", "stream", "--", &server, echo::ARGUMENT];
            peer(".tools/peers/node_modules/.bin/mcp-proxy", port, &args)
        })
        .await?,
    ];
    // Before there is a second server.
    let mut memories = gateways.each_ref().map(|it| Memory::of(&it.process.tree()));
    memories[0] = Memory::of(&[mesh.processes(), gateways[0].process.tree()].concat());

    let mut piped =
        Client::Pipes(Process::start(&mut ours("connect", &[])?)?.into()).initialize().await?;
    let mut piped_call = Samples::default();
    for _ in 0..ROUNDS {
        time_calls(&mut piped, CALLS_A_ROUND, 1, &mut piped_call).await?;
        for gateway in &mut gateways {
            gateway.round().await?;
        }
    }

    let medians =
        |of: fn(&Gateway) -> &Samples| gateways.iter().map(move |it| (it.name, of(it).median()));
    let memory = gateways.iter().map(|it| it.name).zip(memories.map(|it| it.pss));
    compare("Call through `mcp serve`, ms", AtMost(0.5), medians(|it| &it.call));
    compare("Calls a second, 32 in flight", AtLeast(4.0), medians(|it| &it.rate));
    compare("A 1 MiB result, ms", AtMost(1.0), medians(|it| &it.large));
    compare("Memory of all processes, PSS MiB", AtMost(1.0), memory);
    let piped = [("outrigger", piped_call.median())].into_iter();
    compare(
        "Call through `mcp connect`, ms",
        AtMost(0.3),
        piped.chain(medians(|it| &it.call).skip(1)),
    );
    Ok(())
}
