//! A node in the background has the keys and the `PATH` of the command that started it. A later
//! command with others starts it anew if nothing uses it, and is told or refused otherwise.

use std::collections::BTreeMap;

use outrigger_access::variable;
use outrigger_catalog::Secrets;
use outrigger_client::Client;
use outrigger_manifest::keys::is_secret_name;
use outrigger_manifest::{Api, Definition, Provider, document};
use outrigger_transport::Service;
use outrigger_wire::Code;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{CreateSessionRequest, ListLaunchesRequest, SessionState};

use crate::background::{self, Starter};
use crate::error::{Result, refuse};
use crate::home::Home;
use crate::options::NodeOptions;

const GITHUB_TOKEN: &str = "GITHUB_TOKEN";
/// Beside keys, these decide what a node runs and where it sends requests.
const SETTINGS: [&str; 6] =
    ["PATH", "GH_HOST", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];

/// The variables of a node that was started in the background.
struct Inherited(BTreeMap<String, String>);

impl Inherited {
    fn of(home: &Home) -> Result<Option<Self>> {
        let executor = background::running(home)?.into_iter().find(|it| it.0 == Service::Executor);
        let variables = executor.and_then(|(_, holder)| holder.environment());
        Ok(variables.filter(|it| it.contains_key(Starter::VARIABLE)).map(Self))
    }

    /// A secret is used before a variable of its name.
    fn differs(&self, home: &Home, name: &str) -> bool {
        let is_secret = Secrets::in_home(&home.0).get(name).is_ok_and(|it| it.is_some());
        variable(name).as_ref() != self.0.get(name) && !is_secret
    }
}

/// Whether no session, process or other machine could miss it for a moment.
async fn is_idle(home: &Home) -> Option<bool> {
    let network = home.network().ok()?;
    let [own] = &network.known_machines().ok()?[..] else { return Some(false) };
    let mut executor = ExecutorServiceClient::new(network.own(Service::Executor));
    let launches = executor.list_launches(ListLaunchesRequest {}).await.ok()?.into_inner().launches;
    let owner = network.may_own(own).then(|| Client::in_mesh(&network, own))?;
    let sessions = owner.sessions("").await.ok()?;
    Some(launches.is_empty() && sessions.iter().all(|it| it.state() != SessionState::Running))
}

/// Call it before anything else uses the node. Gives the warning that it has printed, if any.
pub async fn refresh(notify: impl Fn(&str)) -> Result<Option<String>> {
    let home = Home::locate()?;
    let Some(inherited) = Inherited::of(&home)? else { return Ok(None) };
    let own = Vec::from_iter(std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()));
    let keys =
        own.iter().chain(inherited.0.keys()).map(String::as_str).filter(|it| is_secret_name(it));
    let mut changed =
        Vec::from_iter(keys.chain(SETTINGS).filter(|it| inherited.differs(&home, it)));
    changed.sort_unstable();
    changed.dedup();
    if changed.is_empty() {
        return Ok(None);
    }
    let alone = background::lock_file(&home).filter(|file| file.try_lock().is_ok());
    let is_ours = inherited.0[Starter::VARIABLE] == Starter::Command.name();
    if is_ours && alone.is_some() && is_idle(&home).await == Some(true) {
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
    let Some(inherited) = Inherited::of(&home)? else { return Ok(()) };
    let own = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let changed =
        Vec::from_iter(own.filter(|name| is_secret_name(name) && inherited.differs(&home, name)));
    if changed.is_empty() {
        return Ok(());
    }
    let planned = client
        .create_session(CreateSessionRequest { validate_only: true, ..request.clone() })
        .await?;
    let (information, me) =
        (planned.information.unwrap_or_default(), home.network()?.me().machine_id.clone());
    let has_model = information.model_placement.as_ref().is_some_and(|it| it.machine_id == me);
    let has_tool =
        planned.tools.iter().filter_map(|it| it.placement.as_ref()).any(|it| it.machine_id == me);
    let written = &information.definition_json;
    let model =
        document::parse(written).and_then(|it| Definition::read(&it)).ok().map(|it| it.model);
    let usual =
        model.filter(|it| has_model && it.api_key.is_none()).and_then(|it| match it.provider {
            Ok(Provider::Api(api)) => api.key_name,
            Ok(Provider::Copilot) => Some(GITHUB_TOKEN),
            _ => None,
        });
    let is_used = |name: &&String| {
        usual == Some(name.as_str())
            || ((has_model || has_tool) && written.contains(&format!("${{{name}}}")))
    };
    changed.iter().find(is_used).map_or(Ok(()), |name| {
        let message = format!(
            "This machine's node was started with another {name}, or none, and cannot take this \
             command's. Run `outrigger down` first, which stops its sessions. Or run `outrigger \
             secret set {name}`, which holds for all sessions at once."
        );
        Err(refuse(Code::Conflict, message))
    })
}
