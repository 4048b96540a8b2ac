//! `login`: runs an ACP agent's own sign-in on a machine, on this terminal.

use std::io::IsTerminal;

use crossterm::terminal::{disable_raw_mode, enable_raw_mode, size};
use outrigger_catalog::Catalog;
use outrigger_manifest::{Entity, Inputs, Problem, ResolvedManifest};
use outrigger_transport::{Service, requests};
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::sign_in_request::Kind as Request;
use outrigger_wire::v1::sign_in_response::Kind as Response;
use outrigger_wire::v1::{LaunchContext, SignInRequest, SignInStart, TrustReference};
use outrigger_wire::{Code, Error, Operation};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::launch::is_file;
use crate::args::Login;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;
use crate::{background, environment};

/// Every sign-in has this session id, so that a machine keeps one empty folder for them all.
const SESSION_ID: uuid::Uuid = uuid::Uuid::max();
const KEY_BYTES: usize = 4096;

/// Keeps the terminal in raw mode, so that each key reaches the agent.
struct RawMode;

impl Drop for RawMode {
    fn drop(&mut self) {
        // A terminal that has gone needs no mode.
        disable_raw_mode().ok();
    }
}

pub(super) async fn login(Login { agent, on, remove }: Login, output: Output) -> Outcome {
    environment::refresh(output).await?;
    let network = background::connect(output).await?;
    let machine = super::mesh::named_or_own(&network, on.as_deref()).await?;
    let catalog = Catalog::in_home(&Home::locate()?.0, network.name());
    let start =
        SignInStart { forget: remove, ..describe(&catalog, &agent).map_err(Failure::Local)? };
    let failed =
        |status| Failure::from(Error::from_call(&status, Operation::Launch, &machine.name));
    let (keys, stream) = requests(SignInRequest { kind: Some(Request::Start(start)) });
    let mut executor = ExecutorServiceClient::new(network.channel(&machine.id, Service::Executor));
    let mut responses = executor.sign_in(stream).await.map_err(failed)?.into_inner();
    if !remove {
        output.note(&format!(
            "Unlike an API key, this token is held by `{agent}` itself: it, and every command that \
             it runs on `{}`, can read it.",
            machine.name
        ));
    }

    let unusable = || failure::internal("The terminal cannot be used.");
    let is_typed = !remove && std::io::stdin().is_terminal();
    let raw_mode =
        is_typed.then(|| enable_raw_mode().map(|()| RawMode)).transpose().map_err(unusable())?;
    let showing = async {
        let mut screen = tokio::io::stderr();
        loop {
            match responses.message().await.map_err(failed)?.and_then(|response| response.kind) {
                Some(Response::Output(bytes)) => {
                    screen.write_all(&bytes).await.map_err(unusable())?
                }
                last => {
                    screen.flush().await.map_err(unusable())?;
                    return Outcome::Ok(last == Some(Response::SignedIn(true)));
                }
            }
        }
    };
    let is_signed_in = tokio::select! {
        shown = showing => shown?,
        never = forward_keys(&keys), if !remove => match never {},
    };
    drop(raw_mode);
    let text = match (is_signed_in, remove) {
        (true, _) => format!(
            "`{agent}` is signed in on `{0}`. To undo that: outrigger login {agent} --on {0} --remove",
            machine.name
        ),
        (false, true) => format!("`{agent}` has no sign-in on `{}` now.", machine.name),
        (false, false) => {
            return Err(refuse(
                Code::Unauthorized,
                format!("`{agent}` ended without signing in. Nothing is kept."),
            ));
        }
    };
    output
        .result(&json!({"agent": agent, "machine": machine.name, "signedIn": is_signed_in}), &text)
}

/// The sign-in runs under the manifest's own profile.
fn describe(catalog: &Catalog, agent: &str) -> Result<SignInStart, Error> {
    let about = |problem: Problem| problem.about(agent, Operation::Launch);
    let entity = if is_file(agent) {
        outrigger_catalog::read_text(agent.as_ref())
            .and_then(|text| Entity::parse(&text))
            .map_err(about)?
    } else {
        catalog.agent(agent)?
    };
    let resolved = ResolvedManifest::resolve(&entity, Some(&Inputs::default())).map_err(about)?;
    outrigger_manifest::keys::check_none(&resolved.written["model"]).map_err(about)?;
    let mut trust = Vec::new();
    for profile in
        resolved.definition.trust_profile.iter().chain(&resolved.definition.model.tools_profile)
    {
        let revision = catalog.profile(profile)?.revision;
        trust.push(TrustReference {
            name: profile.name(),
            revision,
            inline_json: profile.inline_json(),
        });
    }
    let context = LaunchContext {
        session_id: SESSION_ID.to_string(),
        component: "login".into(),
        // A host keeps what it has compiled for an epoch, and each sign-in must be compiled afresh.
        epoch: uuid::Uuid::new_v4().as_u64_pair().0,
        trust,
        ..Default::default()
    };
    let (columns, rows) = size().ok().filter(|(columns, _)| *columns > 0).unwrap_or((80, 24));
    Ok(SignInStart {
        context: Some(context),
        model_json: resolved.written["model"].to_string(),
        rows: rows.into(),
        columns: columns.into(),
        forget: false,
    })
}

/// The end of the input does not end the sign-in, which may be waiting for a browser.
async fn forward_keys(requests: &mpsc::Sender<SignInRequest>) -> std::convert::Infallible {
    let mut keyboard = tokio::io::stdin();
    let mut keys = vec![0; KEY_BYTES];
    while let Ok(read @ 1..) = keyboard.read(&mut keys).await {
        let kind = Some(Request::Input(keys[..read].to_vec().into()));
        // The responses say so if the stream has broken.
        drop(requests.send(SignInRequest { kind }).await);
    }
    std::future::pending().await
}
