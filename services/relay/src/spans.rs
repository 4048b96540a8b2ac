//! A span for each request that a hosted server is sent, until it answers. Messages are read only
//! while traces are on, and are never changed.

use std::collections::HashMap;

use outrigger_telemetry::trace::{self, Context, McpRequest, Span};
use outrigger_wire::Code;
use parking_lot::Mutex;

use crate::message::{self, Members};

/// Requests beyond this many, and those with longer ids, get no span.
const MAX_OPEN_SPANS: usize = 1024;
const MAX_ID_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct Spans {
    component: String,
    is_stdio: bool,
    /// The key is the [`message::key`] of each request's id.
    open: Mutex<HashMap<String, Span>>,
}

fn traced_messages(line: &[u8]) -> impl Iterator<Item = Members<'_>> {
    let text = if trace::is_on() { str::from_utf8(line).ok() } else { None };
    text.into_iter().flat_map(message::split).map(Members::of)
}

impl Spans {
    pub(crate) fn new(component: &str, is_stdio: bool) -> Self {
        Self { component: component.into(), is_stdio, open: Mutex::default() }
    }

    /// A request is in the trace that its `_meta` names, or else in that of the stream.
    pub(crate) fn on_request(&self, line: &[u8]) {
        for members in traced_messages(line) {
            let mut open = self.open.lock();
            if let Some(mut span) = members.cancels().and_then(|id| open.remove(&message::key(id)))
            {
                span.fail_as(Code::Cancelled.as_str());
            }
            let fits = |id: &&str| id.len() <= MAX_ID_BYTES && open.len() < MAX_OPEN_SPANS;
            let Some(id) = members.asks().filter(fits) else { continue };
            let method = members.text("method").unwrap_or_default();
            let params = members.inner("params");
            let meta = params.inner("_meta");
            let parent = Context::read(|name| meta.text(name)).or(Context::current);
            let tool = params.text("name").filter(|_| method == "tools/call");
            let request = McpRequest {
                method: &method,
                id: id.trim_matches('"'),
                tool: tool.as_deref(),
                component: &self.component,
                is_stdio: self.is_stdio,
            };
            open.insert(message::key(id), Span::mcp_request(&parent, request));
        }
    }

    pub(crate) fn on_response(&self, line: &[u8]) {
        for members in traced_messages(line) {
            let answered =
                members.answers().and_then(|id| self.open.lock().remove(&message::key(id)));
            let Some(mut span) = answered else { continue };
            if members.raw("error").is_some() {
                let code =
                    members.inner("error").raw("code").and_then(|code| code.parse::<i64>().ok());
                let code = code.map(|code| code.to_string()).unwrap_or_default();
                span.answered(&code);
                span.fail_as(&code);
            } else if members.inner("result").raw("isError") == Some("true") {
                span.fail_as("tool_error");
            }
        }
    }
}

impl Drop for Spans {
    fn drop(&mut self) {
        for span in self.open.lock().values_mut() {
            span.fail_as(Code::Unavailable.as_str());
        }
    }
}
