//! `demo`: two throw-away nodes and one session. A step is printed only after it has been checked.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use outrigger_client::{Attachment, Client};
use outrigger_sandbox::{Confinement, Executable, Host, Launch, Process, Sandbox};
use outrigger_wire::Code;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::{
    AttachIntent, ComponentState, CreateSessionRequest, InviteRequest, MachineRole,
    TerminateSession, ToolOutcome, ToolResult, TurnOutcome, command, frame,
};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::mesh::request_invitation;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::{self, Home};
use crate::output::Output;

const MANIFEST: &str = "
name: demo
template:
  kind: prompt
  name: demo
  model: {id: echo, provider: echo}
resources:
  - {kind: executor, id: user-computer-profile-entity, name: far, options: {entity-id: worker}}
  - {kind: tool, id: fixed, name: filesystem, executor: far, trust-profile: read-only}
";
const NOTE: &str = "High tide is at 14:05.";
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

struct Demo<'a> {
    root: &'a Path,
    launcher: &'a Sandbox,
    output: Output,
    steps: usize,
}

pub(super) async fn run(output: Output) -> Outcome {
    let fault = || failure::internal("The demo's temporary folder cannot be used.");
    let root = tempfile::TempDir::with_prefix("outrigger-demo-").map_err(fault())?;
    let host = Host {
        node_home: root.path().into(),
        user_home: None,
        search_path: String::new(),
        variable: |_| None,
    };
    let launcher = Sandbox::open(host, &[]).await.map_err(fault())?;
    let mut demo = Demo { root: root.path(), launcher: &launcher, output, steps: 0 };
    let outcome = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(Failure::Interrupted),
        () = tokio::time::sleep(TIMEOUT) => Err(refuse(Code::Unavailable, "The demo's next step took too long.")),
        outcome = demo.play() => outcome,
    };
    launcher.close().await;
    outcome.and(root.close().map_err(fault()))
}

