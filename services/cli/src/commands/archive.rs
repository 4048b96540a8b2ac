//! `export` and `import`. A line is a session's record, or another entry in protobuf's JSON form.

use std::path::Path;

use futures::{SinkExt, StreamExt, TryStreamExt};
use outrigger_fleet::FoundSession;
use outrigger_wire::Code;
use outrigger_wire::v1::ArchiveEntry;
use outrigger_wire::v1::archive_entry::Kind;
use serde_json::{Value, json};
use tokio::io::AsyncRead;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::search;
use crate::failure::{Failure, Outcome};
use crate::output::Output;

/// A line can hold the largest entry, with every character escaped.
const LINE_BYTES: usize = 16 << 20;

pub(super) async fn export(prefix: &str, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = search::find(prefix, output).await?;
    let mut entries = client.export(&status.session_id).await?;
    while let Some(entry) = entries.try_next().await? {
        match &entry.kind {
            Some(Kind::SessionJson(record)) => output.text(&format!("{record}\n"))?,
            _ => output.message(&entry)?,
        }
    }
    Ok(())
}

fn unreadable(what: String, cause: &dyn std::error::Error) -> Failure {
    let message = format!("{what}. Nothing was imported.");
    Failure::Own { code: Code::InvalidRequest, message, cause: Some(cause.to_string()) }
}

fn parse_entry(line: &str) -> serde_json::Result<ArchiveEntry> {
    let value: Value = serde_json::from_str(line)?;
    match value.get("definition") {
        Some(_) => Ok(ArchiveEntry { kind: Some(Kind::SessionJson(line.into())) }),
        None => outrigger_wire::from_json(value),
    }
}

pub(super) async fn import(file: &Path, on: Option<&str>, output: Output) -> Outcome {
    let name = file.display();
    let source: Box<dyn AsyncRead + Unpin> = if file == "-" {
        Box::new(tokio::io::stdin())
    } else {
        let opened = tokio::fs::File::open(file).await;
        Box::new(opened.map_err(|error| unreadable(format!("{name} cannot be opened"), &error))?)
    };
    let (owner, client) = search::owner(on, output).await?;
    let (mut sender, entries) = futures::channel::mpsc::channel(1);
    let read = async move {
        let mut lines =
            FramedRead::new(source, LinesCodec::new_with_max_length(LINE_BYTES)).enumerate();
        while let Some((index, line)) = lines.next().await {
            let read = match line.as_ref().map(|line| line.trim_start_matches('\u{feff}').trim()) {
                Ok("") => continue,
                Ok(line) => parse_entry(line).map_err(|error| {
                    unreadable(
                        format!("Line {} of {name} is not one that `export` prints", index + 1),
                        &error,
                    )
                }),
                Err(error) => Err(unreadable(
                    format!("Line {} of {name} is not UTF-8 text of at most 16 MiB", index + 1),
                    error,
                )),
            };
            // An empty entry makes the owner give up. If it has already, its answer says why.
            let is_sent = sender.send(read.as_ref().cloned().unwrap_or_default()).await.is_ok();
            if !is_sent || read.is_err() {
                return read.map(drop);
            }
        }
        Ok(())
    };
    let import = client.import(entries);
    let mut import = std::pin::pin!(import);
    let imported = tokio::select! {
        biased;
        read = read => {
            let imported = import.await;
            read.and(imported.map_err(Into::into))
        }
        imported = &mut import => imported.map_err(Into::into),
    };
    let id = imported?.session_id;
    output.result(&json!({"id": id, "owner": owner.name}), &id)
}
