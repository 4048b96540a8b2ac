//! From asking for a contained `echo` to its first line.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use outrigger_catalog::Catalog;
use outrigger_manifest::ProfileRef;
use outrigger_transport::{Channel, Network, Service, requests};
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::launch_response::Kind;
use outrigger_wire::v1::{
    CommandLine, LaunchContext, LaunchRequest, LaunchStart, Program, TrustReference,
    launch_request, program,
};
use tempfile::TempDir;

use crate::in_tests;
use crate::mesh::Mesh;
use crate::process::{Process, command};
use crate::report::Target::AtMost;
use crate::report::{Samples, compare};

const LAUNCHES: usize = 101;

/// A worker with one back end, as its laptop calls it.
struct Executor {
    backend: &'static str,
    client: ExecutorServiceClient<Channel>,
    context: LaunchContext,
    samples: Samples,
    _mesh: Mesh,
}

impl Executor {
    async fn start(backend: &'static str, name: &str) -> Result<Self> {
        let mesh = Mesh::start(&format!("sandbox.backends = ['{backend}']")).await?;
        let home = mesh.laptop.home();
        let profile = Catalog::in_home(&home, "laptop").profile(&ProfileRef::Named(name.into()));
        let (name, revision) = (name.into(), profile?.revision);
        let context = LaunchContext {
            session_id: uuid::Uuid::new_v4().to_string(),
            component: "echo".into(),
            trust: vec![TrustReference { name, revision, ..Default::default() }],
            ..Default::default()
        };
        let channel = Network::open(&home)?.channel(&mesh.worker_id, Service::Executor);
        let (client, samples) = (ExecutorServiceClient::new(channel), Samples::default());
        Ok(Self { backend, client, context, samples, _mesh: mesh })
    }

    async fn launch(&mut self, word: &str) -> Result<()> {
        let line = CommandLine {
            command: "/bin/echo".into(),
            args: vec![word.into()],
            ..Default::default()
        };
        let launch = LaunchStart {
            context: Some(self.context.clone()),
            program: Some(Program { kind: Some(program::Kind::CommandLine(line)) }),
            ..Default::default()
        };
        let (_input, stream) =
            requests(LaunchRequest { kind: Some(launch_request::Kind::Start(launch)) });
        let start = Instant::now();
        let mut said = self.client.launch(stream).await?.into_inner().map_ok(|it| it.kind);
        let (launched, first) = (said.try_next().await?, said.try_next().await?);
        self.samples.add_milliseconds_since(start);

        let Some(Kind::Launched(launched)) = launched.flatten() else { anyhow::bail!("no launch") };
        ensure!(launched.containment.is_some_and(|it| it.backend == self.backend), "not contained");
        ensure!(first.flatten() == Some(Kind::Stdout(format!("{word}\n").into())), "a wrong line");
        said.count().await;
        Ok(())
    }
}

pub(crate) async fn run() -> Result<()> {
    let home = TempDir::new()?;
    let launcher = in_tests("benchmark/peers/launcher.mjs")?;
    let mut peer = Process::start(command("node", home.path())?.arg(launcher))?;
    let mut executors = [
        Executor::start("landlock", "read-only").await?,
        Executor::start("mxc", "workspace").await?,
    ];
    let mut theirs = Samples::default();
    for word in (0..LAUNCHES).map(|serial| serial.to_string()) {
        for executor in &mut executors {
            executor.launch(&word).await?;
        }
        peer.send(&word.as_str().into()).await?;
        let said = peer.receive().await?;
        ensure!(said["line"] == format!("{word}\n"), "sandbox-runtime gave {said}");
        theirs.0.push(said["milliseconds"].as_f64().context("no time")?);
    }
    for (executor, target) in executors.iter().zip([0.15, 0.3]) {
        compare(
            &format!("Launch to first line under `{}`, ms", executor.backend),
            AtMost(target),
            [("outrigger", executor.samples.median()), ("sandbox-runtime", theirs.median())],
        );
    }
    Ok(())
}
