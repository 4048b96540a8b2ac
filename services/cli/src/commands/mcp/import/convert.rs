//! One foreign server as a catalog entry, a trust profile and secrets.

mod words;

use std::path::{Path, PathBuf};

use outrigger_manifest::placeholder::escape;
use outrigger_manifest::{Entity, EntityKind};
use outrigger_sandbox::runners;
use serde_json::{Map, Value, json};

use self::words::SECRET_IN_THE_OPEN;
use super::file::Foreign;
use super::values::{Here, is_path, is_secret_name};

/// These hand the work to a daemon, which is outside any sandbox of ours.
const ENGINES: [&str; 3] = ["docker", "podman", "nerdctl"];
const SCRIPTS: [&str; 6] = [".js", ".mjs", ".cjs", ".ts", ".py", ".jar"];
const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/etc", "/lib", "/opt", "/sbin", "/usr"];
const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];

/// The greater is the one that is reported.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Status {
    #[default]
    Ready,
    CannotBeContained,
    NeedsPath,
    NeedsSecret,
    Skipped,
}

impl Status {
    pub(super) fn name(self) -> &'static str {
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
pub(super) struct Converted {
    pub(super) status: Status,
    pub(super) notes: Vec<String>,
    pub(super) entry: Value,
    pub(super) profile: Value,
    /// Names and values, for this machine alone.
    pub(super) secrets: Vec<(String, String)>,
    /// For the client to pass as `--cwd`.
    pub(super) cwd: Option<String>,
}

impl Converted {
    pub(super) fn skipped(why: impl Into<String>) -> Self {
        Self { status: Status::Skipped, notes: vec![why.into()], ..Self::default() }
    }
}

pub(super) fn profile_name(server: &str) -> String {
    format!("mcp-{server}")
}

struct Converting<'a> {
    name: &'a str,
    here: &'a Here,
    done: Converted,
}

/// Why a server is left as it is.
type Skip = &'static str;

pub(super) fn convert(name: &str, foreign: &Foreign, here: &Here) -> Converted {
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
        let (connection, mut profile) = match (&foreign.command, &foreign.url) {
            (Some(command), _) => self.program(command, foreign)?,
            (None, Some(url)) => {
                (self.remote(url, foreign)?, json!({"base-trust-profiles": ["unconfined"]}))
            }
            (None, None) => return Err("It has neither a `command` nor a `url`."),
        };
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

    fn remote(&mut self, url: &str, foreign: &Foreign) -> Result<Value, Skip> {
        let url = self.word(url)?;
        let from_variables =
            foreign.env_http_headers.iter().map(|(name, it)| (name.as_str(), format!("${{{it}}}")));
        let bearer = foreign
            .bearer_token_env_var
            .iter()
            .map(|it| ("Authorization", format!("Bearer ${{{it}}}")));
        let headers = self.settings(&foreign.headers, from_variables.chain(bearer));
        let mut connection =
            json!({"kind": "Anonymous", "endpoint": escape(&url), "headers": headers});
        if let Some(oauth) = &foreign.oauth {
            connection["kind"] = "oauth".into();
            connection["clientId"] =
                json!(oauth.client_id.as_ref().map(|it| self.setting("CLIENT_ID", it)));
            connection["clientSecret"] =
                json!(oauth.client_secret.as_ref().map(|it| self.setting("CLIENT_SECRET", it)));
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
        let is_script =
            |it: &str| SCRIPTS.iter().any(|end| it.ends_with(end)) && !it.contains([':', '@']);
        let base = PathBuf::from(cwd.as_deref().unwrap_or_default());
        let mut paths = Vec::from_iter(cwd.iter().map(|cwd| self.grant(cwd.into(), false)));
        if !command.starts_with('/') && command.contains('/') {
            paths.push(self.grant(base.clone(), true));
        } else if self.here.elsewhere.is_none()
            && self.here.host.find(&command, "/".as_ref()).is_err()
        {
            let note =
                format!("`{command}` is not found. Install it, or give the entry its full path.");
            self.flag(Status::NeedsPath, note);
        }
        let runner = runners::find(command.as_ref(), &args);
        for value in values.filter(|it| is_path(it) || (is_script(it) && runner.is_none())) {
            paths.push(self.grant(base.join(value), is_script(value)));
        }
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

    /// A script is read with the project around it. Any other path is the server's to work in,
    /// unless it is the system's.
    fn grant(&mut self, mut path: PathBuf, is_script: bool) -> Value {
        // `uv --directory` and the like look for a relative script somewhere else.
        let optional = is_script && path.is_relative();
        if path.is_relative() {
            path = Path::new("${working-directory}").join(path).components().collect();
        } else if let Some(machine) = &self.here.elsewhere {
            self.flag(
                Status::NeedsPath,
                format!("{} must be there on `{machine}`.", path.display()),
            );
        } else if !path.exists() {
            self.flag(
                Status::NeedsPath,
                format!(
                    "{} does not exist. Create it, or change the entry and its profile.",
                    path.display()
                ),
            );
        } else if is_script {
            let is_project = |it: &&Path| PROJECT_FILES.iter().any(|file| it.join(file).exists());
            let below_home = path.ancestors().take_while(|it| !self.here.user_home.starts_with(it));
            path = below_home.into_iter().find(is_project).unwrap_or(&path).into();
        }
        let is_read_only =
            is_script || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        let (may, mode) =
            if is_read_only { ("read", "read-only") } else { ("read and write", "read-write") };
        self.flag(Status::Ready, format!("It can {may} {}.", path.display()));
        let mut grant = json!({"source-path": path.to_string_lossy(), "access-mode": mode});
        if optional {
            grant["optional"] = true.into();
        }
        grant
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
