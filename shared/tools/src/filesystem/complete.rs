//! Completes a path that a person is typing.

use std::collections::BinaryHeap;

use super::find::walker;

const MAX_MATCHES: usize = 20;
/// A person waits for each answer, so no more entries than this are looked at.
const MAX_ENTRIES: usize = 200_000;

/// Lower is better. Both texts are in lower case.
fn rank(path: &str, typed: &str) -> Option<u8> {
    let name = path.rsplit('/').next().unwrap_or(path);
    let mut rest = path.chars();
    let is_scattered = typed.chars().all(|wanted| rest.any(|found| found == wanted));
    let starts = path.starts_with(typed) || name.starts_with(typed);
    let tests = [starts, name.contains(typed), path.contains(typed), is_scattered];
    (0..).zip(tests).find_map(|(rank, holds)| holds.then_some(rank))
}

/// The files below `root` that match best, one to a line.
pub(super) fn paths(root: &str, typed: &str) -> String {
    let typed = typed.trim_start_matches("./").to_lowercase();
    let mut best = BinaryHeap::new();
    for entry in walker(root.as_ref(), true).build().take(MAX_ENTRIES).flatten() {
        let path = entry.path().strip_prefix(root).ok().and_then(|path| path.to_str());
        let is_folder = entry.file_type().is_none_or(|kind| kind.is_dir());
        if let Some(path) = path.filter(|path| !is_folder && !path.contains(char::is_control))
            && let Some(rank) = rank(&path.to_lowercase(), &typed)
        {
            best.push((rank, path.len(), path.to_owned()));
        }
        if best.len() > MAX_MATCHES {
            best.pop();
        }
    }
    best.into_sorted_vec().into_iter().map(|(.., path)| path + "\n").collect()
}
