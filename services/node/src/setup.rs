//! This machine's providers, their keys and endpoints, and its default model.
//!
//! The key for an endpoint that is not the provider's own is a secret named after that endpoint's
//! host and port. So a change of the endpoint sends no key to a server that it was not given for.

use async_trait::async_trait;
use outrigger_access::Resolver;
use outrigger_catalog::Secrets;
use outrigger_manifest::{Api, Inputs, Model, Problem, Provider};
use outrigger_models::Host;
use outrigger_viewer::setup::{ModelSetup, OfferedModel, ProviderAccess, ProviderChoice};
use outrigger_wire::{Code, Error, Operation};
use serde_json::json;
use url::Url;

use crate::config::Config;
use crate::error::NodeError;
use crate::home::Home;

pub struct LocalSetup {
    home: Home,
    secrets: Secrets,
}

/// Where a provider is asked.
struct ProviderEndpoint {
    url: String,
    /// The secret that holds its key, if it has one.
    key_secret: String,
    /// It is the provider's own endpoint, which takes the provider's usual key.
    takes_usual_key: bool,
}

fn invalid(message: impl Into<String>) -> Error {
    Operation::Model.error(Code::InvalidRequest, message.into())
}

fn unusable(problem: Problem) -> Error {
    problem.about("The call", Operation::Model)
}

fn local(error: NodeError) -> Error {
    match error {
        NodeError::Remote(error) | NodeError::Local(error) => error,
        NodeError::Own { code, message, cause } => {
            cause.into_iter().fold(Operation::Model.error(code, message), Error::noting)
        }
    }
}

/// The provider of this name, if it has an endpoint that lists models.
pub fn api_named(name: &str) -> Result<&'static Api, Error> {
    let Provider::Api(api) = Provider::named(name).map_err(unusable)? else {
        let message = format!("`{name}` has no endpoint that lists models. Name another provider.");
        return Err(Operation::Model.error(Code::Unsupported, message));
    };
    Ok(api)
}

/// Any model of the provider, at the endpoint and with the key that `inputs` give.
fn any_model(api: &Api, inputs: &Inputs) -> Result<Model, Error> {
    let mut written = json!({"id": "any", "provider": api.name});
    let read = inputs.replace_model(&mut written).and_then(|()| Model::read(&written));
    read.map(|(model, _)| model).map_err(unusable)
}

impl ProviderEndpoint {
    /// An empty `url` stands for the endpoint that was remembered, or else the provider's.
    fn new(api: &Api, url: &str, config: &Config) -> Result<Self, Error> {
        let url = Some(url.trim()).filter(|url| !url.is_empty());
        let url = url.or(config.endpoint(api.name)).or(api.endpoint).unwrap_or_default();
        let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let parsed = parsed
            .ok_or_else(|| invalid("Give the API's base URL, with `http://` or `https://`."))?;
        let model = any_model(api, &Inputs { endpoint: Some(url.into()), ..Default::default() })?;
        let usual_key = api.key_name.filter(|_| model.has_own_endpoint());
        let host = parsed.host_str().unwrap_or_default().replace(['[', ']', ':'], "_");
        let port = parsed.port_or_known_default().unwrap_or_default();
        Ok(Self {
            url: url.into(),
            key_secret: usual_key.map_or_else(|| format!("endpoint-{host}-{port}"), Into::into),
            takes_usual_key: usual_key.is_some(),
        })
    }
}

impl LocalSetup {
    pub fn new(home: Home) -> Self {
        Self { secrets: Secrets::in_home(&home.0), home }
    }

    fn config(&self) -> Result<Config, Error> {
        Config::read(&self.home).map_err(local)
    }

    fn host(&self) -> Host {
        let network = self.home.network();
        let name = network.as_ref().map_or("this machine", |network| network.name()).to_owned();
        let resolver = Resolver::unrestricted(self.secrets.clone(), &name, Operation::Model);
        Host { name, variables: Box::new(move |name| resolver.resolve(name)) }
    }

    fn has_key(&self, target: &ProviderEndpoint) -> bool {
        self.secrets.get(&target.key_secret).is_ok_and(|key| key.is_some())
            || (target.takes_usual_key && outrigger_access::variable(&target.key_secret).is_some())
    }

    /// Fills in the provider's remembered endpoint and its key, unless an endpoint is given.
    fn add_endpoint(&self, api: &Api, inputs: &mut Inputs) -> Result<(), Error> {
        let config = self.config()?;
        if inputs.endpoint.is_none() && config.endpoint(api.name).is_some() {
            let target = ProviderEndpoint::new(api, "", &config)?;
            if !target.takes_usual_key && self.has_key(&target) {
                inputs.key_secret.get_or_insert(target.key_secret);
            }
            inputs.endpoint = Some(target.url);
        }
        Ok(())
    }

