//! A node in the background has the keys and the `PATH` of the command that started it. A later
//! command with other values restarts it if it is idle, and otherwise gets a warning or an error.

use std::collections::BTreeMap;

use outrigger_access::variable;
use outrigger_catalog::Secrets;
use outrigger_client::Client;
use outrigger_manifest::keys::is_secret_name;
use outrigger_manifest::placeholder::{self, Piece};
use outrigger_manifest::{Api, Connection, Definition, Model, Provider, document};
use outrigger_transport::Service;
use outrigger_wire::Code;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{CreateSessionRequest, ListLaunchesRequest, SessionState};

use crate::background::{self, Starter};
use crate::error::{NodeError, Result, refuse};
use crate::home::Home;
use crate::options::NodeOptions;

const GITHUB_TOKEN: &str = "GITHUB_TOKEN";
/// Beside keys, these decide what a node runs and where it sends requests.
const SETTINGS: [&str; 6] =
    ["PATH", "GH_HOST", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];

/// The variables of a node that was started in the background.
struct NodeVariables(BTreeMap<String, String>);

impl NodeVariables {
    fn of(home: &Home) -> Result<Option<Self>> {
        let executor = background::running(home)?
            .into_iter()
            .find(|(service, _)| *service == Service::Executor);
        let variables = executor.and_then(|(_, holder)| holder.environment());
        Ok(variables.filter(|variables| variables.contains_key(Starter::VARIABLE)).map(Self))
    }

    /// Whether this command has another value. That does not matter if a secret of that name
    /// overrides it.
    fn differs(&self, home: &Home, name: &str) -> bool {
        let is_secret = Secrets::in_home(&home.0).get(name).is_ok_and(|secret| secret.is_some());
        variable(name).as_ref() != self.0.get(name) && !is_secret
    }
}

/// Whether a restart would disturb no session, process or other machine. `None` means unknown.
async fn is_idle(home: &Home) -> Option<bool> {
    let network = home.network().ok()?;
    let [own] = &network.known_machines().ok()?[..] else { return Some(false) };
    let mut executor = ExecutorServiceClient::new(network.own(Service::Executor));
    let launches = executor.list_launches(ListLaunchesRequest {}).await.ok()?.into_inner().launches;
    let owner = network.may_own(own).then(|| Client::in_mesh(&network, own))?;
    let sessions = owner.sessions("").await.ok()?;
    Some(
        launches.is_empty()
            && sessions.iter().all(|session| session.state() != SessionState::Running),
    )
}

/// Restarts the node if its variables are stale and it is idle. Call this before anything else uses
/// the node. Returns the warning that was passed to `notify`, if any.
pub async fn refresh(notify: impl Fn(&str)) -> Result<Option<String>> {
    let home = Home::locate()?;
    let Some(node_variables) = NodeVariables::of(&home)? else { return Ok(None) };
    let own = Vec::from_iter(std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()));
    let keys = own
        .iter()
        .chain(node_variables.0.keys())
        .map(String::as_str)
        .filter(|name| is_secret_name(name));
    let mut changed =
        Vec::from_iter(keys.chain(SETTINGS).filter(|name| node_variables.differs(&home, name)));
    changed.sort_unstable();
    changed.dedup();
    if changed.is_empty() {
        return Ok(None);
    }
    let exclusive_lock = background::lock_file(&home).filter(|file| file.try_lock().is_ok());
    let is_ours = node_variables.0[Starter::VARIABLE] == Starter::Command.name();
    if is_ours && exclusive_lock.is_some() && is_idle(&home).await == Some(true) {
        background::stop(&home).await?;
        background::start(&home, NodeOptions::default(), Starter::Command).await?;
        notify(&format!("Restarted the idle node, with this command's {}.", changed.join(", ")));
        return Ok(None);
    }
    // Each terminal has tokens of its own, which mean nothing to a node.
    let providers = Api::ALL.iter().filter_map(|api| api.key_name).chain([GITHUB_TOKEN]);
    let known = Vec::from_iter(providers.chain(SETTINGS));
    changed.retain(|name| known.contains(name));
    let warning = (!changed.is_empty()).then(|| {
        format!(
            "warning: the node keeps the {} of the command that started it, and this one has \
             another. `outrigger down` stops it, with its sessions, and the next command starts it anew.",
            changed.join(", ")
        )
    });
    Ok(warning.inspect(|warning| notify(warning)))
}

/// Refuses a new session that would use the node's value of a variable which this command has too.
pub async fn check_keys(client: &Client, request: &CreateSessionRequest) -> Result {
    let home = Home::locate()?;
    let Some(node_variables) = NodeVariables::of(&home)? else { return Ok(()) };
    let own = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let changed = Vec::from_iter(
        own.filter(|name| is_secret_name(name) && node_variables.differs(&home, name)),
    );
    if changed.is_empty() {
        return Ok(());
    }
    let planned = client
        .create_session(CreateSessionRequest { validate_only: true, ..request.clone() })
        .await?;
    let information = planned.information.unwrap_or_default();
    let me = home.network()?.me().machine_id.clone();
    let has_model =
        information.model_placement.as_ref().is_some_and(|place| place.machine_id == me);
    let has_tool = planned
        .tools
        .iter()
        .filter_map(|tool| tool.placement.as_ref())
        .any(|place| place.machine_id == me);
    let written = &information.definition_json;
    let model = document::parse(written)
        .and_then(|document| Definition::read(&document))
        .ok()
        .map(|definition| definition.model);
    let model = model.filter(|model| has_model && model.api_key.is_none());
    let default_keys = model.as_ref().map(default_keys).unwrap_or_default();
    let is_used = |name: &&String| {
        default_keys.contains(&name.as_str())
            || ((has_model || has_tool) && written.contains(&format!("${{{name}}}")))
    };
    changed.iter().find(is_used).map_or(Ok(()), |name| Err(stale_key(name)))
}

/// Refuses to open an entry of this machine's catalog that would use the node's value of a variable
/// which this command has too.
pub fn check_server_keys(connection: &Connection) -> Result {
    let home = Home::locate()?;
    let Some(node_variables) = NodeVariables::of(&home)? else { return Ok(()) };
    let written: Vec<_> = match connection {
        Connection::Stdio(line) => line.env.values().collect(),
        Connection::Http(server) => server.headers.values().chain([&server.api_key]).collect(),
    };
    let mut pieces = written.into_iter().flat_map(|text| placeholder::pieces(text));
    let stale = pieces.find_map(|piece| match piece {
        Piece::Placeholder(name)
            if variable(name).is_some() && node_variables.differs(&home, name) =>
        {
            Some(name)
        }
        _ => None,
    });
    stale.map_or(Ok(()), |name| Err(stale_key(name)))
}

/// The variables that a model may take its key from, if it names none.
fn default_keys(model: &Model) -> Vec<&'static str> {
    match (&model.provider, &model.acp) {
        (Ok(Provider::Api(api)), _) => Vec::from_iter(api.key_name),
        (Ok(Provider::Copilot), _) => vec![GITHUB_TOKEN],
        (_, Some(acp)) => {
            acp.options.apis.iter().filter_map(|entry| entry.api()?.key_name).collect()
        }
        _ => Vec::new(),
    }
}

fn stale_key(name: &str) -> NodeError {
    let message = format!(
        "This machine's node was started with another {name}, or none, and cannot take this \
         command's. Run `outrigger down` first, which stops its sessions. Or run `outrigger \
         secret set {name}`, which holds for all sessions at once."
    );
    refuse(Code::Conflict, message)
}
