//! OAuth logins, which are kept among a machine's secrets, one for each server's URL.

mod client;
mod login;

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_catalog::Secrets;
use outrigger_wire::{Error, chain};
use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialStore, OAuthClientConfig, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

pub use self::login::Login;

const FORMAT: u32 = 1;

/// The value of a login's secret.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredLogin {
    format: u32,
    client_secret: Option<String>,
    credentials: StoredCredentials,
}

/// Stores one login in the machine's secrets.
#[derive(Clone)]
struct LoginStore {
    secrets: Secrets,
    name: String,
    client_secret: Option<String>,
}

/// Holds a lock for each login, because a refresh token may be valid only once.
#[derive(Clone, Default)]
pub(crate) struct RefreshLocks(Arc<parking_lot::Mutex<HashMap<String, Arc<Mutex<()>>>>>);

/// The access tokens of one login.
#[derive(Clone)]
pub(crate) struct Tokens {
    url: Url,
    store: LoginStore,
    refresh_lock: Arc<Mutex<()>>,
    /// It is created at first use, because that sends a discovery request to the server.
    manager: Arc<tokio::sync::OnceCell<AuthorizationManager>>,
}

fn store_error(error: impl std::fmt::Display) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}

impl LoginStore {
    fn new(url: &Url, secrets: &Secrets) -> Self {
        let host = url.host_str().unwrap_or_default().replace(['[', ']', ':'], "");
        let name = format!("oauth-{host:.64}-{}", hex::encode(&Sha256::digest(url.as_str())[..8]));
        Self { secrets: secrets.clone(), name, client_secret: None }
    }

    /// A record that this version cannot read counts as missing, so that a new login replaces it.
    fn record(&self) -> Result<Option<StoredLogin>, Error> {
        let record = self
            .secrets
            .get(&self.name)?
            .and_then(|text| serde_json::from_str::<StoredLogin>(&text).ok());
        Ok(record.filter(|record| record.format == FORMAT))
    }
}

#[async_trait::async_trait]
impl CredentialStore for LoginStore {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.record().map_err(store_error)?.map(|record| record.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let record =
            StoredLogin { format: FORMAT, client_secret: self.client_secret.clone(), credentials };
        self.secrets
            .set(&self.name, &serde_json::to_string(&record).map_err(store_error)?)
            .map_err(store_error)
    }

    /// A server that is misconfigured for a moment must not cost the user a login.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }
}

impl Tokens {
    /// Returns `None` if nobody has logged in. Blocks on the disk.
    pub(crate) fn stored(
        url: &Url,
        secrets: &Secrets,
        refresh_locks: &RefreshLocks,
    ) -> Result<Option<Self>, Error> {
        let store = LoginStore::new(url, secrets);
        let Some(StoredLogin { client_secret, .. }) = store.record()? else { return Ok(None) };
        let mut locks = refresh_locks.0.lock();
        let refresh_lock = locks.entry(store.name.clone()).or_default().clone();
        Ok(Some(Self {
            url: url.clone(),
            store: LoginStore { client_secret, ..store },
            refresh_lock,
            manager: Arc::default(),
        }))
    }

    /// Returns a current token other than `rejected`. The error holds the cause, or `None` if the
    /// user must log in again.
    pub(crate) async fn get(&self, rejected: Option<String>) -> Result<String, Option<String>> {
        let tokens = self.clone();
        // A refresh that was dropped half way would lose the new refresh token.
        let result = tokio::spawn(async move { tokens.current(rejected).await }).await;
        result.map_err(|panic| Some(panic.to_string()))?.map_err(|error| match error {
            AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_) => None,
            other => Some(chain(&other)),
        })
    }

    async fn current(&self, rejected: Option<String>) -> Result<String, AuthError> {
        let _guard = self.refresh_lock.lock().await;
        let manager = self.manager.get_or_try_init(|| self.discover()).await?;
        let token = manager.get_access_token().await?;
        if rejected.as_ref() != Some(&token) {
            return Ok(token);
        }
        manager.refresh_token().await?;
        manager.get_access_token().await
    }

    async fn discover(&self) -> Result<AuthorizationManager, AuthError> {
        let mut manager = client::manager(&self.url).await?;
        manager.set_credential_store(self.store.clone());
        if !manager.initialize_from_store().await? {
            return Err(AuthError::AuthorizationRequired);
        }
        if let Some(secret) = &self.store.client_secret {
            let client =
                OAuthClientConfig::new(manager.get_credentials().await?.0, self.url.as_str());
            manager.configure_client(client.with_client_secret(secret))?;
        }
        Ok(manager)
    }
}
