//! What a person chooses for a new session, and the request that creates it.

use outrigger_manifest::{Entity, Field, Form, Inputs, Selection};
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::executor_selection::Kind;
use outrigger_wire::v1::{Approvals, CreateSessionRequest, ExecutorSelection};

/// The choices of the command line's flags, or of the console's form. Empty text is no choice.
#[derive(Default)]
pub struct LaunchChoices {
    pub source: Option<Source>,
    pub inputs: Inputs,
    pub trust_profile: String,
    pub working_directory: String,
    /// The folder that the launching command runs in.
    pub caller_directory: String,
    pub continue_in_background: bool,
    pub approvals: Approvals,
    /// The `HOST:PORT` of each service that the sandbox may reach.
    pub reach: Vec<String>,
    pub model_machine: String,
    pub tools_machine: String,
    pub tools_image: String,
    /// The prefixes of the first command rules.
    pub allowed_commands: Vec<String>,
    /// Servers of the catalog, to be added as tools.
    pub mcp_servers: Vec<String>,
}

impl From<LaunchChoices> for CreateSessionRequest {
    fn from(choices: LaunchChoices) -> Self {
        let Inputs { values, selections, model, endpoint, key_secret } = choices.inputs;
        let to_wire = |(name, selection)| {
            let kind = match selection {
                Selection::TrustProfile(profile) => Kind::TrustProfile(profile),
                Selection::UserComputerProfile(machine) => Kind::UserComputerProfile(machine),
            };
            (name, ExecutorSelection { kind: Some(kind) })
        };
        Self {
            source: choices.source,
            parameter_values: values,
            parameter_selections: selections.into_iter().map(to_wire).collect(),
            model: model.unwrap_or_default(),
            model_endpoint: endpoint.unwrap_or_default(),
            model_key_secret: key_secret.unwrap_or_default(),
            trust_profile: choices.trust_profile,
            working_directory: choices.working_directory,
            caller_directory: choices.caller_directory,
            continue_in_background: choices.continue_in_background,
            approvals: choices.approvals.into(),
            reach: choices.reach,
            model_machine: choices.model_machine,
            tools_machine: choices.tools_machine,
            tools_image: choices.tools_image,
            allowed_commands: choices.allowed_commands,
            mcp_servers: choices.mcp_servers,
            ..Default::default()
        }
    }
}

/// One entry of the picker for an `executor` parameter.
pub struct ExecutorChoice {
    pub label: String,
    pub selection: Selection,
}

impl ExecutorChoice {
    pub fn is_machine(&self) -> bool {
        matches!(self.selection, Selection::UserComputerProfile(_))
    }

    /// The choice as a person would give it to `--executor`.
    pub fn flag_value(&self) -> String {
        format!("{}:{}", self.prefix(), self.label)
    }

    /// The same with the id or the full name, which cannot be ambiguous.
    pub fn exact_value(&self) -> String {
        let (Selection::TrustProfile(id) | Selection::UserComputerProfile(id)) = &self.selection;
        format!("{}:{id}", self.prefix())
    }

    fn prefix(&self) -> &'static str {
        if self.is_machine() { "machine" } else { "trust-profile" }
    }
}

/// Parses `machine:MACHINE` or `trust-profile:PROFILE`.
pub fn parse_selection(text: &str) -> Option<Selection> {
    match text.split_once(':')? {
        (_, "") => None,
        ("machine", machine) => Some(Selection::UserComputerProfile(machine.into())),
        ("trust-profile", profile) => Some(Selection::TrustProfile(profile.into())),
        _ => None,
    }
}

/// The manifest's form, with only the fields that still need an answer. It is `None` if there are
/// none, or if the manifest is invalid, which the launch itself then reports.
pub fn missing_parameters(manifest: &str, inputs: &Inputs) -> Option<Form> {
    let mut form = Form::of(&Entity::parse(manifest).ok()?).ok()?;
    let is_given = |Field { name, .. }: &Field| {
        inputs.values.contains_key(name) || inputs.selections.contains_key(name)
    };
    form.fields.retain(|field| field.needs_answer() && !is_given(field));
    (!form.fields.is_empty()).then_some(form)
}
