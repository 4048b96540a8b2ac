//! The files of the page. They are the same for everyone, and so need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::state::Console;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 18] = [
    ("/", "text/html; charset=utf-8", include_str!("../assets/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("/console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("/main.js", SCRIPT, include_str!("../assets/main.js")),
    ("/attention.js", SCRIPT, include_str!("../assets/attention.js")),
    ("/dom.js", SCRIPT, include_str!("../assets/dom.js")),
    ("/server.js", SCRIPT, include_str!("../assets/server.js")),
    ("/tabs.js", SCRIPT, include_str!("../assets/tabs.js")),
    ("/pages.js", SCRIPT, include_str!("../assets/pages.js")),
    ("/launchpad.js", SCRIPT, include_str!("../assets/launchpad.js")),
    ("/composer.js", SCRIPT, include_str!("../assets/composer.js")),
    ("/attachments.js", SCRIPT, include_str!("../assets/attachments.js")),
    ("/completion.js", SCRIPT, include_str!("../assets/completion.js")),
    ("/home.js", SCRIPT, include_str!("../assets/home.js")),
    ("/morph.js", SCRIPT, include_str!("../assets/morph.js")),
    ("/edits.js", SCRIPT, include_str!("../assets/edits.js")),
    ("/unsent.js", SCRIPT, include_str!("../assets/unsent.js")),
    ("/session.js", SCRIPT, include_str!("../assets/session.js")),
];

pub(crate) fn routes() -> Router<Console> {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
