//! Carries out a viewer's `/NAME` commands.

use outrigger_client::Client;
use outrigger_manifest::Inputs;
use outrigger_viewer::changes::{self, counted};
use outrigger_viewer::commands::{self, Slash, scope_name};
use outrigger_viewer::format;
use outrigger_viewer::intent::Intent;
use outrigger_viewer::setup::ModelSetup;
use outrigger_wire::v1::{
    Approvals, CommandRule, PathList, ReconfigureRequest, RuleScope, SessionState, SessionStatus,
    UndoRequest,
};
use outrigger_wire::{Code, Error, Operation};

/// What the viewer shows or does next.
pub enum Reply {
    Nothing,
    /// What is between backticks is code.
    Text(String),
    Approvals(ApprovalSettings),
    ShowChanges,
    Forked(Box<SessionStatus>),
}

pub struct ApprovalSettings {
    pub mode: Approvals,
    pub rules: Vec<CommandRule>,
}

impl ApprovalSettings {
    pub fn describe(&self) -> String {
        let line = |rule: &CommandRule| {
            format!("\nAlways allowed in this {}: `{}`", scope_name(rule), rule.prefix)
        };
        let rules: String = self.rules.iter().map(line).collect();
        let hint = if rules.is_empty() {
            "No command is always allowed."
        } else {
            "`/approvals remove PREFIX` takes one back."
        };
        format!("Approvals: {}{rules}\n{hint}", format::approvals(self.mode))
    }
}

pub async fn run(
    client: &Client,
    session_id: &str,
    slash: Slash,
    setup: &dyn ModelSetup,
) -> Result<Reply, Error> {
    let mut status = client.status(session_id).await?;
    let apply =
        async |intent: Intent| client.command(&status, intent.into()).await.map(|_| Reply::Nothing);
    match slash {
        Slash::Help => return Ok(Reply::Text(commands::help())),
        Slash::Diff => return Ok(Reply::ShowChanges),
        Slash::Compact => return apply(Intent::Compact).await,
        Slash::Rename(title) => return apply(Intent::Rename { title }).await,
        Slash::Fork(turn) => return Ok(Reply::Forked(client.fork(session_id, turn).await?.into())),
        Slash::Undo { is_confirmed } => {
            return undo(client, session_id, is_confirmed).await.map(Reply::Text);
        }
        Slash::ShowModel => {
            let hint =
                "`/model PROVIDER/ID` goes on with another, and `outrigger models` lists some.";
            return Ok(Reply::Text(format!("The model is `{}`. {hint}", status.model)));
        }
        Slash::SetModel(model) => {
            let inputs = Inputs { model: Some(model), ..Default::default() };
            let now = client.reconfigure(model_change(&status, inputs, setup)?).await?;
            let restart = if now.state() == SessionState::Running {
                ""
            } else {
                " Your next message starts the session."
            };
            return Ok(Reply::Text(format!("The model is now `{}`.{restart}", now.model)));
        }
        Slash::ShowApprovals => {}
        Slash::SetApprovals(mode) => {
            apply(Intent::SetApprovals { mode }).await?;
            status.set_approvals(mode);
        }
        Slash::AddRule(prefix) => {
            client
                .add_rule(session_id, CommandRule { prefix, scope: RuleScope::Session.into() })
                .await?
        }
        Slash::RemoveRule(prefix) => remove_rule(client, session_id, &prefix).await?,
    }
    Ok(Reply::Approvals(ApprovalSettings {
        mode: status.approvals(),
        rules: client.rules(session_id).await?,
    }))
}

/// If `coder` moves to another provider, it gets the endpoint that was remembered for that.
pub fn model_change(
    status: &SessionStatus,
    mut inputs: Inputs,
    setup: &dyn ModelSetup,
) -> Result<ReconfigureRequest, Error> {
    let provider = |model: &str| model.split_once('/').map(|(provider, _)| provider.to_owned());
    if status.agent == "coder"
        && inputs.model.as_ref().is_some_and(|new| provider(new) != provider(&status.model))
    {
        setup.apply_defaults(&mut inputs)?;
    }
    Ok(ReconfigureRequest {
        session_id: status.session_id.clone(),
        model: inputs.model.unwrap_or_default(),
        model_endpoint: inputs.endpoint.unwrap_or_default(),
        model_key_secret: inputs.key_secret.unwrap_or_default(),
        ..Default::default()
    })
}

/// Removes a rule from the session and from its project, whichever have it.
pub async fn remove_rule(client: &Client, session_id: &str, prefix: &str) -> Result<(), Error> {
    let remove = |scope: RuleScope| {
        client.remove_rule(session_id, CommandRule { prefix: prefix.into(), scope: scope.into() })
    };
    let of_session = remove(RuleScope::Session).await;
    if of_session.as_ref().is_err_and(|error| error.code() != Code::NotFound) {
        return of_session;
    }
    match remove(RuleScope::Project).await {
        // The project lacks the rule, or the session has no project.
        Err(error) if matches!(error.code(), Code::NotFound | Code::InvalidRequest) => of_session,
        of_project => of_project,
    }
}

async fn undo(client: &Client, session_id: &str, is_confirmed: bool) -> Result<String, Error> {
    let request = UndoRequest { session_id: session_id.into(), ..Default::default() };
    let planned = client.undo(UndoRequest { validate_only: true, ..request.clone() }).await?;
    if let Some(paths) = changes::paths(&planned.unexplained).filter(|_| !is_confirmed) {
        return Ok(format!(
            "These changed during turn {}, but no file tool wrote them. A command did, or you: {paths}\n`/undo yes` takes them back too.",
            planned.turn
        ));
    }
    let undone =
        client.undo(UndoRequest { expected_checkpoint: planned.checkpoint, ..request }).await?;
    let (turn, result) = (undone.turn, undone.result.unwrap_or_default());
    if let Some(paths) = changes::paths(&result.conflicts) {
        let message = format!(
            "Nothing was taken back, since these have changed again: {paths}. `outrigger undo --markers` writes both versions."
        );
        return Err(Operation::Mutate.error(Code::Conflict, message));
    }
    let mut text = match (changes::paths(&result.files), result.files) {
        (Some(paths), Some(PathList { count, .. })) => {
            let (done, next) = if undone.redo { ("Brought", "takes") } else { ("Took", "brings") };
            format!(
                "{done} back turn {turn}, in {}: {paths}\n`/undo` {next} it back again.",
                counted(count, "file")
            )
        }
        _ => format!("Nothing of turn {turn} is left to take back."),
    };
    for (why, paths) in changes::skipped(&undone.skipped.unwrap_or_default()) {
        text += &format!("\nNot covered, as {why}: {paths}");
    }
    Ok(text)
}
