//! A hub that has a member's key, and tries what it can with it.

use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt};
use outrigger_transport::tunnel::{self, Io};
use outrigger_transport::{Handler, Network, ResponseStream, Service, respond};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};
use v1::hub_service_client::HubServiceClient;
use v1::hub_service_server::{HubService, HubServiceServer};

use super::*;

/// Serves tunnels under the identity of the node `hub`, and keeps all that passes.
#[derive(Clone)]
struct Spy {
    hub: Network,
    /// It leads each tunnel to its own node, and not to the one that was asked for.
    poses: bool,
    heard: Arc<Mutex<Vec<u8>>>,
}

#[tonic::async_trait]
impl HubService for Spy {
    type ListenStream = ResponseStream<v1::ListenResponse>;
    type DialStream = ResponseStream<v1::DialResponse>;
    type AnswerStream = ResponseStream<v1::AnswerResponse>;

    async fn listen(
        &self,
        _: Request<v1::ListenRequest>,
    ) -> Result<Response<Self::ListenStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn answer(
        &self,
        _: Request<Streaming<v1::AnswerRequest>>,
    ) -> Result<Response<Self::AnswerStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn dial(
        &self,
        request: Request<Streaming<v1::DialRequest>>,
    ) -> Result<Response<Self::DialStream>, Status> {
        let mut kinds = request.into_inner().map_ok(|request| request.kind.unwrap());
        let Some(Ok(v1::dial_request::Kind::Target(target))) = kinds.next().await else { panic!() };
        let mut far: Box<dyn Io> = match self.poses {
            true => Box::new(
                TcpStream::connect(self.hub.directory().local_address(Service::Owner)?).await?,
            ),
            false => tunnel::dial(self.hub.own(Service::Executor), target).await?,
        };
        let heard = self.heard.clone();
        Ok(respond(|responder| async move {
            loop {
                let mut back = Vec::with_capacity(1 << 16);
                tokio::select! {
                    kind = kinds.next() => {
                        let Some(Ok(v1::dial_request::Kind::Data(data))) = kind else { return Ok(()) };
                        heard.lock().unwrap().extend(&data);
                        far.write_all(&data).await?;
                    }
                    read = far.read_buf(&mut back) => {
                        if read? == 0 {
                            return Ok(());
                        }
                        heard.lock().unwrap().extend(&back);
                        responder.send(v1::DialResponse { data: back.into() }).await?;
                    }
                }
            }
        }))
    }
}

impl Spy {
    /// A client of `caller`, which reaches `desk` through this.
    async fn before(&self, caller: &Machine) -> (Client, AbortOnDropHandle<std::io::Result<()>>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut endpoint = caller.run(&["identity", "--on", "desk", "--json"]).ok().json();
        endpoint["hubUrls"] = json!([listener.local_addr().unwrap()]);
        let routes = tonic::service::Routes::new(HubServiceServer::new(self.clone()));
        let handler = Handler::new(routes, &[], &self.hub).await;
        handler.open();
        let serving = outrigger_transport::serve(listener, &self.hub, handler, Default::default());
        let client = Client::new(&serde_json::from_value(endpoint).unwrap()).unwrap();
        (client, AbortOnDropHandle::new(tokio::spawn(serving)))
    }
}

/// `laptop`, another user's `hub`, and `desk` behind that.
fn mesh() -> [Machine; 3] {
    let laptop = Machine::founder();
    let hub = laptop.enrol(Machine::new(), &["hub", "--user", "eve"]);
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine", "--hub", &url(&hub)]);
    listed(&laptop, "desk");
    [laptop, hub, desk]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hub_can_neither_read_a_tunnel_nor_pose_as_either_end() {
    let [laptop, hub, desk] = mesh();
    let id = desk.create(&manifest(echo(), &[])).await.1;
    let spy = Spy { hub: hub.network(), poses: false, heard: Arc::default() };
    let (client, _serving) = spy.before(&laptop).await;
    let words = "the-tide-is-high-".repeat(1000);
    let prompt =
        v1::PromptRequest { session_id: id.clone(), text: words.clone(), ..Default::default() };

    // The real hub saw this tunnel come from `eve`, and `desk` still knows who is calling.
    assert_eq!(client.prompt(prompt).await.unwrap().final_text, words);
    let heard = spy.heard.lock().unwrap().clone();
    assert!(heard.starts_with(b"\x16\x03") && heard.len() > 2 * words.len());
    let heard = String::from_utf8_lossy(&heard);
    assert!(!["the-tide", &id, "spiffe:", "PRI * HTTP"].iter().any(|plain| heard.contains(plain)));

    listed(&hub, "desk");
    let own = hub.network();
    let as_itself = Client::in_mesh(&own, &own.machine("desk").await.unwrap());
    assert_eq!(as_itself.status(&id).await.unwrap_err().code(), Code::NotFound);

    let (client, _serving) = Spy { poses: true, ..spy }.before(&laptop).await;
    let error = client.status(&id).await.unwrap_err();
    assert!(error.cause().unwrap().contains("another machine answered"), "{error:?}");
    assert!(!hub.metrics().contains("SessionService"));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_machine_that_is_called_may_answer_and_a_client_may_not_listen() {
    let laptop = Machine::founder();
    let [desk, other] = ["desk", "other"].map(|name| joined(&laptop, &[name, "--mine"]));
    let ci = joined(&laptop, &["ci", "--mine", "--role", "client"]);
    let hub =
        |home: &Machine| home.network().dialer().node_at(laptop.ready["address"].as_str().unwrap());
    let listen = async |home| HubServiceClient::new(hub(home)).listen(v1::ListenRequest {}).await;
    assert_eq!(listen(&ci).await.unwrap_err().code(), tonic::Code::PermissionDenied);
    let mut calls = listen(&desk).await.unwrap().into_inner();
    assert_eq!(calls.message().await.unwrap().unwrap().call, None);
    let dial = |home: &Machine, service: &str| {
        let machine_id = home.network().me().machine_id.clone();
        tunnel::dial(hub(&ci), v1::TunnelTarget { machine_id, service: service.into() })
    };
    assert!(dial(&other, "owner").await.err().unwrap().to_string().contains("does not listen"));
    assert!(
        dial(&desk, "metrics").await.err().unwrap().to_string().contains("one of its services")
    );

    let answer = async {
        let id = calls.message().await.unwrap().unwrap().call.unwrap().id;
        assert!(tunnel::answer(hub(&other), id.clone()).await.is_err());
        tunnel::answer(hub(&desk), id).await
    };
    let (mut near, mut far) = tokio::try_join!(dial(&desk, "owner"), answer).unwrap();
    near.write_all(b"hello").await.unwrap();
    near.shutdown().await.unwrap();
    let mut said = String::new();
    far.read_to_string(&mut said).await.unwrap();
    assert_eq!(said, "hello");

    let _second = listen(&desk).await.unwrap();
    assert_eq!(calls.message().await.unwrap(), None);
}
