//! The `notify` setting, which runs a command or posts to a URL when a session wants a person.

use std::process::Stdio;
use std::time::Duration;

use outrigger_owner::{Attention, AttentionReason};
use tokio::sync::broadcast::{self, error::RecvError};
use url::Url;

use crate::config::Config;
use crate::home::Home;

/// How many notifications may wait. Past that, the oldest are dropped.
pub(crate) const BACKLOG: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);

struct Notification {
    event: &'static str,
    session_id: String,
    message: String,
    /// It opens the session in a browser that has the console's token. With no console it is empty.
    link: String,
}

/// Delivers them one at a time. The setting is read for each, so a change needs no restart.
pub(crate) async fn serve(home: Home, machine: String, mut wanted: broadcast::Receiver<Attention>) {
    let mut target = Config::read(&home).ok().and_then(|config| config.notify);
    loop {
        let attention = match wanted.recv().await {
            Ok(attention) => attention,
            Err(RecvError::Lagged(count)) => {
                tracing::debug!(count, "notifications were dropped");
                continue;
            }
            Err(RecvError::Closed) => return,
        };
        // A slip elsewhere in the file must not silence this.
        match Config::read(&home) {
            Ok(config) => target = config.notify,
            Err(_) => {
                tracing::warn!("config.toml cannot be used, so `notify` keeps its last value")
            }
        }
        let Some(target) = &target else { continue };
        let notification = Notification::new(attention, &home, &machine);
        let delivery = async {
            match Url::parse(target).ok().filter(|url| ["http", "https"].contains(&url.scheme())) {
                Some(url) => notification.post(url, &machine).await,
                None => notification.run(target).await,
            }
        };
        let delivered = tokio::time::timeout(TIMEOUT, delivery).await;
        if let Err(cause) = delivered.unwrap_or_else(|late| Err(late.to_string())) {
            tracing::warn!(cause, "`notify` has failed");
        }
    }
}

impl Notification {
    fn new(Attention { session_id, reason }: Attention, home: &Home, machine: &str) -> Self {
        let (event, what) = match reason {
            AttentionReason::Waiting => ("waiting", "waits for you"),
            AttentionReason::Finished => ("finished", "has finished"),
            AttentionReason::Failed => ("failed", "has failed"),
        };
        let session_id = session_id.to_string();
        let console =
            std::fs::read_to_string(home.console_url()).ok().filter(|url| !url.is_empty());
        Self {
            event,
            message: format!("Session {session_id:.8} on {machine} {what}."),
            link: console.map(|url| format!("{url}#session={session_id}")).unwrap_or_default(),
            session_id,
        }
    }

    /// The URL may be a secret, so no error has it.
    async fn post(&self, url: Url, machine: &str) -> Result<(), String> {
        let client = outrigger_models::client(&url, machine).map_err(|error| error.to_string())?;
        let request = client.post(url).header("content-type", "text/plain; charset=utf-8");
        let response = request.body(format!("{}\n{}", self.message, self.link)).send().await;
        match response.map_err(|error| error.without_url().to_string())?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the server answered {status}")),
        }
    }

    #[expect(clippy::disallowed_methods, reason = "it is the user's own command, from config.toml")]
    async fn run(&self, command: &str) -> Result<(), String> {
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.args(["-c", command]).current_dir("/").kill_on_drop(true);
        shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).envs([
            ("OUTRIGGER_EVENT", self.event),
            ("OUTRIGGER_SESSION", &self.session_id),
            ("OUTRIGGER_MESSAGE", &self.message),
            ("OUTRIGGER_LINK", &self.link),
        ]);
        match shell.status().await.map_err(|error| error.to_string())? {
            status if status.success() => Ok(()),
            status => Err(format!("the command ended with {status}")),
        }
    }
}
