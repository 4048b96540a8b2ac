//! The flags that describe a session.

use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use outrigger_manifest::Selection;

#[derive(Args)]
pub(crate) struct Launch {
    /// A file, or a name in the owner's catalog [default: coder if there is a model, or else echo]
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
    /// The model, in place of the manifest's. Providers: anthropic, azure-openai, echo,
    /// github-copilot, github-models, ollama, openai
    #[arg(long, value_name = "PROVIDER/ID", value_parser = model)]
    pub(crate) model: Option<String>,
    /// Replace the base URL of the model's API
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    pub(crate) endpoint: Option<String>,
    /// The machine that owns the session [default: this one]
    #[arg(long, value_name = "MACHINE")]
    pub(crate) on: Option<String>,
    /// Where the model runs, if the manifest does not say
    #[arg(long, value_name = "MACHINE", value_parser = NonEmpty::new())]
    pub(crate) model_on: Option<String>,
    /// Where tools that are processes run, if the manifest does not say
    #[arg(long, value_name = "MACHINE", value_parser = NonEmpty::new())]
    pub(crate) tools_on: Option<String>,
    /// Keep the session running when nobody is attached
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) background: Option<bool>,
    /// Approve the tool calls that need it; otherwise you are asked, or with -p they are refused
    #[arg(long)]
    pub(crate) yes: bool,
}

#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) launch: Launch,
    /// Run one turn and print its answer; without this, the terminal UI, or each line of a pipe
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) prompt: Option<String>,
    /// Go on with the latest session of this folder
    #[arg(long = "continue", conflicts_with_all = ["manifest", "values", "selections", "trust_profile", "model", "endpoint", "model_on", "tools_on"])]
    pub(crate) resume: bool,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

fn model(text: &str) -> Result<String, &'static str> {
    let parts =
        text.split_once('/').filter(|(provider, id)| !provider.is_empty() && !id.is_empty());
    parts.map(|_| text.into()).ok_or("expected PROVIDER/ID, such as ollama/qwen3")
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_lowercase());
    let is_url = matches!(scheme.as_deref(), Some("http" | "https"));
    is_url.then(|| text.into()).ok_or("expected a URL, such as http://localhost:8080/v1")
}

fn selection(text: &str) -> Result<(String, Selection), &'static str> {
    const FORM: &str = "expected NAME=machine:MACHINE or NAME=trust-profile:PROFILE";
    let (name, selected) = pair(text).map_err(|_| FORM)?;
    match selected.split_once(':').filter(|(_, named)| !named.is_empty()) {
        Some(("machine", machine)) => Ok((name, Selection::UserComputerProfile(machine.into()))),
        Some(("trust-profile", profile)) => Ok((name, Selection::TrustProfile(profile.into()))),
        _ => Err(FORM),
    }
}
