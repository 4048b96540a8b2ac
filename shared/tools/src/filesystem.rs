//! The `filesystem` tool's functions, as a model sees them. Paths are absolute, or relative to the
//! working directory.

mod change;
mod complete;
mod find;
mod guard;
mod picture;
mod read;
mod seen;
mod survey;
mod text;

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use outrigger_wire::sandbox::{APPROVED, COMPLETE, LAST_ACTIVE, NEEDS_APPROVAL, NO_FILE, SURVEY};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;

use self::guard::{Approval, NeedsApproval};
use self::read::Position;
use self::seen::SeenFiles;
use crate::hints::SandboxHints;

#[derive(Clone)]
pub(crate) struct Filesystem {
    sandbox: SandboxHints,
    seen: SeenFiles,
}

fn here() -> String {
    ".".into()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    path: String,
    /// The first line to give, from 1.
    start_line: Option<usize>,
    /// The first byte of that line to give, from 1. Only for a line that is too long to give whole.
    start_column: Option<usize>,
    /// How many lines to give. The default is 2,000.
    line_count: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    #[serde(default = "here")]
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Glob {
    /// Relative to `path`, such as `src/**/*.rs`.
    pattern: String,
    #[serde(default = "here")]
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// A regular expression. `(?i)` at its start ignores case.
    pattern: String,
    /// A file or a folder.
    #[serde(default = "here")]
    path: String,
    /// Only files that match this, such as `*.rs`.
    glob: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    path: String,
    /// The file's whole new text.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Edit {
    path: String,
    /// Exactly as it is in the file, where it must occur once.
    old_text: String,
    new_text: String,
    /// Replace every occurrence instead.
    #[serde(default)]
    replace_all: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Move {
    source: String,
    /// Its whole new path, at which there must be nothing.
    destination: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Delete {
    path: String,
    /// Needed for a folder that is not empty.
    #[serde(default)]
    recursive: bool,
}

/// Only the caller can set `_meta`, and not the model.
fn approval(context: &RequestContext<RoleServer>) -> Approval {
    Approval(context.meta.get(APPROVED).is_some_and(|value| *value == true))
}

impl Filesystem {
    pub(crate) fn new(sandbox: SandboxHints) -> Self {
        Self { sandbox, seen: SeenFiles::default() }
    }

    fn seen(&self, context: &RequestContext<RoleServer>) -> SeenFiles {
        let milliseconds = context.meta.get(LAST_ACTIVE).and_then(|value| value.as_u64());
        self.seen.since(
            milliseconds.and_then(|millis| UNIX_EPOCH.checked_add(Duration::from_millis(millis))),
        )
    }

    /// Runs blocking work on the disk. `verb` and `path` go into its error message.
    async fn run_blocking(
        &self,
        verb: &str,
        path: String,
        work: impl FnOnce(&str) -> io::Result<String> + Send + 'static,
    ) -> CallToolResult {
        self.answer_blocking(verb, path, move |path| work(path).map(ContentBlock::text)).await
    }

    /// The same, for a result that need not be text.
    async fn answer_blocking(
        &self,
        verb: &str,
        path: String,
        work: impl FnOnce(&str) -> io::Result<ContentBlock> + Send + 'static,
    ) -> CallToolResult {
        let target = path.clone();
        let done = tokio::task::spawn_blocking(move || {
            guard::check_literal(&target).and_then(|()| work(&target))
        })
        .await
        .map_err(io::Error::from);
        let error = match done.flatten() {
            Ok(content) => return CallToolResult::success(vec![content]),
            Err(error) => error,
        };
        let text =
            format!("Cannot {verb} {path}: {error}{}", self.sandbox.explain_error(&error, &path));
        let mut result = CallToolResult::error(vec![ContentBlock::text(text)]);
        if let Some(NeedsApproval(reason)) = error.get_ref().and_then(|inner| inner.downcast_ref())
        {
            result.meta.get_or_insert_default().insert(NEEDS_APPROVAL.into(), (*reason).into());
        }
        result
    }
}

#[tool_router(server_handler)]
impl Filesystem {
    #[tool(
        description = "Reads lines of a text file. If there are more, the result ends by saying where. It also shows a PNG, JPEG, GIF or WebP picture.",
        annotations(read_only_hint = true)
    )]
    async fn read_file(
        &self,
        Parameters(Read { path, start_line, start_column, line_count }): Parameters<Read>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        // As a call, a survey passes the same rules as reading does.
        if path == "." && context.meta.get(SURVEY).is_some() {
            let mut result = CallToolResult::success(Vec::new());
            result.structured_content = Some(survey::survey().await);
            return result;
        }
        let approval = approval(&context);
        let seen = self.seen.clone();
        let start = Position { line: start_line.unwrap_or(1), column: start_column.unwrap_or(1) };
        let is_file = tokio::fs::metadata(&path).await.is_ok_and(|found| found.is_file());
        let read = self.answer_blocking("read", path, move |path| {
            approval.check_read(path)?;
            if let Some(picture) = picture::read(path, &seen)? {
                return Ok(picture);
            }
            read::lines(path, start, line_count.unwrap_or(2000), &seen).map(ContentBlock::text)
        });
        let mut result = read.await;
        if !is_file {
            result.meta.get_or_insert_default().insert(NO_FILE.into(), true.into());
        }
        result
    }

    #[tool(
        description = "Lists a folder, one name to a line. A folder's name ends in `/`.",
        annotations(read_only_hint = true)
    )]
    async fn list_directory(&self, Parameters(List { path }): Parameters<List>) -> CallToolResult {
        self.run_blocking("list", path, find::list).await
    }

    #[tool(
        description = "Finds files by their paths. What git ignores is left out.",
        annotations(read_only_hint = true)
    )]
    async fn glob(
        &self,
        Parameters(Glob { pattern, path }): Parameters<Glob>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        if context.meta.get(COMPLETE).is_some() {
            return self
                .run_blocking("search", path, move |path| Ok(complete::paths(path, &pattern)))
                .await;
        }
        self.run_blocking("search", path, move |path| find::glob(path, &pattern)).await
    }

    #[tool(
        description = "Finds lines in text files, and gives each as `path:line:text`. What git ignores is left out, and files that may hold secrets.",
        annotations(read_only_hint = true)
    )]
    async fn search(
        &self,
        Parameters(Search { pattern, path, glob }): Parameters<Search>,
    ) -> CallToolResult {
        self.run_blocking("search", path, move |path| find::search(path, &pattern, glob.as_deref()))
            .await
    }

    #[tool(
        description = "Creates a text file and the folders above it, or replaces its content. A file keeps its own line ends."
    )]
    async fn write_file(
        &self,
        Parameters(Write { path, content }): Parameters<Write>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let seen = self.seen(&context);
        self.run_blocking("write", path, move |path| change::write(path, &content, &seen)).await
    }

    #[tool(description = "Replaces exact text in a file.")]
    async fn edit_file(
        &self,
        Parameters(Edit { path, old_text, new_text, replace_all }): Parameters<Edit>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let approval = approval(&context);
        let seen = self.seen(&context);
        self.run_blocking("edit", path, move |path| {
            change::edit(path, [&old_text, &new_text], replace_all, approval, &seen)
        })
        .await
    }

    #[tool(description = "Moves or renames a file or a folder. It never overwrites.")]
    async fn move_file(
        &self,
        Parameters(Move { source, destination }): Parameters<Move>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let approval = approval(&context);
        let seen = self.seen(&context);
        self.run_blocking("move", source, move |source| {
            change::rename(source, &destination, approval, &seen)
        })
        .await
    }

    #[tool(description = "Deletes a file, a link or a folder.")]
    async fn delete_file(
        &self,
        Parameters(Delete { path, recursive }): Parameters<Delete>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let approval = approval(&context);
        let seen = self.seen(&context);
        self.run_blocking("delete", path, move |path| {
            change::delete(path, recursive, approval, &seen)
        })
        .await
    }
}

#[cfg(test)]
mod tests;
