//! A connection to a node that a test can cut.

use outrigger_client::Client;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Machine;

pub(crate) struct Link {
    pub(crate) client: Client,
    is_up: watch::Sender<bool>,
    _carrier: AbortOnDropHandle<()>,
}

impl Link {
    pub(crate) async fn to(machine: &Machine) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut endpoint = machine.identity();
        let node = endpoint["address"].as_str().unwrap().to_owned();
        endpoint["address"] = listener.local_addr().unwrap().to_string().into();
        let (is_up, state) = watch::channel(true);
        let carrier = tokio::spawn(async move {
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
        let client = Client::new(&serde_json::from_value(endpoint).unwrap()).unwrap();
        Self { client, is_up, _carrier: AbortOnDropHandle::new(carrier) }
    }

    /// Returns once the client has found it cut.
    pub(crate) async fn cut(&self) {
        self.is_up.send_replace(false);
        while self.client.sessions("").await.is_ok() {}
    }

    pub(crate) fn mend(&self) {
        self.is_up.send_replace(true);
    }
}
