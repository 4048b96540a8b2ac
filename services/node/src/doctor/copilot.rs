//! Whether the Copilot CLI is there, and starts.

use std::time::Duration;

use outrigger_sandbox::{Executable, Exit, Launch, Process, Sandbox};
use tokio::io::AsyncReadExt;

use super::check::{Check, Status};

const COMMAND: &str = "copilot";
const INSTALL: &str = "npm install -g @github/copilot";
/// The timeout is long because the CLI unpacks itself before it answers.
const TIMEOUT: Duration = Duration::from_secs(60);
const OUTPUT_BYTES: u64 = 4096;
const OFFLINE: [(&str, &str); 2] = [("COPILOT_OFFLINE", "true"), ("COPILOT_AUTO_UPDATE", "false")];

/// The status is never `failed`, since only one provider needs the CLI.
pub(super) async fn check(sandbox: &Sandbox) -> Check {
    let Ok(found) = sandbox.host().find(COMMAND, "/".as_ref()) else {
        return Status::Note
            .of(COMMAND, "It is not on PATH. Only the `github-copilot` provider needs it.")
            .remedy(format!("Install it with `{INSTALL}`."));
    };
    let path = found.display();
    let untried = |why| Status::Note.of(COMMAND, format!("{path} was not tried, since {why}."));
    let id = uuid::Uuid::new_v4().to_string();
    match sandbox.working().first() {
        None => untried("no sandbox works"),
        Some(backend) if backend.freezes_metadata() => {
            untried("it cannot unpack itself under `landlock` as root")
        }
        Some(_) => match version(sandbox, path.to_string(), &id).await {
            Ok(version) => Status::Ok.of(COMMAND, format!("{path} is {version}.")),
            Err(cause) => Status::Warning
                .of(COMMAND, format!("{path} gave no version in a sandbox: {cause}."))
                .remedy(format!(
                    "`outrigger logs {id:.8}` has its output. `{INSTALL}` installs it again."
                )),
        },
    }
}

/// Runs the CLI with no network, no grant, and a home that is thrown away.
async fn version(sandbox: &Sandbox, program: String, id: &str) -> Result<String, String> {
    let launch = Launch {
        env: OFFLINE.map(|(name, value)| (name.into(), value.into())).into(),
        ..Launch::version_probe(id.into(), Executable::Command(program), sandbox.host())
    };
    let Process { stdin, stdout, tree, .. } =
        sandbox.launch(launch).await.map_err(|failure| failure.cause)?;
    drop(stdin);
    let answer = async {
        let mut output = String::new();
        let read = stdout.take(OUTPUT_BYTES).read_to_string(&mut output).await;
        read.map_err(|error| error.to_string())?;
        match (tree.watch().gone().await, output.lines().next()) {
            (Exit::Code(0), Some(line)) => Ok(line.trim_end_matches('.').into()),
            (Exit::Code(code), _) => Err(format!("it exited with {code}")),
            (Exit::Signal(_) | Exit::Unknown, _) => Err("it was killed".into()),
        }
    };
    let answer = tokio::time::timeout(TIMEOUT, answer).await;
    tree.watch().end().await;
    answer.unwrap_or_else(|_| Err("it did not end in time".into()))
}
