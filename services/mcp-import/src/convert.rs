//! One foreign server as a catalog entry, a trust profile and secrets.

mod paths;
mod words;

use std::path::{Path, PathBuf};

use outrigger_manifest::keys::{is_path, is_secret_name};
use outrigger_manifest::placeholder::escape;
use outrigger_manifest::{Entity, EntityKind};
use outrigger_sandbox::runners;
use serde_json::{Map, Value, json};

use self::paths::Use;
use self::words::SECRET_IN_THE_OPEN;
use crate::file::REACH;
use crate::foreign::Foreign;
use crate::values::Here;

/// These hand the work to a daemon, which is outside any sandbox of ours.
const ENGINES: [&str; 3] = ["docker", "podman", "nerdctl"];
/// With these the client itself would make a credential, which it no longer can.
const CREDENTIAL_MAKERS: [&str; 3] = ["headersHelper", "authProviderType", "targetServiceAccount"];

/// The greater is the one that is reported.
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
    /// Names and values, for this machine alone.
    pub(crate) secrets: Vec<(String, String)>,
    /// For the client to pass as `--cwd`.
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

struct Converting<'a> {
    name: &'a str,
    here: &'a Here,
    done: Converted,
}

/// Why a server is left as it is.
type Skip = &'static str;

pub(crate) fn convert(name: &str, foreign: &Foreign, here: &Here) -> Converted {
    let mut converting = Converting { name, here, done: Converted::default() };
    if let Err(why) = converting.server(foreign) {
        return Converted::skipped(why);
    }
    let done = converting.done;
    let check = |entity: &Value| outrigger_catalog::check(&Entity::parse(&entity.to_string())?);
    match check(&done.entry).and(check(&done.profile)) {
        Ok(_) => done,
        Err(problem) => Converted::skipped(format!("{problem}.")),
    }
}

/// Numbers and booleans are written bare in some files.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

