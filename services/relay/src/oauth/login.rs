//! The interactive part of a login: the browser's redirect to a listener on loopback.

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::{StatusCode, Uri};
use outrigger_catalog::Secrets;
use outrigger_manifest::placeholder::{Variables, expand};
use outrigger_wire::v1::HttpServer;
use outrigger_wire::{Code, Error, Operation};
use reqwest::Url;
use rmcp::transport::auth::{AuthError, AuthorizationRequest, AuthorizationSession};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::LoginStore;
use crate::entry::parse_url;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How long the browser has to fetch the last page.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A login that waits for its browser.
pub struct Login {
    session: AuthorizationSession,
    listener: TcpListener,
    secret_name: String,
}

/// The URI that the browser requested, and the channel for the response.
type Callback = (Uri, oneshot::Sender<(StatusCode, &'static str)>);

fn login_failed(reason: &str, cause: &dyn std::error::Error) -> Error {
    Operation::Tool.error(Code::Unauthorized, format!("The login failed: {reason}.")).because(cause)
}

fn query_parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}

impl Login {
    /// Finds the authorization server, and registers a client unless the entry names one. Port 0
    /// picks a free one.
    pub async fn begin(
        server: &HttpServer,
        variables: Variables<'_>,
        secrets: &Secrets,
        port: u16,
    ) -> Result<Self, Error> {
        let url = parse_url(&server.url)?;
        let client = server.oauth.clone().unwrap_or_default();
        let bind_error = |error| login_failed("its port on loopback is not free", &error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(bind_error)?;
        let redirect = format!("http://{}/callback", listener.local_addr().map_err(bind_error)?);

        let discovery_error = |error: AuthError| {
            login_failed("the server names no usable authorization server", &error)
        };
        let mut manager = super::client::manager(&url).await.map_err(discovery_error)?;
        manager.set_metadata(manager.resolve_metadata().await.map_err(discovery_error)?.metadata);
        let scopes =
            if client.scopes.is_empty() { manager.select_scopes(None, &[]) } else { client.scopes };
        let (id, client_secret) = if client.client_id.is_empty() {
            let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
            let registered = manager.register_client("Outrigger", &redirect, &scopes).await;
            let reason = "no client could be registered. Give the entry a `clientId`";
            registered
                .map(|client| (client.client_id, client.client_secret))
                .map_err(|error| login_failed(reason, &error))?
        } else {
            let secret =
                Some(expand(&client.client_secret, variables)?).filter(|secret| !secret.is_empty());
            (expand(&client.client_id, variables)?, secret)
        };

        let mut request =
            AuthorizationRequest::new(redirect).with_scopes(scopes).with_preregistered_client(id);
        request.client_secret.clone_from(&client_secret);
        let store = LoginStore { client_secret, ..LoginStore::new(&url, secrets) };
        let secret_name = store.name.clone();
        manager.set_credential_store(store);
        let session = AuthorizationSession::new(manager, request)
            .await
            .map_err(|(_, error)| discovery_error(error))?;
        Ok(Self { session, listener, secret_name })
    }

    /// The page for the user to open.
    pub fn url(&self) -> &str {
        self.session.get_authorization_url()
    }

    /// Waits for the redirect and stores the tokens. Returns the name of their secret.
    pub async fn finish(self) -> Result<String, Error> {
        let (sender, mut callbacks) = mpsc::channel::<Callback>(1);
        let callback = async move |uri: Uri| {
            let (page, on_page) = oneshot::channel();
            let answered = async { sender.send((uri, page)).await.ok().and(on_page.await.ok()) };
            answered.await.unwrap_or((StatusCode::GONE, "This login is over."))
        };
        let shutdown = CancellationToken::new();
        let listener = outrigger_listener::Listener::new(self.listener);
        let serving = axum::serve(listener, Router::new().route("/callback", get(callback)));
        let serving = serving.with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let serving = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(serving.into_future()));

        let outcome =
            tokio::time::timeout(LOGIN_TIMEOUT, redeem(&self.session, &mut callbacks)).await;
        shutdown.cancel();
        if tokio::time::timeout(DRAIN_TIMEOUT, serving).await.is_err() {
            tracing::debug!("a browser kept its connection");
        }
        outcome
            .map_err(|elapsed| login_failed("nobody finished it within 10 minutes", &elapsed))??;
        Ok(self.secret_name)
    }
}

async fn redeem(
    session: &AuthorizationSession,
    callbacks: &mut mpsc::Receiver<Callback>,
) -> Result<(), Error> {
    let state = Url::parse(session.get_authorization_url())
        .ok()
        .and_then(|url| query_parameter(&url, "state"));
    loop {
        let Some((uri, page)) = callbacks.recv().await else { return std::future::pending().await };
        // Any page in the browser can reach this port, and must not be able to end the login.
        let url =
            Url::parse(&format!("{}?{}", session.redirect_uri, uri.query().unwrap_or_default()));
        let Some(url) = url.ok().filter(|url| query_parameter(url, "state") == state) else {
            page.send((StatusCode::BAD_REQUEST, "This is not the login that is waiting.")).ok();
            continue;
        };
        let outcome = match query_parameter(&url, "error") {
            Some(error) => Err(login_failed("it was declined", &std::io::Error::other(error))),
            None => session
                .handle_callback_url(url.as_str())
                .await
                .map(drop)
                .map_err(|error| login_failed("its code was not accepted", &error)),
        };
        let response = match outcome {
            Ok(()) => (StatusCode::OK, "You are logged in. You can close this page."),
            Err(_) => (StatusCode::FORBIDDEN, "The login failed. Your terminal says why."),
        };
        page.send(response).ok();
        return outcome;
    }
}
