//! Git's configuration files, and which changes to them are inert.
//!
//! Only the forms that git itself writes are understood. A file with any other line is never taken
//! for inert, so git cannot read more into one than is read here.

/// Keys that choose no program and no place. `*` stands for a subsection.
const LOCAL: &[&str] = &[
    "core.autocrlf",
    "core.bare",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.quotepath",
    "core.repositoryformatversion",
    "core.symlinks",
    "commit.gpgsign",
    "extensions.objectformat",
    "extensions.partialclone",
    "extensions.refstorage",
    "gc.auto",
    "init.defaultbranch",
    "lfs.repositoryformatversion",
    "maintenance.auto",
    "merge.conflictstyle",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "rebase.autosquash",
    "rebase.autostash",
    "remote.*.fetch",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.tagopt",
    "rerere.enabled",
    "user.email",
    "user.name",
];

/// Keys that everyday commands write as they go.
const BOOKKEEPING: &[&str] = &[
    "branch.*.description",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.vscode-merge-base",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "index.sparse",
    "submodule.*.active",
    "submodule.*.branch",
    "submodule.*.ignore",
    "submodule.*.shallow",
    "submodule.active",
];

/// A question shows at most this many lines of a change.
const SHOWN_LINES: usize = 40;

/// Which file it is, and so how much of it may change with no approval.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConfigKind {
    /// The file is a `.gitmodules`.
    Modules,
    /// Only bookkeeping may change: a remote or a name would redirect the user's pushes and
    /// commits.
    UsersRepository,
    /// The launch made the repository, so any inert key may change.
    NewRepository,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ConfigEntry {
    /// This and `key` are in lower case.
    section: String,
    subsection: Option<String>,
    key: String,
    /// The value as written, with any quotes and comment.
    value: String,
}

#[derive(Default)]
pub(crate) struct Config {
    entries: Vec<ConfigEntry>,
    /// The lines that were not understood.
    unparsed: Vec<String>,
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

fn header(line: &str) -> Option<(String, Option<String>)> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    let (section, subsection) = match inside.split_once(' ') {
        Some((section, quoted)) => (section, Some(quoted.strip_prefix('"')?.strip_suffix('"')?)),
        None => (inside, None),
    };
    let is_plain = is_word(section) && !subsection.is_some_and(|name| name.contains(['"', '\\']));
    is_plain.then(|| (section.to_ascii_lowercase(), subsection.map(String::from)))
}

/// Whether a URL or a path names no helper program and cannot pass for a flag.
fn is_plain_url(url: &str) -> bool {
    let scheme = url.split_once("://").map(|(scheme, _)| scheme);
    scheme.is_none_or(|scheme| ["https", "http", "ssh", "git", "file"].contains(&scheme))
        && !url.starts_with('-')
        && !["::", "//-", "@-"].iter().any(|marker| url.contains(marker))
}

impl ConfigEntry {
    fn name(&self, subsection: Option<&str>) -> String {
        let parts = [Some(&*self.section), subsection, Some(&*self.key)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(".")
    }

    fn is_inert(&self, config_kind: ConfigKind, is_inside: &dyn Fn(&str) -> bool) -> bool {
        let name = self.name(self.subsection.as_ref().map(|_| "*"));
        let is_new = config_kind == ConfigKind::NewRepository;
        let leaves = |path: &str| path.starts_with('/') || path.split('/').any(|part| part == "..");
        if self.subsection.as_deref().is_some_and(leaves) {
            return false;
        }
        if BOOKKEEPING.contains(&&*name) || (is_new && LOCAL.contains(&&*name)) {
            return true;
        }
        let value = &*self.value;
        !value.contains(['"', '\\', '#', ';'])
            && match &*name {
                "branch.*.remote" => value == "." || is_word(&value.replace('_', "-")),
                "core.worktree" => is_new && is_inside(value),
                "remote.*.url" => is_new && is_plain_url(value),
                "submodule.*.path" => config_kind == ConfigKind::Modules && !leaves(value),
                "submodule.*.update" => is_word(value),
                "submodule.*.url" => is_plain_url(value),
                _ => false,
            }
    }
}

impl Config {
    pub(crate) fn parse(content: &[u8]) -> Self {
        let mut config = Self::default();
        let mut place = None;
        let text = String::from_utf8_lossy(content);
        for line in text.trim_start_matches('\u{feff}').lines() {
            let line = line.trim_matches([' ', '\t']);
            let (key, value) = line.split_once('=').unwrap_or((line, ""));
            let key = key.trim_end_matches([' ', '\t']);
            if line.ends_with('\\') || line.contains(|c: char| c.is_control() && c != '\t') {
                config.unparsed.push(line.into());
            } else if let Some(header) = header(line) {
                place = Some(header);
            } else if let Some((section, subsection)) = place.clone().filter(|_| is_word(key)) {
                let key = key.to_ascii_lowercase();
                let value = value.trim_matches([' ', '\t']).into();
                config.entries.push(ConfigEntry { section, subsection, key, value });
            } else if !line.is_empty() && !line.starts_with(['#', ';']) {
                config.unparsed.push(line.into());
            }
        }
        config
    }

    /// Returns the values of a key, in any subsection.
    pub(crate) fn values(&self, section: &str, key: &str) -> impl Iterator<Item = &str> {
        let named =
            self.entries.iter().filter(move |entry| entry.section == section && entry.key == key);
        named.map(|entry| entry.value.trim_matches('"'))
    }

    /// Returns the changes that a person must approve, or `None` if only inert entries differ in
    /// `new`. Old values may be secret, and so are left out.
    pub(crate) fn unsafe_changes(
        &self,
        new: &Self,
        config_kind: ConfigKind,
        is_inside: &dyn Fn(&str) -> bool,
    ) -> Option<String> {
        let [before, after] = [self, new].map(|config| {
            config
                .entries
                .iter()
                .filter(|entry| !entry.is_inert(config_kind, is_inside))
                .collect::<Vec<_>>()
        });
        if before == after && self.unparsed.is_empty() && new.unparsed.is_empty() {
            return None;
        }
        let [had, has] = [&before, &after].map(std::collections::HashSet::<_>::from_iter);
        let name = |entry: &ConfigEntry| entry.name(entry.subsection.as_deref());
        let added = after.iter().filter(|entry| !had.contains(entry));
        let removed = before.iter().filter(|entry| !has.contains(entry));
        let unparsed = new.unparsed.iter().filter(|line| !self.unparsed.contains(line));
        let mut lines: Vec<_> = added
            .map(|entry| format!("+ {} = {}", name(entry), entry.value))
            .chain(unparsed.map(|line| format!("+ {line}")))
            .chain(removed.map(|entry| format!("- {}", name(entry))))
            .take(SHOWN_LINES + 1)
            .collect();
        if let Some(last) = lines.get_mut(SHOWN_LINES) {
            *last = "… and more, which is not shown".into();
        }
        Some(lines.join("\n"))
    }
}
