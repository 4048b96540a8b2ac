//! Finding the workers of a pool that can take work.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{DescribeHostRequest, Machine};
use outrigger_wire::{Code, Error, Operation};
use tokio::time::{Instant, timeout_at};

use crate::{Network, Service};

const FIRST_ANSWER: Duration = Duration::from_secs(5);
/// How long the others have once one has answered, so that a dead worker holds nothing up.
const OTHER_ANSWERS: Duration = Duration::from_secs(1);

impl Network {
    /// Returns the workers that answer and are not draining, each with its number of launches. There is
    /// at least one.
    pub async fn pool_workers(&self, pool: &str) -> Result<Vec<(Machine, u32)>, Error> {
        let mut listed = self.machines().await?;
        listed.retain(|machine| {
            !machine.revoked && !pool.is_empty() && machine.pool.eq_ignore_ascii_case(pool)
        });
        if listed.is_empty() {
            let message = format!(
                "The pool `{pool:.63}` has no worker. `outrigger machines` lists the pools."
            );
            return Err(Operation::Mesh.error(Code::NotFound, message));
        }
        let ask = |machine: Machine| async move {
            let mut executor =
                ExecutorServiceClient::new(self.channel(&machine.id, Service::Executor));
            let answer = executor.describe_host(DescribeHostRequest {}).await;
            (machine, answer)
        };
        let mut answers = FuturesUnordered::from_iter(listed.into_iter().map(ask));
        let mut deadline = Instant::now() + FIRST_ANSWER;
        let (mut workers, mut refusal) = (Vec::new(), None);
        while let Ok(Some((machine, answer))) = timeout_at(deadline, answers.next()).await {
            match answer.map(tonic::Response::into_inner) {
                Ok(host) if host.draining => {}
                Ok(host) => {
                    deadline = deadline.min(Instant::now() + OTHER_ANSWERS);
                    workers.push((machine, host.launches));
                }
                Err(status) => {
                    refusal = Error::in_status(&status)
                        .filter(|it| it.code() == Code::Unauthorized)
                        .or(refusal)
                }
            }
        }
        if !workers.is_empty() {
            return Ok(workers);
        }
        let message =
            format!("No worker of the pool `{pool}` answers. `outrigger machines` lists them.");
        Err(refusal.unwrap_or_else(|| Operation::Mesh.error(Code::Unavailable, message)))
    }
}
