//! Three owners, their clients and perhaps a database, each on a host of its own.

use std::process::Command;

use super::disk::Disk;
use crate::postgres::Postgres;
use crate::support::*;

pub(super) const NAMES: [&str; 3] = ["laptop", "desk", "attic"];

pub(super) struct Node {
    pub(super) name: &'static str,
    pub(super) machine: Machine,
    pub(super) host: Host,
    /// The disk that holds the node's home. The first node has none, and runs from start to end so
    /// that its leaks add up.
    pub(super) disk: Option<Disk>,
}

pub(super) struct Rig {
    pub(super) nodes: [Node; 3],
    pub(super) clients: Host,
    pub(super) database: Option<(Postgres, Host)>,
}

/// Makes a mesh of these machines, with these stores.
pub(super) fn bring_up([first, others @ ..]: [&mut Machine; 3], stores: [&str; 3]) {
    first.up(&["--name", NAMES[0], "--store", stores[0]]);
    for (index, machine) in (1..).zip(others) {
        let token = first.run(&["invite", NAMES[index], "--mine"]).ok().stdout;
        machine.run(&["join", token.trim()]).ok();
        machine.up(&["--store", stores[index]]);
    }
}

impl Rig {
    pub(super) fn start(store: &str) -> Self {
        let lan = Lan::new().unwrap();
        let mut nodes = NAMES.map(|name| {
            let (host, disk) = (lan.host(), (name != NAMES[0]).then(Disk::new));
            let machine = disk.as_ref().map_or_else(Machine::new, |it| Machine::below(it.path()));
            Node { name, machine: machine.on(&host), host, disk }
        });
        let host = (store != "embedded").then(|| lan.host());
        let database = host.map(|host| (Postgres::start(Some(&host)), host));
        let url = database.as_ref().map_or(store.into(), |(server, _)| server.url());
        let stores = [url.as_str(), &url, if store == "mixed" { "embedded" } else { &url }];
        bring_up(nodes.each_mut().map(|node| &mut node.machine), stores);
        Self { nodes, clients: lan.host(), database }
    }

    pub(super) fn machines(&self) -> [&Machine; 3] {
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
