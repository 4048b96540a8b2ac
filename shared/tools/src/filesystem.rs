//! Reading, listing and writing files.

use std::io;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::{tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::fs;
use tokio::io::AsyncReadExt;

/// A little under the limit of a tool result.
const RESULT_BYTES: usize = 1_000_000;

#[derive(Clone)]
pub(crate) struct Filesystem;

#[derive(Deserialize, JsonSchema)]
struct Place {
    /// Absolute, or relative to the working directory.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct Write {
    /// Absolute, or relative to the working directory.
    path: String,
    /// The file's whole new text.
    content: String,
}

#[tool_router(server_handler)]
impl Filesystem {
    #[tool(description = "Reads a UTF-8 text file of at most 1 MB.")]
    async fn read_file(
        &self,
        Parameters(Place { path }): Parameters<Place>,
    ) -> Result<String, String> {
        read(&path).await.map_err(|error| format!("Cannot read {path}: {error}"))
    }

    #[tool(description = "Lists a folder, one name to a line. A folder's name ends in `/`.")]
    async fn list_directory(
        &self,
        Parameters(Place { path }): Parameters<Place>,
    ) -> Result<String, String> {
        list(&path).await.map_err(|error| format!("Cannot list {path}: {error}"))
    }

    #[tool(description = "Creates a text file, or replaces its content.")]
    async fn write_file(
        &self,
        Parameters(Write { path, content }): Parameters<Write>,
    ) -> Result<String, String> {
        match fs::write(&path, &content).await {
            Ok(()) => Ok(format!("Wrote {} bytes to {path}", content.len())),
            Err(error) => Err(format!("Cannot write {path}: {error}")),
        }
    }
}

fn too_large() -> io::Error {
    io::Error::other("the result would be over the limit of 1 MB")
}

async fn read(path: &str) -> io::Result<String> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path).await?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path).await?.take(RESULT_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > RESULT_BYTES {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}

async fn list(path: &str) -> io::Result<String> {
    let (mut entries, mut names, mut bytes) = (fs::read_dir(path).await?, Vec::new(), 0);
    while let Some(entry) = entries.next_entry().await? {
        let mark = if entry.file_type().await?.is_dir() { "/" } else { "" };
        let name = format!("{}{mark}\n", entry.file_name().display());
        bytes += name.len();
        if bytes > RESULT_BYTES {
            return Err(too_large());
        }
        names.push(name);
    }
    names.sort();
    Ok(names.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_cannot_be_given_whole_is_an_error_that_says_why() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name).display().to_string();
        std::fs::write(at("full"), "x".repeat(RESULT_BYTES)).unwrap();
        std::fs::write(at("over"), "x".repeat(RESULT_BYTES + 1)).unwrap();
        std::fs::write(at("binary"), [0xff]).unwrap();
        std::fs::create_dir(at("dir")).unwrap();

        assert_eq!(read(&at("full")).await.unwrap().len(), RESULT_BYTES);
        for (name, why) in [("over", "limit"), ("binary", "utf-8"), ("dir", "regular file")] {
            assert!(read(&at(name)).await.unwrap_err().to_string().contains(why), "{name}");
        }
        assert_eq!(list(&at("")).await.unwrap(), "binary\ndir/\nfull\nover\n");
    }
}
