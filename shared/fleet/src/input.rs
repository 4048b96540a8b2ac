//! Reads the files that a message names, in its session's sandbox.

use outrigger_client::Client;
use outrigger_viewer::attachment::{self, PartialMention};
use outrigger_viewer::commands::Suggestion;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{AttachIntent, ContentPart, Media};
use outrigger_wire::{Code, Error, Operation};

const MAX_FILES: usize = 16;
/// Pasted code has many words that start with `@`, and each costs a call.
const MAX_MENTIONS: usize = 256;

/// Attaches each file that a message names as `@path`. A word that names no file stays a word.
pub async fn attach_mentions(
    client: &Client,
    session_id: &str,
    command: Command,
) -> Result<Command, Error> {
    let Command::EnqueueInput(input) = &command else { return Ok(command) };
    let text: String = input.parts.iter().filter_map(ContentPart::as_text).collect();
    let mut paths = Vec::new();
    for path in attachment::mentions(&text) {
        if paths.len() == MAX_MENTIONS {
            return Err(too_many());
        }
        if !paths.contains(&path) {
            paths.push(path);
        }
    }
    let files = match read_all(client, session_id, &paths).await {
        // Only a running session has a sandbox.
        Err(error) if error.code() == Code::RuntimeChanged => {
            let viewer = client.attach(session_id, AttachIntent::StartOrAttach).await?;
            let files = read_all(client, session_id, &paths).await;
            viewer.detach().await.and(files)
        }
        read => read,
    };
    Ok(attachment::attach(command, files?))
}

fn too_many() -> Error {
    let message = "A message may attach 16 files, and have 256 words that start with `@`. Put code between backticks.";
    Operation::Mutate.error(Code::LimitExceeded, message)
}

async fn read_all(client: &Client, session_id: &str, paths: &[&str]) -> Result<Vec<Media>, Error> {
    let mut files = Vec::new();
    for path in paths {
        match client.read_file(session_id, path).await {
            Ok(_) if files.len() == MAX_FILES => return Err(too_many()),
            Ok(file) => files.push(file),
            Err(error) if error.code() == Code::NotFound => {}
            // An agent reads such a name itself, and a guest may read no file.
            Err(error) if error.code() == Code::Unsupported => break,
            Err(error)
                if error.code() == Code::Unauthorized
                    && error.members().operation == Operation::Attach.as_str() =>
            {
                break;
            }
            Err(error) => {
                let members = error.members();
                let message = format!(
                    "`@{path:.200}` cannot be attached, so nothing was sent. {} To send the name alone, put it between backticks.",
                    members.message
                );
                return Err(Operation::Mutate
                    .error(error.code(), message)
                    .under(&members.correlation_id));
            }
        }
    }
    Ok(files)
}

/// Completes the `@path` at the end of a text. There is nothing if the files cannot be listed.
pub async fn complete_mention(client: &Client, session_id: &str, text: &str) -> Vec<Suggestion> {
    let Some(mention) = PartialMention::of(text) else { return Vec::new() };
    let paths = client.find_files(session_id, mention.path).await.unwrap_or_default();
    paths.iter().map(|path| mention.complete(path)).collect()
}
