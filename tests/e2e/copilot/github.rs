//! A stand-in for GitHub, on a host that has no network but its loopback.
//!
//! A CLI with a token calls home, so it runs nowhere else. Its node has an `/etc/hosts` and a list of
//! CAs of its own, which lead GitHub's names to the stand-in. The product needs no setting for that.

use std::process::Command;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::*;

/// The one token that the stand-in takes.
pub(super) const TOKEN: &str = "github_pat_accepted";
/// The CLI falls back to the first. The stand-in chooses the second for `auto`.
pub(super) const MODELS: [&str; 2] = ["claude-sonnet-4.6", "gpt-5.4"];
/// Each name of GitHub's API, with that of the models which it sends a CLI to.
const HOSTS: [(&str, &str); 3] = [
    ("api.github.com", "api.individual.githubcopilot.com"),
    ("api.acme.ghe.com", "copilot-api.acme.ghe.com"),
    ("api.other.ghe.com", "copilot-api.other.ghe.com"),
];
const CHAT: &str = "/chat/completions";

pub(super) struct GitHub {
    server: Model,
    host: Host,
    ca: String,
    _tls: JoinSet<()>,
}

/// Runs a test on a host that reaches only itself. Without root the test is skipped.
pub(super) fn isolated(test: impl AsyncFnOnce(&Host) + Send) {
    let Some(lan) = Lan::new() else { return };
    let host = lan.host();
    let mut unplug = host.command("ip");
    unplug.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").args(["link", "delete", "eth0"]);
    Running::start(&mut unplug).wait().ok();
    host.block_on(async || test(&host).await);
}

pub(super) fn is_chat(request: &Request) -> bool {
    request.path == CHAT
}

pub(super) fn json_reply(status: u16, body: &Value) -> Reply {
    Reply::raw(status, "application/json", vec![body.to_string()])
}

/// An error as the models' API words it.
pub(super) fn coded(status: u16, code: &str) -> Reply {
    json_reply(status, &json!({"error": {"message": "GITHUB-WORDS", "code": code}}))
}

/// The answer to a request for the account, which names the host of its models.
pub(super) fn account(models_host: &str) -> Reply {
    let endpoints = json!({"api": format!("https://{models_host}")});
    let account = json!({
        "login": "octo", "copilot_plan": "individual", "chat_enabled": true, "is_mcp_enabled": true,
        "endpoints": endpoints,
    });
    json_reply(200, &account)
}

fn names() -> Vec<String> {
    HOSTS.into_iter().flat_map(<[_; 2]>::from).map(String::from).collect()
}

fn described(id: &str) -> Value {
    let limits = json!({"max_context_window_tokens": 200_000, "max_prompt_tokens": 128_000, "max_output_tokens": 64_000});
    let supports = json!({"streaming": true, "tool_calls": true});
    json!({
        "id": id, "name": id, "model_picker_enabled": true, "policy": {"state": "enabled"},
        "supported_endpoints": [CHAT],
        "capabilities": {"family": id, "type": "chat", "limits": limits, "supports": supports},
    })
}

/// What GitHub refuses, whatever a test has scripted. It echoes a wrong token, as a proxy might.
fn refusal(request: &Request) -> Option<Reply> {
    let header = request.headers.get("authorization").map(|it| it.to_str().unwrap());
    let token = header.and_then(|header| header.split(' ').next_back()).unwrap_or_default();
    if token != TOKEN {
        return Some(json_reply(401, &json!({"message": format!("Bad credentials: {token}")})));
    }
    let is_offered = MODELS.iter().any(|id| request.body["model"] == *id);
    (is_chat(request) && !is_offered).then(|| coded(400, "model_not_supported"))
}

fn usual(request: &Request) -> Reply {
    let [_, chosen] = MODELS;
    let session = |selected: Value| json!({"session_token": "session", "selected_model": selected, "available_models": [chosen], "expires_at": u32::MAX});
    let body = match request.path.as_str() {
        CHAT => return Reply::text("Hello"),
        "/copilot_internal/user" => {
            return account(HOSTS.iter().find(|it| request.headers["host"] == it.0).unwrap().1);
        }
        "/models" => json!({"data": MODELS.map(described)}),
        "/auto" => session(described(chosen)),
        "/models/session" => session(chosen.into()),
        "/models/session/intent" => json!({"chosen_model": chosen, "candidate_models": [chosen]}),
        _ => return json_reply(404, &json!({"message": "Not Found"})),
    };
    json_reply(200, &body)
}

/// A new CA in PEM, and a TLS server with its certificate for all of GitHub's names.
fn certify() -> (String, TlsAcceptor) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "stand-in");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(names()).unwrap().signed_by(&key, &ca).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![leaf.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (ca.pem(), Arc::new(config.unwrap()).into())
}

/// Ends TLS, and carries each connection to the scripted server.
async fn terminate_tls(listener: TcpListener, acceptor: TlsAcceptor, server: String) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let (accepting, server) = (acceptor.accept(client), server.clone());
        connections.spawn(async move {
            let (mut client, mut server) = tokio::try_join!(accepting, TcpStream::connect(server))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

impl GitHub {
    /// Where `script` gives no reply, the stand-in gives its usual one.
    pub(super) async fn start(
        host: &Host,
        mut script: impl FnMut(&Request) -> Option<Reply> + Send + 'static,
    ) -> Self {
        let server = Model::answering(move |request| {
            refusal(request).or_else(|| script(request)).unwrap_or_else(|| usual(request))
        })
        .scripting_all();
        let (ca, acceptor) = certify();
        let listener = TcpListener::bind("127.0.0.1:443").await.unwrap();
        let mut tls = JoinSet::new();
        tls.spawn(terminate_tls(listener, acceptor, server.url.replace("http://", "")));
        Self { server, host: host.clone(), ca, _tls: tls }
    }

    /// A machine called `laptop` with the CLI on its `PATH`, and these variables for its node.
    pub(super) fn laptop(&self, variables: &[(&'static str, &str)]) -> Machine {
        let mut laptop = Machine::new().on(&self.host);
        laptop.search_first(&tool("npm/node_modules/.bin"));
        laptop.env.extend(variables.iter().map(|(name, value)| (*name, (*value).into())));
        laptop.write("etc/hosts", format!("127.0.0.1 localhost {}\n", names().join(" ")));
        laptop.write("etc/certs/ca-certificates.crt", &self.ca);

        let up = laptop.command(&["up", "--json", "--name", "laptop"]);
        let mounting = r#"mount --bind etc/hosts /etc/hosts && mount --bind etc/certs /etc/ssl/certs && exec "$@""#;
        let mut command = Command::new("/usr/bin/unshare");
        command.args(["--mount", "sh", "-c", mounting, "sh"]);
        command.arg(up.get_program()).args(up.get_args()).current_dir(laptop.path(""));
        command.env_clear().envs(up.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut node = Running::start(&mut command);
        laptop.ready = values(&node.expect("\n")).remove(0);
        laptop.node = Some(node);
        laptop
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.server.requests()
    }

    /// The requests that ran a model, and would be billed.
    pub(super) fn chats(&self) -> Vec<Request> {
        self.requests().into_iter().filter(is_chat).collect()
    }

    pub(super) fn was_asked(&self, part_of_path: &str) -> bool {
        self.requests().iter().any(|request| request.path.contains(part_of_path))
    }
}
