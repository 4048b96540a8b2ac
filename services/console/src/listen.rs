//! Serving over TLS.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE: Duration = Duration::from_secs(10);
const HANDSHAKES: usize = 256;

/// PEM files, which are read for each connection so that a renewal needs no restart.
#[derive(Clone)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

pub(crate) struct TlsListener {
    listener: TcpListener,
    files: TlsFiles,
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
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
            .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key));
        Ok(Arc::new(config.map_err(io::Error::other)?).into())
    }

    pub(crate) fn listen(self, listener: TcpListener) -> TlsListener {
        TlsListener { listener, files: self, handshakes: JoinSet::new() }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (socket, from) = Listener::accept(&mut self.listener), if self.handshakes.len() < HANDSHAKES => {
                    let files = self.files.clone();
                    self.handshakes.spawn(async move {
                        Ok((tokio::time::timeout(HANDSHAKE, files.read()?.accept(socket)).await??, from))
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
        self.listener.local_addr()
    }
}
