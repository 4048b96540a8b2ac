//! `prune`.

use std::collections::BTreeMap;

use outrigger_fleet as fleet;
use outrigger_node::kept::{self, Kept, Sessions};
use outrigger_viewer::format;
use serde_json::json;

use crate::background;
use crate::failure::{self, Outcome};
use crate::home::Home;
use crate::output::Output;

pub(super) async fn prune(yes: bool, output: Output) -> Outcome {
    let home = Home::locate()?;
    let all = kept::list(&home);
    let sessions = sessions(output).await?;
    if sessions.is_none() {
        output.note("Not all of your sessions can be listed from here now, so what is kept for any session stays.");
    }
    let unneeded = kept::unneeded(&home, &all, sessions.as_ref());
    let total = |folders: &[&Kept]| folders.iter().map(|folder| folder.bytes).sum::<u64>();
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for folder in &all {
        kinds.entry(folder.kind).or_default().push(folder);
    }
    let rows = Vec::from_iter(kinds.iter().map(|(kind, folders)| {
        let free = total(&Vec::from_iter(unneeded.iter().copied().filter(|folder| folder.kind == *kind)));
        let size = |bytes| if output.json { json!(bytes) } else { json!(format::bytes(bytes)) };
        json!({"kind": kind.name(), "count": folders.len(), "bytes": size(total(folders)), "unneededBytes": size(free)})
    }));
    if !output.json {
        output.table(
            rows.clone(),
            &[
                ("KEPT", "kind"),
                ("COUNT", "count"),
                ("SIZE", "bytes"),
                ("UNNEEDED", "unneededBytes"),
            ],
        )?;
    }
    let holds_files =
        |folder: &&&Kept| matches!(folder.kind, kept::Kind::SessionFolder | kept::Kind::SetAside);
    for folder in unneeded.iter().filter(holds_files) {
        output.note(&format!("{} may have files of yours, and no session.", folder.path.display()));
    }

    let question = format!("Free {}?", format::bytes(total(&unneeded)));
    let is_wanted = !unneeded.is_empty() && (yes || output.confirm(&question) == Some(true));
    let mut freed = 0;
    for folder in unneeded.iter().filter(|_| is_wanted) {
        let failed = failure::internal(format!("{} could not be removed.", folder.path.display()));
        freed += if kept::remove(&home, folder).map_err(failed)? { folder.bytes } else { 0 };
    }
    let plain = match (unneeded.is_empty(), is_wanted) {
        (true, _) => "Nothing can be freed.".into(),
        (false, true) => format!("Freed {}.", format::bytes(freed)),
        (false, false) => {
            "Nothing was removed. `outrigger prune --yes` frees what is unneeded.".into()
        }
    };
    output.result(&json!({"kept": rows, "freedBytes": freed}), &plain)
}

/// Returns `None` unless every machine that could own a session has listed them. A worker may not ask.
async fn sessions(output: Output) -> Outcome<Option<Sessions>> {
    let network = background::connect(output).await?;
    let me = network.me();
    if !me.may_use_sessions_of(me) {
        return Ok(None);
    }
    let listing = fleet::find_sessions(&network, "").await?;
    let ids = listing.sessions.into_iter().map(|found| found.status.session_id).collect();
    Ok(listing.unreachable.is_empty().then(|| Sessions { user: me.user.clone(), ids }))
}
