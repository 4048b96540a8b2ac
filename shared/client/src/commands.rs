//! Commands, which are sent until their outcome is known and applied at most once.

use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{Applied, Command, ConflictReason, MutateRequest, SessionStatus, command};
use outrigger_wire::{Code, Error, Operation};

use crate::backoff::Backoff;
use crate::client::Client;
use crate::router::call;

impl Client {
    /// Sends a request once, as it is.
    pub async fn mutate(&self, request: MutateRequest) -> Result<Outcome, Error> {
        call!(self, Mutate, mutate(request)).await?.outcome.ok_or_else(|| {
            Operation::Mutate
                .error(Code::Unsupported, "The owner's answer is newer than this client.")
        })
    }

    /// Applies a new command to the session as `status` shows it. One that has no effect is an
    /// error: an edit of the queues is a `conflict` if they have changed since.
    ///
    /// If the owner cannot be reached it is sent again, unless the owner may have forgotten it.
    pub async fn command(
        &self,
        status: &SessionStatus,
        command: command::Kind,
    ) -> Result<Applied, Error> {
        self.command_with_id(status, command, uuid::Uuid::new_v4().to_string()).await
    }

    /// Like [`Client::command`], under the caller's id, so that it can be repeated after an error.
    pub async fn command_with_id(
        &self,
        status: &SessionStatus,
        command: command::Kind,
        command_id: String,
    ) -> Result<Applied, Error> {
        let mut request = MutateRequest {
            session_id: status.session_id.clone(),
            command_id,
            generation: status.generation,
            epoch: (!command.needs_no_runtime()).then_some(status.epoch),
            expected_queue_revision: command.is_queue_edit().then_some(status.queue_revision),
            turn_approvals: match command {
                command::Kind::EnqueueInput(_) => self.turn_approvals.into(),
                _ => Default::default(),
            },
            command: Some(Command { kind: Some(command) }),
            first_sent_after: None,
        };
        let mut backoff = Backoff::default();
        loop {
            match self.mutate(request.clone()).await {
                Ok(outcome) => return applied(outcome),
                Err(error) => {
                    tokio::time::sleep_until(backoff.next_try(error, self.patience)?).await;
                    self.router.find_new_owner(&request.session_id).await;
                }
            }
            request.first_sent_after = Some(status.command_count);
        }
    }
}

fn applied(outcome: Outcome) -> Result<Applied, Error> {
    let (code, message) = match outcome {
        Outcome::Applied(applied) | Outcome::Duplicate(applied) => return Ok(applied),
        Outcome::Rejected(rejected) => (Code::InvalidRequest, rejected.message),
        Outcome::Conflict(conflict) if conflict.reason() == ConflictReason::Forgotten => (
            Code::Conflict,
            "The command may or may not have been applied. Look at the session.".into(),
        ),
        Outcome::Conflict(_) => {
            (Code::Conflict, "The queues have changed. Look at them again.".into())
        }
    };
    Err(Operation::Mutate.error(code, message))
}
