//! `repair`.

use outrigger_node::store::examine;
use outrigger_store::Finding;
use outrigger_viewer::format::brief;
use outrigger_wire::Code;
use serde_json::json;

use crate::failure::{Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

const TITLE_CHARS: usize = 40;

pub(super) fn describe(finding: &Finding) -> String {
    match (finding.session, finding.title.as_str()) {
        (None, _) => finding.detail.clone(),
        (Some(id), "") => format!("Session {id}: {}", finding.detail),
        (Some(id), title) => {
            format!("Session {id} ({}): {}", brief(title, TITLE_CHARS), finding.detail)
        }
    }
}

pub(super) async fn repair(output: Output) -> Outcome {
    let home = Home::locate()?;
    let findings = examine(&home, outrigger_store::repair).await?;
    let kept = home.store().join("damaged");
    let summary = match findings.iter().filter(|finding| finding.is_repaired).count() {
        0 if findings.is_empty() => "Nothing in the embedded store is damaged.".into(),
        0 => "Nothing could be repaired.".into(),
        _ => {
            format!("All that could be read is saved. The damaged files are in {}.", kept.display())
        }
    };
    let rows = findings.iter().map(|finding| {
        json!({"sessionId": finding.session, "title": finding.title, "detail": finding.detail, "repaired": finding.is_repaired})
    });
    let lines = Vec::from_iter(findings.iter().map(describe).chain([summary]));
    output.result(&rows.collect(), &lines.join("\n"))?;
    if findings.iter().all(|finding| finding.is_repaired) {
        return Ok(());
    }
    Err(refuse(
        Code::DataLoss,
        "Not all of it could be repaired. Fix what is named, and try again.",
    ))
}
