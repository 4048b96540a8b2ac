//! A record of all that machines say to each other.
//!
//! Each machine advertises a proxy's address. The proxy ends TLS with that machine's certificate,
//! and passes each call on under the caller's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::response::Response;
use http::HeaderMap;
use http_body_util::BodyExt;
use outrigger_transport::{Channel, Dialer, Directory, IdentityFolder, Service, tls};
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, Value};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::codegen::Service as _;
use tonic::transport::server::{TcpConnectInfo, TcpIncoming, TlsConnectInfo};
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use super::Machine;

/// One direction of one call.
#[derive(Default)]
struct Flow {
    path: String,
    is_response: bool,
    /// Headers, then trailers.
    fields: Vec<HeaderMap>,
    data: Vec<u8>,
}

#[derive(Default)]
struct Shared {
    /// Of each machine, by its certificate.
    homes: Mutex<HashMap<CertificateDer<'static>, PathBuf>>,
    flows: Mutex<Vec<Flow>>,
}

pub(crate) struct Recorder {
    shared: Arc<Shared>,
    runtime: tokio::runtime::Runtime,
}

impl Recorder {
    pub(crate) fn new() -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        Self { shared: Arc::default(), runtime }
    }

    /// The first machine of a mesh, called `laptop`.
    pub(crate) fn found(&self, machine: Machine) -> Machine {
        self.up(machine, &["--name", "laptop"])
    }

    pub(crate) fn enrol(&self, founder: &Machine, other: Machine, invite: &[&str]) -> Machine {
        let token = founder.run(&[&["invite"], invite].concat()).ok().stdout;
        other.run(&["join", token.trim()]).ok();
        self.admit(&other.path("home"));
        self.up(other, &[])
    }

    fn admit(&self, home: &Path) {
        let certificate = CertificateDer::from_pem_file(IdentityFolder::in_home(home).cert_file());
        self.shared.homes.lock().unwrap().insert(certificate.unwrap(), home.into());
    }

    fn up(&self, mut machine: Machine, flags: &[&str]) -> Machine {
        let _entered = self.runtime.enter();
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = incoming.local_addr().unwrap().to_string();
        machine.up(&[&["--advertise", &address], flags].concat());
        let home = machine.path("home");
        self.admit(&home);

        let [ca, certificate, key] =
            ["ca", "cert", "key"].map(|name| machine.read(&format!("home/identity/{name}.pem")));
        let settings = ServerTlsConfig::new()
            .identity(Identity::from_pem(certificate + &ca, key))
            .client_ca_root(Certificate::from_pem(ca))
            .client_auth_optional(true);
        let proxy = Proxy { shared: self.shared.clone(), home };
        let routes = axum::Router::new().fallback(pass_on).with_state(proxy);
        let server = Server::builder().tls_config(settings).unwrap();
        self.runtime.spawn(server.serve_with_incoming(routes, incoming.with_nodelay(Some(true))));
        machine
    }

    /// Every message, header and trailer so far, decoded, each after its method's path.
    pub(crate) fn heard(&self) -> Vec<String> {
        let flows = self.shared.flows.lock().unwrap();
        let said = |flow: &Flow| {
            let texts = flow.fields.iter().map(fields_text).chain(flow.messages());
            Vec::from_iter(texts.map(|text| format!("{} {text}", flow.path)))
        };
        flows.iter().flat_map(said).collect()
    }
}

#[derive(Clone)]
struct Proxy {
    shared: Arc<Shared>,
    /// Of the machine that it stands before.
    home: PathBuf,
}

impl Proxy {
    fn dial_for(&self, request: &Request) -> Channel {
        let own = IdentityFolder::in_home(&self.home);
        let connection = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>().unwrap();
        let settings = match connection.peer_certs() {
            Some(chain) => {
                let caller = IdentityFolder::in_home(&self.shared.homes.lock().unwrap()[&chain[0]]);
                caller.files().read().map(|credentials| credentials.client)
            }
            None => tls::enrolling(tls::fingerprint(
                &CertificateDer::from_pem_file(own.ca_file()).unwrap(),
            )),
        };
        let address = Directory::in_home(&self.home).local_address(Service::Executor).unwrap();
        Dialer::Fixed(settings.unwrap()).node_at(&address)
    }

    /// Each frame is recorded before it goes on.
    fn record<B>(&self, flow: Flow, body: B) -> tonic::body::Body
    where
        B: tonic::codegen::Body<Data = axum::body::Bytes> + Send + 'static,
        B::Error: Into<axum::BoxError>,
    {
        let (shared, mut flows) = (self.shared.clone(), self.shared.flows.lock().unwrap());
        let index = flows.len();
        flows.push(flow);
        tonic::body::Body::new(body.map_frame(move |frame| {
            let flow = &mut shared.flows.lock().unwrap()[index];
            flow.data.extend(frame.data_ref().into_iter().flatten());
            flow.fields.extend(frame.trailers_ref().cloned());
            frame
        }))
    }
}

async fn pass_on(State(proxy): State<Proxy>, request: Request) -> Response<tonic::body::Body> {
    let (mut channel, path) = (proxy.dial_for(&request), request.uri().path().to_owned());
    let flow = |is_response, headers: &HeaderMap| Flow {
        path: path.clone(),
        is_response,
        fields: vec![headers.clone()],
        data: Vec::new(),
    };
    let asked = flow(false, request.headers());
    let response = channel.call(request.map(|body| proxy.record(asked, body))).await;
    let response = response.unwrap_or_else(tonic::Status::into_http);
    let answered = flow(true, response.headers());
    response.map(|body| proxy.record(answered, body))
}

impl Flow {
    fn messages(&self) -> Vec<String> {
        let Some(method) = outrigger_wire::method(&self.path) else {
            assert!(self.path.starts_with("/grpc.health."), "{}", self.path);
            return vec![String::from_utf8_lossy(&self.data).into()];
        };
        let kind = if self.is_response { method.output() } else { method.input() };
        let (mut rest, mut texts) = (&self.data[..], Vec::new());
        while let Some((&[_, length @ ..], after)) = rest.split_first_chunk::<5>()
            && let Some((message, after)) =
                after.split_at_checked(u32::from_be_bytes(length) as usize)
        {
            texts.push(decoded(&kind, message));
            rest = after;
        }
        // A message that is still on its way.
        texts.extend((!rest.is_empty()).then(|| String::from_utf8_lossy(rest).into()));
        texts
    }
}

fn decoded(kind: &MessageDescriptor, bytes: &[u8]) -> String {
    outrigger_wire::strict::check(kind, bytes).unwrap();
    text(&Value::Message(DynamicMessage::decode(kind.clone(), bytes).unwrap()))
}

/// Not the JSON form, whose base64 would hide what is in `bytes` fields.
fn text(value: &Value) -> String {
    match value {
        Value::String(string) => string.clone(),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::List(items) => Vec::from_iter(items.iter().map(text)).join(", "),
        Value::Map(entries) => {
            entries.iter().map(|(key, value)| format!("{key:?}={} ", text(value))).collect()
        }
        Value::Message(message) => {
            let fields =
                message.fields().map(|(field, value)| format!("{}: {}", field.name(), text(value)));
            format!("{} {{{}}}", message.descriptor().name(), Vec::from_iter(fields).join(", "))
        }
        number => format!("{number:?}"),
    }
}

fn fields_text(fields: &HeaderMap) -> String {
    let status = tonic::Status::from_header_map(fields).map(|status| {
        format!("{} {}", status.message(), String::from_utf8_lossy(status.details()))
    });
    format!("{fields:?} {}", status.unwrap_or_default())
}
