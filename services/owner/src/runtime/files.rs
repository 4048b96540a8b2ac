//! Calls of the `filesystem` tool that no model has made. They pass every rule that a model's calls
//! pass, and get no approval. So they read nothing that the model could not have read unasked.

use std::sync::Arc;
use std::time::Duration;

use outrigger_manifest::Tool;
use outrigger_trust::{Call, Trust};
use outrigger_wire::sandbox::{COMPLETE, NEEDS_APPROVAL, NO_FILE};
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{self, Media};
use outrigger_wire::{Code, Error, Operation, limits};
use rmcp::model::{CallToolRequest, CallToolRequestParams, CallToolResult, ServerResult};
use rmcp::service::PeerRequestOptions;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::mcp;
use super::server::{Callee, Connection};
use crate::files::ProjectFiles;

pub(super) const READ: &str = "read_file";
const PATH_BYTES: usize = 4096;
/// This includes the wait for the tool to start.
const TIMEOUT: Duration = Duration::from_secs(15);

/// This is `None` while the tool is starting.
pub(super) type ToolState = Option<Result<Arc<Connection>, v1::Error>>;

pub(super) struct FileCaller<'a> {
    pub(super) tool: &'a Tool,
    pub(super) trust: &'a Trust,
    pub(super) client: &'a mcp::Client,
}

fn refusal(code: Code, message: &str) -> Error {
    Operation::Tool.error(code, message)
}

impl FileCaller<'_> {
    /// `flag` is set in the call's `_meta`.
    pub(super) async fn call(
        &self,
        function: &'static str,
        input: Value,
        flag: Option<&str>,
    ) -> Result<CallToolResult, Error> {
        let Tool { name, rules, .. } = self.tool;
        let is_allowed = rules.offers(function)
            && !rules.needs_approval(function)
            && self.trust.allows_call(Call { server: name, tool: function, input: &input });
        let forbidden = || {
            refusal(
                Code::Unauthorized,
                "The session's rules do not let the model read that unasked.",
            )
        };
        let arguments = input.as_object().filter(|_| is_allowed).ok_or_else(forbidden)?.clone();
        let request =
            CallToolRequest::new(CallToolRequestParams::new(function).with_arguments(arguments));
        let mut options = PeerRequestOptions::no_options();
        if let Some(flag) = flag {
            options.meta.get_or_insert_default().insert(flag.into(), true.into());
        }
        let sent = self.client.peer.send_cancellable_request(request.into(), options);
        match async { sent.await?.await_response().await }.await {
            Ok(ServerResult::CallToolResult(result)) => succeeded(result),
            other => {
                Err(no_answer().noting(other.err().map(|it| it.to_string()).unwrap_or_default()))
            }
        }
    }
}

fn no_answer() -> Error {
    refusal(Code::Unavailable, "The `filesystem` tool gave no answer. Try again.")
}

/// The tool's own words may have its host's paths, so they are only the cause.
fn succeeded(result: CallToolResult) -> Result<CallToolResult, Error> {
    let has = |key| result.meta.as_ref().is_some_and(|meta| meta.get(key).is_some());
    let error = match result.is_error {
        None | Some(false) => return Ok(result),
        _ if has(NO_FILE) => {
            refusal(Code::NotFound, "There is no such file in the session's sandbox.")
        }
        _ if has(NEEDS_APPROVAL) => refusal(
            Code::Unauthorized,
            "It may hold secrets. Ask the model to read it, and approve that.",
        ),
        _ => refusal(
            Code::InvalidRequest,
            "It cannot be read as text, or as a picture of at most 1 MiB.",
        ),
    };
    let texts = result.content.iter().filter_map(|block| block.as_text());
    Err(error.noting(texts.map(|block| block.text.as_str()).collect::<String>()))
}

pub(super) struct FileTool {
    pub(super) tool: Tool,
    pub(super) state: watch::Receiver<ToolState>,
}

impl FileTool {
    async fn call(
        &self,
        function: &'static str,
        input: Value,
        flag: Option<&str>,
    ) -> Result<Part, Error> {
        let call = async {
            let started = self
                .state
                .clone()
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|state| state.clone());
            let connection = started.ok_or_else(no_answer)??;
            let Callee::Server(client) = &connection.callee else { return Err(no_answer()) };
            let caller = FileCaller { tool: &self.tool, trust: &connection.trust, client };
            caller
                .call(function, input, flag)
                .await?
                .content
                .pop()
                .and_then(mcp::part)
                .ok_or_else(no_answer)
        };
        tokio::time::timeout(TIMEOUT, call).await.map_err(|_| no_answer())?
    }
}

#[tonic::async_trait]
impl ProjectFiles for FileTool {
    async fn find(&self, typed: &str) -> Result<Vec<String>, Error> {
        let input = json!({"pattern": limits::clipped(typed, PATH_BYTES)});
        let Part::Text(found) = self.call("glob", input, Some(COMPLETE)).await? else {
            return Err(no_answer());
        };
        Ok(found.lines().map(Into::into).collect())
    }

    async fn read(&self, path: &str) -> Result<Media, Error> {
        let name = limits::clipped(path, PATH_BYTES).to_owned();
        match self.call(READ, json!({"path": name}), None).await? {
            Part::Text(text) => {
                Ok(Media { name, media_type: Media::TEXT.into(), data: text.into() })
            }
            Part::Media(picture) => Ok(Media { name, ..picture }),
            _ => Err(no_answer()),
        }
    }
}
