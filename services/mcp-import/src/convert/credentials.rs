//! Keeps a known server's token out of its sandbox, as a credential of its profile.

use outrigger_manifest::placeholder::{Piece, SECRET, pieces};
use serde_json::{Map, Value, json};

use super::{Converter, Status};

/// A server that sends its token only to these hosts, in `Authorization`, and through a proxy.
struct KnownServer {
    package: &'static str,
    /// The name of its program, once it is installed.
    program: &'static str,
    variable: &'static str,
    hosts: &'static [&'static str],
}

const KNOWN_SERVERS: [KnownServer; 1] = [KnownServer {
    package: "@modelcontextprotocol/server-github",
    program: "mcp-server-github",
    variable: "GITHUB_PERSONAL_ACCESS_TOKEN",
    hosts: &["api.github.com"],
}];

impl KnownServer {
    fn is_named_by(&self, word: &str) -> bool {
        let version = word.strip_prefix(self.package);
        version.is_some_and(|version| version.is_empty() || version.starts_with('@'))
            || word.rsplit('/').next() == Some(self.program)
    }
}

impl Converter<'_> {
    /// If `connection` starts a known server, moves its token from there to `profile`, and allows
    /// the token's hosts. Returns those.
    pub(super) fn move_token(
        &mut self,
        connection: &mut Value,
        profile: &mut Value,
    ) -> Option<&'static [&'static str]> {
        let args = connection["args"].as_array()?;
        let words: Vec<_> =
            args.iter().chain([&connection["command"]]).filter_map(Value::as_str).collect();
        let known =
            KNOWN_SERVERS.iter().find(|known| words.iter().any(|word| known.is_named_by(word)))?;
        let KnownServer { variable, hosts, .. } = known;
        let env: &mut Map<_, _> = connection["env"].as_object_mut()?;
        let secret = self.secret_behind(env.get(*variable)?.as_str()?)?;
        env.shift_remove(*variable);

        let mut allowed = profile["allowed-hosts"].as_array().cloned().unwrap_or_default();
        allowed.extend(hosts.iter().map(|host| json!(host)));
        profile["allowed-hosts"] = allowed.into();
        profile["credentials"] = json!([{"secret": secret, "env": variable, "hosts": hosts}]);
        profile.as_object_mut()?.shift_remove("network-capabilities");
        let note = format!(
            "It gets a placeholder in `{variable}`, and the token stays outside its sandbox. It needs Node 22.21 or later."
        );
        self.note(Status::Ready, note);
        Some(hosts)
    }

    /// A plain `${NAME}` may mean a variable of the node, which no credential can name.
    fn secret_behind(&self, value: &str) -> Option<String> {
        let [Piece::Placeholder(name)] = pieces(value)[..] else { return None };
        let is_stored = || {
            self.context.remote_machine.is_none()
                && self.context.secrets.get(name).is_ok_and(|stored| stored.is_some())
        };
        name.strip_prefix(SECRET).or_else(|| is_stored().then_some(name)).map(Into::into)
    }
}
