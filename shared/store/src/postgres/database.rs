//! What a `postgres://` URL names.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use url::form_urlencoded;

use super::connections::{ATTEMPT, Connections};
use super::schema;
use crate::StoreError;

/// A server, and how to reach it. It may hold a password, and so has no `Debug`.
pub struct Database {
    pub(super) config: Config,
    pub(super) tls: ClientConfig,
}

impl Database {
    /// `password` serves a URL that has none. An error never quotes one.
    ///
    /// The server's certificate and name are verified unless it is on a Unix socket, or the URL
    /// says `sslmode=disable`.
    pub fn parse(
        url: &str,
        password: Option<String>,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err("it must be `embedded`, or start with `postgres://`".into());
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let is_tls = |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let (tls, others): (Vec<_>, Vec<_>) = query.split('&').partition(is_tls);
        // Unlike a form, a URL's `+` is no space.
        let tls = tls.join("&").replace('+', "%2B");
        let setting = |name| {
            form_urlencoded::parse(tls.as_bytes()).find(|pair| pair.0 == name).map(|pair| pair.1)
        };

        let mut config: Config = format!("{base}?{}", others.join("&")).parse()?;
        if config.get_hosts().is_empty() {
            return Err("it names no host".into());
        }
        let is_local = config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        let mode = match setting("sslmode").as_deref() {
            None if is_local => SslMode::Disable,
            Some("disable") => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err("`sslmode` must be `verify-full` or `disable`".into()),
        };
        config.ssl_mode(mode).connect_timeout(ATTEMPT / 2).tcp_user_timeout(ATTEMPT);
        config.keepalives_idle(Duration::from_secs(30));
        if config.get_application_name().is_none() {
            config.application_name("outrigger");
        }
        if let (None, Some(password)) = (config.get_password(), password) {
            config.password(password);
        }

        let mut roots = RootCertStore::empty();
        match setting("sslrootcert").as_deref() {
            _ if mode == SslMode::Disable => {}
            None | Some("system") => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            Some(file) if !file.starts_with('/') => {
                return Err("`sslrootcert` must be an absolute path".into());
            }
            Some(file) => {
                let read = CertificateDer::pem_file_iter(file)
                    .and_then(Iterator::collect::<Result<Vec<_>, _>>);
                let certificates = read.map_err(|error| format!("{file}: {error}"))?;
                if roots.add_parsable_certificates(certificates).0 == 0 {
                    return Err(format!("{file} holds no certificate in PEM").into());
                }
            }
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(Self { config, tls: tls.with_root_certificates(roots).with_no_client_auth() })
    }

    /// Connects once, and checks the format of any tables there. It changes nothing.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let connections = Connections::new(&self.config, &self.tls)?;
        connections
            .once(&|client| Box::pin(async { schema::version(client).await.map(drop) }))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(url: &str) -> Result<SslMode, String> {
        let parsed = Database::parse(url, None).map_err(|it| outrigger_wire::chain(&*it));
        parsed.map(|database| database.config.get_ssl_mode())
    }

    #[test]
    fn only_a_socket_or_an_explicit_word_goes_without_tls() {
        assert_eq!(mode("postgres://u@db/app"), Ok(SslMode::Require));
        assert_eq!(
            mode("postgresql://u@a:1,b:2/app?sslmode=verify-ca&port=1"),
            Ok(SslMode::Require)
        );
        assert_eq!(mode("postgres://u@db/app?host=/run/postgresql"), Ok(SslMode::Require));
        assert_eq!(mode("postgres://u@db/app?sslmode=disable"), Ok(SslMode::Disable));
        assert_eq!(mode("postgres:///app?host=/run/postgresql"), Ok(SslMode::Disable));
    }

    #[test]
    fn a_wrong_url_names_its_fault_and_not_its_password() {
        for (rest, fault) in [
            ("db/app?sslmode=prefer", "`sslmode`"),
            ("db/app?sslrootcert=ca.pem", "absolute"),
            ("db/app?sslrootcert=/no+such%20file", "/no+such file"),
            ("db/app?sslrootcert=/dev/null", "no certificate"),
            ("db/app?colour=red", "colour"),
            ("db:port/app", "port"),
            ("/app", "no host"),
        ] {
            let said = mode(&format!("postgres://u:hunter2@{rest}")).unwrap_err();
            assert!(said.contains(fault) && !said.contains("hunter2"), "{rest}: {said}");
        }
    }
}
