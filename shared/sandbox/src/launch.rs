//! The [`Sandbox`], which starts processes.

mod plan;
mod request;
mod staged;
mod start;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use outrigger_wire::{Code, v1};
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::plan::Contained;
use self::plan::Plan;
pub use self::request::{Executable, Launch, NodeFolder, PersistentHomes};
pub use self::staged::{Entry, Staged};
pub use self::start::StartedProgram;
use self::start::{Channels, Starting};
use crate::limits::Limiter;
use crate::orphans::Shim;
use crate::scratch::SharedScratch;
use crate::{
    Backend, Confinement, Exit, Failure, Gateway, Host, Image, Policy, Scratch, Terminal, Tree,
    control, handoff, image, shim,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// A process that is running.
pub struct Process {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub contained: Option<Contained>,
    /// This is set if the process has a network of its own. The launcher must then serve it.
    pub gateway: Option<Gateway>,
    /// This is set if a terminal was asked for. `stdin` and `stdout` are then its two directions.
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
    own_program: Arc<image::OwnProgram>,
    /// It is held while an image is unpacked.
    pub(crate) unpacking: Arc<tokio::sync::Mutex<()>>,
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
            own_program: Arc::default(),
            unpacking: Arc::default(),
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
        let launch = Launch::version_probe("probe".into(), Executable::Own, &self.host);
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

    /// Returns the configured back ends whose probe failed, each with the cause.
    pub fn broken(&self) -> &[(Backend, String)] {
        &self.broken
    }

    /// Returns the limits of a tree whose profile states none, under the preferred back end.
    pub fn default_limits(&self) -> v1::Limits {
        let backend = [Backend::Mxc, Backend::Landlock]
            .into_iter()
            .find(|backend| self.working.contains(backend));
        self.limiter.describe(Default::default(), backend)
    }

    pub fn scratch(&self) -> io::Result<Scratch> {
        self.host.scratch()
    }

    /// Starts a process. If this fails or is dropped, nothing stays behind.
    pub async fn launch(&self, launch: Launch) -> Result<Process, Failure> {
        let image = match &launch.image {
            Some(name) => {
                self.check(launch.confinement.clone(), true)?;
                Some(self.image(name).await?)
            }
            None => None,
        };
        self.launch_in(launch, image).await
    }

    /// Fails if no back end here could enforce this.
    pub fn check(&self, confinement: Confinement, has_image: bool) -> Result<(), Failure> {
        if has_image {
            image::check_installed(self.host())?;
        }
        match confinement {
            Confinement::NotRequired if has_image => {
                let advice = "A container image needs a trust profile with paths, such as `dev`.";
                Err(Failure::new(Code::UnsupportedPolicy, advice, "an image with no policy"))
            }
            Confinement::NotRequired => Ok(()),
            Confinement::Required(mut policy) => {
                policy.has_image = has_image;
                self.backend_for(&policy).map(drop)
            }
        }
    }

    fn backend_for(&self, policy: &Policy) -> Result<Backend, Failure> {
        let broken: Vec<_> = self.broken.iter().map(|(backend, _)| *backend).collect();
        Backend::choose(&self.working, &broken, policy)
    }

    pub(crate) async fn launch_in(
        &self,
        launch: Launch,
        image: Option<Image>,
    ) -> Result<Process, Failure> {
        let (plan, channels) = self.prepare(launch, image).await?;
        let (stdin, stdout, starting) = self.spawn(plan, channels).map_err(Failure::setup)?;
        let StartedProgram { contained, gateway, terminal, tree } = starting.finish().await?;
        let pipes = terminal.as_ref().map(Terminal::pipes).transpose().map_err(Failure::setup)?;
        let (stdin, stdout) = pipes.unwrap_or((stdin, stdout));
        Ok(Process { stdin, stdout, contained, gateway, terminal, tree })
    }

    /// Prepares a launch for a library that insists on spawning its program, and on owning that
    /// program's input and output.
    pub async fn stage(&self, launch: Launch) -> Result<Staged, Failure> {
        let (plan, channels) = self.prepare(launch, None).await?;
        let sandbox = self.clone();
        let staged = tokio::task::spawn_blocking(|| Staged::new(sandbox, plan, channels));
        staged.await.map_err(Failure::setup)?.map_err(Failure::setup)
    }

    async fn prepare(
        &self,
        mut launch: Launch,
        image: Option<Image>,
    ) -> Result<(Plan, Channels), Failure> {
        if launch.image.is_some() && image.is_none() {
            return Err(Failure::setup("this kind of launch cannot have an image"));
        }
        let sandbox = self.clone();
        let id = launch.id.clone();
        let stderr = launch.stderr.take();
        let plan = tokio::task::spawn_blocking(move || Plan::new(launch, image, &sandbox));
        let plan = plan.await.map_err(Failure::setup)??;
        Ok((plan, Channels::new(id, stderr).map_err(Failure::setup)?))
    }

    fn spawn(
        &self,
        plan: Plan,
        Channels { ours, theirs }: Channels,
    ) -> io::Result<(pipe::Sender, pipe::Receiver, Starting)> {
        let (stdin, child_stdin) = pipe::pipe()?;
        let (child_stdout, stdout) = pipe::pipe()?;
        let descriptors = [
            child_stdin.into_blocking_fd()?,
            child_stdout.into_blocking_fd()?,
            theirs.stderr,
            theirs.gateway_socket,
        ];
        control::send_descriptors(&ours.control, &descriptors)?;
        drop(descriptors);
        let spec = control::json_line(&plan.spec)?;
        let shim = Shim::spawn(shim::command(&plan.spec, theirs.control).into())?;
        Ok((stdin, stdout, self.supervise(shim, plan, ours, spec)))
    }

    /// Ends every tree, and waits until all are gone.
    pub async fn close(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
