//! `repair`.

use std::path::Path;

use outrigger_store::{Finding, StoreError};
use outrigger_wire::Code;
use serde_json::json;

use crate::failure::{self, Outcome, refuse};
use crate::home::Home;
use crate::output::{Output, brief};

const TITLE_CHARS: usize = 40;

/// Runs `outrigger_store::inspect` or `repair` on a home's embedded store, if it has one.
pub(super) async fn examine(
    home: &Home,
    work: fn(&Path) -> Result<Vec<Finding>, StoreError>,
) -> Outcome<Vec<Finding>> {
    let folder = home.store();
    let unusable = format!("The store in {} cannot be read.", folder.display());
    let examine = move || if folder.exists() { work(&folder) } else { Ok(Vec::new()) };
    let done = tokio::task::spawn_blocking(examine).await;
    done.map_err(failure::local(&unusable))?.map_err(failure::local(&unusable))
}

pub(super) fn line(finding: &Finding) -> String {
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
    let summary = match findings.iter().filter(|it| it.is_repaired).count() {
        0 if findings.is_empty() => "Nothing in the embedded store is damaged.".into(),
        0 => "Nothing could be repaired.".into(),
        _ => {
            format!("All that could be read is saved. The damaged files are in {}.", kept.display())
        }
    };
    let rows = findings.iter().map(|it| {
        json!({"sessionId": it.session, "title": it.title, "detail": it.detail, "repaired": it.is_repaired})
    });
    let lines = Vec::from_iter(findings.iter().map(line).chain([summary]));
    output.result(&rows.collect(), &lines.join("\n"))?;
    if findings.iter().all(|it| it.is_repaired) {
        return Ok(());
    }
    Err(refuse(
        Code::DataLoss,
        "Not all of it could be repaired. Mend what is named, and try again.",
    ))
}
