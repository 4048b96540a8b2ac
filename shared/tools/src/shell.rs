//! The `shell` tool.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::Duration;

use outrigger_sandbox::group::ProcessGroup;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::hints::SandboxHints;

const HEAD_BYTES: usize = 16 << 10;
const TAIL_BYTES: usize = 48 << 10;
const MAX_SECONDS: u64 = 3600;
/// How long to wait for the last output, if a background process keeps the pipe open.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Shell(pub(crate) SandboxHints);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Run {
    command: String,
    /// The default is the working directory.
    cwd: Option<String>,
    /// The default is 120, and the most is 3,600.
    timeout_seconds: Option<u64>,
}

/// The start and the end of an output of any length.
#[derive(Default)]
struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl Excerpt {
    /// Safe to cancel.
    async fn read(&mut self, output: &mut pipe::Receiver) -> io::Result<()> {
        let mut buffer = vec![0; TAIL_BYTES];
        while let length @ 1.. = output.read(&mut buffer).await? {
            let (first, rest) = buffer[..length].split_at(length.min(HEAD_BYTES - self.head.len()));
            self.head.extend(first);
            self.tail.extend(rest);
            self.left_out += self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES)).len();
        }
        Ok(())
    }

    fn text(mut self) -> String {
        if self.left_out > 0 {
            self.head.extend(format!("\n[{} bytes are left out.]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into()
    }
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
        let ran = context
            .ct
            .run_until_cancelled(execute(run, self.0))
            .await
            .ok_or("The command was cancelled.")?;
        ran.unwrap_or_else(|error| Err(format!("Cannot run the command: {error}")))
    }
}

/// Dropping the future kills the command.
async fn execute(run: Run, sandbox: SandboxHints) -> io::Result<Result<String, String>> {
    let seconds = run.timeout_seconds.unwrap_or(120).min(MAX_SECONDS);
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let (mut group, mut output) = ProcessGroup::spawn(
        &[shell, "-c", &run.command],
        run.cwd.as_deref().unwrap_or(".").as_ref(),
    )?;
    let mut excerpt = Excerpt::default();
    let ended = async {
        tokio::select! {
            read = excerpt.read(&mut output) => read?,
            status = group.wait() => drop(status?),
        }
        group.wait().await
    };
    let status = tokio::time::timeout(Duration::from_secs(seconds), ended).await;
    drop(group);
    if tokio::time::timeout(LINGER, excerpt.read(&mut output)).await.is_err() {
        // What was started in the background goes on, and must not block on its output.
        tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
    }
    let text = excerpt.text();
    let has_failed = !matches!(status, Ok(Ok(status)) if status.success());
    let hints = sandbox.explain_output(&text, has_failed);
    Ok(match status {
        _ if !has_failed => Ok(text + &hints),
        Ok(status) => Err(format!("{text}\n[{}]{hints}", status?)),
        Err(_) => Err(format!("{text}\n[It was killed after {seconds} s.]{hints}")),
    })
}
