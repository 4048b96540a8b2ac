//! Decides how an agent reaches its model, and renders the settings that say so.

use std::collections::BTreeMap;
use std::path::Path;

use outrigger_manifest::acp::{AgentApi, AgentOptions, AgentSettings, DEFAULT_MODEL};
use outrigger_manifest::{Model, Provider};
use outrigger_models::{Endpoint, Host};
use outrigger_wire::{Code, Error, is_loopback};

use crate::{Agent, Gateway, ServiceLink};

/// How an agent reaches its model.
pub enum Access {
    /// Through the node, which holds the key.
    Gateway(Box<(AgentApi, Model)>),
    /// By itself, with the token of its own sign-in.
    SignIn,
    /// Its manifest says nothing of that.
    Unmanaged,
}

/// The variables and the files of one launch.
pub struct Setup {
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
}

impl Access {
    /// An endpoint or a key that the definition gives comes first, then a sign-in, and then the
    /// machine's usual key for an API. It blocks on the disk.
    pub fn choose(
        model: &Model,
        host: &Host,
        is_signed_in: bool,
        agent: &Agent,
    ) -> Result<Self, Error> {
        let Some(acp) = &model.acp else { return Ok(Self::Unmanaged) };
        let AgentOptions { apis, sign_in, .. } = &acp.options;
        let is_given = model.endpoint.is_some() || model.api_key.is_some();
        if !is_given && is_signed_in {
            return Ok(Self::SignIn);
        }
        if !is_given && apis.is_empty() {
            return Ok(Self::Unmanaged);
        }
        let serves_model = |entry: &&AgentApi| {
            let prefix = entry.model_prefix.as_deref().unwrap_or_default();
            entry.api().is_some_and(|api| api.endpoint.is_some())
                && (model.id == DEFAULT_MODEL || model.id.starts_with(prefix))
        };
        let serving = Vec::from_iter(apis.iter().filter(serves_model));
        let key_name = |entry: &AgentApi| entry.api()?.key_name;
        let has_key =
            |entry: &&AgentApi| key_name(entry).is_some_and(|name| (host.variables)(name).is_ok());
        let entry = match (&model.endpoint, &model.api_key, &serving[..]) {
            (Some(_), ..) => apis.first(),
            (None, Some(_), [only]) => Some(*only),
            (None, Some(_), _) => None,
            (None, None, _) => serving.iter().copied().find(has_key),
        };
        let Some((entry, api)) = entry.and_then(|entry| Some((entry, entry.api()?))) else {
            if is_given {
                let what = "cannot tell which API the key or the endpoint is for. Name the model as `PROVIDER/ID`, \
                            or list the API in `options.agent.apis`.";
                return Err(agent.error(Code::InvalidRequest, what));
            }
            let names = Vec::from_iter(serving.into_iter().filter_map(key_name));
            let set = names.first().map(|name| format!("run `outrigger secret set {name}` there"));
            let login = sign_in.as_ref().map(|_| format!("run {}", agent.login_command()));
            let ways = set.into_iter().chain(login).chain(["give `--endpoint`".into()]);
            let what = format!(
                "has no key and no sign-in. To give it one, {}.",
                Vec::from_iter(ways).join(", or ")
            );
            return Err(agent.error(Code::Unauthorized, &what));
        };
        let model = Model { provider: Ok(Provider::Api(api)), acp: None, ..model.clone() };
        let endpoint = Endpoint::new(&model, host)?;
        if !endpoint.secrets.is_empty()
            && endpoint.base().scheme() != "https"
            && !is_loopback(endpoint.base())
        {
            let what = "would have its key sent in plain HTTP over the network. Give an `https://` endpoint.";
            return Err(agent.error(Code::InvalidRequest, what));
        }
        Ok(Self::Gateway((entry.clone(), model).into()))
    }

    /// `audit` is told the origin each time that a key is sent there.
    pub fn into_gateway(
        self,
        host: Host,
        audit: impl Fn(&str) + Send + Sync + 'static,
    ) -> Option<Gateway> {
        let Self::Gateway(chosen) = self else { return None };
        Some(Gateway { model: chosen.1, host, audit: Box::new(audit) })
    }
}

impl Setup {
    pub fn new(
        model: &Model,
        access: &Access,
        home: &Path,
        service: &ServiceLink,
        has_tools: bool,
    ) -> Self {
        let options = model.acp.as_ref().map(|acp| acp.options.clone()).unwrap_or_default();
        let mut settings: AgentSettings = options.settings;
        if model.id != DEFAULT_MODEL {
            settings.extend(&options.with_model);
        }
        if let Some(with_tools) = options.with_tools.as_ref().filter(|_| has_tools) {
            settings.extend(with_tools);
        }
        let mut model_id = model.id.as_str();
        match (access, &options.sign_in) {
            (Access::Gateway(chosen), _) => settings.extend(&chosen.0.settings),
            (Access::SignIn, Some(sign_in)) => settings.extend(&sign_in.settings),
            _ => {}
        }
        // `--model` names the provider first, which an agent with one API does not take.
        if let [only] = &options.apis[..]
            && let Some((provider, id)) = model_id.split_once('/')
            && only.api().is_some_and(|api| api.name == provider)
            && model.endpoint.is_none()
        {
            model_id = id;
        }
        let home = home.to_string_lossy();
        let origin = service.origin();
        let values =
            [("origin", &*origin), ("key", &service.token), ("model", model_id), ("home", &home)];
        let [mut env, files] = settings.render(&values);
        env.insert("HOME".into(), home.to_string());
        Self { env, files }
    }
}
