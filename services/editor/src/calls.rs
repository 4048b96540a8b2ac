//! Tool calls as an editor draws them: a kind, a title, the files that they touch, and a diff.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outrigger_viewer::call::{ChangeTag, ToolCard};
use outrigger_viewer::format::{brief, revealed};
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{Component, Media, Snapshot, ToolOutcome, ToolResult};
use serde_json::Value;

use crate::acp::{self, ContentBlock, ToolCallContent, ToolCallStatus, ToolKind};
use crate::markdown::fenced;

const TITLE_CHARS: usize = 200;
/// The function by which an agent that runs its own turns reports its plan.
const PLAN: &str = "plan";

/// A call that has no result yet.
pub(crate) fn describe(card: &ToolCard, state: &Snapshot) -> acp::ToolCall {
    let arguments = serde_json::from_str(card.arguments_json)
        .unwrap_or_else(|_| Value::from(card.arguments_json));
    let kind = kind(card.name);
    let folder = folder_of(card.name, state);
    let subject = ["command", "pattern", "url", "path", "source"]
        .iter()
        .find_map(|name| Some(arguments.get(name)?.as_str()?.to_owned()))
        .or_else(|| card.subject());
    let title = match subject {
        Some(command) if kind == ToolKind::Execute => command,
        Some(subject) => format!("{} {subject}", card.name),
        None => card.name.into(),
    };
    // An unknown function's `path` need not name a file.
    let names = if kind == ToolKind::Other { &[][..] } else { &["path", "source", "destination"] };
    let line = arguments["start_line"].as_u64().and_then(|line| u32::try_from(line).ok());
    let paths = names.iter().filter_map(|name| absolute(arguments.get(name)?.as_str()?, folder));
    let locations = paths.map(|path| acp::ToolCallLocation::new(path).line(line)).collect();
    acp::ToolCall::new(card.key.clone(), revealed(&brief(&title, TITLE_CHARS)))
        .name(card.name)
        .kind(kind)
        .status(ToolCallStatus::InProgress)
        .locations(locations)
        .content(Vec::from_iter(change(card, folder)))
        .raw_input(arguments)
}

/// What a result changes in its call. The diff stays only if the change was made.
pub(crate) fn finish(call: &acp::ToolCall, result: &ToolResult) -> acp::ToolCallUpdateFields {
    let has_succeeded = result.outcome() == ToolOutcome::Succeeded;
    let mut content = if has_succeeded { call.content.clone() } else { Vec::new() };
    let text = result.text();
    if !text.trim().is_empty() {
        content.push(code(&text));
    }
    content.extend(result.content.iter().filter_map(|part| match &part.kind {
        Some(Part::Media(media)) => image(media).map(Into::into),
        _ => None,
    }));
    let status = if has_succeeded { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
    acp::ToolCallUpdateFields::new().status(status).content(content)
}

/// The plan that a call reports. Another tool that is named `plan` is an ordinary call.
pub(crate) fn plan(card: &ToolCard) -> Option<acp::Plan> {
    if card.name != PLAN {
        return None;
    }
    let arguments: Value = serde_json::from_str(card.arguments_json).ok()?;
    let entry = |entry: &Value| {
        let priority = serde_json::from_value(entry["priority"].clone());
        let status = serde_json::from_value(entry["status"].clone()).ok()?;
        let priority = priority.unwrap_or(acp::PlanEntryPriority::Medium);
        Some(acp::PlanEntry::new(entry["content"].as_str()?, priority, status))
    };
    arguments["entries"].as_array()?.iter().map(entry).collect::<Option<_>>().map(acp::Plan::new)
}

pub(crate) fn code(text: &str) -> ToolCallContent {
    ContentBlock::from(fenced("", text)).into()
}

pub(crate) fn image(media: &Media) -> Option<ContentBlock> {
    media.media_type.starts_with("image/").then(|| {
        ContentBlock::Image(acp::ImageContent::new(STANDARD.encode(&media.data), &media.media_type))
    })
}

fn kind(function: &str) -> ToolKind {
    match function {
        "read_file" | "list_directory" => ToolKind::Read,
        "search" | "glob" => ToolKind::Search,
        "edit_file" | "write_file" => ToolKind::Edit,
        "delete_file" => ToolKind::Delete,
        "move_file" => ToolKind::Move,
        "shell" => ToolKind::Execute,
        "web_request" => ToolKind::Fetch,
        _ => ToolKind::Other,
    }
}

/// The working directory in which a function runs. It is empty if that is not known.
fn folder_of<'a>(function: &str, state: &'a Snapshot) -> &'a Path {
    let offers = |tool: &&Component| tool.tool_names.iter().any(|name| name == function);
    let candidates: Vec<_> = match state.tools.iter().find(offers) {
        Some(tool) => tool.placement.iter().collect(),
        // It is the agent's own, or belongs to a tool that has not listed its functions yet.
        None => {
            let silent = state.tools.iter().filter(|tool| tool.tool_names.is_empty());
            let agent = state.information.iter().flat_map(|session| &session.model_placement);
            silent.flat_map(|tool| &tool.placement).chain(agent).collect()
        }
    };
    let mut folders = candidates.iter().map(|placement| placement.working_directory.as_str());
    let first = folders.next().unwrap_or_default();
    Path::new(if folders.all(|folder| folder == first) { first } else { "" })
}

/// A relative path has no absolute form if only the tool's machine knows where its folder is.
fn absolute(path: &str, folder: &Path) -> Option<PathBuf> {
    Some(folder.join(path).components().collect::<PathBuf>()).filter(|path| path.is_absolute())
}

/// ACP's diff needs an absolute path. Without one, the change is shown as text.
fn change(card: &ToolCard, folder: &Path) -> Option<ToolCallContent> {
    let edit = card.edit()?;
    if let Some(path) = absolute(&edit.path, folder) {
        return Some(acp::Diff::new(path, edit.new_text).old_text(edit.old_text).into());
    }
    let line = |(tag, line): &(ChangeTag, String)| format!("{tag}{line}\n");
    let lines: String = card.diff()?.lines.iter().map(line).collect();
    Some(ContentBlock::from(fenced("diff", &lines)).into())
}
