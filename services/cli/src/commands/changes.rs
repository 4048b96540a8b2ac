//! `diff` and `undo`.

use std::io::IsTerminal;

use outrigger_fleet::FoundSession;
use outrigger_viewer::changes::{self, counted};
use outrigger_viewer::format::{escape, short_id};
use outrigger_wire::Code;
use outrigger_wire::v1::{
    DiffFormat, DiffRequest, MergeResult, PathList, UndoRequest, UndoResponse,
};
use serde_json::{Value, json};

use super::search::find;
use crate::args::{Diff, Undo};
use crate::failure::{Outcome, refuse};
use crate::output::Output;

pub(super) async fn diff(Diff { session, turn, stat }: Diff, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(&session.id, output).await?;
    let is_terminal = std::io::stdout().is_terminal();
    let format = match (stat || output.json, is_terminal) {
        (true, _) => DiffFormat::Files,
        (false, true) => DiffFormat::Text,
        (false, false) => DiffFormat::Unspecified,
    };
    let request = DiffRequest {
        session_id: status.session_id,
        turn: turn.map_or(0, Into::into),
        format: format.into(),
        contexts: Vec::new(),
    };
    let mut files = Vec::new();
    let mut printed = Ok(());
    let mut is_empty = true;
    // A terminal gets whole lines, so that no character is cut in two.
    let mut unfinished = Vec::new();
    client
        .diff(request, |part| {
            is_empty = false;
            files.extend(part.files);
            printed = if is_terminal {
                unfinished.extend(part.patch);
                let end =
                    unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
                output.text(&String::from_utf8_lossy(unfinished.drain(..end).as_slice()))
            } else {
                output.bytes(&part.patch)
            };
            printed.is_ok()
        })
        .await?;
    printed?;
    if is_empty && !output.json {
        output.note(changes::NONE);
    } else if format == DiffFormat::Files {
        let rows = files.iter().map(|file| {
            let [added, removed] =
                [file.added, file.removed].map(|count| (!file.binary).then_some(count));
            json!({"path": file.path, "added": added, "removed": removed})
        });
        output.table(
            rows.collect(),
            &[("ADDED", "added"), ("REMOVED", "removed"), ("FILE", "path")],
        )?;
    }
    Ok(())
}

pub(super) async fn undo(Undo { session, turn, markers, yes }: Undo, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(&session.id, output).await?;
    let id = short_id(&status.session_id);
    let request = UndoRequest {
        session_id: status.session_id.clone(),
        turn: turn.map_or(0, Into::into),
        leave_markers: markers,
        ..Default::default()
    };
    let planned = client.undo(UndoRequest { validate_only: true, ..request.clone() }).await?;
    let result = planned.result.unwrap_or_default();
    if !markers && count(&result.conflicts) > 0 {
        return report(&result, json!({"id": status.session_id, "turn": planned.turn}), "", output);
    }
    if count(&planned.unexplained) > 0 {
        output.note(&format!(
            "These changed during turn {}, but no file tool wrote them. A command did, or you:{}",
            planned.turn,
            listed(&planned.unexplained)
        ));
        if !yes && output.confirm("Take them back too?") == Some(false) {
            return Err(refuse(Code::Cancelled, "Nothing was taken back."));
        }
    }

    let UndoResponse { turn, redo, result, skipped, .. } =
        client.undo(UndoRequest { expected_checkpoint: planned.checkpoint, ..request }).await?;
    for (why, paths) in changes::skipped(&skipped.unwrap_or_default()) {
        output.note(&format!("Not covered, as {why}: {paths}"));
    }
    let result = result.unwrap_or_default();
    let done = match (count(&result.files), redo) {
        (0, _) => format!("Nothing of turn {turn} is left to take back."),
        (files, false) => format!(
            "Took back turn {turn}, in {}. `outrigger undo {id}` brings it back.",
            counted(files, "file")
        ),
        (files, true) => format!("Brought back turn {turn}, in {}.", counted(files, "file")),
    };
    report(&result, json!({"id": status.session_id, "turn": turn}), &done, output)
}

pub(super) fn count(list: &Option<PathList>) -> u64 {
    list.as_ref().map_or(0, |list| list.count)
}

/// One indented line for each path, after a line feed.
fn listed(list: &Option<PathList>) -> String {
    let PathList { paths, count } = list.clone().unwrap_or_default();
    let more = count
        .checked_sub(paths.len() as u64)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    paths
        .iter()
        .map(|path| escape(path, &[]))
        .chain(more)
        .map(|line| format!("\n  {line}"))
        .collect()
}

/// Prints how a merge ended, adding its members to `value`. It fails if there was a conflict.
pub(super) fn report(
    result: &MergeResult,
    mut value: Value,
    done: &str,
    output: Output,
) -> Outcome {
    let paths = |list: &Option<PathList>| json!(list.as_ref().map_or(&[][..], |list| &list.paths));
    value["applied"] = result.applied.into();
    value["files"] = paths(&result.files);
    value["fileCount"] = count(&result.files).into();
    value["conflicts"] = paths(&result.conflicts);
    if result.applied || output.json {
        output.result(&value, &format!("{done}{}", listed(&result.files)))?;
    }
    if count(&result.conflicts) == 0 {
        return Ok(());
    }
    let message = if result.applied {
        "These have conflicts. Each now has markers, or the other version beside it:"
    } else {
        "Nothing was changed, since these have changed on both sides, are in the way or cannot be written. `--markers` writes \
         both versions of a text:"
    };
    Err(refuse(Code::Conflict, format!("{message}{}", listed(&result.conflicts))))
}
