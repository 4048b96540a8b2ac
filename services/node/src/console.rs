//! Where a node serves its web console, and the link to it.

use std::sync::Arc;
use std::{fs, io};

use outrigger_console::{Settings, TlsFiles, Token};
use outrigger_transport::{Network, files, is_loopback};
use outrigger_wire::Code;
use tokio::net::TcpListener;
use url::Url;

use crate::config::Config;
use crate::error::{self, NodeError, Result, refuse};
use crate::home::Home;
use crate::listeners::LOOPBACK;
use crate::options::split_address;
use crate::ports::{Port, PortRequest, Ports};
use crate::setup::LocalSetup;

/// The value of `--console` that turns the console off.
pub const OFF: &str = "off";

/// A console whose settings are checked and whose port is bound.
pub(crate) struct BoundConsole {
    listener: TcpListener,
    /// The address to save for the next start.
    to_save: String,
    url: Url,
    tls: Option<TlsFiles>,
}

/// Binds the console's port, or returns `None` if the console is off. A flag overrides
/// `config.toml`.
pub(crate) async fn listen(
    home: &Home,
    config: &Config,
    flag: Option<&String>,
    ports: &mut Ports<'_>,
) -> Result<Option<BoundConsole>> {
    let saved = config.console.as_ref();
    if flag.or(saved).is_some_and(|address| address == OFF) {
        return Ok(None);
    }
    let tls = config.console_tls.as_ref().map(|table| TlsFiles {
        cert: home.resolve(&table.cert_file),
        key: home.resolve(&table.key_file),
    });
    tls.as_ref().map_or(Ok(()), TlsFiles::check).map_err(|cause| NodeError::Own {
        code: Code::InvalidRequest,
        message: "The files under `[console-tls]` cannot be used. Fix them.".into(),
        cause: Some(cause.to_string()),
    })?;
    let request =
        PortRequest { name: "console", flag, saved, default_host: LOOPBACK, is_essential: false };
    let Port { listener, bound, to_save, .. } = ports.bind(request).await?;
    if !bound.ip().is_loopback() && tls.is_none() && config.console_url.is_none() {
        let message = "Off loopback the console needs TLS. Set `[console-tls]` in config.toml, or \
                       `console-url` to the https:// URL of a proxy.";
        return Err(refuse(Code::InvalidRequest, message));
    }
    let own = || {
        let host = if bound.ip().is_unspecified() {
            whoami::hostname().unwrap_or_default()
        } else {
            split_address(&to_save).unwrap_or_default().0
        };
        format!("{}://{host}:{}", if tls.is_some() { "https" } else { "http" }, bound.port())
    };
    let url = Url::parse(&config.console_url.clone().unwrap_or_else(own)).ok().filter(|url| {
        let is_local = url.host_str().is_some_and(|host| is_loopback(&format!("{host}:0")));
        url.scheme() == "https" || (url.scheme() == "http" && is_local && bound.ip().is_loopback())
    });
    let url = url.ok_or_else(|| {
        refuse(Code::InvalidRequest, "`console-url` in config.toml must be an https:// URL.")
    })?;
    Ok(Some(BoundConsole { listener, to_save, url, tls }))
}

/// Records the console's URL and makes its settings. A machine that has no sessions to show serves
/// none.
pub(crate) fn open(
    home: &Home,
    config: &Config,
    network: &Network,
    bound: Option<BoundConsole>,
) -> Result<Option<(TcpListener, Settings)>> {
    files::replace_without_sync(&home.console_url(), "").map_err(error::unwritable_home)?;
    let is_off = bound.is_none();
    let Some(BoundConsole { listener, to_save, url, tls }) =
        bound.filter(|_| network.me().may_use_sessions_of(network.me()))
    else {
        return Config::save_values(home, None, &[("console", &is_off.then(|| OFF.into()))])
            .map(|()| None);
    };
    Config::save_values(home, None, &[("console", &Some(to_save))])?;
    let token = Token::in_home(&home.0);
    token
        .get()
        .and_then(|_| files::replace_without_sync(&home.console_url(), url.as_str()))
        .map_err(error::unwritable_home)?;
    let setup = Arc::new(LocalSetup::new(home.clone()));
    let background = config.background;
    Ok(Some((
        listener,
        Settings {
            network: network.clone(),
            home: home.host().node_home,
            token,
            url,
            tls,
            setup,
            background,
        },
    )))
}

/// Returns the link to a running node's console, with its token, or `None` if it serves none.
pub fn link(home: &Home) -> Result<Option<String>> {
    let read = || match fs::read_to_string(home.console_url()) {
        Ok(url) if !url.is_empty() => {
            Ok(Some(format!("{url}#token={}", Token::in_home(&home.0).get()?)))
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(None),
    };
    read().map_err(error::internal("The console's token cannot be read."))
}
