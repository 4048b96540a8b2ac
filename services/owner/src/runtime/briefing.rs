//! What a model is told of its project, once for each launch of the `filesystem` tool.

use std::path::Path;
use std::time::SystemTime;

use futures::StreamExt;
use outrigger_chat::SandboxReport;
use outrigger_manifest::{Tool, document};
use outrigger_trust::Trust;
use outrigger_wire::sandbox::SURVEY;
use outrigger_wire::{MachineId, blocking, limits};
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{FileCaller, READ};
use super::{Events, Report, Scope, mcp};
use crate::plan::Site;

/// How much of one file of instructions the model is told, and of all of a project's together.
const FILE_BYTES: usize = 32 << 10;
const PROJECT_BYTES: usize = 64 << 10;
const FACTS_BYTES: usize = 8 << 10;
/// The limits of the Agent Skills format.
const SKILL_NAME_BYTES: usize = 64;
const DESCRIPTION_BYTES: usize = 1024;
const MAX_FILES: usize = 128;
const FRONT_MATTER_LINES: usize = 60;
const READS_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Survey {
    facts: String,
    instructions: Vec<String>,
    skills: Vec<String>,
}

/// Makes a briefing through a `filesystem` tool that has just started.
pub(super) struct Briefer<'a> {
    pub(super) scope: &'a Scope,
    pub(super) tool: &'a Tool,
    pub(super) site: &'a Site,
    pub(super) trust: &'a Trust,
    pub(super) client: &'a mcp::Client,
    pub(super) events: &'a Events,
}

impl Briefer<'_> {
    /// It is empty unless the definition asks for one.
    pub(super) async fn briefing(&self) -> String {
        if !self.scope.plan.definition.project_context || !self.tool.is_builtin("filesystem") {
            return String::new();
        }
        let now = prost_types::Timestamp::from(SystemTime::now()).to_string();
        let profiles = self.site.placement.trust.iter().filter_map(|it| it.name.rsplit('/').next());
        let mut text = format!(
            "\n\n# At the start of this run\nDate: {} (UTC)\nTrust profile: {}\n",
            now.split('T').next().unwrap_or_default(),
            Vec::from_iter(profiles).join(", ")
        );
        let surveyed = self.call(json!({"path": "."}), Some(SURVEY)).await;
        let survey =
            surveyed.and_then(|result| Survey::deserialize(result.structured_content?).ok());
        text += survey.as_ref().map_or("", |survey| limits::clipped(&survey.facts, FACTS_BYTES));
        text += &self.users_instructions().await;
        if let Some(survey) = survey {
            text += &self.instructions(survey.instructions).await;
            text += &self.skills(survey.skills).await;
        }
        text
    }

    async fn users_instructions(&self) -> String {
        let catalog = self.scope.state.catalog.clone();
        match blocking(move || Ok(catalog.user_instructions())).await {
            Ok(Ok(None)) => String::new(),
            Ok(Ok(Some(text))) => {
                self.section("The user's instructions for every project", &text, FILE_BYTES).await
            }
            Ok(Err(_)) | Err(outrigger_wire::Error { .. }) => {
                let why =
                    "Your own `AGENTS.md` is not UTF-8 text of at most 1 MiB that can be read";
                self.warn(format!("{why}, so the model goes without it.")).await;
                String::new()
            }
        }
    }

    async fn instructions(&self, paths: Vec<String>) -> String {
        let mut text = String::new();
        for path in paths.into_iter().take(MAX_FILES) {
            let room = FILE_BYTES.min(PROJECT_BYTES.saturating_sub(text.len()));
            match self.read(json!({"path": path})).await {
                Some(read) => {
                    text += &self.section(&format!("Instructions in {path}"), &read, room).await
                }
                None => {
                    let why = "is not text that may be read without an approval";
                    self.warn(format!("{path} {why}, so the model goes without it.")).await;
                }
            }
        }
        text
    }

    async fn section(&self, title: &str, text: &str, room: usize) -> String {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let kept = limits::clipped(text.trim(), room);
        let mut section = format!("\n# {title}\n{kept}\n");
        if kept.len() < text.trim().len() {
            section += "[This is only the start.]\n";
            self.warn(format!("{title}: the model is told only the first {room} bytes.")).await;
        }
        section
    }

    async fn skills(&self, mut paths: Vec<String>) -> String {
        paths.truncate(MAX_FILES);
        let describe = |path: String| async move {
            let start = self.read(json!({"path": path, "line_count": FRONT_MATTER_LINES})).await;
            start.map(|start| skill_line(&path, &start)).unwrap_or_default()
        };
        let lines = futures::stream::iter(paths).map(describe).buffered(READS_AT_ONCE);
        let list = lines.collect::<Vec<_>>().await.concat();
        if list.is_empty() {
            return list;
        }
        format!(
            "\n# Skills\nBefore a task that one of these fits, read its file and follow it.\n{list}"
        )
    }

    async fn read(&self, arguments: Value) -> Option<String> {
        match self.call(arguments, None).await?.content.pop()? {
            ContentBlock::Text(content) => Some(content.text),
            _ => None,
        }
    }

    /// Returns `None` if a rule forbids the call, or if it fails.
    async fn call(&self, input: Value, flag: Option<&str>) -> Option<CallToolResult> {
        let Self { tool, trust, client, .. } = *self;
        FileCaller { tool, trust, client }.call(READ, input, flag).await.ok()
    }

    async fn warn(&self, text: String) {
        let machine_id = MachineId(self.site.placement.machine_id.clone());
        let report = SandboxReport { text, component: self.tool.name.clone(), machine_id };
        self.events.report(Report::Sandbox(report)).await;
    }
}

/// A skill whose front matter is not YAML is listed by its folder's name alone.
fn skill_line(path: &str, start: &str) -> String {
    let mut lines = start.trim_start_matches('\u{feff}').lines();
    let is_fence = |line: &str| line.trim_end() == "---";
    let has_front_matter = lines.next().is_some_and(is_fence);
    let yaml = Vec::from_iter(lines.take_while(|line| has_front_matter && !is_fence(line)));
    let front_matter = document::parse(&yaml.join("\n")).unwrap_or_default();
    let field = |name: &str, bytes| {
        let words = front_matter.get(name)?.as_str()?.split_whitespace();
        Some(limits::clipped(&Vec::from_iter(words).join(" "), bytes).to_owned())
    };
    let folder = Path::new(path).parent().and_then(Path::file_name).unwrap_or_default();
    let name = field("name", SKILL_NAME_BYTES).unwrap_or_else(|| folder.to_string_lossy().into());
    let description = field("description", DESCRIPTION_BYTES).unwrap_or_default();
    format!("- {name} ({path}): {description}\n")
}
