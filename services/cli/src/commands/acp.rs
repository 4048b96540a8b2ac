//! `acp`: wires an editor on standard input and output to this machine's home and the launch flags.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use outrigger_client::Client;
use outrigger_editor::{Launcher, SessionHandle};
use outrigger_fleet::FoundSession;
use outrigger_node::NodeError;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::{self, Approvals, CreateSessionRequest, Information};
use outrigger_wire::{Code, Error, Operation};

use super::launch::{self, rooted};
use super::run::{self, SessionToAttach};
use super::search;
use crate::args::Launch;
use crate::failure::{self, Failure, Outcome};
use crate::output::Output;
use crate::{cause, environment, node};

/// An editor passes on few variables, so this never restarts a node to give it the command's.
pub(super) async fn serve(flags: Launch, output: Output) -> Outcome {
    let fixed_folder = flags.cwd.clone().map(rooted).transpose()?.map(PathBuf::from);
    let launcher = FlagLauncher { flags, fixed_folder, output };
    let stop = node::stop_signal()?;
    let served = outrigger_editor::serve(&launcher, tokio::io::stdin(), tokio::io::stdout(), stop);
    served.await.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => failure::internal("The connection to the editor failed.")(error),
    })
}

struct FlagLauncher {
    flags: Launch,
    fixed_folder: Option<PathBuf>,
    output: Output,
}

impl FlagLauncher {
    fn for_own_turns(&self, client: Client) -> Client {
        if self.flags.yes { client.with_turn_approvals(Approvals::Allow) } else { client }
    }
}

impl Launcher for FlagLauncher {
    async fn create(&self, folder: &Path) -> Result<SessionHandle, Error> {
        let create = async {
            let mut prepared = launch::prepare(&self.flags, false, self.output).await?;
            prepared.request.caller_directory = rooted(folder.into())?;
            run::create(prepared, self.flags.yes, self.output).await
        };
        let SessionToAttach { client, id, notes, keeps_yes } =
            create.await.map_err(|failure| to_error(failure, Operation::Launch))?;
        let client = if keeps_yes { client } else { self.for_own_turns(client) };
        Ok(SessionHandle { client, id, notes })
    }

    async fn find(&self, id: &str) -> Result<SessionHandle, Error> {
        let found = search::find(id, self.output).await;
        let found = found.map_err(|failure| to_error(failure, Operation::Attach))?;
        let client = self.for_own_turns(found.client);
        Ok(SessionHandle { client, id: found.status.session_id, notes: Vec::new() })
    }

    async fn list(&self) -> Result<Vec<FoundSession>, Error> {
        search::by_text("", None, self.output)
            .await
            .map_err(|failure| to_error(failure, Operation::Attach))
    }

    fn fixed_folder(&self) -> Option<&Path> {
        self.fixed_folder.as_deref()
    }

    async fn key_warning(&self, client: &Client, session: &Information) -> Option<String> {
        let model_placement = session.model_placement.clone().unwrap_or_default();
        let same_again = CreateSessionRequest {
            source: Some(Source::Manifest(session.definition_json.clone())),
            model_machine: model_placement.machine_id,
            ..Default::default()
        };
        match environment::check_keys(client, &same_again).await.err()? {
            NodeError::Own { code: Code::Conflict, message, .. } => Some(message),
            _ => Some(
                "This machine's node was started with other keys than the editor's, and this \
                 session may use those. `outrigger secret set` holds for all sessions at once."
                    .into(),
            ),
        }
    }

    fn find_cause(&self, error: &v1::Error) -> Option<String> {
        cause::of_model_error(error)
    }
}

/// A failure ends one request of the editor, and not the command.
fn to_error(failure: Failure, operation: Operation) -> Error {
    match failure {
        Failure::Error(error) | Failure::Local(error) => error,
        Failure::Own { code, message, cause: None } => operation.error(code, message),
        Failure::Own { code, message, cause: Some(cause) } => {
            operation.error(code, message).noting(cause)
        }
        Failure::Usage(usage) => operation
            .error(Code::InvalidRequest, usage.to_string().trim_start_matches("error:").trim()),
        Failure::Reported | Failure::Status(_) | Failure::Interrupted | Failure::ClosedPipe => {
            operation.error(Code::Cancelled, "The request was given up.")
        }
    }
}
