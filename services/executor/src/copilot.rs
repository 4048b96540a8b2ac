//! Hosting Copilot: one CLI for the life of one conversation, which its subagents' conversations join.

mod plan;
mod start;

use std::collections::HashMap;

use outrigger_copilot::{Seat, Setup, Subagents};
use outrigger_sandbox::Watch;
use outrigger_transport::Peer;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::{Containment, ConverseResponse};
use outrigger_wire::{Code, Error, Operation};
use parking_lot::Mutex;
use tonic::Status;

use self::plan::Plan;
use self::start::{Started, Starting};
use crate::Executor;
use crate::attempt::Attempt;
use crate::model::{Speaker, Stream, Subject, Wanted};
use crate::start::containment;

/// The running CLIs, by launch id.
#[derive(Default)]
pub(crate) struct Copilots(Mutex<HashMap<String, Hosted>>);

struct Hosted {
    caller: Peer,
    containment: Containment,
    subject: Subject,
    subagents: Subagents,
}

/// Keeps a CLI among the [`Copilots`].
struct Listing<'a>(&'a Copilots, &'a str);

impl Copilots {
    fn list<'a>(&'a self, launch_id: &'a str, hosted: Hosted) -> Listing<'a> {
        self.0.lock().insert(launch_id.into(), hosted);
        Listing(self, launch_id)
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(self.1);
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
        let (subject, mut attempt) =
            (wanted.subject(), Attempt::new(&wanted.admitted.context.component));
        let planned = self.blocking(|parts| parts.plan_copilot(wanted)).await;
        let Plan { admitted, setup, unpacking, launch, egress, attendance } =
            planned.inspect_err(|status| attempt.fail(status))?;
        let mut starting = Starting { parts: &self.0, admitted: &admitted, setup: &setup, attempt };
        if let Some(unpacking) = unpacking {
            starting.unpack(unpacking).await?;
        }
        let Started { mut copilot, contained, tree, proxy } =
            starting.start(launch, egress, held).await?;

        let containment = containment(contained);
        let hosted = Hosted {
            caller: admitted.caller.clone(),
            containment: containment.clone(),
            subject: subject.clone(),
            subagents: copilot.subagents(),
        };
        let (listing, mut seat) = (self.0.copilots.list(&setup.launch_id, hosted), copilot.seat());
        stream.start(containment, copilot.tools.clone()).await?;
        stream.attendance = attendance;
        let outcome = tokio::select! {
            carried = stream.carry(&mut seat, subject) => carried,
            error = copilot.run() => Err(error.into()),
            exit = tree.watch().gone() => Err(ended(&setup, tree.watch()).noting(format!("{exit:?}")).into()),
            never = proxy => match never {},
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
            Some((
                hosted.subagents.join(subagent_id)?,
                hosted.containment.clone(),
                hosted.subject.clone(),
            ))
        };
        let joined =
            self.0.copilots.0.lock().values().filter(|it| it.caller == *caller).find_map(join);
        let message = "That subagent has ended with the Copilot that ran it.";
        let (mut seat, containment, subject) =
            joined.ok_or_else(|| Operation::Model.error(Code::NotFound, message))?;
        stream.start(containment, Vec::new()).await?;
        stream.carry(&mut seat, subject).await
    }
}

fn ended(setup: &Setup, tree: &Watch) -> Error {
    if !tree.has_run_out_of_memory() {
        return setup.ended();
    }
    let message = format!(
        "Copilot on `{}` was killed because its sandbox ran out of memory. `limits.memory` in its trust profile sets the limit.",
        setup.host.name
    );
    Operation::Model.error(Code::LimitExceeded, message).under(&setup.launch_id)
}

impl Speaker for Seat {
    fn ask(&mut self, asked: Asked) -> bool {
        Seat::ask(self, asked)
    }

    async fn next(&mut self) -> Result<ConverseResponse, Error> {
        Seat::next(self).await
    }
}
