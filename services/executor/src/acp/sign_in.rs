//! `SignIn`: runs an agent's own sign-in on a terminal, in a home that is thrown away.

use std::sync::Arc;

use outrigger_acp::{Access, Home, Service, Setup, SignInStore};
use outrigger_sandbox::{NodeFolder, Process, TerminalRequest};
use outrigger_telemetry::log::AUDIT;
use outrigger_transport::{Peer, Responder};
use outrigger_wire::v1::sign_in_request::Kind as RequestKind;
use outrigger_wire::v1::sign_in_response::Kind as ResponseKind;
use outrigger_wire::v1::{ConverseStart, SignInRequest, SignInResponse, SignInStart};
use outrigger_wire::{Code, Error, Operation};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::{Status, Streaming};

use super::plan::AgentLaunch;
use crate::attempt::LaunchAttempt;
use crate::model::ModelRequest;
use crate::{Executor, ExecutorState};

const READ_BYTES: usize = 16 << 10;

struct SignInPlan {
    launch: AgentLaunch,
    home: NodeFolder,
    store: SignInStore,
}

impl Executor {
    pub(crate) async fn run_sign_in(
        self,
        caller: Peer,
        mut requests: Streaming<SignInRequest>,
        responder: Responder<SignInResponse>,
    ) -> Result<(), Status> {
        let Some(SignInRequest { kind: Some(RequestKind::Start(start)) }) =
            requests.message().await?
        else {
            return Err(Operation::Launch
                .error(Code::InvalidRequest, "Send `start` first.")
                .into());
        };
        let send = |kind| responder.send(SignInResponse { kind: Some(kind) });
        let counted = self.0.gate.count(&caller)?;
        let user = caller.user.clone();
        let Some(SignInPlan { launch, home, store }) =
            self.blocking(|state| state.plan_sign_in(caller, start)).await?
        else {
            tracing::info!(target: AUDIT, user, "signed-out");
            return send(ResponseKind::SignedIn(false)).await;
        };
        let failed = launch.setup_failure();
        let attempt = LaunchAttempt::new(&launch.admitted.context.component);
        let running = self.0.launch_agent(launch, attempt, counted).await?;
        let Process { mut stdin, mut stdout, tree, terminal: _terminal, .. } = running.process;

        let typing = async {
            while let Some(SignInRequest { kind: Some(RequestKind::Input(keys)) }) =
                requests.message().await?
            {
                // The output says so if the program has ended.
                drop(stdin.write_all(&keys).await);
            }
            Ok(())
        };
        let showing = async {
            let mut buffer = vec![0; READ_BYTES];
            // A terminal fails to read once its program has closed it.
            while let Ok(read @ 1..) = stdout.read(&mut buffer).await {
                send(ResponseKind::Output(buffer[..read].to_vec().into())).await?;
            }
            tree.watch().gone().await;
            Ok(())
        };
        let carried: Result<(), Status> = tokio::select! {
            typed = typing => typed,
            shown = showing => shown,
            never = running.proxy => match never {},
        };
        tree.watch().end().await;
        carried?;
        let is_kept = self.blocking(move |_| {
            let NodeFolder { path, scratch: _kept, .. } = home;
            store.keep_from(&path).map_err(failed)
        });
        let is_kept = is_kept.await?;
        if is_kept {
            tracing::info!(target: AUDIT, user, "signed-in");
        }
        send(ResponseKind::SignedIn(is_kept)).await
    }
}

impl ExecutorState {
    /// Returns `None` once it has removed the sign-in, if that was asked for. Blocks on the disk.
    fn plan_sign_in(&self, caller: Peer, start: SignInStart) -> Result<Option<SignInPlan>, Error> {
        let SignInStart { context, model_json, rows, columns, forget } = start;
        let ModelRequest { admitted, model, .. } = ModelRequest::admit(
            &self.gate,
            caller,
            ConverseStart { context, model_json, ..Default::default() },
        )?;
        let described =
            model.acp.as_deref().and_then(|acp| Some((acp, acp.options.sign_in.as_ref()?)));
        let (acp, sign_in) = described.ok_or_else(|| {
            let message = "That is no ACP agent with a sign-in of its own. Give it a key with `outrigger secret set`.";
            Operation::Launch.error(Code::Unsupported, message)
        })?;
        let store = self.sign_in_store(&admitted.caller, acp);
        if forget {
            let message = "The sign-in could not be removed. Check the disk there.";
            let failed =
                |error| Operation::Launch.error(Code::InternalError, message).because(&error);
            return self.sandbox.host().discard(&store.folder).map(|()| None).map_err(failed);
        }
        let mut launch = self.resolve_agent(admitted, acp)?;
        let failed = launch.setup_failure();
        let scratch = Arc::new(self.sandbox.scratch().map_err(&failed)?);
        let home = Home::open(scratch.path().join("agent")).map_err(&failed)?;
        let (_, link) = Service::bind().map_err(&failed)?;
        let mut setup = Setup::new(&model, &Access::SignIn, &home.path(), &link, false);
        setup.env.insert("TERM".into(), "xterm-256color".into());
        home.reset(&acp.options, &setup.files).map_err(&failed)?;
        let home = NodeFolder { path: home.path(), is_writable: true, scratch: Some(scratch) };
        launch.equip(home.clone(), &setup);
        launch.approve_sign_in_hosts(acp);
        launch.launch.args.clone_from(&sign_in.args);
        let size = |count: u32| count.clamp(10, 1000) as u16;
        launch.launch.terminal =
            Some(TerminalRequest { rows: size(rows), columns: size(columns), has_errors: true });
        Ok(Some(SignInPlan { launch, home, store }))
    }
}
