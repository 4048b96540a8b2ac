//! Converts one foreign server to a catalog entry, a trust profile and secrets.

mod container;
mod credentials;
mod expand;
mod paths;

use std::path::{Path, PathBuf};

use outrigger_manifest::keys::{is_path, is_secret_name};
use outrigger_manifest::placeholder::escape;
use outrigger_manifest::{Entity, EntityKind};
use outrigger_sandbox::runners;
use serde_json::{Map, Value, json};

use self::expand::EXPOSED_SECRET;
use self::paths::PathKind;
use crate::file::CONNECTION_MEMBERS;
use crate::foreign::ForeignServer;
use crate::variables::ImportContext;

/// With these the client itself would make a credential, which it no longer can.
const CREDENTIAL_MAKERS: [&str; 3] = ["headersHelper", "authProviderType", "targetServiceAccount"];

/// Whether an imported server is ready to use. If several apply, the last variant is reported.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Status {
    #[default]
    Ready,
    CannotBeContained,
    NeedsPath,
    NeedsSecret,
    Skipped,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::CannotBeContained => "cannot-be-contained",
            Self::NeedsPath => "needs-a-path",
            Self::NeedsSecret => "needs-a-secret",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Default)]
pub(crate) struct Converted {
    pub(crate) status: Status,
    pub(crate) notes: Vec<String>,
    pub(crate) entry: Value,
    pub(crate) profile: Value,
    /// The names and values of the secrets to store, on this machine only.
    pub(crate) secrets: Vec<(String, String)>,
    /// What the client must pass as `--cwd`.
    pub(crate) cwd: Option<String>,
}

impl Converted {
    pub(crate) fn skipped(why: impl Into<String>) -> Self {
        Self { status: Status::Skipped, notes: vec![why.into()], ..Self::default() }
    }
}

pub(crate) fn profile_name(server: &str) -> String {
    format!("mcp-{server}")
}

struct Converter<'a> {
    name: &'a str,
    context: &'a ImportContext,
    tokens: Tokens,
    result: Converted,
}

/// Where the token of a known server goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tokens {
    InProfile,
    InEntry,
}

/// Why a server is left as it is.
type SkipReason = &'static str;

pub(crate) fn convert(
    name: &str,
    foreign: &ForeignServer,
    context: &ImportContext,
    tokens: Tokens,
) -> Converted {
    let mut converter = Converter { name, context, tokens, result: Converted::default() };
    if let Err(why) = converter.server(foreign) {
        return Converted::skipped(why);
    }
    let result = converter.result;
    let check = |entity: &Value| outrigger_catalog::check(&Entity::parse(&entity.to_string())?);
    match check(&result.entry).and(check(&result.profile)) {
        Ok(_) => result,
        Err(problem) => Converted::skipped(format!("{problem}.")),
    }
}

/// Returns a value as a string, since some files write numbers and booleans without quotes.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

