//! The flags that describe a session.

use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use outrigger_manifest::Selection;
use outrigger_manifest::placeholder::{SECRET_NAME_RULE, is_secret_name};

#[derive(Args)]
pub(crate) struct Launch {
    /// A file, or a name in the owner's catalog [default: coder]
    pub(crate) manifest: Option<String>,
    /// A value for one of the manifest's parameters
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = pair)]
    pub(crate) values: Vec<(String, String)>,
    /// A selection for an executor parameter: NAME=machine:MACHINE or NAME=trust-profile:PROFILE
    #[arg(long = "executor", value_name = "NAME=SELECTION", value_parser = selection)]
    pub(crate) selections: Vec<(String, Selection)>,
    /// Replace the session's trust profile; `outrigger get trust-profile` lists them
    #[arg(long, value_name = "PROFILE", value_parser = NonEmpty::new())]
    pub(crate) trust_profile: Option<String>,
    /// The working directory, which each machine reads on its own disk [default: the current
    /// folder here, and elsewhere one that is kept for the session]
    #[arg(long, value_name = "DIR")]
    pub(crate) cwd: Option<PathBuf>,
    /// The model, in place of the manifest's. `outrigger models` lists some. Providers: anthropic,
    /// azure-openai, deepseek, echo, gemini, github-copilot, groq, mistral, ollama, openai, openrouter, xai.
    /// An agent such as `claude` takes the ID alone
    #[arg(long, value_name = "PROVIDER/ID", value_parser = NonEmpty::new())]
    pub(crate) model: Option<String>,
    /// Replace the base URL of the model's API
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    pub(crate) endpoint: Option<String>,
    /// The secret that holds the API's key, on the machine where the model runs
    #[arg(long, value_name = "NAME", value_parser = secret_name)]
    pub(crate) key_secret: Option<String>,
    /// The machine that owns the session [default: this one]
    #[arg(long, value_name = "MACHINE")]
    pub(crate) on: Option<String>,
    /// Where the model runs, if the manifest does not say
    #[arg(long, value_name = "MACHINE", value_parser = NonEmpty::new())]
    pub(crate) model_on: Option<String>,
    /// Where tools that are processes run, if the manifest does not say; `pool:NAME` picks a worker
    #[arg(long, value_name = "MACHINE", value_parser = NonEmpty::new())]
    pub(crate) tools_on: Option<String>,
    /// Run those tools in this container image, which podman fetches on their machine
    #[arg(long, value_parser = NonEmpty::new())]
    pub(crate) image: Option<String>,
    /// Keep the session running when nobody is attached
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) background: Option<bool>,
    /// Let the sandbox reach this service over plain TCP, such as a database
    #[arg(long, value_name = "HOST:PORT", value_parser = service)]
    pub(crate) reach: Vec<String>,
    /// Let the session run shell commands that start with these words, such as 'cargo test', unasked
    #[arg(long, value_name = "PREFIX", value_parser = NonEmpty::new())]
    pub(crate) allow: Vec<String>,
    /// Add a server of the catalog as a tool, confined by its entry's own profile
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    pub(crate) mcp: Vec<String>,
    /// Approve tool calls and public hosts in this command's turns, or with --background in all; otherwise you are asked, or with -p they are refused
    #[arg(long)]
    pub(crate) yes: bool,
}

#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) launch: Launch,
    /// Run one turn, on this and on what is piped in, and print its answer; without this, the
    /// terminal UI, or each line of a pipe
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) prompt: Option<String>,
    /// Run one turn on all of standard input, however long that takes to come
    #[arg(long)]
    pub(crate) stdin: bool,
    /// Send this picture or text with the first message
    #[arg(long, value_name = "FILE")]
    pub(crate) attach: Vec<PathBuf>,
    /// Work in a private copy of this project, or of that at --cwd, on the machine where the tools run
    #[arg(long)]
    pub(crate) copy: bool,
    /// Ignored files to copy too
    #[arg(long, value_name = "GLOB", requires = "copy")]
    pub(crate) include: Vec<String>,
    /// Print the session's id and return, while it goes on in the background; its approvals wait for a viewer
    #[arg(long, conflicts_with = "background")]
    pub(crate) detach: bool,
    /// Go on with the latest session of this folder; --model, --endpoint and --trust-profile change it
    #[arg(long = "continue", conflicts_with_all = ["manifest", "values", "selections", "mcp", "model_on", "tools_on", "image", "reach", "copy"])]
    pub(crate) resume: bool,
}

#[derive(Args)]
pub(crate) struct Login {
    /// The agent's manifest, such as claude, codex, gemini or opencode
    pub(crate) agent: String,
    /// The machine that will run it [default: this one]
    #[arg(long, value_name = "MACHINE")]
    pub(crate) on: Option<String>,
    /// Remove the sign-in that is kept there
    #[arg(long)]
    pub(crate) remove: bool,
}

#[derive(Args)]
pub(crate) struct Models {
    /// The provider to ask [default: each one that has a key here, and Ollama]
    pub(crate) provider: Option<String>,
    /// Replace the base URL of its API
    #[arg(long, value_name = "URL", value_parser = endpoint, requires = "provider")]
    pub(crate) endpoint: Option<String>,
    /// The secret that holds the API's key
    #[arg(long, value_name = "NAME", value_parser = secret_name, requires = "provider")]
    pub(crate) key_secret: Option<String>,
}

pub(super) fn service(text: &str) -> Result<String, &'static str> {
    text.parse::<outrigger_trust::Destination>().map(|destination| destination.to_string())
}

fn secret_name(text: &str) -> Result<String, String> {
    let rule = || format!("expected the name of a secret, which {SECRET_NAME_RULE}");
    is_secret_name(text).then(|| text.into()).ok_or_else(rule)
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

pub(super) fn endpoint(text: &str) -> Result<String, &'static str> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_lowercase());
    let is_url = matches!(scheme.as_deref(), Some("http" | "https"));
    is_url.then(|| text.into()).ok_or("expected a URL, such as http://localhost:8080/v1")
}

fn selection(text: &str) -> Result<(String, Selection), &'static str> {
    const FORM: &str = "expected NAME=machine:MACHINE or NAME=trust-profile:PROFILE";
    let (name, selected) = pair(text).map_err(|_| FORM)?;
    Ok((name, outrigger_viewer::launch::parse_selection(&selected).ok_or(FORM)?))
}