impl Demo<'_> {
    fn step(&mut self, has_passed: bool, claim: &str) -> Outcome {
        self.steps += 1;
        if !has_passed {
            return Err(refuse(
                Code::InternalError,
                format!("Step {} failed its check: {claim}", self.steps),
            ));
        }
        self.output.result(
            &json!({"step": self.steps, "text": claim}),
            &format!("{}. {claim}", self.steps),
        )
    }

    async fn play(&mut self) -> Outcome {
        let fault = || failure::internal("The demo's files cannot be written.");
        let (laptop, _laptop) = self.node("laptop").await?;
        let network = laptop.network()?;
        self.step(
            network.is_reachable(&network.me().machine_id).await,
            "`laptop` made a mesh with its own CA, and serves it over mutual TLS.",
        )?;

        let request = InviteRequest {
            name: "worker".into(),
            role: MachineRole::Worker.into(),
            ..Default::default()
        };
        let token = request_invitation(&network, request).await?.token;
        let home = Home(self.root.join("worker")).create()?;
        outrigger_mesh::enrol(&home.0, &token, "", None).await?.install()?;
        let (_, _worker) = self.node("worker").await?;
        let worker = network.machine("worker").await?.id;
        self.step(
            network.is_reachable(&worker).await,
            "`worker`, a second node process, joined with a one-use invitation.",
        )?;

        let project = self.root.join("project");
        fs::create_dir(&project)
            .and_then(|()| fs::write(project.join("note.txt"), NOTE))
            .map_err(fault())?;
        let client = Client::in_mesh(&network, &network.machine("laptop").await?);
        let request = CreateSessionRequest {
            source: Some(Source::Manifest(MANIFEST.into())),
            working_directory: project.to_string_lossy().into(),
            ..Default::default()
        };
        let id = client.create_session(request).await?.session.unwrap_or_default().session_id;
        let mut session = client.attach(&id, AttachIntent::Start).await?;
        while session.state().tools.iter().any(|tool| tool.state() == ComponentState::Starting) {
            next(&mut session).await?;
        }
        let tool = session.state().tools.first().cloned().unwrap_or_default();
        if let Some(error) = tool.error {
            return Err(Failure::Local(error.into()));
        }
        let backend = tool.containment.map(|how| how.backend).unwrap_or_default();
        let claim = format!(
            "A session on `laptop` started its file tool on `worker`, which compiled the `read-only` profile into a sandbox ({backend})."
        );
        let is_on_worker = tool.placement.is_some_and(|place| place.machine_id == worker);
        self.step(is_on_worker && !backend.is_empty(), &claim)?;

        let (read, machine_id) = call(&mut session, r#"read_file {"path": "note.txt"}"#).await?;
        self.step(
            read.text() == NOTE && machine_id == worker,
            &format!("The model read note.txt there: \"{}\"", read.text()),
        )?;

        let (write, _) =
            call(&mut session, r#"write_file {"path": "note.txt", "content": "gone"}"#).await?;
        // Landlock refuses with EACCES, and a read-only mount with EROFS.
        let is_from_kernel =
            ["os error 13", "os error 30"].iter().any(|errno| write.text().contains(errno));
        let is_refused = write.outcome() == ToolOutcome::Failed && is_from_kernel;
        let is_unchanged =
            fs::read_to_string(project.join("note.txt")).is_ok_and(|text| text == NOTE);
        self.step(
            is_refused && is_unchanged,
            &format!(
                "It tried to overwrite the file, and the kernel refused: \"{}\"",
                write.text().lines().next().unwrap_or_default()
            ),
        )?;

        self.reconnect(&client, &mut session).await?;

        session.command(command::Kind::TerminateSession(TerminateSession {})).await?;
        let is_cleared = fs::read_dir(self.root.join("worker/launches"))
            .is_ok_and(|mut left| left.next().is_none());
        let is_kept =
            client.history(&id, 0..u64::MAX).await?.iter().any(|item| item.text() == NOTE);
        self.step(
            is_cleared && is_kept,
            "The session stopped. Its sandbox on `worker` is gone, and `laptop` has its history.",
        )
    }

    async fn reconnect(&mut self, client: &Client, session: &mut Attachment) -> Outcome {
        const TEXT: &str = "every word of this arrives once and in order";
        session.disconnect();
        session.enqueue(TEXT).await?;
        while client.status(session.session_id()).await?.busy {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        let before = session.cursor().sequence;
        let mut streamed = String::new();
        loop {
            match next(session).await? {
                frame::Kind::StreamingUpdated(updated) => {
                    if let Some(outrigger_wire::v1::streaming_updated::Kind::Text(text)) =
                        updated.kind
                    {
                        streamed += &text;
                    }
                }
                frame::Kind::TurnCompleted(_) | frame::Kind::Snapshot(_) => break,
                _ => {}
            }
        }
        let missed = session.cursor().sequence - before;
        self.step(streamed == TEXT, &format!("The viewer dropped off for a whole turn, came back, and got the {missed} frames that it had missed."))
    }

    /// Starts a node, and waits until it is up.
    async fn node(&self, name: &str) -> Outcome<(Home, Process)> {
        let home = Home(self.root.join(name));
        let launch = Launch {
            args: ["up", "--json", "--name", name].map(Into::into).into(),
            env: BTreeMap::from([(home::VARIABLE.into(), home.0.to_string_lossy().into())]),
            ..Launch::new(name.into(), Executable::Own, self.root.into(), Confinement::NotRequired)
        };
        let failed = |cause: &str| {
            refuse(Code::LaunchFailed, format!("The node `{name}` did not start: {cause}."))
        };
        let mut process =
            self.launcher.launch(launch).await.map_err(|failure| failed(&failure.cause))?;
        match BufReader::new(&mut process.stdout).lines().next_line().await {
            Ok(Some(_)) => Ok((home, process)),
            _ => Err(failed("`outrigger up` may say why")),
        }
    }
}

async fn next(session: &mut Attachment) -> Outcome<frame::Kind> {
    let kind = session.next().await?.and_then(|frame| frame.kind);
    kind.ok_or_else(|| refuse(Code::InternalError, "The demo's session stopped too early."))
}

/// Makes the `echo` model call a tool. Returns the result, and the id of the machine that ran it.
async fn call(session: &mut Attachment, call: &str) -> Outcome<(ToolResult, String)> {
    session.enqueue(&format!("/tool {call}")).await?;
    let mut result = None;
    loop {
        match next(session).await? {
            frame::Kind::HistoryAppended(item) => {
                result = item
                    .tool_results()
                    .next()
                    .map(|got| (got.clone(), item.machine_id.clone()))
                    .or(result);
            }
            frame::Kind::TurnCompleted(turn) => {
                let result = result.filter(|_| turn.outcome() == TurnOutcome::Completed);
                return result.ok_or_else(|| {
                    refuse(Code::InternalError, "The demo's tool call had no result.")
                });
            }
            _ => {}
        }
    }
}
