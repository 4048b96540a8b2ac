//! Starting a process.

mod plan;
mod request;
mod staged;
mod start;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use outrigger_wire::v1;
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::plan::Contained;
use self::plan::Plan;
pub use self::request::{Executable, KeptHomes, Launch, OwnFolder};
pub use self::staged::{Entry, Staged};
pub use self::start::Arrived;
use self::start::{Starting, Wiring};
use crate::installation::Finder;
use crate::limits::Limiter;
use crate::orphans::Shim;
use crate::scratch::SharedScratch;
use crate::{Backend, Exit, Failure, Gateway, Scratch, Terminal, Tree, control, handoff, shim};

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// What a launcher knows of its machine.
#[derive(Clone, Debug)]
pub struct Host {
    /// The node's home, with no link in it. No contained process may reach it.
    pub node_home: PathBuf,
    pub user_home: Option<PathBuf>,
    /// The value of `PATH`.
    pub search_path: String,
    /// Reads the node's environment.
    pub variable: fn(&str) -> Option<String>,
}

/// A process that is running.
pub struct Process {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub contained: Option<Contained>,
    /// If it has a network of its own, whose exits the launcher must serve.
    pub gateway: Option<Gateway>,
    /// If it was asked for. `stdin` and `stdout` are then its two directions.
    pub terminal: Option<Terminal>,
    pub tree: Tree,
}

/// Starts processes and owns their trees. A process that has one must let no other child start a
/// session: it would be taken for an orphan. Its `main` must call [`crate::shim::run`].
#[derive(Clone)]
pub struct Sandbox {
    host: Arc<Host>,
    working: Vec<Backend>,
    broken: Vec<(Backend, String)>,
    limiter: Arc<Limiter>,
    shared: Arc<SharedScratch>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Sandbox {
    /// Clears what an earlier run left, and keeps the back ends that can really launch something.
    pub async fn open(host: Host, wanted: &[Backend]) -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Scratch::sweep(&host.launches())?;
        Scratch::sweep(&handoff::root(&host.node_home))?;
        let mut sandbox = Self {
            host: Arc::new(host),
            working: Vec::new(),
            broken: Vec::new(),
            limiter: Arc::new(Limiter::new()),
            shared: Arc::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        };
        let alone = |backend: &Backend| Self { working: vec![*backend], ..sandbox.clone() };
        let probes = join_all(wanted.iter().map(alone).map(Self::probe)).await;
        for (backend, probed) in wanted.iter().copied().zip(probes) {
            match probed {
                Ok(()) => sandbox.working.push(backend),
                Err(cause) => {
                    tracing::warn!(cause, "`{}` does not work here", backend.name());
                    sandbox.broken.push((backend, cause));
                }
            }
        }
        Ok(sandbox)
    }

    async fn probe(self) -> Result<(), String> {
        let launch = Launch::of_version("probe".into(), Executable::Own, &self.host);
        let process = self.launch(launch).await.map_err(|failure| failure.cause)?;
        match process.tree.watch().gone_within(PROBE_TIMEOUT).await {
            Some(Exit::Code(0)) => Ok(()),
            Some(other) => Err(format!("the probe ended with {other:?}")),
            None => Err("the probe did not end".into()),
        }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn working(&self) -> &[Backend] {
        &self.working
    }

    /// The wanted back ends whose probe failed, each with the cause.
    pub fn broken(&self) -> &[(Backend, String)] {
        &self.broken
    }

    /// What holds a tree whose profile states no limit, under the back end that most launches get.
    pub fn default_limits(&self) -> v1::Limits {
        let backend =
            [Backend::Mxc, Backend::Landlock].into_iter().find(|it| self.working.contains(it));
        self.limiter.describe(Default::default(), backend)
    }

    /// A fresh private folder below the node's home. If this process is killed before it drops
    /// the folder, the next start removes it.
    pub fn scratch(&self) -> io::Result<Scratch> {
        Scratch::new(&self.host.launches(), "scratch")
    }

    /// Starts a process. If this fails or is dropped, nothing stays behind.
    pub async fn launch(&self, launch: Launch) -> Result<Process, Failure> {
        let (plan, wiring) = self.prepare(launch).await?;
        let (stdin, stdout, starting) = self.spawn(plan, wiring).map_err(Failure::setup)?;
        let Arrived { contained, gateway, terminal, tree } = starting.finish().await?;
        let pipes = terminal.as_ref().map(Terminal::pipes).transpose().map_err(Failure::setup)?;
        let (stdin, stdout) = pipes.unwrap_or((stdin, stdout));
        Ok(Process { stdin, stdout, contained, gateway, terminal, tree })
    }

    /// Prepares a launch for a library that insists on spawning its program, and on owning that
    /// program's input and output.
    pub async fn stage(&self, launch: Launch) -> Result<Staged, Failure> {
        let (plan, wiring) = self.prepare(launch).await?;
        let sandbox = self.clone();
        let staged = tokio::task::spawn_blocking(|| Staged::new(sandbox, plan, wiring));
        staged.await.map_err(Failure::setup)?.map_err(Failure::setup)
    }

    async fn prepare(&self, mut launch: Launch) -> Result<(Plan, Wiring), Failure> {
        let sandbox = self.clone();
        let (id, stderr) = (launch.id.clone(), launch.stderr.take());
        let plan = tokio::task::spawn_blocking(move || Plan::new(launch, &sandbox));
        let plan = plan.await.map_err(Failure::setup)??;
        Ok((plan, Wiring::new(id, stderr).map_err(Failure::setup)?))
    }

    fn spawn(
        &self,
        plan: Plan,
        Wiring { ours, theirs }: Wiring,
    ) -> io::Result<(pipe::Sender, pipe::Receiver, Starting)> {
        let (stdin, child_stdin) = pipe::pipe()?;
        let (child_stdout, stdout) = pipe::pipe()?;
        let descriptors = [
            child_stdin.into_blocking_fd()?,
            child_stdout.into_blocking_fd()?,
            theirs.stderr,
            theirs.way_out,
        ];
        control::send_descriptors(&ours.control, &descriptors)?;
        drop(descriptors);
        let order = control::line(&plan.order)?;
        let shim = Shim::spawn(shim::command(&plan.order, theirs.control).into())?;
        Ok((stdin, stdout, self.supervise(shim, plan, ours, order)))
    }

    /// Ends every tree, and waits until all are gone.
    pub async fn close(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Host {
    /// The program that a launch of `command` would run, if it has no `PATH` of its own.
    pub fn find(&self, command: &str, cwd: &Path) -> Result<PathBuf, Failure> {
        let finder =
            Finder { search_path: &self.search_path, cwd, user_home: None, untrusted: &[] };
        plan::find(&finder, command)
    }

    /// Holds each contained launch's private folders.
    fn launches(&self) -> PathBuf {
        self.node_home.join("launches")
    }
}
