//! Three owners on PostgreSQL, and a pool of workers behind one hub: what each part costs.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use outrigger_client::Client;
use tempfile::TempDir;

use crate::mesh::Machine;
use crate::model::{Model, Pace};
use crate::process::{Memory, Process, command, output, processor_time};
use crate::report::Figure;
use crate::sessions::Heard;
use crate::sessions::outrigger::{coder, converse, start};
use crate::web::free_port;

const OWNERS: usize = 3;
const WORKERS: usize = 100;
const SESSIONS: usize = 1000;
const CALLS: usize = 6;
/// How many sessions start, or take a turn, at a time.
const AT_ONCE: usize = 16;
const IDLE: Duration = Duration::from_secs(60);
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

struct Database {
    server: Process,
    url: String,
    _folder: TempDir,
}

impl Database {
    async fn start() -> Result<Self> {
        let (folder, port) = (TempDir::new()?, free_port()?.to_string());
        std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY))?;
        let versions = fs::read_dir("/usr/lib/postgresql")?.flatten().map(|it| it.path());
        let programs = versions.max().context("no PostgreSQL")?.join("bin");
        let run = |program: &str, args: &[&str]| {
            let mut command = command(programs.join(program), folder.path())?;
            command.args(args).uid(NOBODY).gid(NOBODY).stderr(Stdio::null());
            anyhow::Ok(command)
        };
        output(&mut run("initdb", &["-D", "data", "-U", "app", "-A", "trust"])?).await?;
        let flags = ["-D", "data", "-h", "127.0.0.1", "-p", &port, "--unix-socket-directories="];
        let server = Process::start(&mut run("postgres", &flags)?)?;
        while output(&mut run("pg_isready", &flags[2..6])?).await.is_err() {}
        let url = format!("postgres://app@127.0.0.1:{port}/postgres?sslmode=disable");
        Ok(Self { server, url, _folder: folder })
    }
}

struct Fleet {
    workers: Vec<Machine>,
    owners: Vec<Machine>,
    hub: Machine,
    database: Database,
}

async fn join(config: &str, token: &str) -> Result<Machine> {
    let mut machine = Machine::new(config)?;
    machine.run(&["join", token.trim()]).await?;
    machine.up().await.map(|_| machine)
}

impl Fleet {
    async fn start() -> Result<Self> {
        let (database, mut hub) = (Database::start().await?, Machine::new("name = 'hub'")?);
        let url = format!("https://{}", hub.up().await?["address"].as_str().context("no address")?);
        let (mut owners, mut workers) = (Vec::new(), Vec::new());
        for number in 0..OWNERS {
            let token = hub.run(&["invite", &format!("owner-{number}"), "--mine"]).await?;
            owners.push(join(&format!("store = '{}'", database.url), &token).await?);
        }
        let uses = WORKERS.to_string();
        let token = ["invite", "--pool", "ci", "--mine", "--uses", &uses, "--hub", &url];
        let token = hub.run(&token).await?;
        for number in 0..WORKERS {
            workers.push(join(&format!("name = 'w{number}'"), &token).await?);
        }
        Ok(Self { workers, owners, hub, database })
    }

    /// Each part's name, how many there are of it, and their processes without what those launch.
    fn parts(&self) -> [(&'static str, usize, Vec<u32>); 4] {
        let nodes = |machines: &[Machine]| {
            machines.iter().filter_map(|machine| machine.processes().first().copied()).collect()
        };
        [
            ("the hub", 1, nodes(std::slice::from_ref(&self.hub))),
            ("an owner", OWNERS, nodes(&self.owners)),
            ("a worker", WORKERS, nodes(&self.workers)),
            ("PostgreSQL", 1, self.database.server.tree()),
        ]
    }

    async fn cost<T>(&self, phase: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (before, start) =
            (self.parts().map(|(.., pids)| processor_time(&pids)), Instant::now());
        let done = work.await?;
        println!("{phase}: {} s", Figure(start.elapsed().as_secs_f64()));
        for ((name, count, pids), before) in self.parts().into_iter().zip(before) {
            let open = |pid| fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count);
            let descriptors = pids.iter().map(open).sum::<usize>() / count;
            let [time, memory] = [processor_time(&pids) - before, Memory::of(&pids).pss]
                .map(|all| Figure(all / count as f64));
            println!(
                "    {name}: {time} s of processor, {memory} MiB PSS, {descriptors} descriptors"
            );
        }
        Ok(done)
    }
}

pub(crate) async fn run() -> Result<()> {
    let (model, fleet) = (Model::start(Pace::INSTANT)?, Fleet::start().await?);
    let mut clients = Vec::new();
    for owner in &fleet.owners {
        clients.push(Client::new(&owner.identity().await?)?);
    }
    let idle = async || {
        tokio::time::sleep(IDLE).await;
        Ok(())
    };
    fleet.cost("3 owners and 100 workers, idle", idle()).await?;

    let first_turn = async |number: usize| {
        let mut viewer = start(&clients[number % OWNERS], coder(&model.url, "pool:ci")).await?;
        converse(&mut viewer, Heard::making_calls(1)).await.map(|()| viewer)
    };
    let starting = stream::iter(0..SESSIONS).map(first_turn).buffered(AT_ONCE);
    let mut viewers: Vec<_> =
        fleet.cost("1,000 sessions start, and run a command", starting.try_collect()).await?;
    let turns = stream::iter(&mut viewers).map(|it| converse(it, Heard::making_calls(CALLS)));
    let turns = turns.buffer_unordered(AT_ONCE).try_collect::<()>();
    fleet.cost("Each takes a turn of 6 calls", turns).await?;
    fleet.cost("1,000 sessions, idle", idle()).await?;

    let stored = clients[0].sessions_in_store("").await?;
    ensure!(stored.len() == SESSIONS, "{} sessions are stored", stored.len());
    for (viewer, client) in viewers.iter().zip(clients.iter().cycle()) {
        let history = client.history(viewer.session_id(), 0..u64::MAX).await?;
        let results = history.iter().flat_map(|item| item.tool_results()).count();
        ensure!(results == 1 + CALLS, "{results} results are stored");
    }
    let loads = Vec::from_iter(fleet.workers.iter().map(|worker| worker.processes().len() - 1));
    let [least, most] = [loads.iter().min(), loads.iter().max()].map(|it| it.unwrap_or(&0));
    println!("Every result arrived and is stored. A worker has from {least} to {most} processes.");
    Ok(())
}
