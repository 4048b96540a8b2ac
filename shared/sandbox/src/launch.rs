//! Starting a process.

mod plan;

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use tokio::net::unix::pipe;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::plan::Plan;
use crate::backend::{Backend, spawn_shim};
use crate::orphans::Shim;
use crate::tree::Supervisor;
use crate::{BackendName, Confinement, Exit, Failure, Policy, Tree, control};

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
    /// Its `HOME` if its policy has `toolchains`: a path below the node's home, kept for its caches.
    pub kept_home: Option<PathBuf>,
}

/// A process that is running.
pub struct Process {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    /// The back end that contains it, if one does.
    pub backend: Option<&'static str>,
    /// What will not work under that.
    pub caveat: Option<&'static str>,
    pub tree: Tree,
}

/// Starts processes and owns their trees. A process that has one must start no child another way:
/// it would be taken for an orphan. Its `main` must hand [`crate::shim::ARGUMENT`] to the shim.
#[derive(Clone)]
pub struct Sandbox {
    host: Arc<Host>,
    backends: Vec<&'static dyn Backend>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Sandbox {
    /// Clears what an earlier run left, and keeps the back ends that can really launch something.
    pub async fn open(host: Host, wanted: &[BackendName]) -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let launches = host.launches();
        fs::create_dir_all(&launches)?;
        for stale in fs::read_dir(launches)? {
            if let Err(error) = fs::remove_dir_all(stale?.path()) {
                tracing::warn!(%error, "an old launch's folder could not be removed");
            }
        }
        let (tasks, stop) = Default::default();
        let mut sandbox = Self { host: Arc::new(host), backends: Vec::new(), tasks, stop };
        for backend in wanted.iter().filter_map(|name| name.backend()) {
            match (Self { backends: vec![backend], ..sandbox.clone() }).probe().await {
                Ok(()) => sandbox.backends.push(backend),
                Err(cause) => tracing::warn!(cause, "`{}` does not work here", backend.name()),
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
            confinement: Confinement::Required(Policy::closed()),
            kept_home: None,
        };
        let process = self.launch(launch).await.map_err(|failure| failure.cause)?;
        match process.tree.gone().await {
            Exit::Code(0) => Ok(()),
            other => Err(format!("the probe ended with {other:?}")),
        }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Starts a process. If this fails or is dropped, nothing stays behind.
    pub async fn launch(&self, launch: Launch) -> Result<Process, Failure> {
        let (host, backends, id) = (self.host.clone(), self.backends.clone(), launch.id.clone());
        let plan = tokio::task::spawn_blocking(move || Plan::new(launch, &host, &backends));
        let plan = plan.await.map_err(Failure::setup)??;
        let (process, started) = self.spawn(id, plan).map_err(Failure::setup)?;
        let cause = match started.await {
            Ok(Ok(())) => return Ok(process),
            Ok(Err(cause)) => cause,
            Err(_) => "the shim ended without a word".into(),
        };
        process.tree.end();
        process.tree.gone().await;
        Err(Failure::setup(cause))
    }

    fn spawn(
        &self,
        launch_id: String,
        plan: Plan,
    ) -> io::Result<(Process, oneshot::Receiver<Result<(), String>>)> {
        let (control, theirs) = UnixStream::pair()?;
        let (stdin, child_stdin) = pipe::pipe()?;
        let (child_stdout, stdout) = pipe::pipe()?;
        let (child_stderr, stderr) = pipe::pipe()?;
        let pipes = [
            child_stdin.into_blocking_fd()?,
            child_stdout.into_blocking_fd()?,
            child_stderr.into_blocking_fd()?,
        ];
        control::send_pipes(&control, pipes)?;
        control.set_nonblocking(true)?;
        let control = tokio::net::UnixStream::from_std(control)?;
        let order = control::line(&plan.order)?;
        let shim = Shim::spawn(|| match &plan.contained {
            Some((backend, policy)) => backend.spawn(policy, theirs.into()),
            None => spawn_shim(theirs.into()),
        })?;

        let stop = self.stop.child_token();
        let (started, on_started) = oneshot::channel();
        let (exit, on_exit) = watch::channel(None);
        let tree = Tree { stop: stop.clone(), exit: on_exit };
        let private = plan.private;
        self.tasks.spawn(
            Supervisor { launch_id, shim, control, order, stderr, private, stop, started, exit }
                .run(),
        );
        let caveat = plan.contained.as_ref().and_then(|(backend, policy)| backend.caveat(policy));
        let backend = plan.contained.map(|(backend, _)| backend.name());
        Ok((Process { stdin, stdout, backend, caveat, tree }, on_started))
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
