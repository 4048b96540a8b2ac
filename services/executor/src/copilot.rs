//! Hosting Copilot: one CLI for the life of one conversation, which its subagents' conversations join.

mod plan;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outrigger_access::Admitted;
use outrigger_copilot::{Copilot, Seat, Setup, Starter, Subagents};
use outrigger_sandbox::{Arrived, Entry, Exit, Failure, Launch};
use outrigger_transport::Peer;
use outrigger_wire::v1::Containment;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::{Code, Error, Operation};
use tonic::Status;

use self::plan::Plan;
use crate::Executor;
use crate::model::{Stream, Wanted, out_of_order};
use crate::start::{Enlisted, containment, count_refusal};

/// The running CLIs, by launch id.
#[derive(Default)]
pub(crate) struct Copilots(Mutex<HashMap<String, Hosted>>);

struct Hosted {
    caller: Peer,
    containment: Containment,
    subagents: Subagents,
}

/// Keeps a CLI among the [`Copilots`].
struct Listing<'a>(&'a Copilots, &'a str);

impl Copilots {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Hosted>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn list<'a>(&'a self, launch_id: &'a str, hosted: Hosted) -> Listing<'a> {
        self.all().insert(launch_id.into(), hosted);
        Listing(self, launch_id)
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.0.all().remove(self.1);
    }
}

impl Executor {
    /// Returns once the CLI's tree is gone. `held` is kept until then.
    pub(crate) async fn host_copilot(
        &self,
        wanted: Wanted,
        held: impl Send + 'static,
        mut stream: Stream,
    ) -> Result<(), Status> {
        let planned = self.blocking(|parts| parts.plan_copilot(wanted)).await;
        let Plan { admitted, setup, unpacking, launch, egress } =
            planned.inspect_err(count_refusal)?;
        let started = async {
            self.unpack(unpacking).await.map_err(|it| self.refusal(&admitted, &setup, it))?;
            Ok(self.start_copilot(&admitted, &setup, launch).await?)
        };
        let (mut copilot, Arrived { contained, gateway, tree }) =
            started.await.inspect_err(count_refusal)?;
        let (launch_id, containment) = (&setup.launch_id, containment(contained));
        let enlisted = Enlisted { launch_id, admitted: &admitted, contained };
        self.0.enlist(enlisted, tree.watch(), held);

        let (caller, subagents) = (admitted.caller.clone(), copilot.subagents());
        let listing = self
            .0
            .copilots
            .list(launch_id, Hosted { caller, containment: containment.clone(), subagents });
        let seat = copilot.seat();
        stream.start(containment, copilot.tools.clone()).await?;
        let outcome = tokio::select! {
            carried = carry(&seat, &mut stream) => carried,
            error = copilot.run() => Err(error.into()),
            exit = tree.watch().gone() => Err(setup.ended().noting(format!("{exit:?}")).into()),
            never = egress.serve(gateway) => match never {},
        };
        drop((listing, seat, copilot));
        tree.watch().end().await;
        outcome
    }

    pub(crate) async fn join_subagent(
        &self,
        caller: &Peer,
        subagent_id: &str,
        mut stream: Stream,
    ) -> Result<(), Status> {
        let join = |hosted: &Hosted| {
            Some((hosted.subagents.join(subagent_id)?, hosted.containment.clone()))
        };
        let joined =
            self.0.copilots.all().values().filter(|it| it.caller == *caller).find_map(join);
        let message = "That subagent has ended with the Copilot that ran it.";
        let (seat, containment) =
            joined.ok_or_else(|| Operation::Model.error(Code::NotFound, message))?;
        stream.start(containment, Vec::new()).await?;
        carry(&seat, &mut stream).await
    }

    fn refusal(&self, admitted: &Admitted, setup: &Setup, failure: Failure) -> Error {
        self.0.resolving(admitted).refusal(failure).under(&setup.launch_id)
    }

    async fn unpack(&self, unpacking: Option<Launch>) -> Result<(), Failure> {
        let Some(launch) = unpacking else { return Ok(()) };
        let process = self.0.sandbox.launch(launch).await?;
        drop(process.stdin);
        match process.tree.watch().gone().await {
            Exit::Code(0) => Ok(()),
            other => {
                let advice = match process.contained {
                    Some(contained) if contained.backend.freezes_metadata() => {
                        "As root, Copilot cannot unpack itself under `landlock`. Install bubblewrap for `mxc`, or run the node as an ordinary user."
                    }
                    _ => "Copilot could not unpack itself. The log there has its last words.",
                };
                Err(Failure::new(Code::LaunchFailed, advice, format!("{other:?}")))
            }
        }
    }

    /// The launch has decided between the direct entry and the wrapper, and no other is tried.
    async fn start_copilot(
        &self,
        admitted: &Admitted,
        setup: &Arc<Setup>,
        launch: Launch,
    ) -> Result<(Copilot, Arrived), Error> {
        let refusal = |failure| self.refusal(admitted, setup, failure);
        let staged = self.0.sandbox.stage(launch).await.map_err(refusal)?;
        let Entry { program, args, env } = staged.entry();
        let copilot = Copilot::start(setup.clone(), Starter { program, args, env });
        let (arrived, copilot) =
            tokio::try_join!(biased; async { staged.arrive().await.map_err(refusal) }, copilot)?;
        Ok((copilot, arrived))
    }
}

/// Returns when the caller has sent all it has, and has got the step that it asked for.
async fn carry(seat: &Seat, stream: &mut Stream) -> Result<(), Status> {
    let (mut running, mut is_last) = (None, false);
    while running.is_some() || !is_last {
        tokio::select! {
            request = stream.requests.message(), if !is_last => {
                let Some(request) = request? else {
                    is_last = true;
                    continue;
                };
                match &request.kind {
                    Some(Asked::Generate(generate)) => running = Some(generate.attempt),
                    Some(Asked::Interrupt(_)) => running = None,
                    _ => {}
                }
                if !request.kind.is_some_and(|asked| seat.ask(asked)) {
                    return Err(out_of_order());
                }
            }
            response = seat.next() => {
                let response = response?;
                if matches!(response.kind, Some(Said::Completed(_) | Said::Failed(_))) {
                    running.take_if(|attempt| *attempt == response.attempt);
                }
                stream.send(response).await?;
            }
        }
    }
    Ok(())
}
