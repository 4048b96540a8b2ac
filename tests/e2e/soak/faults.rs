//! Faults, drawn from the seed. Each node has its own series of them, so they overlap.

use std::sync::RwLock;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use rustix::process::Signal;

use super::Tally;
use super::rig::{GATE, NAMES, Node, Rig};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    /// SIGTERM, after which it must exit with 0.
    Restart,
    /// SIGSTOP, as in a suspend.
    Freeze,
    /// The node is cut off from everything.
    Cut,
    /// The node is cut off from the other nodes and the database. Clients still reach it.
    Partition,
    FullDisk,
    /// It is also killed, and started while the disk is still full.
    StartOnFullDisk,
    /// It is killed, and its disk loses what was not synced.
    PowerCut,
    /// The CA's machine begins to replace the CA. That goes on under the faults that follow.
    Rotation,
    DatabaseCrash,
}

use Fault::*;

const SURVIVABLE: &[Fault] = &[Freeze, Cut, Partition];
const ALL: &[Fault] =
    &[Kill, PowerCut, PowerCut, Restart, Freeze, Cut, Partition, FullDisk, StartOnFullDisk];

/// A pause, and then a fault that lasts so long.
struct PlannedFault {
    pause: Duration,
    fault: Fault,
    lasts: Duration,
}

/// What the faults of all nodes share.
struct Environment {
    /// The hosts of the nodes and of the database.
    hosts: Vec<Host>,
    /// A node does not start without its database, so a start and a crash of that take turns.
    database_is_up: RwLock<()>,
}

/// Plans faults whose times add up to `length`. They depend on nothing but the seed.
fn plan(random: &mut Rng, faults: &[Fault], length: Duration) -> Vec<PlannedFault> {
    let (mut left, mut steps) = (length, Vec::new());
    while !left.is_zero() {
        let fault = *random.choice(faults).unwrap();
        // Some faults outlast a lease, and a connection's keep-alive.
        let is_long = matches!(fault, Freeze | Cut | Partition) && random.u8(..8) == 0;
        let lasts = if is_long { 32_000..40_000 } else { 200..5_000 };
        let pause = if faults.len() < ALL.len() { 5_000..25_000 } else { 4_000..16_000 };
        let [pause, lasts] = [pause, lasts].map(|millis| {
            let time = Duration::from_millis(random.u64(millis)).min(left);
            left -= time;
            time
        });
        steps.push(PlannedFault { pause, fault, lasts });
    }
    steps
}

/// Making a fault takes time too, so the last steps may be cut short or left out.
fn follow(name: &str, steps: Vec<PlannedFault>, mut make: impl FnMut(Fault, Duration)) -> Tally {
    let end = Instant::now() + steps.iter().map(|step| step.pause + step.lasts).sum::<Duration>();
    let capped = |time: Duration| time.min(end.saturating_duration_since(Instant::now()));
    let mut tally = Tally::default();
    for PlannedFault { pause, fault, lasts } in steps {
        sleep(capped(pause));
        let lasts = capped(lasts);
        if !lasts.is_zero() {
            let now = humantime::format_rfc3339_millis(SystemTime::now());
            println!("{now} {name}: {fault:?} for {lasts:.1?}");
            make(fault, lasts);
            tally.add(format!("faults: {fault:?}"), 1);
        }
    }
    tally
}

/// Returns when all is mended.
pub(super) fn inflict(rig: &mut Rig, random: &mut Rng, length: Duration) -> Tally {
    let mut hosts = Vec::from_iter(rig.nodes.iter().map(|node| node.host.clone()));
    hosts.extend(rig.database.iter().map(|(_, host)| host.clone()));
    let environment = Environment { hosts, database_is_up: RwLock::default() };
    std::thread::scope(|scope| {
        let (environment, mut threads) = (&environment, Vec::new());
        for node in &mut rig.nodes {
            let mut faults = Vec::from(if node.disk.is_some() { ALL } else { SURVIVABLE });
            faults.extend((node.name == NAMES[GATE]).then_some(Rotation));
            let steps = plan(random, &faults, length);
            threads.push(scope.spawn(move || {
                follow(node.name, steps, |fault, lasts| node.suffer(fault, lasts, environment))
            }));
        }
        if let Some((server, _)) = &mut rig.database {
            let steps = plan(random, &[DatabaseCrash], length);
            let crash = |_, lasts| {
                let _down = environment.database_is_up.write().unwrap();
                server.down();
                sleep(lasts);
                server.up();
            };
            threads.push(scope.spawn(move || follow("database", steps, crash)));
        }
        let mut tally = Tally::default();
        threads.into_iter().for_each(|thread| tally.merge(thread.join().unwrap()));
        tally
    })
}

impl Node {
    fn suffer(&mut self, fault: Fault, lasts: Duration, environment: &Environment) {
        let up = |machine: &mut Machine| {
            let _up = environment.database_is_up.read().unwrap();
            machine.up(&[]);
        };
        match fault {
            Kill | Restart => {
                self.end(if matches!(fault, Kill) { Signal::KILL } else { Signal::TERM });
                sleep(lasts);
                up(&mut self.machine);
            }
            PowerCut => {
                self.machine.node.as_ref().unwrap().signal(Signal::STOP);
                self.disk.as_ref().unwrap().cut_power();
                self.end(Signal::KILL);
                self.disk.as_mut().unwrap().restore_power();
                sleep(lasts);
                up(&mut self.machine);
            }
            Rotation => {
                let _following = self.machine.start(&["ca", "rotate"]);
                sleep(lasts);
            }
            Freeze => {
                let node = self.machine.node.as_ref().unwrap();
                node.signal(Signal::STOP);
                sleep(lasts);
                node.signal(Signal::CONT);
            }
            Cut | Partition => {
                match fault {
                    Cut => self.host.cut(),
                    _ => environment.hosts.iter().for_each(|other| self.host.cut_from(other)),
                }
                sleep(lasts);
                self.host.mend();
            }
            FullDisk => {
                self.disk.as_ref().unwrap().fill();
                sleep(lasts);
                self.disk.as_ref().unwrap().free();
            }
            StartOnFullDisk => {
                self.disk.as_ref().unwrap().fill();
                sleep(lasts / 2);
                self.end(Signal::KILL);
                // It may refuse to start, but must spoil nothing.
                let attempt = self.machine.start(&["up"]);
                sleep(lasts / 2);
                drop(attempt);
                self.disk.as_ref().unwrap().free();
                up(&mut self.machine);
            }
            DatabaseCrash => panic!("a node is not the database"),
        }
    }

    /// It must have been running until now, and must not have panicked.
    fn end(&mut self, signal: Signal) {
        let mut node = self.machine.node.take().unwrap();
        node.signal(signal);
        let ran = node.wait();
        let code = (signal == Signal::TERM).then_some(0);
        assert!(ran.code == code && !ran.stderr.contains("panicked"), "{}: {ran:#?}", self.name);
    }
}
