//! Starts Copilot's CLI. Each process is audited and listed as soon as it runs.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use outrigger_access::Admitted;
use outrigger_copilot::{CliCommand, CliConfig, Copilot};
use outrigger_sandbox::{Contained, Entry, Exit, Failure, Launch, StartedProgram, Tree};
use outrigger_wire::{Code, Error};
use tonic::Status;

use crate::ExecutorState;
use crate::attempt::LaunchAttempt;
use crate::egress::Egress;
use crate::start::Registration;

/// Unpacking normally takes a few seconds.
const UNPACK_TIMEOUT: Duration = Duration::from_secs(60);
/// The SDK can see the CLI die before the sandbox has said that it started.
const LATE_START_GRACE: Duration = Duration::from_secs(2);

pub(super) struct CopilotStarter<'a> {
    pub(super) state: &'a ExecutorState,
    pub(super) admitted: &'a Admitted,
    pub(super) setup: &'a Arc<CliConfig>,
    /// The attempt to start the CLI itself. Unpacking counts as another.
    pub(super) attempt: LaunchAttempt,
}

/// A CLI that has a session.
pub(super) struct StartedCopilot {
    pub(super) copilot: Copilot,
    pub(super) contained: Option<Contained>,
    pub(super) tree: Tree,
    /// Serves the CLI's proxy for as long as it is polled.
    pub(super) proxy: Pin<Box<dyn Future<Output = Infallible> + Send>>,
}

impl CopilotStarter<'_> {
    fn refuse(&mut self, launch_id: &str, failure: Failure) -> Status {
        self.attempt.under(failure.backend);
        let status =
            self.state.launch_resolver(self.admitted).refusal(failure).under(launch_id).into();
        self.attempt.fail(&status);
        status
    }

    /// Fills the package cache, in a launch of its own.
    pub(super) async fn unpack(&mut self, launch: Launch) -> Result<(), Status> {
        let id = launch.id.clone();
        let admitted = self.admitted;
        let component = format!("{}-unpack", admitted.context.component);
        let mut attempt = LaunchAttempt::new(&component);
        let process = self.state.sandbox.launch(launch).await.map_err(|failure| {
            attempt.under(failure.backend);
            let status = self.refuse(&id, failure);
            attempt.fail(&status);
            status
        })?;
        let contained = process.contained;
        let tree = process.tree.watch();
        let registration = Registration {
            launch_id: &id,
            component: &component,
            admitted,
            contained,
            gateway: None,
            attempt,
        };
        self.state.register(registration, tree, ());
        drop(process.stdin);

        let exit = tree.gone_within(UNPACK_TIMEOUT).await;
        let backend = contained.map(|contained| contained.backend);
        let advice = match exit {
            Some(Exit::Code(0)) => return Ok(()),
            None => {
                "Copilot did not unpack itself in 60 s. Check its `cliPath`, and the disk there."
            }
            Some(_) if backend.is_some_and(|backend| backend.freezes_metadata()) => {
                "As root, Copilot cannot unpack itself under `landlock`. Install bubblewrap for `mxc`, or run the node as an ordinary user."
            }
            Some(_) => "Copilot could not unpack itself. The log there has its last words.",
        };
        let failure = Failure::new(Code::LaunchFailed, advice, format!("{exit:?}"));
        Err(self.refuse(&id, failure.under(backend)))
    }

    /// The launch has decided between the direct entry and the wrapper, and no other is tried.
    /// `held` is kept until the CLI's tree is gone.
    pub(super) async fn start(
        mut self,
        launch: Launch,
        egress: Arc<Egress>,
        guard: impl Send + 'static,
    ) -> Result<StartedCopilot, Status> {
        let Self { state, admitted, setup, .. } = self;
        let launch_id = &setup.launch_id;
        let staged =
            state.sandbox.stage(launch).await.map_err(|failure| self.refuse(launch_id, failure))?;
        let Entry { program, args, env } = staged.entry();
        let mut opening = pin!(Copilot::start(setup.clone(), CliCommand { program, args, env }));
        let mut arriving = pin!(staged.wait_started());
        let (started, opened) = tokio::select! {
            biased;
            started = &mut arriving => (started.map_err(|failure| self.refuse(launch_id, failure))?, None),
            opened = &mut opening => match opened {
                Ok(_) => (arriving.await.map_err(|failure| self.refuse(launch_id, failure))?, Some(opened)),
                Err(error) => match tokio::time::timeout(LATE_START_GRACE, arriving).await {
                    Ok(Ok(started)) => (started, Some(Err(error))),
                    Ok(Err(failure)) => return Err(self.refuse(launch_id, failure)),
                    Err(_) => return Err(self.give_up(error)),
                },
            },
        };
        let StartedProgram { contained, gateway, tree, .. } = started;
        let gateway = gateway.map(Arc::new);
        let component = &admitted.context.component;
        let registration = Registration {
            launch_id,
            component,
            admitted,
            contained,
            gateway: gateway.as_ref(),
            attempt: self.attempt,
        };
        state.register(registration, tree.watch(), guard);
        // The CLI asks GitHub about its token before it has a session, so it needs its proxy now.
        let mut proxy = Box::pin(egress.serve(gateway));
        let copilot = match opened {
            Some(opened) => opened,
            None => tokio::select! {
                opened = opening => opened,
                never = &mut proxy => match never {},
            },
        }?;
        Ok(StartedCopilot { copilot, contained, tree, proxy })
    }

    fn give_up(&mut self, error: Error) -> Status {
        let status = error.into();
        self.attempt.fail(&status);
        status
    }
}
