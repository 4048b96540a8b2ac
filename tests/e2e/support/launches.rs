//! The executor and the relay through their own APIs.

use outrigger_catalog::Catalog;
use outrigger_manifest::ProfileRef;
use outrigger_transport::{Hosted, Network, Service, requests};
use outrigger_wire::Error;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::*;
use tokio::sync::mpsc::Sender;
use tonic::Streaming;

use super::Machine;

pub(crate) fn program(argv: &[&str]) -> Program {
    let args = argv[1..].iter().map(ToString::to_string).collect();
    let line = CommandLine { command: argv[0].into(), args, ..Default::default() };
    Program { kind: Some(program::Kind::CommandLine(line)) }
}

/// A process, whose stream this holds open.
pub(crate) struct Launch {
    pub(crate) launched: Launched,
    pub(crate) input: Option<Sender<LaunchRequest>>,
    responses: Streaming<LaunchResponse>,
}

impl Launch {
    pub(crate) async fn start(
        network: &Network,
        context: &LaunchContext,
        argv: &[&str],
    ) -> Result<Self, Error> {
        let start = LaunchStart {
            context: Some(context.clone()),
            program: Some(program(argv)),
            ..Default::default()
        };
        let (input, stream) =
            requests(LaunchRequest { kind: Some(launch_request::Kind::Start(start)) });
        let mut executor = ExecutorServiceClient::new(network.own(Service::Executor));
        let mut responses = executor.launch(stream).await.unwrap().into_inner();
        let first =
            responses.message().await.map_err(|status| Error::in_status(&status).unwrap())?;
        let Some(launch_response::Kind::Launched(launched)) = first.unwrap().kind else { panic!() };
        Ok(Self { launched, input: Some(input), responses })
    }

    pub(crate) fn backend(&self) -> &str {
        &self.launched.containment.as_ref().unwrap().backend
    }

    /// What it writes next.
    pub(crate) async fn output(&mut self) -> String {
        match self.responses.message().await.unwrap().unwrap().kind.unwrap() {
            launch_response::Kind::Stdout(bytes) => String::from_utf8(bytes.into()).unwrap(),
            other => panic!("{other:?}"),
        }
    }

    /// The rest of its output, and how it ended.
    pub(crate) async fn finish(mut self) -> (String, Option<process_exit::Status>) {
        let mut output = Vec::new();
        loop {
            match self.responses.message().await.unwrap().unwrap().kind.unwrap() {
                launch_response::Kind::Stdout(bytes) => output.extend(bytes),
                launch_response::Kind::Exit(exit) => {
                    return (String::from_utf8(output).unwrap(), exit.status);
                }
                _ => {}
            }
        }
    }
}

impl Machine {
    /// For a new session in `work`, under this machine's revision of a profile.
    pub(crate) fn context(&self, profile: &str) -> LaunchContext {
        let catalog = Catalog::in_home(&self.path("home"), "m");
        let revision = catalog.profile(&ProfileRef::Named(profile.into())).unwrap().revision;
        LaunchContext {
            session_id: uuid::Uuid::new_v4().to_string(),
            component: "script".into(),
            trust: vec![TrustReference { name: profile.into(), revision, ..Default::default() }],
            working_directory: self.text_path("work"),
            ..Default::default()
        }
    }

    pub(crate) async fn launch(&self, profile: &str, argv: &[&str]) -> Launch {
        let started = Launch::start(&self.network(), &self.context(profile), argv).await;
        started.unwrap_or_else(|error| panic!("{error}\n{}", self.run(&["logs"]).stdout))
    }

    /// The output of a program that must succeed.
    pub(crate) async fn output_of(&self, profile: &str, argv: &[&str]) -> String {
        let (output, status) = self.launch(profile, argv).await.finish().await;
        assert_eq!(status, Some(process_exit::Status::Code(0)), "{}", self.run(&["logs"]).stdout);
        output
    }

    /// A shell script as an MCP server of this machine's relay.
    pub(crate) async fn host(&self, profile: &str, script: &str) -> Hosted {
        let server = Some(open_start::Server::Program(program(&["sh", "-c", script])));
        let start =
            OpenStart { context: Some(self.context(profile)), server, ..Default::default() };
        Hosted::open(self.network().own(Service::Relay), start, "laptop").await.unwrap()
    }
}
