//! Serving over TLS.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::connect_info::Connected;
use axum::serve::{self, IncomingStream};
use outrigger_listener::{Admission, Connection, Listener};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// The connection that a request came on, with TLS or without.
#[derive(Clone)]
pub(crate) struct Visitor(pub(crate) Admission);

/// PEM files, which are read for each connection so that a renewal needs no restart.
#[derive(Clone)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

pub(crate) struct TlsListener {
    listener: Listener,
    files: TlsFiles,
    handshakes: JoinSet<io::Result<(TlsStream<Connection>, SocketAddr)>>,
}

impl TlsFiles {
    pub fn check(&self) -> io::Result<()> {
        self.read().map(drop)
    }

    fn read(&self) -> io::Result<TlsAcceptor> {
        // The parser's own words could quote a key.
        let unreadable =
            |file: &PathBuf| io::Error::other(format!("{} is missing, or not PEM", file.display()));
        let chain = CertificateDer::pem_file_iter(&self.cert).and_then(Iterator::collect);
        let chain = chain.map_err(|_| unreadable(&self.cert))?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|_| unreadable(&self.key))?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        Ok(Arc::new(config.map_err(io::Error::other)?).into())
    }

    pub(crate) fn listen(self, listener: Listener) -> TlsListener {
        TlsListener { listener, files: self, handshakes: JoinSet::new() }
    }
}

impl serve::Listener for TlsListener {
    type Io = TlsStream<Connection>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (socket, from) = self.listener.accept() => {
                    let files = self.files.clone();
                    self.handshakes.spawn(async move {
                        Ok((files.read()?.accept(socket).await?, from))
                    });
                }
                Some(Ok(secured)) = self.handshakes.join_next() => match secured {
                    Ok(secured) => return secured,
                    Err(error) => tracing::info!(%error, "a handshake with the console failed"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        serve::Listener::local_addr(&self.listener)
    }
}

impl Connected<IncomingStream<'_, Listener>> for Visitor {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        Self(stream.io().admission())
    }
}

impl Connected<IncomingStream<'_, TlsListener>> for Visitor {
    fn connect_info(stream: IncomingStream<'_, TlsListener>) -> Self {
        Self(stream.io().get_ref().0.admission())
    }
}
