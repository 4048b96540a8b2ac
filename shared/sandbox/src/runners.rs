//! Programs that fetch a package and run it.

use std::path::Path;

/// `npx` or `uvx`, under any of its spellings.
pub struct Runner {
    spellings: &'static [&'static [&'static str]],
    pub(crate) offline_variable: &'static str,
    /// The hosts that it fetches from unless it is told otherwise.
    pub registry_hosts: &'static [&'static str],
    /// The variables and flags that name another registry, in lower case.
    pub registry_settings: &'static [&'static str],
}

static RUNNERS: [Runner; 2] = [
    Runner {
        spellings: &[&["npx"], &["npm", "exec"]],
        offline_variable: "npm_config_offline",
        registry_hosts: &["registry.npmjs.org"],
        registry_settings: &["npm_config_registry", "--registry"],
    },
    Runner {
        spellings: &[&["uvx"], &["uv", "tool", "run"]],
        offline_variable: "UV_OFFLINE",
        registry_hosts: &["pypi.org", "files.pythonhosted.org"],
        registry_settings: &["uv_default_index", "uv_index_url", "--default-index", "--index-url"],
    },
];

/// Finds the runner that this command line starts.
pub fn find(program: &Path, args: &[String]) -> Option<&'static Runner> {
    let words = [program.file_name()?.to_str()?].into_iter().chain(args.iter().map(String::as_str));
    let is_spelt =
        |spelling: &&[&str]| words.clone().take(spelling.len()).eq(spelling.iter().copied());
    RUNNERS.iter().find(|runner| runner.spellings.iter().any(is_spelt))
}
