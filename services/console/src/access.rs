//! Who may use the console: whoever has its token, from its own page.
//!
//! The token is never a cookie, which a browser would also send to every other port of the host.

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use outrigger_transport::is_loopback;
use url::Url;

use crate::listen::Visitor;
use crate::state::{Console, ConsoleState};
use crate::token::PresentedToken;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

impl ConsoleState {
    /// Accepts the origin of the console's URL, and loopback at its port, as through an SSH tunnel.
    fn is_own(&self, origin: &str) -> bool {
        let scheme = if self.settings.tls.is_some() { "https" } else { "http" };
        Url::parse(origin).is_ok_and(|url| {
            let is_local = is_loopback(&format!("{}:0", url.host_str().unwrap_or_default()));
            url.origin() == self.settings.url.origin()
                || (is_local
                    && url.scheme() == scheme
                    && url.port_or_known_default() == Some(self.port))
        })
    }
}

fn header_text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Refuses an unknown host name, which stops DNS rebinding, and a request from another site's page.
pub(crate) async fn guard(
    State(console): State<Console>,
    request: Request,
    next: Next,
) -> Response {
    let host = header_text(&request, header::HOST).unwrap_or_default();
    let is_own_host =
        ["http", "https"].iter().any(|scheme| console.is_own(&format!("{scheme}://{host}")));
    let mut response = if !is_own_host {
        (StatusCode::FORBIDDEN, "The console does not go by that name. Set `console-url`.")
            .into_response()
    } else if header_text(&request, header::ORIGIN).is_some_and(|origin| !console.is_own(origin)) {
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
pub(crate) async fn require_token(
    State(console): State<Console>,
    ConnectInfo(Visitor(admission)): ConnectInfo<Visitor>,
    mut request: Request,
    next: Next,
) -> Response {
    let bearer = header_text(&request, header::AUTHORIZATION)
        .and_then(|value| value.strip_prefix("Bearer "));
    let offered = || header_text(&request, header::SEC_WEBSOCKET_PROTOCOL)?.rsplit(',').next();
    let presented = bearer.or_else(offered).unwrap_or_default().trim().to_owned();
    if !console.settings.token.matches(&presented) {
        let message = "Open the link that `outrigger console` prints.";
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message)
            .into_response();
    }
    admission.grant();
    request.extensions_mut().insert(PresentedToken(presented));
    next.run(request).await
}
