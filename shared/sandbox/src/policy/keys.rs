//! The usual places of keys, which are denied inside any grant unless a profile names them.

use std::path::{Path, PathBuf};

use crate::resolve::Resolved;

/// These are relative to the user's home.
const PLACES: &[&str] = &[
    ".aws",
    ".azure",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/chromium",
    ".config/containers/auth.json",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/github-copilot",
    ".config/google-chrome",
    ".config/op",
    ".config/rclone",
    ".config/sops",
    ".docker/config.json",
    ".gem/credentials",
    ".gemini/oauth_creds.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".local/share/opencode/auth.json",
    ".m2/settings.xml",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
];

/// Returns the places with their links followed, whether they exist or not.
pub(super) fn places(user_home: &Path) -> impl Iterator<Item = PathBuf> {
    PLACES
        .iter()
        .flat_map(|place| Resolved::allowing_missing(&user_home.join(place)))
        .map(|resolved| resolved.path)
}
