//! Checking every byte of a store, and replacing the logs that are damaged. Both work beside an
//! owner that is running, which finds by a log's stamp that it has changed.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use outrigger_wire::{SessionId, chain};

use super::folder::{DAMAGED, Folder, files_in};
use super::migration::{self, DAMAGED_FORMAT_1};
use super::tree::Tree;
use crate::{Place, StoreError};

/// Something in an embedded store that is damaged, or cannot be read.
#[derive(Debug)]
pub struct Finding {
    /// The root session, or `None` if the finding is about the whole store.
    pub session: Option<SessionId>,
    pub title: String,
    /// What is lost.
    pub detail: String,
    pub is_repaired: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Task {
    Inspect,
    Repair,
}

/// Reads all of the embedded store in a folder. Blocks on the disk.
pub fn inspect(folder: &Path) -> Result<Vec<Finding>, StoreError> {
    examine_at(folder, Task::Inspect)
}

/// Gives each damaged session a new log with all that can be read. The old one goes to the folder
/// `damaged`, until its session is deleted. Blocks on the disk.
pub fn repair(folder: &Path) -> Result<Vec<Finding>, StoreError> {
    examine_at(folder, Task::Repair)
}

/// Returns whether it has the original of anything that was damaged, which may be the only copy of
/// that.
pub fn keeps_damaged(folder: &Path) -> bool {
    let has_files = |name| !files_in(&folder.join(name)).is_ok_and(|files| files.is_empty());
    has_files(DAMAGED) || has_files(DAMAGED_FORMAT_1)
}

fn of_store(detail: &str, is_repaired: bool) -> Finding {
    Finding { session: None, title: String::new(), detail: detail.into(), is_repaired }
}

fn examine_at(path: &Path, task: Task) -> Result<Vec<Finding>, StoreError> {
    if migration::is_due(path)? {
        let detail = "It is of format 1, and damaged. Start the node, which migrates what can be \
                      read and keeps the original.";
        let is_intact = migration::is_intact(path)?;
        return Ok(Vec::from_iter((!is_intact).then(|| of_store(detail, false))));
    }
    examine(&Folder::open(path, Arc::new(File::sync_data))?, task)
}

pub(super) fn examine(folder: &Folder, task: Task) -> Result<Vec<Finding>, StoreError> {
    let mut findings = Vec::new();
    let original = folder.path.join(DAMAGED_FORMAT_1);
    if original.try_exists()? {
        if task == Task::Repair {
            fs::rename(
                original,
                folder.make(DAMAGED)?.join(format!("format-1.{}", uuid::Uuid::new_v4())),
            )?;
        }
        let detail = "The store was damaged when it was migrated from format 1, so sessions or their \
                      latest turns may be missing. The original is kept, whatever is deleted later.";
        findings.push(of_store(detail, task == Task::Repair));
    }
    for root in folder.roots()? {
        let unreadable = |error: StoreError| {
            Some(Finding { session: Some(root), ..of_store(&chain(&error), false) })
        };
        findings.extend(examine_tree(folder, root, task).unwrap_or_else(unreadable));
    }
    Ok(findings)
}

fn examine_tree(
    folder: &Folder,
    root: SessionId,
    task: Task,
) -> Result<Option<Finding>, StoreError> {
    // The owner is held up only for a log that seems damaged, which a write under way can cause.
    if Tree::scanned(folder, root)?.1.is_none() {
        return Ok(None);
    }
    let _alone = folder.exclude()?;
    // An owner that has started or run since the first look may have given the tree another line.
    let folder = &folder.reopen()?;
    let (mut tree, damage) = Tree::scanned(folder, root)?;
    let is_kept = tree.index.custody().is_some_and(|custody| custody.place != Place::Gone);
    let Some(damage) = damage.filter(|_| is_kept) else { return Ok(None) };
    let title = tree.head(root)?.unwrap_or_default().title;
    let detail = tree.describe(&damage)?;
    if task == Task::Repair {
        tree.mend(&damage)?;
        tree.rewrite()?;
    }
    Ok(Some(Finding { session: Some(root), title, detail, is_repaired: task == Task::Repair }))
}
