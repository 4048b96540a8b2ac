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

/// Those that everyday commands write as they go.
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

/// The most of a change that a question shows.
const SHOWN_LINES: usize = 40;

/// How much may change with no approval.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Latitude {
    /// `.gitmodules`.
    Modules,
    /// Bookkeeping only: a remote or a name would redirect the user's own pushes and commits.
    UsersRepository,
    /// All that is inert.
    NewRepository,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Entry {
    /// In lower case, as is `key`.
    section: String,
    subsection: Option<String>,
    key: String,
    /// As written, with any quotes and comment.
    value: String,
}

#[derive(Default)]
pub(crate) struct Config {
    entries: Vec<Entry>,
    /// The lines that were not understood.
    unread: Vec<String>,
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
}

fn header(line: &str) -> Option<(String, Option<String>)> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    let (section, subsection) = match inside.split_once(' ') {
        Some((section, quoted)) => (section, Some(quoted.strip_prefix('"')?.strip_suffix('"')?)),
        None => (inside, None),
    };
    let is_plain = is_word(section) && !subsection.is_some_and(|it| it.contains(['"', '\\']));
    is_plain.then(|| (section.to_ascii_lowercase(), subsection.map(String::from)))
}

/// A URL or a path that names no helper program and cannot pass for a flag.
fn is_plain_url(url: &str) -> bool {
    let scheme = url.split_once("://").map(|(scheme, _)| scheme);
    scheme.is_none_or(|it| ["https", "http", "ssh", "git", "file"].contains(&it))
        && !url.starts_with('-')
        && !["::", "//-", "@-"].iter().any(|it| url.contains(it))
}

impl Entry {
    fn name(&self, subsection: Option<&str>) -> String {
        let parts = [Some(&*self.section), subsection, Some(&*self.key)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(".")
    }

    fn is_inert(&self, latitude: Latitude, is_inside: &dyn Fn(&str) -> bool) -> bool {
        let name = self.name(self.subsection.as_ref().map(|_| "*"));
        let is_new = latitude == Latitude::NewRepository;
        let leaves = |path: &str| path.starts_with('/') || path.split('/').any(|it| it == "..");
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
                "submodule.*.path" => latitude == Latitude::Modules && !leaves(value),
                "submodule.*.update" => is_word(value),
                "submodule.*.url" => is_plain_url(value),
                _ => false,
            }
    }
}

impl Config {
    pub(crate) fn parse(content: &[u8]) -> Self {
        let (mut config, mut place) = (Self::default(), None);
        let text = String::from_utf8_lossy(content);
        for line in text.trim_start_matches('\u{feff}').lines() {
            let line = line.trim_matches([' ', '\t']);
            let (key, value) = line.split_once('=').unwrap_or((line, ""));
            let key = key.trim_end_matches([' ', '\t']);
            if line.ends_with('\\') || line.contains(|it: char| it.is_control() && it != '\t') {
                config.unread.push(line.into());
            } else if let Some(header) = header(line) {
                place = Some(header);
            } else if let Some((section, subsection)) = place.clone().filter(|_| is_word(key)) {
                let (key, value) =
                    (key.to_ascii_lowercase(), value.trim_matches([' ', '\t']).into());
                config.entries.push(Entry { section, subsection, key, value });
            } else if !line.is_empty() && !line.starts_with(['#', ';']) {
                config.unread.push(line.into());
            }
        }
        config
    }

    /// The values of a key, in any subsection.
    pub(crate) fn values(&self, section: &str, key: &str) -> impl Iterator<Item = &str> {
        let named = self.entries.iter().filter(move |it| it.section == section && it.key == key);
        named.map(|entry| entry.value.trim_matches('"'))
    }

    /// `None` if only inert entries differ in `new`, and otherwise what a person should be shown.
    /// The values of this one may be secret, and so are left out.
    pub(super) fn objections(
        &self,
        new: &Self,
        latitude: Latitude,
        is_inside: &dyn Fn(&str) -> bool,
    ) -> Option<String> {
        let [before, after] = [self, new].map(|config| {
            Vec::from_iter(config.entries.iter().filter(|it| !it.is_inert(latitude, is_inside)))
        });
        if before == after && self.unread.is_empty() && new.unread.is_empty() {
            return None;
        }
        let [had, has] = [&before, &after].map(std::collections::HashSet::<_>::from_iter);
        let name = |entry: &Entry| entry.name(entry.subsection.as_deref());
        let added = after.iter().filter(|it| !had.contains(it));
        let removed = before.iter().filter(|it| !has.contains(it));
        let unread = new.unread.iter().filter(|line| !self.unread.contains(line));
        let mut lines: Vec<_> = (added.map(|it| format!("+ {} = {}", name(it), it.value)))
            .chain(unread.map(|line| format!("+ {line}")))
            .chain(removed.map(|it| format!("- {}", name(it))))
            .take(SHOWN_LINES + 1)
            .collect();
        if let Some(last) = lines.get_mut(SHOWN_LINES) {
            *last = "… and more, which is not shown".into();
        }
        Some(lines.join("\n"))
    }
}
