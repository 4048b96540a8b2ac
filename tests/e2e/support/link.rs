//! A connection to a node that a test can cut.

use outrigger_client::Client;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Machine;

/// Carries the connections of a listener to a node, while it is up.
pub(crate) struct Carrier {
    is_up: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Carrier {
    pub(crate) fn start(listener: TcpListener, node: String) -> Self {
        let (is_up, state) = watch::channel(true);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut near, mut state) = (listener.accept().await.unwrap().0, state.clone());
                let mut far = TcpStream::connect(&node).await.unwrap();
                connections.spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_up| !is_up) => {}
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    }
                });
            }
        });
        Self { is_up, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn cut(&self) {
        self.is_up.send_replace(false);
    }

    pub(crate) fn mend(&self) {
        self.is_up.send_replace(true);
    }
}

pub(crate) struct Link {
    pub(crate) client: Client,
    carrier: Carrier,
}

impl Link {
    pub(crate) async fn to(machine: &Machine) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut endpoint = machine.identity();
        let node = endpoint["address"].as_str().unwrap().to_owned();
        endpoint["address"] = listener.local_addr().unwrap().to_string().into();
        let client = Client::new(&serde_json::from_value(endpoint).unwrap()).unwrap();
        Self { client, carrier: Carrier::start(listener, node) }
    }

    /// Returns once the client has found it cut.
    pub(crate) async fn cut(&self) {
        self.carrier.cut();
        while self.client.sessions("").await.is_ok() {}
    }

    pub(crate) fn mend(&self) {
        self.carrier.mend();
    }
}
