//! Starting a process.

mod plan;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::plan::Contained;
use self::plan::Plan;
use crate::orphans::Shim;
use crate::scratch::Scratch;
use crate::shim::{OWN_PROGRAM, keeper};
use crate::tree::Supervisor;
use crate::{Backend, Confinement, Exit, Failure, Gateway, Policy, Tree, control};

/// Gets the cause if the program does not start.
type OnStarted = oneshot::Receiver<Result<(), String>>;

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

/// What to run.
#[derive(Clone, Debug)]
pub enum Executable {
    /// This very program.
    Own,
    /// A path, or a name to look up.
    Command(String),
    /// The same, from a caller who must not gain a grant by naming a file.
    GuestCommand(String),
}

/// Paths below the node's home, one of which may be a contained process's `HOME` and keep its caches.
pub struct KeptHomes {
    /// For a policy with `toolchains`.
    pub of_profiles: PathBuf,
    /// For a package runner, whose cache no other server must be able to change.
    pub of_command: PathBuf,
}

/// One process to start.
pub struct Launch {
    /// The correlation id of its lines in the log.
    pub id: String,
    pub executable: Executable,
    pub args: Vec<String>,
    /// Added to a small fixed environment.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub confinement: Confinement,
    pub kept_homes: Option<KeptHomes>,
    /// For the proxy variables of a process that dials by itself.
    pub optional_proxy: Option<String>,
    /// Where its standard error goes. `None`: to the log.
    pub stderr: Option<pipe::Sender>,
}

/// A process that is running.
pub struct Process {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub contained: Option<Contained>,
    /// If its network is a proxy, which the launcher must serve.
    pub gateway: Option<Gateway>,
    pub tree: Tree,
}

/// Starts processes and owns their trees. A process that has one must start no child another way:
/// it would be taken for an orphan. Its `main` must call [`crate::shim::run`].
#[derive(Clone)]
pub struct Sandbox {
    host: Arc<Host>,
    working: Vec<Backend>,
    broken: Vec<(Backend, String)>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Sandbox {
    /// Clears what an earlier run left, and keeps the back ends that can really launch something.
    pub async fn open(host: Host, wanted: &[Backend]) -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Scratch::sweep(&host.launches())?;
        let (working, broken, tasks, stop) = Default::default();
        let mut sandbox = Self { host: Arc::new(host), working, broken, tasks, stop };
        for backend in wanted.iter().copied() {
            match (Self { working: vec![backend], ..sandbox.clone() }).probe().await {
                Ok(()) => sandbox.working.push(backend),
                Err(cause) => {
                    tracing::warn!(cause, "`{}` does not work here", backend.name());
                    sandbox.broken.push((backend, cause));
                }
            }
        }
        Ok(sandbox)
    }

    async fn probe(&self) -> Result<(), String> {
        let launch = Launch {
            id: "probe".into(),
            executable: Executable::Own,
            args: vec!["--version".into()],
            env: BTreeMap::new(),
            cwd: "/".into(),
            confinement: Confinement::Required(Policy::closed(self.host.node_home.clone())),
            kept_homes: None,
            optional_proxy: None,
            stderr: None,
        };
        let process = self.launch(launch).await.map_err(|failure| failure.cause)?;
        match process.tree.watch().gone().await {
            Exit::Code(0) => Ok(()),
            other => Err(format!("the probe ended with {other:?}")),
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

    /// Starts a process. If this fails or is dropped, nothing stays behind.
    pub async fn launch(&self, mut launch: Launch) -> Result<Process, Failure> {
        let (host, backends) = (self.host.clone(), self.working.clone());
        let (id, stderr) = (launch.id.clone(), launch.stderr.take());
        let plan = tokio::task::spawn_blocking(move || Plan::new(launch, &host, &backends));
        let plan = plan.await.map_err(Failure::setup)??;
        let has_gateway = plan.has_gateway();
        let (mut process, way_out, started) =
            self.spawn(id, plan, stderr).map_err(Failure::setup)?;
        let started = started.await.unwrap_or_else(|_| Err("the shim ended without a word".into()));
        let open = || has_gateway.then(|| Gateway::receive(way_out)).transpose();
        match started.and_then(|()| open().map_err(|error| error.to_string())) {
            Ok(gateway) => process.gateway = gateway,
            Err(cause) => {
                process.tree.watch().end().await;
                return Err(Failure::setup(cause));
            }
        }
        Ok(process)
    }

    fn spawn(
        &self,
        launch_id: String,
        plan: Plan,
        own_stderr: Option<pipe::Sender>,
    ) -> io::Result<(Process, UnixStream, OnStarted)> {
        let (control, theirs) = UnixStream::pair()?;
        let (way_out, their_way_out) = UnixStream::pair()?;
        let (stdin, child_stdin) = pipe::pipe()?;
        let (child_stdout, stdout) = pipe::pipe()?;
        let (logged_stderr, stderr) = pipe::pipe()?;
        let descriptors = [
            child_stdin.into_blocking_fd()?,
            child_stdout.into_blocking_fd()?,
            own_stderr.unwrap_or(logged_stderr).into_blocking_fd()?,
            their_way_out.into(),
        ];
        control::send_descriptors(&control, descriptors)?;
        control.set_nonblocking(true)?;
        let control = tokio::net::UnixStream::from_std(control)?;
        let order = control::line(&plan.order)?;

        let mut command = Command::new(OWN_PROGRAM);
        command.arg0("outrigger").args(plan.shim_arguments).current_dir("/");
        command.env_clear().env("PATH", keeper::SEARCH_PATH);
        command
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let shim = Shim::spawn(command)?;

        let stop = self.stop.child_token();
        let (started, on_started) = oneshot::channel();
        let (exit, on_exit) = watch::channel(None);
        let tree = Tree::new(shim.pid, stop.clone(), on_exit);
        let Plan { scratch, contained, .. } = plan;
        self.tasks.spawn(
            Supervisor { launch_id, shim, control, order, stderr, scratch, stop, started, exit }
                .run(),
        );
        Ok((Process { stdin, stdout, contained, gateway: None, tree }, way_out, on_started))
    }

    /// Ends every tree, and waits until all are gone.
    pub async fn close(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Host {
    /// Holds each contained launch's private folders.
    fn launches(&self) -> PathBuf {
        self.node_home.join("launches")
    }
}
