//! Hosts on a network of a test's own, and the faults between them. The computer's own network and
//! firewall are never touched: even the bridge is in a namespace.
//!
//! It takes root. A test that uses it is in a module called `on_hosts`, by which `tests/run` counts
//! those that are skipped.

use std::ffi::OsStr;
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::Running;

/// An ordinary user's `PATH` has no `sbin`, and `sudo` may keep it so.
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const NSENTER: &str = "/usr/bin/nsenter";
const TABLE: &str = "add table inet faults
    add chain inet faults input { type filter hook input priority 0; }
    add chain inet faults output { type filter hook output priority 0; }
    add rule inet faults input iif lo accept
    add rule inet faults output oif lo accept";

/// Runs `ip` with these words.
#[track_caller]
fn ip(words: &str) {
    Running::start(Command::new("ip").env("PATH", SYSTEM_PATH).args(words.split(' '))).wait().ok();
}

struct Namespace(String);

impl Namespace {
    fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let count = MADE.fetch_add(1, Ordering::Relaxed);
        let name = format!("outrigger-{}-{count}-{:x}", std::process::id(), fastrand::u32(..));
        ip(&format!("netns add {name}"));
        Self(name)
    }

    fn file(&self) -> String {
        format!("/run/netns/{}", self.0)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let mut delete = Command::new("ip");
        let ran =
            Running::start(delete.env("PATH", SYSTEM_PATH).args(["netns", "del", &self.0])).wait();
        assert!(ran.code == Some(0) || std::thread::panicking(), "{ran:#?}");
    }
}

/// One switch. It lasts as long as any of its hosts.
pub(crate) struct Lan {
    switch: Arc<Namespace>,
    hosts: AtomicU8,
}

impl Lan {
    /// `None` without root: `let Some(lan) = Lan::new() else { return };`
    #[expect(clippy::print_stdout, reason = "a test that is skipped says so")]
    pub(crate) fn new() -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            println!("skipped: network namespaces need root");
            return None;
        }
        let switch = Namespace::new();
        ip(&format!("-n {} link add name switch up type bridge", switch.0));
        Some(Self { switch: Arc::new(switch), hosts: AtomicU8::new(0) })
    }

    /// A new host, with a loopback of its own and one address that the others can reach.
    pub(crate) fn host(&self) -> Host {
        let number = self.hosts.fetch_add(1, Ordering::Relaxed) + 1;
        let (own, address) = (Namespace::new(), Ipv4Addr::new(10, 77, 0, number));
        let (name, switch) = (&own.0, &self.switch.0);
        ip(&format!("-n {switch} link add port{number} type veth peer name eth0 netns {name}"));
        ip(&format!("-n {switch} link set port{number} master switch up"));
        ip(&format!("-n {name} address add {address}/24 dev eth0"));
        ip(&format!("-n {name} link set eth0 up"));
        ip(&format!("-n {name} link set lo up"));
        let host = Host { ip: address, own: Arc::new(own), _switch: self.switch.clone() };
        host.nft(TABLE);
        host
    }
}

/// Cheap to clone. Every port of it is free, so a test may pick fixed ones.
#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) ip: Ipv4Addr,
    own: Arc<Namespace>,
    _switch: Arc<Namespace>,
}

impl Host {
    pub(crate) fn address(&self, port: u16) -> String {
        format!("{}:{port}", self.ip)
    }

    /// A program on this host. It is the command's own process, and sees the computer's files.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_as(None, program)
    }

    /// The same as another user, whose group has the same id. `Command::uid` would act too early.
    pub(crate) fn command_as(&self, user: Option<u32>, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(NSENTER);
        command.arg(format!("--net={}", self.own.file()));
        command
            .args(user.iter().flat_map(|id| [format!("--setuid={id}"), format!("--setgid={id}")]));
        command.arg("--").arg(program);
        command
    }

    /// Runs `work` on a thread of this host. Its sockets, threads and children stay here.
    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(self.own.file()).unwrap();
        let enter = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        let ended = std::thread::scope(|scope| scope.spawn(enter).join());
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// The same, in a Tokio runtime of its own.
    pub(crate) fn block_on<T: Send>(&self, work: impl AsyncFnOnce() -> T + Send) -> T {
        self.run(|| tokio::runtime::Runtime::new().unwrap().block_on(work()))
    }

    /// Drops all that it sends and all that is sent to it, in silence. It still reaches itself.
    pub(crate) fn cut(&self) {
        self.nft("add rule inet faults input drop\nadd rule inet faults output drop");
    }

    /// The same, between this host and one other.
    pub(crate) fn cut_from(&self, other: &Self) {
        self.nft(&format!(
            "add rule inet faults input ip saddr {0} drop
             add rule inet faults output ip daddr {0} drop",
            other.ip
        ));
    }

    /// It can only dial out, as behind a NAT.
    pub(crate) fn drop_inbound(&self) {
        self.nft("add rule inet faults input tcp flags & (syn | ack) == syn drop");
    }

    /// Ends every fault that was set on this host.
    pub(crate) fn mend(&self) {
        self.nft(&format!("delete table inet faults\n{TABLE}"));
    }

    fn nft(&self, script: &str) {
        let mut nft = Running::start(self.command("nft").env("PATH", SYSTEM_PATH).arg("-f-"));
        nft.write(&format!("{script}\n"));
        nft.wait().ok();
    }
}

mod on_hosts {
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use crate::support::{Host, Lan, Machine, eventually};

    #[test]
    fn each_fault_stops_what_it_says_and_no_more() {
        let Some(lan) = Lan::new() else { return };
        let hosts = [lan.host(), lan.host(), lan.host()];
        let _listeners =
            hosts.each_ref().map(|it| it.run(|| TcpListener::bind("0.0.0.0:80").unwrap()));
        let [a, b, c] = &hosts;
        let reaches = |from: &Host, to: &Host| {
            let patience = Duration::from_millis(500);
            from.run(|| TcpStream::connect_timeout(&(to.ip, 80).into(), patience).is_ok())
        };
        eventually("the links are up", || reaches(a, b) && reaches(a, c));

        a.drop_inbound();
        assert!(reaches(a, b) && !reaches(b, a));
        a.mend();
        a.cut_from(b);
        assert!(reaches(c, a) && !reaches(a, b) && !reaches(b, a));
        a.cut();
        assert!(reaches(a, a) && reaches(b, c) && !reaches(a, c));
        a.mend();
        assert!(a.block_on(async || tokio::net::TcpStream::connect(b.address(80)).await.is_ok()));
    }

    #[test]
    fn machines_on_two_hosts_make_a_mesh_and_leave_no_namespace() {
        let Some(lan) = Lan::new() else { return };
        let (near, far) = (lan.host(), lan.host());
        let files = [near.own.file(), far.own.file(), lan.switch.file()];
        let mut laptop = Machine::new().on(&near);
        laptop.up(&["--name", "laptop"]);
        let worker = laptop.enrol(Machine::unprivileged().on(&far), &["worker", "--mine"]);

        let listed = laptop.run(&["machines", "--json"]).ok().json();
        assert_eq!(listed[1]["reachable"], true);
        assert!(listed[1]["address"].as_str().unwrap().starts_with(&format!("{}:", far.ip)));
        assert!(worker.metrics().contains("outrigger_rpcs_total"));
        drop((laptop, worker, near, far, lan));
        assert!(!files.iter().any(|file| std::path::Path::new(file).exists()));
    }
}
