//! Applies command rules to approvals, and changes those rules.

use outrigger_chat::{
    ALLOW_IN_PROJECT, ALLOW_IN_SESSION, APPROVE_FOR_SESSION, APPROVE_ONCE, Purpose, SandboxReport,
};
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{Approvals, CommandRule, Modal, ModalOption, ModalResponse, RuleScope};
use outrigger_wire::{Code, Error, Operation};

use super::requests::Handled;
use super::{Driver, ROOT};
use crate::ownership::RuleChange;
use crate::rules::{self, CommandChain, Project};

impl Driver {
    /// The root's project, if the commands of this session of its tree run there too.
    fn project(&self, index: usize) -> Option<Project> {
        let own = Project::of(&self.nodes[self.tool_holder(index)].plan)?;
        Project::of(&self.nodes[ROOT].plan).filter(|root| root.covers(&own))
    }

    async fn project_prefixes(&mut self, index: usize) -> Result<Vec<String>, Error> {
        let Some(project) = self.project(index) else { return Ok(Vec::new()) };
        self.state.project_rules.prefixes(project).await
    }

    /// Approves a command that the rules allow. Otherwise it asks, and offers the rules that would.
    pub(super) async fn approve_command(
        &mut self,
        index: usize,
        mut modal: Modal,
        subject: String,
    ) {
        let root = self.nodes[ROOT].chat.head();
        let has_rules =
            root.approvals() != Approvals::Refuse && self.nodes[index].chat.turn_guest().is_none();
        let mut prefixes = Vec::new();
        if let Some(mut chain) =
            modal.tool_call.as_ref().filter(|_| has_rules).and_then(CommandChain::of)
        {
            chain.remove_allowed(&root.allowed_commands);
            let of_project = self.project_prefixes(index).await;
            chain.remove_allowed(&of_project.inspect_err(Error::log).unwrap_or_default());
            if let Some(live) = self.nodes[index].live.as_mut().filter(|_| chain.is_empty()) {
                let answer = Some(Answer::OptionId(APPROVE_ONCE.into()));
                return live.runtime.answer(ModalResponse { modal_id: modal.id, answer });
            }
            prefixes = chain.offered_prefixes();
        }
        if let Some(option) =
            modal.options.iter_mut().find(|option| option.id == APPROVE_FOR_SESSION)
        {
            option.label = "Allow every command for this session".into();
        }
        if !prefixes.is_empty() {
            let named =
                Vec::from_iter(prefixes.iter().map(|prefix| format!("`{prefix}`"))).join(", ");
            let in_project = self.project(index).map(|_| (ALLOW_IN_PROJECT, "project"));
            let scopes = [(ALLOW_IN_SESSION, "session")].into_iter().chain(in_project);
            modal.options.extend(scopes.map(|(id, scope)| ModalOption {
                id: id.into(),
                label: format!("Always allow {named} in this {scope}"),
            }));
        }
        self.nodes[index].chat.raise(modal, Purpose::CommandApproval { subject, prefixes });
    }

    /// Keeps the rules that a person chose in an approval. The history says if that fails.
    pub(super) async fn keep_rules(&mut self, scope: RuleScope, prefixes: Vec<String>) {
        for prefix in prefixes {
            let rule = CommandRule { prefix, scope: scope.into() };
            if let Err(error) = self.apply_change(RuleChange::Add(rule)).await {
                let text = format!("The rule was not kept. {}", error.publish().message);
                let machine_id = self.state.own_id().clone();
                let now = self.now();
                let report = SandboxReport { text, component: "outrigger".into(), machine_id };
                return self.nodes[ROOT].chat.sandbox_notice(report, now);
            }
        }
    }

    pub(super) async fn list_rules(&mut self) -> Result<Vec<CommandRule>, Error> {
        let of_project = self.project_prefixes(ROOT).await?;
        let of_session = self.nodes[ROOT].chat.head().allowed_commands.clone();
        let rule = |scope: RuleScope| move |prefix| CommandRule { prefix, scope: scope.into() };
        let of_session = of_session.into_iter().map(rule(RuleScope::Session));
        Ok(of_session.chain(of_project.into_iter().map(rule(RuleScope::Project))).collect())
    }

    pub(super) async fn change_rules(&mut self, change: RuleChange) -> Handled<()> {
        let changed = self.apply_change(change).await;
        self.settle().await?;
        Ok(changed)
    }

    async fn apply_change(&mut self, change: RuleChange) -> Result<(), Error> {
        let (RuleChange::Add(rule) | RuleChange::Remove(rule)) = &change;
        let scope = rule.scope();
        let apply = move |prefixes: &mut Vec<String>| match change {
            RuleChange::Add(rule) => rules::add(prefixes, &rule.prefix),
            RuleChange::Remove(rule) => rules::remove(prefixes, &rule.prefix),
        };
        if scope == RuleScope::Project {
            let message =
                "The session has no project: its commands do not run in one folder of yours.";
            let project = self
                .project(ROOT)
                .ok_or_else(|| Operation::Mutate.error(Code::InvalidRequest, message))?;
            return self.state.project_rules.change(project, apply).await;
        }
        let chat = &mut self.nodes[ROOT].chat;
        let mut prefixes = chat.head().allowed_commands.clone();
        apply(&mut prefixes).map(|()| chat.set_allowed_commands(prefixes))
    }
}
