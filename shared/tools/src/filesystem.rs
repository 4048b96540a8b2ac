//! The `filesystem` tool's functions, as a model sees them. Paths are absolute, or relative to the
//! working directory.

mod change;
mod find;
mod read;

use std::io;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::{tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone)]
pub(crate) struct Filesystem;

fn here() -> String {
    ".".into()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    path: String,
    /// The first line to give, from 1.
    start_line: Option<usize>,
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

/// Runs work on the disk. `verb` and `path` are for its error.
async fn attempt(
    verb: &str,
    path: String,
    work: impl FnOnce(&str) -> io::Result<String> + Send + 'static,
) -> Result<String, String> {
    let own = path.clone();
    let done =
        tokio::task::spawn_blocking(move || work(&own)).await.map_err(io::Error::from).flatten();
    done.map_err(|error| format!("Cannot {verb} {path}: {error}"))
}

#[tool_router(server_handler)]
impl Filesystem {
    #[tool(
        description = "Reads lines of a UTF-8 text file. If there are more, the result ends by saying where.",
        annotations(read_only_hint = true)
    )]
    async fn read_file(
        &self,
        Parameters(Read { path, start_line, line_count }): Parameters<Read>,
    ) -> Result<String, String> {
        attempt("read", path, move |path| {
            read::lines(path, start_line.unwrap_or(1), line_count.unwrap_or(2000))
        })
        .await
    }

    #[tool(
        description = "Lists a folder, one name to a line. A folder's name ends in `/`.",
        annotations(read_only_hint = true)
    )]
    async fn list_directory(
        &self,
        Parameters(List { path }): Parameters<List>,
    ) -> Result<String, String> {
        attempt("list", path, find::list).await
    }

    #[tool(
        description = "Finds files by their paths. What git ignores is left out.",
        annotations(read_only_hint = true)
    )]
    async fn glob(
        &self,
        Parameters(Glob { pattern, path }): Parameters<Glob>,
    ) -> Result<String, String> {
        attempt("search", path, move |path| find::glob(path, &pattern)).await
    }

    #[tool(
        description = "Finds lines in text files, and gives each as `path:line:text`. What git ignores is left out.",
        annotations(read_only_hint = true)
    )]
    async fn search(
        &self,
        Parameters(Search { pattern, path, glob }): Parameters<Search>,
    ) -> Result<String, String> {
        attempt("search", path, move |path| find::search(path, &pattern, glob.as_deref())).await
    }

    #[tool(description = "Creates a text file and the folders above it, or replaces its content.")]
    async fn write_file(
        &self,
        Parameters(Write { path, content }): Parameters<Write>,
    ) -> Result<String, String> {
        attempt("write", path, move |path| change::write(path, &content)).await
    }

    #[tool(description = "Replaces exact text in a file.")]
    async fn edit_file(
        &self,
        Parameters(Edit { path, old_text, new_text, replace_all }): Parameters<Edit>,
    ) -> Result<String, String> {
        attempt("edit", path, move |path| change::edit(path, [&old_text, &new_text], replace_all))
            .await
    }

    #[tool(description = "Moves or renames a file or a folder. It never overwrites.")]
    async fn move_file(
        &self,
        Parameters(Move { source, destination }): Parameters<Move>,
    ) -> Result<String, String> {
        attempt("move", source, move |source| change::rename(source, &destination)).await
    }

    #[tool(description = "Deletes a file, a link or a folder.")]
    async fn delete_file(
        &self,
        Parameters(Delete { path, recursive }): Parameters<Delete>,
    ) -> Result<String, String> {
        attempt("delete", path, move |path| change::delete(path, recursive)).await
    }
}

#[cfg(test)]
mod tests;
