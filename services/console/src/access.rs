//! Who may use the console: whoever has its token, from its own page.
//!
//! The token is never a cookie, which a browser would also send to every other port of the host.

use std::path::{Path, PathBuf};
use std::{fs, io};

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use outrigger_transport::{files, is_loopback};
use subtle::ConstantTimeEq;
use url::Url;
use uuid::Uuid;

use crate::listen::Visitor;
use crate::{Console, Shared};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

/// The file of a home's token, which is read at each use.
#[derive(Clone)]
pub struct Token(PathBuf);

/// The token that a request came with, which was right then.
#[derive(Clone)]
pub(crate) struct Shown(pub(crate) String);

impl Token {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("console-token"))
    }

    /// Makes one if there is none.
    pub fn get(&self) -> io::Result<String> {
        match fs::read_to_string(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.rotate(),
            read => read,
        }
    }

    pub fn rotate(&self) -> io::Result<String> {
        let token = [(); 2].map(|()| Uuid::new_v4().simple().to_string()).concat();
        files::replace(&self.0, &token).map(|()| token)
    }

    pub(crate) fn is(&self, shown: &str) -> bool {
        let is_it = |token: Vec<u8>| !token.is_empty() && token.ct_eq(shown.as_bytes()).into();
        fs::read(&self.0).is_ok_and(is_it)
    }
}

impl Shared {
    /// Its URL's origin, and any name of loopback at its own port, as through an SSH tunnel.
    fn is_own(&self, origin: &str) -> bool {
        let scheme = if self.settings.tls.is_some() { "https" } else { "http" };
        Url::parse(origin).is_ok_and(|it| {
            let is_local = is_loopback(&format!("{}:0", it.host_str().unwrap_or_default()));
            it.origin() == self.settings.url.origin()
                || (is_local
                    && it.scheme() == scheme
                    && it.port_or_known_default() == Some(self.port))
        })
    }
}

fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Refuses a name that was pointed at this address, and a request from another site's page.
pub(crate) async fn guard(
    State(console): State<Console>,
    request: Request,
    next: Next,
) -> Response {
    let host = text(&request, header::HOST).unwrap_or_default();
    let is_own_host = ["http", "https"].iter().any(|it| console.is_own(&format!("{it}://{host}")));
    let mut response = if !is_own_host {
        (StatusCode::FORBIDDEN, "The console does not go by that name. Set `console-url`.")
            .into_response()
    } else if text(&request, header::ORIGIN).is_some_and(|origin| !console.is_own(origin)) {
        (StatusCode::FORBIDDEN, "The console takes requests only from its own page.")
            .into_response()
    } else {
        next.run(request).await
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A page cannot set a WebSocket's headers, so there the token is the last of its protocols.
pub(crate) async fn needs_token(
    State(console): State<Console>,
    ConnectInfo(Visitor(admission)): ConnectInfo<Visitor>,
    mut request: Request,
    next: Next,
) -> Response {
    let bearer = text(&request, header::AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer "));
    let offered = || text(&request, header::SEC_WEBSOCKET_PROTOCOL)?.rsplit(',').next();
    let shown = bearer.or_else(offered).unwrap_or_default().trim().to_owned();
    if !console.settings.token.is(&shown) {
        let message = "Open the link that `outrigger console` prints.";
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message)
            .into_response();
    }
    admission.grant();
    request.extensions_mut().insert(Shown(shown));
    next.run(request).await
}
