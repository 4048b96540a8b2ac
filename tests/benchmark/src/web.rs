//! One HTTP/1.1 connection: the same thin client for every server.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

const START_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// Waits for a server to listen.
pub(crate) async fn connect(port: u16) -> Result<TcpStream> {
    let connect = async {
        loop {
            match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
                Ok(socket) => return socket,
                Err(_) => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    };
    Ok(tokio::time::timeout(START_TIMEOUT, connect).await?)
}

pub(crate) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Sent with each request.
    pub(crate) headers: HeaderMap,
}

impl Connection {
    /// Waits for the server to listen.
    pub(crate) async fn open(port: u16) -> Result<Self> {
        let socket = connect(port).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let mut headers = HeaderMap::new();
        headers.insert("host", format!("127.0.0.1:{port}").try_into()?);
        headers.insert("content-type", "application/json".try_into()?);
        headers.insert("accept", "application/json, text/event-stream".try_into()?);
        Ok(Self { sender, headers })
    }

    /// A POST if there is a body, and otherwise a GET.
    pub(crate) async fn send(
        &mut self,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Incoming>> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let body = Full::from(body.map(Value::to_string).unwrap_or_default());
        let mut request = Request::builder().method(method).uri(path).body(body)?;
        request.headers_mut().clone_from(&self.headers);
        self.sender.ready().await?;
        let response = self.sender.send_request(request).await?;
        ensure!(response.status().is_success(), "{path}: {}", response.status());
        Ok(response)
    }

    pub(crate) async fn fetch(
        &mut self,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Bytes>> {
        let (head, body) = self.send(path, body).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
