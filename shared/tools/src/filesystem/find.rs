//! Finding files and lines.

use std::path::{Path, PathBuf};
use std::{fs, io};

use globset::GlobBuilder;
use grep_regex::RegexMatcher;
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, SearcherBuilder};

use super::guard;
use crate::RESULT_BYTES;

const MAX_LINES: usize = 1000;
const LINE_CHARS: usize = 400;
/// A file with a longer line is not searched to its end.
const SEARCH_BYTES: usize = 16 << 20;

/// Lines of a result, and what was left out of it.
#[derive(Default)]
struct Findings {
    text: String,
    lines: usize,
    is_full: bool,
    unreadable: usize,
    secret: usize,
}

impl Findings {
    /// Says whether there was room.
    fn add(&mut self, line: &str) -> bool {
        self.is_full |= self.lines == MAX_LINES || self.text.len() + line.len() > RESULT_BYTES;
        if !self.is_full {
            self.text.extend([line, "\n"]);
            self.lines += 1;
        }
        !self.is_full
    }

    fn finish(mut self) -> String {
        if self.is_full {
            self.text += "[There is more. Narrow the search.]\n";
        }
        if self.unreadable > 0 {
            self.text += &format!("[{} files or folders could not be read.]\n", self.unreadable);
        }
        if self.secret > 0 {
            self.text +=
                &format!("[{} files that may hold secrets were not searched.]\n", self.secret);
        }
        if self.text.is_empty() { "Nothing was found.".into() } else { self.text }
    }
}

pub(super) fn list(path: &str) -> io::Result<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        names.push(format!(
            "{}{}",
            entry.file_name().display(),
            if entry.file_type()?.is_dir() { "/" } else { "" }
        ));
    }
    names.sort();
    let mut findings = Findings::default();
    names.iter().all(|name| findings.add(name));
    Ok(findings.finish())
}

/// Calls `visit` for each file below `root` whose path from there matches, until the result is full.
fn walk(
    root: &str,
    pattern: &str,
    mut visit: impl FnMut(&Path, &mut Findings),
) -> io::Result<String> {
    let glob = GlobBuilder::new(pattern.trim_start_matches("./"))
        .literal_separator(true)
        .build()
        .map_err(io::Error::other)?
        .compile_matcher();
    if fs::metadata(root)?.is_dir() {
        fs::read_dir(root)?;
    }
    let mut walk = ignore::WalkBuilder::new(root);
    walk.hidden(false)
        .git_global(false)
        .require_git(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| entry.file_name() != ".git");
    let mut findings = Findings::default();
    for entry in walk.build() {
        match entry {
            _ if findings.is_full => break,
            Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                let path: PathBuf = entry.path().strip_prefix("./").unwrap_or(entry.path()).into();
                if entry.depth() == 0
                    || entry.path().strip_prefix(root).is_ok_and(|below| glob.is_match(below))
                {
                    visit(&path, &mut findings);
                }
            }
            Ok(_) => {}
            // Those with no depth are about ignore files above the root, which a sandbox may not read.
            Err(error) => findings.unreadable += usize::from(error.depth().is_some()),
        }
    }
    Ok(findings.finish())
}

pub(super) fn glob(root: &str, pattern: &str) -> io::Result<String> {
    walk(root, pattern, |path, findings| {
        findings.add(&path.to_string_lossy());
    })
}

pub(super) fn search(root: &str, pattern: &str, glob: Option<&str>) -> io::Result<String> {
    let matcher = RegexMatcher::new_line_matcher(pattern).map_err(io::Error::other)?;
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(SEARCH_BYTES))
        .build();
    let glob = glob.map_or("**".into(), |glob| {
        if glob.contains('/') { glob.into() } else { format!("**/{glob}") }
    });
    walk(root, &glob, |path, findings| {
        // Only the root of a search can be a link.
        if guard::is_secret(path) || (path.is_symlink() && guard::leads_to_secret(path)) {
            findings.secret += 1;
            return;
        }
        let found = Lossy(|number, line: &str| {
            Ok(findings.add(&format!(
                "{}:{number}:{:.LINE_CHARS$}",
                path.display(),
                line.trim_end()
            )))
        });
        let searched = searcher.search_path(&matcher, path, found);
        findings.unreadable += usize::from(searched.is_err());
    })
}