    /// Lists a provider's models by id. `inputs` may give another endpoint or key.
    pub async fn list(&self, api: &Api, mut inputs: Inputs) -> Result<Vec<OfferedModel>, Error> {
        self.add_endpoint(api, &mut inputs)?;
        list(&any_model(api, &inputs)?, &self.host()).await
    }

    async fn try_access(
        &self,
        access: &ProviderAccess,
    ) -> Result<(ProviderEndpoint, Vec<OfferedModel>), Error> {
        let api = api_named(&access.provider)?;
        let target = ProviderEndpoint::new(api, &access.endpoint, &self.config()?)?;
        let key = access.key.trim().to_owned();
        let has_key = !key.is_empty() || self.has_key(&target);
        let needs_key = || Operation::Model.error(Code::Unauthorized, "The endpoint needs a key.");
        if target.takes_usual_key && !has_key {
            return Err(needs_key());
        }
        let inputs = Inputs {
            endpoint: Some(target.url.clone()),
            key_secret: (has_key && !target.takes_usual_key).then(|| target.key_secret.clone()),
            ..Default::default()
        };
        let mut host = self.host();
        if !key.is_empty() {
            host.variables = Box::new(move |_| Ok(key.clone()));
        }
        let error = match list(&any_model(api, &inputs)?, &host).await {
            Ok(models) => return Ok((target, models)),
            Err(error) => error,
        };
        // The model client's own advice is for a session, and does not fit here.
        let message = match error.code() {
            Code::Unauthorized if has_key => "The endpoint refused the key.",
            Code::Unauthorized => return Err(needs_key()),
            Code::NotFound => {
                "The endpoint lists no models. Check that it is the API's base URL, which often ends in `/v1`."
            }
            Code::Unavailable => {
                "The endpoint gave no list of models. Check its URL, and that its server runs."
            }
            _ => return Err(error),
        };
        Err(error
            .cause()
            .into_iter()
            .fold(Operation::Model.error(error.code(), message), Error::noting))
    }
}

async fn list(model: &Model, host: &Host) -> Result<Vec<OfferedModel>, Error> {
    let mut offered = Vec::new();
    for listed in outrigger_models::list(model, host).await? {
        offered.push(OfferedModel { id: listed.id, context_window: listed.context_window });
    }
    offered.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(offered)
}

#[async_trait]
impl ModelSetup for LocalSetup {
    fn providers(&self) -> Result<Vec<ProviderChoice>, Error> {
        let config = self.config()?;
        let choice = |api: &Api| {
            let target = ProviderEndpoint::new(api, "", &config).ok();
            let has_key = target.as_ref().is_some_and(|target| self.has_key(target));
            ProviderChoice {
                name: api.name,
                key_name: api.key_name,
                has_key,
                needs_key: !has_key && target.as_ref().is_none_or(|target| target.takes_usual_key),
                endpoint: target.map(|target| target.url),
            }
        };
        Ok(Api::ALL.iter().map(choice).collect())
    }

    async fn models(&self, access: &ProviderAccess) -> Result<Vec<OfferedModel>, Error> {
        Ok(self.try_access(access).await?.1)
    }

    async fn remember(&self, access: &ProviderAccess, model_id: &str) -> Result<String, Error> {
        let model_id = model_id.trim();
        if model_id.is_empty() || model_id.contains(char::is_control) {
            return Err(invalid("Give the model's id, on one line."));
        }
        let (target, _) = self.try_access(access).await?;
        let home = self.home.clone().create().map_err(local)?;
        if !access.key.trim().is_empty() {
            self.secrets.set(&target.key_secret, access.key.trim())?;
        }
        let api = api_named(&access.provider)?;
        let setting = format!("endpoints.{}", api.name);
        let has_special_key = !target.takes_usual_key && self.has_key(&target);
        if api.endpoint == Some(target.url.as_str()) && !has_special_key {
            Config::unset(&home, &setting).map_err(local)?;
        } else {
            Config::set(&home, &setting, &target.url).map_err(local)?;
        }
        let model = format!("{}/{model_id}", api.name);
        Config::set(&home, "default-model", &model).map_err(local)?;
        Ok(model)
    }

    fn apply_defaults(&self, inputs: &mut Inputs) -> Result<(), Error> {
        if inputs.model.is_none() {
            inputs.model = self.config()?.default_model;
        }
        let provider = inputs.model.as_ref().and_then(|model| model.split_once('/'));
        match provider.and_then(|(name, _)| api_named(name).ok()) {
            Some(api) => self.add_endpoint(api, inputs),
            None => Ok(()),
        }
    }
}
