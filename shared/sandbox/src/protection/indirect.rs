//! Paths that are protected because a protected one leads to them: the targets of links, and the
//! hooks and included files that the repository's configuration names.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{Pattern, Rules, git};
use crate::git_config::Config;
use crate::resolve::Resolved;

/// How soon a change that the user makes to those files is noticed.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Indirect {
    patterns: Vec<Pattern>,
    found_at: Option<Instant>,
}

impl Indirect {
    pub(super) fn patterns(&self) -> &[Pattern] {
        &self.patterns
    }

    pub(super) fn refresh(&mut self, rules: &Rules) {
        if self.found_at.is_some_and(|at| at.elapsed() < REFRESH_INTERVAL) {
            return;
        }
        let mut listed: Vec<_> = rules.patterns.iter().map(Pattern::shallowest_match).collect();
        let mut named = Vec::new();
        if rules.has_git {
            let top = &rules.working_directory;
            let (work_tree, git) = match &rules.repository {
                Some(found) => (&found.work_tree, found.git_directory.clone()),
                None => (top, top.join(".git")),
            };
            let content = git.join("config").canonicalize().and_then(|file| git::read(&file));
            let config = Config::parse(&content.ok().flatten().unwrap_or_default());
            let programs =
                config.values("core", "hookspath").chain(config.values("core", "fsmonitor"));
            let programs = programs.filter(|value| !["true", "false"].contains(value));
            let includes =
                config.values("include", "path").chain(config.values("includeif", "path"));
            named.extend(
                programs
                    .map(|path| work_tree.join(path))
                    .chain(includes.map(|path| git.join(path))),
            );
            listed.extend([git.join("hooks"), git.join("config")]);
        }
        listed.extend(named.clone());
        let inside = listed.iter().flat_map(fs::read_dir).flatten().flatten();
        let links = inside
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path());
        named.extend(links.chain(listed.iter().filter(|path| path.is_symlink()).cloned()));

        let routes = named.iter().flat_map(|path| Resolved::allowing_missing(path));
        let targets = routes.flat_map(|route| route.links.into_iter().chain([route.path]));
        let is_part =
            |path: &PathBuf| rules.covers(path) && !rules.working_directory.starts_with(path);
        // A process can hide a link for a while, by taking away a folder's permissions.
        let is_readable = listed.iter().all(|path| super::metadata_if_exists(path).is_ok());
        if is_readable {
            self.patterns.clear();
        }
        for pattern in targets.filter(is_part).map(Pattern::fixed) {
            if !self.patterns.contains(&pattern) {
                self.patterns.push(pattern);
            }
        }
        self.found_at = Some(Instant::now());
    }
}
