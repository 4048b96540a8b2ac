//! The calls that find files and lines: list, glob and search.

use std::path::{Path, PathBuf};
use std::{fs, io};

use globset::GlobBuilder;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::sinks::Bytes;
use grep_searcher::{BinaryDetection, SearcherBuilder};

use super::guard;
use crate::RESULT_BYTES;

const MAX_LINES: usize = 1000;
/// Of a longer line, only this much around each match is shown.
const EXCERPT_BYTES: usize = 400;
const EXCERPTS: usize = 10;
const NAMED_LINKS: usize = 5;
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
    /// The links to folders, which were not followed.
    links: Vec<PathBuf>,
}

impl Findings {
    /// Returns whether there was room for the line.
    fn add(&mut self, line: &str) -> bool {
        self.is_full |= self.lines == MAX_LINES || self.text.len() + line.len() > RESULT_BYTES;
        if !self.is_full {
            self.text.extend([line, "\n"]);
            self.lines += 1;
        }
        !self.is_full
    }

    fn finish(mut self) -> String {
        if self.lines == 0 {
            self.text = "Nothing was found.\n".into();
        }
        if !self.links.is_empty() {
            let names = self.links.iter().take(NAMED_LINKS).map(|link| link.to_string_lossy());
            self.text += &format!(
                "[{} links to folders were not followed, such as {}. Give one as `path` to look in it.]\n",
                self.links.len(),
                names.collect::<Vec<_>>().join(", ")
            );
        }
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
        self.text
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
    for name in &names {
        findings.add(name);
    }
    Ok(findings.finish())
}

pub(super) fn walker(start: &Path, skips_ignored: bool) -> ignore::WalkBuilder {
    let mut walk = ignore::WalkBuilder::new(start);
    walk.standard_filters(skips_ignored)
        .hidden(false)
        .git_global(false)
        .require_git(false)
        .filter_entry(|entry| entry.file_name() != ".git");
    walk
}

/// The files below a folder that match a pattern.
struct Walk {
    /// The root joined with the folders that the pattern spells out, so that a link or an ignored
    /// folder among those is entered.
    start: PathBuf,
    /// The rest of the pattern.
    glob: globset::GlobMatcher,
    depth: Option<usize>,
    skips_ignored: bool,
}

impl Walk {
    fn new(root: &str, pattern: &str) -> io::Result<Self> {
        guard::check_literal(pattern)?;
        let is_folder = fs::metadata(root)?.is_dir();
        let plain = pattern.find(['*', '?', '[', '{', '\\']).map_or(pattern, |at| &pattern[..at]);
        let (folders, rest) = pattern.split_at(plain.rfind('/').map_or(0, |at| at + 1));
        let start = if is_folder { Path::new(root).join(folders) } else { root.into() };
        if is_folder && let Err(error) = fs::read_dir(&start) {
            let cause = format!("{}: {error}", start.components().as_path().display());
            return Err(if folders.is_empty() {
                error
            } else {
                io::Error::new(error.kind(), cause)
            });
        }
        let glob = GlobBuilder::new(rest).literal_separator(true).build();
        let glob = glob.map_err(io::Error::other)?.compile_matcher();
        let depth = (!rest.contains("**")).then(|| rest.split('/').count());
        Ok(Self { start: start.components().collect(), glob, depth, skips_ignored: true })
    }

    /// Calls `visit` for each file, until the result is full.
    fn each(&self, mut visit: impl FnMut(&Path, &mut Findings)) -> Findings {
        let mut walk = walker(&self.start, self.skips_ignored);
        walk.max_depth(self.depth).sort_by_file_name(Ord::cmp);
        let mut findings = Findings::default();
        for entry in walk.build() {
            let entry = match entry {
                _ if findings.is_full => break,
                Ok(entry) => entry,
                // Errors with no depth are about ignore files above the root, which may be hidden.
                Err(error) => {
                    findings.unreadable += usize::from(error.depth().is_some());
                    continue;
                }
            };
            let path = entry.path().strip_prefix("./").unwrap_or(entry.path());
            let is_link = entry.path_is_symlink();
            if entry.file_type().is_some_and(|kind| kind.is_file()) || (is_link && path.is_file()) {
                let below = entry.path().strip_prefix(&self.start);
                if entry.depth() == 0 || below.is_ok_and(|below| self.glob.is_match(below)) {
                    visit(path, &mut findings);
                }
            } else if is_link
                && path.is_dir()
                && ![Some(0), self.depth].contains(&Some(entry.depth()))
            {
                findings.links.push(path.into());
            }
        }
        findings
    }
}

pub(super) fn glob(root: &str, pattern: &str) -> io::Result<String> {
    let walk = Walk::new(root, pattern)?;
    let add = |path: &Path, findings: &mut Findings| {
        findings.add(&path.to_string_lossy());
    };
    let findings = walk.each(add);
    let has_ignored =
        findings.lines == 0 && Walk { skips_ignored: false, ..walk }.each(add).lines > 0;
    let note = "[Some files that git ignores do match. `list_directory` shows them.]\n";
    Ok(findings.finish() + if has_ignored { note } else { "" })
}

/// Returns a long line's matches, each with what is around it and the column for `read_file`.
fn excerpts(matcher: &RegexMatcher, line: &[u8]) -> Vec<String> {
    let mut shown = Vec::new();
    let mut end = 0;
    let is_start = |at: &usize| line.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
    let start_of_character = |at: usize| (at..at + char::MAX_LEN_UTF8).find(is_start).unwrap_or(at);
    while end < line.len()
        && let Ok(Some(found)) = matcher.find_at(line, end)
    {
        if shown.len() == EXCERPTS {
            shown.push("[The line has more matches.]".into());
            break;
        }
        let start = start_of_character(found.start().saturating_sub(EXCERPT_BYTES / 4));
        end = start_of_character(line.len().min(start + EXCERPT_BYTES));
        let text = String::from_utf8_lossy(&line[start..end]);
        shown.push(format!("{text} [part of a long line, from start_column {}]", start + 1));
        // A match that the excerpt has cut gets one of its own.
        if end < line.len() {
            end = (end - EXCERPT_BYTES / 4).max(found.end());
        }
    }
    shown
}

pub(super) fn search(root: &str, pattern: &str, glob: Option<&str>) -> io::Result<String> {
    let matcher = RegexMatcherBuilder::new().multi_line(true).crlf(true).build(pattern);
    let matcher = matcher.map_err(io::Error::other)?;
    let mut searcher = SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(SEARCH_BYTES))
        .build();
    let glob = glob.map_or("**".into(), |glob| {
        if glob.contains('/') { glob.into() } else { format!("**/{glob}") }
    });
    let findings = Walk::new(root, &glob)?.each(|path, findings| {
        if guard::is_secret(path) || (path.is_symlink() && guard::leads_to_secret(path)) {
            findings.secret += 1;
            return;
        }
        let found = Bytes(|number, line: &[u8]| {
            let shown = match line.trim_ascii_end() {
                short if short.len() <= EXCERPT_BYTES => {
                    vec![String::from_utf8_lossy(short).into()]
                }
                _ => excerpts(&matcher, line.strip_suffix(b"\n").unwrap_or(line)),
            };
            Ok(shown
                .iter()
                .all(|text| findings.add(&format!("{}:{number}:{text}", path.display()))))
        });
        let searched = searcher.search_path(&matcher, path, found);
        findings.unreadable += usize::from(searched.is_err());
    });
    let note = "[Binary files, and what git ignores below `path`, are not searched.]\n";
    let is_empty = findings.lines == 0;
    Ok(findings.finish() + if is_empty { note } else { "" })
}
