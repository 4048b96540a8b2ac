//! The `shell` tool.

mod job;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use outrigger_wire::sandbox::OUTPUT;
use parking_lot::Mutex;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;

use self::job::{End, Job, JobProgress};
use crate::hints::SandboxHints;

const MAX_SECONDS: u64 = 3600;
const MAX_JOBS: usize = 16;
/// How long the start of a background job is awaited, which shows most mistakes in a command.
const START_SECONDS: u64 = 1;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Shell {
    sandbox: SandboxHints,
    background: Arc<Mutex<Background>>,
}

#[derive(Default)]
struct Background {
    /// A job stays until its end has been reported.
    jobs: BTreeMap<u32, Arc<Job>>,
    last_number: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Run {
    command: String,
    /// The default is the working directory.
    cwd: Option<String>,
    /// The default is 120, and the most is 3,600.
    timeout_seconds: Option<u64>,
    /// Leave it running with no time limit, as for a server or a long build, and follow it with `shell_job`.
    #[serde(default)]
    background: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Follow {
    job: u32,
    /// How long to wait for its end. The default is 0.
    wait_seconds: Option<u64>,
    /// Kill it.
    #[serde(default)]
    kill: bool,
}

#[tool_router(server_handler)]
impl Shell {
    #[tool(
        description = "Runs a command in a new shell, with no input. Gives the start and the end of its output, and its exit status if that is not 0."
    )]
    async fn shell(
        &self,
        Parameters(run): Parameters<Run>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        if run.background && self.background.lock().jobs.len() >= MAX_JOBS {
            return Err("There are 16 background jobs. Read or kill one with `shell_job`.".into());
        }
        let job = Job::start(&run.command, run.cwd.as_deref().unwrap_or(".").as_ref())
            .map_err(|error| format!("Cannot run the command: {error}"))?;
        let seconds = run.timeout_seconds.unwrap_or(120).min(MAX_SECONDS);
        follow(&job, if run.background { START_SECONDS } else { seconds }, &context).await?;
        if !run.background {
            job.kill().await;
        }
        if let Some(end) = job.end() {
            return self.outcome(&job, end, &format!("It was killed after {seconds} s."));
        }
        let mut background = self.background.lock();
        background.last_number += 1;
        let number = background.last_number;
        let text = format!("{}\n[It runs in the background, as job {number}.]", job.take_output());
        background.jobs.insert(number, job.into());
        Ok(text)
    }

    #[tool(
        description = "Gives what a background job has printed since it was last read, and whether it has ended. It can wait for the job, or kill it."
    )]
    async fn shell_job(
        &self,
        Parameters(Follow { job: number, wait_seconds, kill }): Parameters<Follow>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        let job = {
            let jobs = &self.background.lock().jobs;
            let known = Vec::from_iter(jobs.keys());
            let missing = format!("There is no job {number}. Those of this run are {known:?}.");
            jobs.get(&number).cloned().ok_or(missing)?
        };
        follow(&job, wait_seconds.unwrap_or(0).min(MAX_SECONDS), &context).await?;
        if kill {
            job.kill().await;
        }
        let Some(end) = job.end() else {
            return Ok(format!("{}\n[It is still running.]", job.take_output()));
        };
        self.background.lock().jobs.remove(&number);
        match end {
            End::Killed => Ok(format!("{}\n[It was killed.]", job.take_output())),
            end => self.outcome(&job, end, "").map(|text| text + "\n[It has ended.]"),
        }
    }
}

impl Shell {
    pub(crate) fn new(sandbox: SandboxHints) -> Self {
        Self { sandbox, background: Arc::default() }
    }

    fn outcome(&self, job: &Job, end: End, if_killed: &str) -> Result<String, String> {
        let text = job.take_output();
        let failure = match end {
            End::Exited(status) if status.success() => None,
            End::Exited(status) => Some(status.to_string()),
            End::Killed => Some(if_killed.into()),
            End::Failed(error) => Some(format!("Cannot follow the command: {error}")),
        };
        let hints = self.sandbox.explain_output(&text, failure.is_some());
        match failure {
            None => Ok(text + &hints),
            Some(failure) => Err(format!("{text}\n[{failure}]{hints}")),
        }
    }
}

/// Waits at most so long for a job's end, and meanwhile reports its output as progress. That of a
/// command which ends at once is only in its result.
async fn follow(job: &Job, seconds: u64, call: &RequestContext<RoleServer>) -> Result<(), String> {
    let mut wait = std::pin::pin!(tokio::time::timeout(Duration::from_secs(seconds), job.wait()));
    let mut shown = None;
    loop {
        let is_over = tokio::select! {
            biased;
            () = call.ct.cancelled() => return Err("The command was cancelled.".into()),
            _ = &mut wait => true,
            () = tokio::time::sleep(PROGRESS_INTERVAL) => false,
        };
        let JobProgress { last_lines, output } = job.take_progress();
        let is_new = !output.is_empty() || last_lines != shown.as_deref().unwrap_or_default();
        let is_wanted = is_new && (shown.is_some() || !is_over);
        if let Some(token) = call.meta.get_progress_token().filter(|_| is_wanted) {
            let mut progress = ProgressNotificationParam::new(token, 0.0);
            progress.message = Some(last_lines.clone());
            progress.meta.get_or_insert_default().insert(OUTPUT.into(), output.into());
            // A caller that has gone cancels the call.
            drop(call.peer.notify_progress(progress).await);
            shown = Some(last_lines);
        }
        if is_over {
            return Ok(());
        }
    }
}
