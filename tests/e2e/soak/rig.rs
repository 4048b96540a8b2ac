//! Three owners, the CA's machine, a pool of two workers, their clients and perhaps a database, each
//! on a host of its own.

use std::process::Command;

use super::disk::Disk;
use crate::postgres::Postgres;
use crate::support::*;

/// The owners come first. `gate` holds the CA. It and `laptop` are each the hub of one worker.
pub(super) const NAMES: [&str; 6] = ["laptop", "desk", "attic", "gate", "ci-steady", "ci-shaky"];
pub(super) const GATE: usize = 3;
/// These run from start to end, so that their leaks add up.
const STEADY: [&str; 2] = ["laptop", "ci-steady"];

pub(super) struct Node {
    pub(super) name: &'static str,
    pub(super) machine: Machine,
    pub(super) host: Host,
    /// The disk that holds the node's home. A steady node has none.
    pub(super) disk: Option<Disk>,
}

pub(super) struct Rig {
    pub(super) nodes: [Node; 6],
    pub(super) clients: Host,
    pub(super) database: Option<(Postgres, Host)>,
}

/// Makes a mesh of these machines, with these stores.
pub(super) fn bring_up(machines: [&mut Machine; 6], stores: [&str; 3]) {
    let [laptop, desk, attic, gate, steady, shaky] = machines;
    gate.up(&["--name", NAMES[GATE]]);
    let join = |machine: &Machine, invite: &[&str]| {
        let token = gate.run(&[&["invite", "--mine"], invite].concat()).ok().stdout;
        machine.run(&["join", token.trim()]).ok();
    };
    for (index, owner) in [&mut *laptop, desk, attic].into_iter().enumerate() {
        join(owner, &[NAMES[index]]);
        owner.up(&["--store", stores[index]]);
    }
    for (worker, name, hub) in [(steady, "steady", &*laptop), (shaky, "shaky", &*gate)] {
        let hub = format!("https://{}", hub.ready["address"].as_str().unwrap());
        worker.write("home/config.toml", format!("name = '{name}'"));
        join(worker, &["--pool", "ci"]);
        worker.up(&["--hub", &hub, "--listen", "127.0.0.1:0"]);
    }
}

impl Rig {
    pub(super) fn start(store: &str, program: &str) -> Self {
        let lan = Lan::new().unwrap();
        let mut nodes = NAMES.map(|name| {
            let (host, disk) = (lan.host(), (!STEADY.contains(&name)).then(Disk::new));
            let mut machine =
                disk.as_ref().map_or_else(Machine::new, |it| Machine::below(it.path()));
            machine.use_build(Some(program.into()));
            Node { name, machine: machine.on(&host), host, disk }
        });
        let host = (store != "embedded").then(|| lan.host());
        let database = host.map(|host| (Postgres::start(Some(&host)), host));
        let url = database.as_ref().map_or(store.into(), |(server, _)| server.url());
        let stores = [url.as_str(), &url, if store == "mixed" { "embedded" } else { &url }];
        bring_up(nodes.each_mut().map(|node| &mut node.machine), stores);
        Self { nodes, clients: lan.host(), database }
    }

    pub(super) fn machines(&self) -> [&Machine; 6] {
        self.nodes.each_ref().map(|node| &node.machine)
    }
}

impl Drop for Rig {
    /// A run that fails keeps the nodes' logs.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let kept = tempfile::Builder::new().prefix("soak-logs-").tempdir().unwrap().keep();
            for Node { name, machine, .. } in &self.nodes {
                let (logs, copy) = (machine.path("home/logs"), kept.join(name));
                Running::start(Command::new("cp").arg("-r").args([logs, copy])).wait();
            }
            println!("The nodes' logs are in {}", kept.display());
        }
    }
}
