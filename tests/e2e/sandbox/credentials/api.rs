//! A server on loopback that wants a key, with a CA of its own.

use std::fs;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;

use crate::support::{Running, values};

pub(super) const KEY: &str = "real-key-5f1c9a7e03b2";

pub(super) struct Api {
    /// It is `localhost:PORT`.
    pub(super) address: String,
    pub(super) url: String,
    /// The CA's certificate, in PEM.
    pub(super) ca: String,
    _server: Running,
    folder: tempfile::TempDir,
}

impl Api {
    pub(super) fn https() -> Self {
        Self::start(Some("localhost"))
    }

    /// It speaks TLS if it has a name to put in its certificate.
    pub(super) fn start(certified: Option<&str>) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, uuid::Uuid::new_v4().to_string());
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names = Vec::from_iter(certified.map(String::from));
        let leaf = CertificateParams::new(names).unwrap().signed_by(&key, &ca).unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("server.pem"), leaf.pem() + &key.serialize_pem()).unwrap();
        fs::write(folder.path().join("heard"), "").unwrap();

        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", include_str!("api.py")]).arg(folder.path()).arg(KEY);
        let mut server = Running::start(python.args(certified.map(|_| "tls")));
        let address = format!("localhost:{}", server.line());
        let url = format!("{}://{address}", if certified.is_some() { "https" } else { "http" });
        Self { address, url, ca: ca.pem(), _server: server, folder }
    }

    pub(super) fn port(&self) -> &str {
        &self.address["localhost:".len()..]
    }

    /// Takes the requests that have come since the last call.
    pub(super) fn heard(&self) -> Vec<Value> {
        let file = self.folder.path().join("heard");
        let heard = values(&fs::read_to_string(&file).unwrap());
        fs::write(file, "").unwrap();
        heard
    }

    /// Asserts that this many requests have come, and that none had the key anywhere.
    #[track_caller]
    pub(super) fn assert_keyless(&self, requests: usize) {
        let heard = self.heard();
        assert_eq!(heard.len(), requests, "{heard:#?}");
        assert!(!Value::from(heard.clone()).to_string().contains(KEY), "{heard:#?}");
    }
}
