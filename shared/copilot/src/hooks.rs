//! The SDK callbacks in which the CLI waits: before a tool runs, for a permission, for the result
//! of a caller's tool, and for a user's answer.

use async_trait::async_trait;
use github_copilot_sdk::handler::{
    PermissionHandler, PermissionResult, UserInputHandler, UserInputResponse,
};
use github_copilot_sdk::hooks::{HookActor, HookEvent, HookOutput, PreToolUseOutput, SessionHooks};
use github_copilot_sdk::tool::ToolHandler;
use github_copilot_sdk::{
    PermissionRequestData, RequestId, SessionId, ToolBinaryResult, ToolInvocation, ToolResult,
    ToolResultExpanded,
};
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{Modal, ModalKind, ModalOption, ToolOutcome};
use serde_json::Value;

use crate::shared::SharedState;
use crate::state::{MAIN, Permit};

#[derive(Clone)]
pub(crate) struct Hooks {
    pub(crate) shared: SharedState,
    pub(crate) session_id: String,
}

impl Hooks {
    /// The CLI names its main agent by the session's id, or not at all.
    pub(crate) fn agent<'a>(&self, id: Option<&'a str>) -> &'a str {
        id.filter(|id| *id != self.session_id).unwrap_or(MAIN)
    }

    async fn may_start(&self, agent: &str, name: &str, arguments: &Value) -> Permit {
        let key = self.shared.wait_for(|state| state.match_hook(agent, name, arguments)).await?;
        self.shared.wait_for(|state| state.permit(key)).await
    }

    async fn is_approved(&self, request_id: &str, cli_id: &str) -> Permit {
        let key = self.shared.wait_for(|state| state.request_approval(request_id, cli_id)).await?;
        self.shared.wait_for(|state| state.approval(key)).await
    }
}

#[async_trait]
impl SessionHooks for Hooks {
    async fn on_hook_with_actor(&self, event: HookEvent, actor: HookActor) -> HookOutput {
        let HookEvent::PreToolUse { input, .. } = event else { return HookOutput::None };
        match self.may_start(self.agent(actor.agent_id()), &input.tool_name, &input.tool_args).await
        {
            // "allow" would also skip the CLI's request for a permission.
            Ok(()) => HookOutput::None,
            Err(reason) => HookOutput::PreToolUse(PreToolUseOutput {
                permission_decision: Some("deny".into()),
                permission_decision_reason: Some(reason),
                ..Default::default()
            }),
        }
    }
}

#[async_trait]
impl PermissionHandler for Hooks {
    async fn handle(
        &self,
        _: SessionId,
        id: RequestId,
        data: PermissionRequestData,
    ) -> PermissionResult {
        match self.is_approved(&id, &data.tool_call_id.unwrap_or_default()).await {
            Ok(()) => PermissionResult::approve_once(),
            Err(reason) => PermissionResult::reject(reason),
        }
    }
}

#[async_trait]
impl ToolHandler for Hooks {
    async fn call(&self, call: ToolInvocation) -> Result<ToolResult, github_copilot_sdk::Error> {
        let agent = self.agent(call.agent_id.as_deref());
        let key = self
            .shared
            .update(|state| state.find_caller_call(agent, &call.tool_call_id, &call.arguments));
        let tool_result = self
            .shared
            .wait_for(|state| key.map_or(Some(None), |key| state.poll_result(key)))
            .await;
        let Some(tool_result) = tool_result else {
            return Ok(ToolResult::Expanded(ToolResultExpanded::new(
                "The turn has ended.",
                "failure",
            )));
        };
        let has_succeeded = tool_result.outcome() == ToolOutcome::Succeeded;
        let mut result = ToolResultExpanded::new(
            tool_result.text(),
            if has_succeeded { "success" } else { "failure" },
        );
        let image = |(mime_type, data): (&str, String)| ToolBinaryResult {
            data,
            mime_type: mime_type.into(),
            r#type: "image".into(),
            description: None,
        };
        let images: Vec<_> = outrigger_models::images(&tool_result.content).map(image).collect();
        result.binary_results_for_llm = Some(images).filter(|images| !images.is_empty());
        result.error = (!has_succeeded).then(|| tool_result.text());
        Ok(ToolResult::Expanded(result))
    }
}

#[async_trait]
impl UserInputHandler for Hooks {
    async fn handle(
        &self,
        _: SessionId,
        prompt: String,
        choices: Option<Vec<String>>,
        allows_text: Option<bool>,
    ) -> Option<UserInputResponse> {
        let option =
            |(index, label): (usize, String)| ModalOption { id: (index + 1).to_string(), label };
        let options: Vec<_> = choices.into_iter().flatten().enumerate().map(option).collect();
        let kind = if allows_text == Some(false) {
            ModalKind::MultipleChoice
        } else {
            ModalKind::Freeform
        };
        let modal =
            Modal { kind: kind.into(), prompt, options: options.clone(), ..Default::default() };
        let key = self.shared.update(|state| state.ask_question(modal))?;
        match self.shared.wait_for(|state| state.poll_answer(key)).await {
            Answer::Text(answer) => Some(UserInputResponse { answer, was_freeform: true }),
            Answer::OptionId(id) => {
                let chosen = options.into_iter().find(|option| option.id == id)?;
                Some(UserInputResponse { answer: chosen.label, was_freeform: false })
            }
            Answer::Declined(_) => None,
        }
    }
}
