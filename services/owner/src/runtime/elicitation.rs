//! An MCP server's request for input, as one modal for each field of its form.

use std::sync::Arc;

use outrigger_chat::Purpose;
use outrigger_wire::VERSION;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{Modal, ModalKind, ModalOption};
use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    ElicitationCapability, ElicitationSchema, Implementation, ProtocolVersion,
};
use rmcp::service::RequestContext;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Map, Value, json};

use super::Events;

/// A larger form is declined.
const FORM_BYTES: usize = 64 << 10;
const SKIP: &str = "skip";

/// Answers one MCP server's requests for input.
#[derive(Clone)]
pub(super) struct Elicitor {
    pub(super) server: String,
    pub(super) events: Events,
    /// Each form that is open holds a weak reference to this.
    open_forms: Arc<()>,
}

impl ClientHandler for Elicitor {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation = Some(ElicitationCapability::new().with_form(Default::default()));
        ClientConfig::new(capabilities, Implementation::new("outrigger", VERSION))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let filled = context.ct.run_until_cancelled(self.elicit(request)).await;
        Ok(filled.unwrap_or_else(|| ElicitResult::new(ElicitationAction::Decline)))
    }
}

impl Elicitor {
    pub(super) fn new(server: String, events: Events) -> Self {
        Self { server, events, open_forms: Arc::default() }
    }

    /// Returns whether the server waits for a person.
    pub(super) fn is_asking(&self) -> bool {
        Arc::weak_count(&self.open_forms) > 0
    }

    pub(super) async fn elicit(&self, request: ElicitRequestParams) -> ElicitResult {
        let _open = Arc::downgrade(&self.open_forms);
        let filled = match request {
            ElicitRequestParams::FormElicitationParams { message, requested_schema, .. } => {
                self.fill(&message, &requested_schema).await
            }
            _ => None,
        };
        match filled {
            Some(content) => {
                ElicitResult::new(ElicitationAction::Accept).with_content(content.into())
            }
            None => ElicitResult::new(ElicitationAction::Decline),
        }
    }

    /// Returns `None` if any of it is declined.
    async fn fill(&self, message: &str, form: &ElicitationSchema) -> Option<Map<String, Value>> {
        let written = serde_json::to_value(form).ok()?;
        if message.len() + written.to_string().len() > FORM_BYTES {
            return None;
        }
        let heading = format!("`{}` asks: {message}", self.server);
        let fields = written["properties"].as_object()?;
        if fields.is_empty() {
            let accept =
                Field { name: "", schema: &json!({"enum": ["Accept"]}), is_required: true };
            self.ask(&heading, &accept).await?;
        }
        let mut content = Map::new();
        for (name, schema) in fields {
            let is_required = form.required.iter().flatten().any(|required| required == name);
            let value = self.ask(&heading, &Field { name, schema, is_required }).await?;
            content.extend(value.map(|value| (name.clone(), value)));
        }
        Some(content)
    }

    /// Asks until the answer is valid. Returns `Some(None)` if the field is skipped.
    async fn ask(&self, heading: &str, field: &Field<'_>) -> Option<Option<Value>> {
        let validator = jsonschema::validator_for(field.schema).ok()?;
        let mut prompt = format!("{heading}\n{}", field.label()).trim_end().to_owned();
        loop {
            let value = match self.events.ask(field.modal(prompt), Purpose::Question).await {
                Answer::Declined(_) => return None,
                Answer::OptionId(id) if id == SKIP => return Some(None),
                Answer::OptionId(id) => {
                    field.choices().into_iter().nth(id.parse::<usize>().ok()?.checked_sub(1)?)?.0
                }
                Answer::Text(text) => field.typed(text),
            };
            let Err(misfit) = validator.validate(&value) else { return Some(Some(value)) };
            prompt = format!(
                "{heading}\n{}\nTry again: {}.",
                field.label(),
                misfit.masked_with("the answer")
            );
        }
    }
}

struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
}

/// The values that a schema lists, each with its label.
fn listed(schema: &Value) -> Vec<(Value, String)> {
    let members = |name: &str| schema[name].as_array().into_iter().flatten();
    let label =
        |title: &Value, value: &Value| title.as_str().or(value.as_str()).unwrap_or_default().into();
    let plain = members("enum")
        .enumerate()
        .map(|(at, value)| (value.clone(), label(&schema["enumNames"][at], value)));
    let titled = members("oneOf")
        .chain(members("anyOf"))
        .map(|one| (one["const"].clone(), label(&one["title"], &one["const"])));
    plain.chain(titled).collect()
}

impl Field<'_> {
    fn label(&self) -> String {
        let mut label = self.schema["title"].as_str().unwrap_or(self.name).to_owned();
        label.extend(self.schema["description"].as_str().map(|more| format!(": {more}")));
        if self.schema["type"] == "array" {
            let values = listed(&self.schema["items"]);
            let values: Vec<_> = values.iter().filter_map(|(value, _)| value.as_str()).collect();
            label += &format!(" (any of: {})", values.join(", "));
        }
        label
    }

    fn choices(&self) -> Vec<(Value, String)> {
        if self.schema["type"] == "boolean" {
            vec![(true.into(), "Yes".into()), (false.into(), "No".into())]
        } else {
            listed(self.schema)
        }
    }

    fn modal(&self, prompt: String) -> Modal {
        let option =
            |(number, (_, label)): (usize, _)| ModalOption { id: number.to_string(), label };
        let mut options: Vec<_> = (1..).zip(self.choices()).map(option).collect();
        let kind = if options.is_empty() { ModalKind::Freeform } else { ModalKind::MultipleChoice };
        options.extend(
            (!self.is_required)
                .then(|| ModalOption { id: SKIP.into(), label: "Leave it out".into() }),
        );
        Modal { kind: kind.into(), prompt, options, ..Default::default() }
    }

    /// Text that is not of the field's type stays text, which then does not fit.
    fn typed(&self, text: String) -> Value {
        match self.schema["type"].as_str() {
            Some("number" | "integer") => serde_json::from_str(&text).unwrap_or(text.into()),
            Some("array") => text.split(',').map(str::trim).filter(|one| !one.is_empty()).collect(),
            _ => text.into(),
        }
    }
}