impl Converting<'_> {
    fn flag(&mut self, status: Status, note: String) {
        self.done.status = self.done.status.max(status);
        self.done.notes.extend((!self.done.notes.contains(&note)).then_some(note));
    }

    fn server(&mut self, foreign: &Foreign) -> Result<(), Skip> {
        if foreign.disabled
            || foreign.enabled == Some(false)
            || foreign.tools.as_ref().is_some_and(Vec::is_empty)
        {
            return Err("It is switched off.");
        }
        if self.name.trim().is_empty() || self.name.len() > 100 {
            return Err("Its name must have 1 to 100 bytes.");
        }
        if foreign.unread.iter().any(|it| CREDENTIAL_MAKERS.contains(&it.as_str())) {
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
        if let Some(tools) = foreign.tools.as_ref().filter(|tools| tools.iter().all(|it| it != "*"))
        {
            server["allowedTools"] = json!(tools);
        }
        if foreign.transport == "sse" {
            server["type"] = "sse".into();
        }
        let kind = EntityKind::McpServer.name();
        self.done.entry =
            json!({"entity-types": [kind], "names": [["mcp-servers", self.name]], kind: server});
        self.done.profile = profile;
        Ok(())
    }

    fn note_unused(&mut self, foreign: &Foreign) {
        let is_removed = |it: &&str| REACH.contains(&it.split('.').next().unwrap_or_default());
        let (removed, kept): (Vec<_>, Vec<_>) =
            foreign.unread.iter().map(String::as_str).partition(is_removed);
        let removed = [removed, foreign.misplaced()].concat();
        for (members, fate) in
            [(removed, "Not imported"), (kept, "Left to the client, and not in the entry")]
        {
            if !members.is_empty() {
                self.flag(Status::Ready, format!("{fate}: `{}`.", members.join("`, `")));
            }
        }
    }

    fn remote(&mut self, url: &str, foreign: &Foreign) -> Result<Value, Skip> {
        let url = self.word(url)?;
        let from_variables =
            foreign.env_http_headers.iter().map(|(name, it)| (name.as_str(), format!("${{{it}}}")));
        let bearer = foreign
            .bearer_token_env_var
            .iter()
            .map(|it| ("Authorization", format!("Bearer ${{{it}}}")));
        let bearer = bearer
            .chain(foreign.bearer_token.iter().map(|it| ("Authorization", format!("Bearer {it}"))));
        let headers = self.settings(&foreign.headers, from_variables.chain(bearer));
        let mut connection =
            json!({"kind": "Anonymous", "endpoint": escape(&url), "headers": headers});
        let mut scopes: Vec<&str> = foreign.scopes.iter().map(String::as_str).collect();
        if let Some(oauth) = foreign.oauth.as_ref().filter(|it| it.enabled != Some(false)) {
            scopes.extend(
                oauth.scopes.iter().map(String::as_str).chain(oauth.scope.split_whitespace()),
            );
            connection["kind"] = "oauth".into();
            connection["clientId"] =
                json!(oauth.client_id.as_ref().map(|it| self.setting("CLIENT_ID", it)));
            connection["clientSecret"] =
                json!(oauth.client_secret.as_ref().map(|it| self.setting("CLIENT_SECRET", it)));
        }
        if !scopes.is_empty() {
            (connection["kind"], connection["scopes"]) = ("oauth".into(), scopes.into());
        }
        let login = format!(
            "It is reached over HTTP, so no process runs here. If it wants a login: outrigger mcp login {}",
            self.name
        );
        self.flag(Status::Ready, login);
        Ok(connection)
    }

    fn program(&mut self, command: &str, foreign: &Foreign) -> Result<(Value, Value), Skip> {
        let command = self.word(command)?;
        let program = Path::new(&command).file_name().unwrap_or_default();
        if program == "outrigger" {
            return Err("It goes through Outrigger already.");
        }
        let args =
            foreign.args.iter().map(|arg| self.word(&text(arg))).collect::<Result<Vec<_>, _>>()?;
        let is_flag = |it: &str| it.starts_with('-') && !it.contains('=');
        if args.windows(2).any(|it| {
            is_flag(&it[0]) && is_secret_name(&it[0]) && !is_flag(&it[1]) && !is_path(&it[1])
        }) {
            return Err(SECRET_IN_THE_OPEN);
        }
        let passed = foreign.env_vars.iter().map(|name| (name.as_str(), format!("${{{name}}}")));
        let env = self.settings(&foreign.env, passed);
        if foreign.env_file.is_some() {
            self.flag(
                Status::NeedsSecret,
                "Its `envFile` is not read. Add those variables to the entry's `env`, as secrets."
                    .into(),
            );
        }
        let cwd = foreign.cwd.as_ref().map(|cwd| self.word(cwd)).transpose()?;
        let escaped: Vec<_> = args.iter().map(|arg| escape(arg)).collect();
        let mut connection =
            json!({"kind": "stdio", "command": escape(&command), "args": escaped, "env": env});
        cwd.iter().for_each(|cwd| connection["cwd"] = escape(cwd).into());
        if ENGINES.iter().any(|engine| program == *engine) {
            let note = "A container engine does the work, so it runs unconfined, as it did.";
            self.flag(Status::CannotBeContained, note.into());
            return Ok((connection, json!({"base-trust-profiles": ["unconfined"]})));
        }

        let values = args.iter().map(|arg| {
            arg.split_once('=').filter(|_| arg.starts_with('-')).map_or(&**arg, |it| it.1)
        });
        let values = values.chain(
            env.iter()
                .filter(|it| !["HOME", "PATH"].contains(&it.0.as_str()))
                .filter_map(|it| it.1.as_str())
                .filter(|it| !it.contains(':')),
        );
        let base = PathBuf::from(cwd.as_deref().unwrap_or_default());
        let mut paths = Vec::from_iter(cwd.iter().map(|cwd| self.grant(cwd.into(), Use::Folder)));
        if !command.starts_with('/') && command.contains('/') {
            paths.push(self.grant(base.join(&command), Use::Script));
        } else if self.here.elsewhere.is_none()
            && self.here.host.find(&command, "/".as_ref()).is_err()
        {
            let note =
                format!("`{command}` is not found. Install it, or give the entry its full path.");
            self.flag(Status::NeedsPath, note);
        }
        let runner = runners::find(command.as_ref(), &args);
        for value in values {
            let used = Use::of(value, runner.is_some());
            paths.extend(used.map(|used| self.grant(base.join(value), used)));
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
        self.flag(
            Status::Ready,
            format!("It can reach {reach} the profile `{}`.", profile_name(self.name)),
        );
        Ok((connection, profile))
    }
}

/// The hosts that a runner will fetch from.
fn registry(runner: &runners::Runner, args: &[String], env: &Map<String, Value>) -> Vec<String> {
    let flags = args
        .windows(2)
        .map(|it| (&*it[0], &*it[1]))
        .chain(args.iter().filter_map(|it| it.split_once('=')));
    let variables = env.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
    let named = flags
        .chain(variables)
        .find(|it| runner.registry_settings.contains(&it.0.to_lowercase().as_str()));
    let host = named.and_then(|it| Some(it.1.parse::<http::Uri>().ok()?.authority()?.to_string()));
    host.map_or_else(
        || runner.registry_hosts.iter().map(ToString::to_string).collect(),
        |host| vec![host],
    )
}
