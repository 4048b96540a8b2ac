//! Explains errors that the sandbox may have caused, since the kernel's messages do not.

use std::io;
use std::path::Path;

use outrigger_sandbox::inside::is_ungranted;
use outrigger_trust::Trust;

const CONTAINED: &str = "--contained";
const PATHS: &str = "[The sandbox reaches only the paths that its trust profile grants, and may write \
    only to some of them. The user can grant more in `filesystem-paths`.]";
const CALLS: &str = "[The sandbox may have refused this: it allows no change to `protected-paths`, no \
    other user, and no new namespace. The user can run the command themselves.]";
const NETWORK: &str = "[The sandbox has no DNS and no direct route: only programs that use its HTTP \
    proxy get out, if its trust profile has a network. For plain TCP, the user can start the session \
    with `--reach HOST:PORT`.]";

/// What programs print, in lower case, each with its hint.
const SYMPTOMS: [(&str, &str); 9] = [
    ("read-only file system", PATHS),
    ("permission denied", PATHS),
    ("operation not permitted", CALLS),
    ("no new privileges", CALLS),
    ("temporary failure in name resolution", NETWORK),
    ("could not resolve host", NETWORK),
    ("could not translate host name", NETWORK),
    ("eai_again", NETWORK),
    ("network is unreachable", NETWORK),
];
const MISSING: [&str; 3] = ["no such file", "not found", "enoent"];
/// At most this many paths of one output are looked at.
const PATHS_TRIED: usize = 32;

/// Explains errors, if the tool runs in a sandbox.
#[derive(Clone, Copy)]
pub(crate) struct SandboxHints {
    is_contained: bool,
}

impl SandboxHints {
    pub(crate) fn arguments(trust: &Trust) -> Vec<String> {
        if trust.requires_containment() { vec![CONTAINED.into()] } else { Vec::new() }
    }

    pub(crate) fn read(arguments: &[String]) -> Self {
        Self { is_contained: arguments == [CONTAINED] }
    }

    /// Returns a line to add to the error of a file tool.
    pub(crate) fn explain_error(self, error: &io::Error, path: &str) -> String {
        let is_refusal = match error.kind() {
            io::ErrorKind::NotFound => is_ungranted(path.as_ref()),
            // The broker explains its own refusals, which are `EPERM`.
            io::ErrorKind::PermissionDenied => error.raw_os_error() != Some(1),
            kind => kind == io::ErrorKind::ReadOnlyFilesystem,
        };
        if self.is_contained && is_refusal { format!("\n{PATHS}") } else { String::new() }
    }

    /// Returns lines to add to a command's output. One that has succeeded may only be quoting an
    /// error, so then only the ends of its lines count.
    pub(crate) fn explain_output(self, output: &str, has_failed: bool) -> String {
        let mut hints = Vec::new();
        let mut suspects = Vec::new();
        for line in output.lines().take_while(|_| self.is_contained) {
            let lower = line.to_lowercase();
            let shows = |symptom: &str| {
                if has_failed { lower.contains(symptom) } else { lower.ends_with(symptom) }
            };
            hints.extend(
                SYMPTOMS.iter().filter(|(symptom, _)| shows(symptom)).map(|(_, hint)| *hint),
            );
            if MISSING.iter().any(|symptom| has_failed && shows(symptom))
                || shows("no such file or directory")
            {
                let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c));
                suspects.extend(words.filter(|word| word.contains('/') && !word.starts_with("//")));
            }
        }
        if suspects.iter().take(PATHS_TRIED).any(|path| is_ungranted(Path::new(path))) {
            hints.push(PATHS);
        }
        let shown = [PATHS, CALLS, NETWORK].into_iter().filter(|hint| hints.contains(hint));
        shown.map(|hint| format!("\n{hint}")).collect()
    }
}