impl Converter<'_> {
    fn note(&mut self, status: Status, note: String) {
        self.result.status = self.result.status.max(status);
        if !self.result.notes.contains(&note) {
            self.result.notes.push(note);
        }
    }

    fn server(&mut self, foreign: &ForeignServer) -> Result<(), SkipReason> {
        if foreign.disabled
            || foreign.enabled == Some(false)
            || foreign.tools.as_ref().is_some_and(Vec::is_empty)
        {
            return Err("It is switched off.");
        }
        if self.name.trim().is_empty() || self.name.len() > 100 {
            return Err("Its name must have 1 to 100 bytes.");
        }
        if foreign.unknown_members.iter().any(|member| CREDENTIAL_MAKERS.contains(&member.as_str()))
        {
            return Err("Its client makes its credentials, which Outrigger cannot do.");
        }
        let (connection, mut profile) = match (&foreign.command, &foreign.url) {
            (Some(command), _) => self.program(command, foreign)?,
            (None, Some(url)) => {
                (self.remote(url, foreign)?, json!({"base-trust-profiles": ["unconfined"]}))
            }
            (None, None) => return Err("It has neither a `command` nor a `url`."),
        };
        self.note_unused(foreign);
        if !foreign.disabled_tools.is_empty() {
            profile["restricted-mcp-tool-call-schemas"] =
                json!([{"properties": {"toolName": {"enum": foreign.disabled_tools}}}]);
        }
        profile["entity-types"] = json!([EntityKind::TrustProfile.name()]);
        profile["names"] = json!([["trust-profiles", profile_name(self.name)]]);

        let mut server = json!({"serverName": self.name, "connection": connection, "trust-profile": profile_name(self.name)});
        if let Some(tools) =
            foreign.tools.as_ref().filter(|tools| tools.iter().all(|tool| tool != "*"))
        {
            server["allowedTools"] = json!(tools);
        }
        if foreign.transport == "sse" {
            server["type"] = "sse".into();
        }
        let kind = EntityKind::McpServer.name();
        self.result.entry =
            json!({"entity-types": [kind], "names": [["mcp-servers", self.name]], kind: server});
        self.result.profile = profile;
        Ok(())
    }

    fn note_unused(&mut self, foreign: &ForeignServer) {
        let is_removed = |member: &&str| {
            CONNECTION_MEMBERS.contains(&member.split('.').next().unwrap_or_default())
        };
        let (removed, kept): (Vec<_>, Vec<_>) =
            foreign.unknown_members.iter().map(String::as_str).partition(is_removed);
        let removed = [removed, foreign.misplaced()].concat();
        for (members, fate) in
            [(removed, "Not imported"), (kept, "Left to the client, and not in the entry")]
        {
            if !members.is_empty() {
                self.note(Status::Ready, format!("{fate}: `{}`.", members.join("`, `")));
            }
        }
    }

    fn remote(&mut self, url: &str, foreign: &ForeignServer) -> Result<Value, SkipReason> {
        let url = self.expand_argument(url)?;
        let from_variables = foreign
            .env_http_headers
            .iter()
            .map(|(name, variable)| (name.as_str(), format!("${{{variable}}}")));
        let bearer = foreign
            .bearer_token_env_var
            .iter()
            .map(|variable| ("Authorization", format!("Bearer ${{{variable}}}")));
        let bearer = bearer.chain(
            foreign.bearer_token.iter().map(|token| ("Authorization", format!("Bearer {token}"))),
        );
        let headers = self.expand_settings(&foreign.headers, from_variables.chain(bearer));
        let mut connection =
            json!({"kind": "Anonymous", "endpoint": escape(&url), "headers": headers});
        let mut scopes: Vec<&str> = foreign.scopes.iter().map(String::as_str).collect();
        if let Some(oauth) = foreign.oauth.as_ref().filter(|oauth| oauth.enabled != Some(false)) {
            scopes.extend(
                oauth.scopes.iter().map(String::as_str).chain(oauth.scope.split_whitespace()),
            );
            connection["kind"] = "oauth".into();
            connection["clientId"] =
                json!(oauth.client_id.as_ref().map(|id| self.expand_setting("CLIENT_ID", id)));
            connection["clientSecret"] = json!(
                oauth
                    .client_secret
                    .as_ref()
                    .map(|secret| self.expand_setting("CLIENT_SECRET", secret))
            );
        }
        if !scopes.is_empty() {
            connection["kind"] = "oauth".into();
            connection["scopes"] = scopes.into();
        }
        let login = format!(
            "It is reached over HTTP, so no process runs here. If it wants a login: outrigger mcp login {}",
            self.name
        );
        self.note(Status::Ready, login);
        Ok(connection)
    }

    fn program(
        &mut self,
        command: &str,
        foreign: &ForeignServer,
    ) -> Result<(Value, Value), SkipReason> {
        let command = self.expand_argument(command)?;
        let program = Path::new(&command).file_name().unwrap_or_default();
        if program == "outrigger" {
            return Err("It goes through Outrigger already.");
        }
        let args = foreign
            .args
            .iter()
            .map(|arg| self.expand_argument(&text(arg)))
            .collect::<Result<Vec<_>, _>>()?;
        let is_flag = |arg: &str| arg.starts_with('-') && !arg.contains('=');
        if args.windows(2).any(|pair| {
            is_flag(&pair[0])
                && is_secret_name(&pair[0])
                && !is_flag(&pair[1])
                && !is_path(&pair[1])
        }) {
            return Err(EXPOSED_SECRET);
        }
        let passed = foreign.env_vars.iter().map(|name| (name.as_str(), format!("${{{name}}}")));
        let env = self.expand_settings(&foreign.env, passed);
        if foreign.env_file.is_some() {
            self.note(
                Status::NeedsSecret,
                "Its `envFile` is not read. Add those variables to the entry's `env`, as secrets."
                    .into(),
            );
        }
        let cwd = foreign.cwd.as_ref().map(|cwd| self.expand_argument(cwd)).transpose()?;
        let escaped: Vec<_> = args.iter().map(|arg| escape(arg)).collect();
        let mut connection =
            json!({"kind": "stdio", "command": escape(&command), "args": escaped, "env": env});
        if let Some(cwd) = &cwd {
            connection["cwd"] = escape(cwd).into();
        }
        if let Some(engine) = container::ENGINES.into_iter().find(|engine| program == *engine) {
            return self.container(engine, &args, &env);
        }

        let values = args.iter().map(|arg| {
            arg.split_once('=').filter(|_| arg.starts_with('-')).map_or(&**arg, |(_, value)| value)
        });
        let values = values.chain(
            env.iter()
                .filter(|(name, _)| !["HOME", "PATH"].contains(&name.as_str()))
                .filter_map(|(_, value)| value.as_str())
                .filter(|value| !value.contains(':')),
        );
        let base = PathBuf::from(cwd.as_deref().unwrap_or_default());
        let mut paths =
            Vec::from_iter(cwd.iter().map(|cwd| self.grant(cwd.into(), PathKind::Folder)));
        if !command.starts_with('/') && command.contains('/') {
            paths.push(self.grant(base.join(&command), PathKind::Script));
        } else if self.context.remote_machine.is_none()
            && self.context.host.find(&command, "/".as_ref()).is_err()
        {
            let note =
                format!("`{command}` is not found. Install it, or give the entry its full path.");
            self.note(Status::NeedsPath, note);
        }
        let runner = runners::find(command.as_ref(), &args);
        for value in values {
            let kind = PathKind::of(value, runner.is_some());
            paths.extend(kind.map(|kind| self.grant(base.join(value), kind)));
        }
        let paths = paths::widest(paths);
        let mut profile = json!({"filesystem-paths": paths});
        let reach = match runner {
            Some(runner) => {
                profile["allowed-hosts"] = registry(runner, &args, &env).into();
                "only its package registry. Add any other host that it needs to `allowed-hosts` in"
            }
            None => {
                profile["network-capabilities"] = json!([]);
                "no network. If it needs one, put `allowed-hosts` in place of `network-capabilities` in"
            }
        };
        let hosts = (self.tokens == Tokens::InProfile)
            .then(|| self.move_token(&mut connection, &mut profile))
            .flatten();
        let reach = hosts.map_or(reach.into(), |hosts| {
            let registry = if runner.is_some() { " and its package registry" } else { "" };
            format!("only {}{registry}, as listed in", hosts.join(", "))
        });
        self.note(
            Status::Ready,
            format!("It can reach {reach} the profile `{}`.", profile_name(self.name)),
        );
        Ok((connection, profile))
    }
}

/// Returns the hosts that a package runner will fetch from.
fn registry(runner: &runners::Runner, args: &[String], env: &Map<String, Value>) -> Vec<String> {
    let flags = args
        .windows(2)
        .map(|pair| (&*pair[0], &*pair[1]))
        .chain(args.iter().filter_map(|arg| arg.split_once('=')));
    let variables = env.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
    let named = flags
        .chain(variables)
        .find(|(name, _)| runner.registry_settings.contains(&name.to_lowercase().as_str()));
    let host =
        named.and_then(|(_, url)| Some(url.parse::<http::Uri>().ok()?.authority()?.to_string()));
    host.map_or_else(
        || runner.registry_hosts.iter().map(ToString::to_string).collect(),
        |host| vec![host],
    )
}
