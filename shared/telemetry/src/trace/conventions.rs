//! Every span that Outrigger exports, and all that each one says. The names are those of
//! OpenTelemetry's conventions for RPC, generative AI and MCP, or start with `outrigger.`.

use std::time::Duration;

use opentelemetry::trace::{SpanBuilder, SpanKind};
use opentelemetry::{Array, KeyValue, Value};
use outrigger_wire::v1::Usage;

use super::span::{clipped_name, identifier};
use super::{Context, Span};

const OPERATION: &str = "gen_ai.operation.name";
const CONVERSATION: &str = "gen_ai.conversation.id";
const MODEL: &str = "gen_ai.request.model";
const TOOL: &str = "gen_ai.tool.name";
const MCP_METHOD: &str = "mcp.method.name";
const COMPONENT: &str = "outrigger.component";
const STATUS_CODE: &str = "rpc.response.status_code";

pub struct Agent<'a> {
    /// `None` if a model chose it.
    pub name: Option<&'a str>,
    pub model: &'a str,
    pub session_id: &'a str,
}

pub struct ModelStep<'a> {
    pub provider: &'static str,
    pub model: &'a str,
    pub session_id: &'a str,
}

pub struct ToolCall<'a> {
    pub name: &'a str,
    pub call_id: &'a str,
    /// `None` for a call that is refused.
    pub component: Option<&'a str>,
    pub is_mcp: bool,
}

pub struct McpRequest<'a> {
    pub method: &'a str,
    pub id: &'a str,
    pub tool: Option<&'a str>,
    pub component: &'a str,
    pub is_stdio: bool,
}

fn span(
    kind: SpanKind,
    name: [&str; 2],
    attributes: impl IntoIterator<Item = KeyValue>,
) -> SpanBuilder {
    SpanBuilder::from_name(name.join(" ").trim_end().to_owned())
        .with_kind(kind)
        .with_attributes(attributes)
}

impl Span {
    /// Starts the span of a CLI command, which has its name and none of its arguments.
    pub fn command(parent: &Context, name: &str) -> Self {
        Self::start(parent, || span(SpanKind::Internal, ["outrigger", name], []))
    }

    /// Starts the span of a call that this process serves. `method` is `SERVICE/METHOD`, from a
    /// fixed set.
    pub fn rpc(parent: &Context, method: &str) -> Self {
        Self::start(parent, || {
            let attributes = [("rpc.system.name", "grpc"), ("rpc.method", method)];
            span(
                SpanKind::Server,
                [method, ""],
                attributes.map(|(k, v)| KeyValue::new(k, v.to_owned())),
            )
        })
    }

    /// Records the status of an RPC, or the code of a JSON-RPC error.
    pub fn answered(&mut self, code: &str) {
        self.set(|| [KeyValue::new(STATUS_CODE, identifier(code))]);
    }

    /// Starts the owner's span for a turn.
    pub fn turn(parent: &Context, agent: Agent<'_>) -> Self {
        Self::start(parent, || {
            let name = agent.name.map(clipped_name);
            let attributes = [
                KeyValue::new(OPERATION, "invoke_agent"),
                KeyValue::new(CONVERSATION, identifier(agent.session_id)),
                KeyValue::new(MODEL, clipped_name(agent.model)),
            ];
            let named = name.clone().map(|name| KeyValue::new("gen_ai.agent.name", name));
            let name = ["invoke_agent", name.as_deref().unwrap_or_default()];
            span(SpanKind::Internal, name, attributes.into_iter().chain(named))
        })
    }

    /// Records how a turn or a call ended.
    pub fn outcome(&mut self, outcome: &'static str) {
        self.set(|| [KeyValue::new("outrigger.outcome", outcome)]);
    }

    /// Starts the span of a model's step, on the machine that hosts the model.
    pub fn model_step(parent: &Context, step: ModelStep<'_>) -> Self {
        Self::start(parent, || {
            let model = clipped_name(step.model);
            let attributes = [
                KeyValue::new(OPERATION, "chat"),
                KeyValue::new("gen_ai.provider.name", step.provider),
                KeyValue::new(CONVERSATION, identifier(step.session_id)),
                KeyValue::new(MODEL, model.clone()),
            ];
            span(SpanKind::Client, ["chat", &model], attributes)
        })
    }

    pub fn first_chunk(&mut self, after: Duration) {
        self.set(|| [KeyValue::new("gen_ai.response.time_to_first_chunk", after.as_secs_f64())]);
    }

    pub fn finished(&mut self, reason: &'static str) {
        let reasons = || Value::Array(Array::String(vec![reason.into()]));
        self.set(|| [KeyValue::new("gen_ai.response.finish_reasons", reasons())]);
    }

    /// Records all the tokens that a step or a turn used.
    pub fn used(&mut self, usage: Usage) {
        let counts = [
            ("gen_ai.usage.input_tokens", usage.input_tokens),
            ("gen_ai.usage.output_tokens", usage.output_tokens),
            ("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens),
            ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
            ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
        ];
        let known = |(key, count): (&'static str, Option<u64>)| {
            Some(KeyValue::new(key, i64::try_from(count?).ok()?))
        };
        self.set(|| counts.into_iter().filter_map(known));
    }

    /// Starts the owner's span for a tool call, which is also the MCP client's span.
    pub fn tool_call(parent: &Context, call: ToolCall<'_>) -> Self {
        Self::start(parent, || {
            let name = identifier(call.name);
            let mut attributes = vec![
                KeyValue::new(OPERATION, "execute_tool"),
                KeyValue::new(TOOL, name.clone()),
                KeyValue::new("gen_ai.tool.call.id", identifier(call.call_id)),
            ];
            attributes
                .extend(call.component.map(|name| KeyValue::new(COMPONENT, clipped_name(name))));
            attributes.extend(call.is_mcp.then(|| KeyValue::new(MCP_METHOD, "tools/call")));
            span(SpanKind::Internal, ["execute_tool", &name], attributes)
        })
    }

    /// Starts the relay's span for a request, on behalf of the server that it hosts.
    pub fn mcp_request(parent: &Context, request: McpRequest<'_>) -> Self {
        Self::start(parent, || {
            let method = request.method;
            let is_plain =
                !method.starts_with('/') && identifier(&method.replace('/', "_")) != "_OTHER";
            let method = if is_plain { method } else { "_OTHER" };
            let mut attributes = vec![
                KeyValue::new(MCP_METHOD, method.to_owned()),
                KeyValue::new("jsonrpc.request.id", identifier(request.id)),
                KeyValue::new("network.transport", if request.is_stdio { "pipe" } else { "tcp" }),
                KeyValue::new(COMPONENT, clipped_name(request.component)),
            ];
            let tool = request.tool.map(identifier);
            if let Some(tool) = &tool {
                attributes.push(KeyValue::new(OPERATION, "execute_tool"));
                attributes.push(KeyValue::new(TOOL, tool.clone()));
            }
            span(SpanKind::Server, [method, &tool.unwrap_or_default()], attributes)
        })
    }

    /// Starts the executor's span from the request for a process until that process runs.
    pub fn launch(parent: &Context, component: &str) -> Self {
        Self::start(parent, || {
            let component = clipped_name(component);
            let attributes = [KeyValue::new(COMPONENT, component.clone())];
            span(SpanKind::Internal, ["launch", &component], attributes)
        })
    }

    pub fn backend(&mut self, backend: &'static str) {
        self.set(|| [KeyValue::new("outrigger.sandbox.backend", backend)]);
    }

    pub fn launched(&mut self, launch_id: &str) {
        self.correlate(launch_id);
    }
}
