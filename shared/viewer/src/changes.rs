//! What a session has changed in its project, file by file.

use outrigger_wire::v1::{DiffFormat, DiffRequest, DiffResponse, PathList, Skipped};

use crate::call::{ChangeTag, Diff};
use crate::format::escape;

pub const NONE: &str =
    "There are no changes. Those of a working copy are shown until they are pulled.";
pub const CUT: &str = "There is more than can be shown here. `outrigger diff` prints it all.";
pub const IGNORED: &str = "ignored";
/// How much of a patch a viewer reads.
const PATCH_BYTES: usize = 1 << 20;
const NAMED_PATHS: usize = 8;

/// The start of a session's patch.
#[derive(Default)]
pub struct Changes {
    patch: Vec<u8>,
}

impl Changes {
    pub fn request(session_id: &str) -> DiffRequest {
        DiffRequest {
            session_id: session_id.into(),
            format: DiffFormat::Text.into(),
            ..Default::default()
        }
    }

    /// Returns whether there is room for more.
    pub fn add(&mut self, part: DiffResponse) -> bool {
        self.patch.extend(part.patch);
        !self.is_cut()
    }

    pub fn is_cut(&self) -> bool {
        self.patch.len() >= PATCH_BYTES
    }

    pub fn files(&self) -> Vec<Diff> {
        let mut files = Vec::<Diff>::new();
        let mut is_in_header = false;
        for line in String::from_utf8_lossy(&self.patch).lines() {
            if let Some(names) = line.strip_prefix("diff --git ") {
                // It has the path twice, after `a/` and after `b/`.
                let first = &names[..names.floor_char_boundary(names.len() / 2)];
                files.push(Diff { path: first.replacen("a/", "", 1), lines: Vec::new() });
                is_in_header = true;
                continue;
            }
            is_in_header &= !line.starts_with("@@");
            let shown = match (is_in_header, line.split_at_checked(1)) {
                (true, _)
                    if ["index ", "--- ", "+++ "].iter().any(|start| line.starts_with(start)) =>
                {
                    continue;
                }
                (false, Some(("+", text))) => (ChangeTag::Insert, text),
                (false, Some(("-", text))) => (ChangeTag::Delete, text),
                (false, Some((" ", text))) => (ChangeTag::Equal, text),
                _ => (ChangeTag::Equal, line),
            };
            if let Some(file) = files.last_mut() {
                file.lines.push((shown.0, shown.1.into()));
            }
        }
        files
    }
}

impl Diff {
    /// How many lines it adds and removes, such as `+3 −1`.
    pub fn counts(&self) -> String {
        let count = |wanted| self.lines.iter().filter(|(tag, _)| *tag == wanted).count();
        format!("+{} −{}", count(ChangeTag::Insert), count(ChangeTag::Delete))
    }
}

/// Such as `1 file` or `2 files`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first paths of a list on one line, unless it is empty.
pub fn paths(list: &Option<PathList>) -> Option<String> {
    let PathList { paths, count } = list.as_ref().filter(|list| list.count > 0)?;
    let named = Vec::from_iter(paths.iter().take(NAMED_PATHS).map(|path| escape(path, &[])));
    let more = count.saturating_sub(named.len() as u64);
    Some(named.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() })
}

/// Each reason for which a snapshot leaves something out, with the first paths on one line.
pub fn skipped(skipped: &Skipped) -> Vec<(&'static str, String)> {
    let lists = [
        (IGNORED, &skipped.ignored),
        ("too large", &skipped.too_large),
        ("unreadable", &skipped.unreadable),
    ];
    lists.into_iter().filter_map(|(why, list)| Some((why, paths(list)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_a_file_cannot_pose_as_a_header() {
        let patch = "diff --git a/a b/c b/a b/c\nindex 1..2 100644\n--- a/a b/c\n+++ b/a b/c\n@@ -1 +1 @@\n\
                     --- gone\n+diff --git a/x b/x\ndiff --git a/é b/é\nold mode 100644\nnew mode 100755\n";
        let files = Changes { patch: patch.into() }.files();
        let titles =
            Vec::from_iter(files.iter().map(|file| format!("{} {}", file.path, file.counts())));
        assert_eq!(titles, ["a b/c +1 −1", "é +0 −0"]);
        assert_eq!(files[0].lines[1], (ChangeTag::Delete, "-- gone".into()));
    }
}
