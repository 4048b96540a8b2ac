//! Counts round trips: how much longer something takes with 50 ms between the machines than with none.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use bytes::BytesMut;
use outrigger_client::Client;
use outrigger_client::v1::AttachIntent;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::mesh::Mesh;
use crate::model::{Model, Pace};
use crate::report::Target::AtMost;
use crate::report::{Figure, Samples};
use crate::repository::Project;
use crate::sessions::Heard;
use crate::sessions::outrigger::{Outrigger, converse};
use crate::web::free_port;

const ROUND_TRIP: Duration = Duration::from_millis(50);
const TIMES: usize = 7;
const CALLS: usize = 30;

/// Carries connections, and delays their bytes while it is set.
#[derive(Clone, Default)]
struct Distance(Arc<AtomicBool>);

impl Distance {
    fn after(&self, delay: Duration) -> Instant {
        Instant::now() + if self.0.load(Relaxed) { delay } else { Duration::ZERO }
    }

    /// Returns an address that leads to `far`.
    async fn to(&self, far: String) -> Result<SocketAddr> {
        let (listener, distance) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, self.clone());
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(distance.clone().connect(near, far.clone()));
            }
        });
        Ok(address)
    }

    async fn connect(self, mut near: TcpStream, far: String) -> Result<()> {
        // This stands for TCP's handshake.
        wait_until(self.after(ROUND_TRIP)).await;
        let mut far = TcpStream::connect(far).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        tokio::try_join!(self.carry(from_near, to_far), self.carry(from_far, to_near)).map(drop)
    }

    async fn carry(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let (sender, mut under_way) = mpsc::channel(4096);
        let read = async move {
            let mut bytes = BytesMut::with_capacity(1 << 20);
            while from.read_buf(&mut bytes).await? > 0 {
                sender.send((self.after(ROUND_TRIP / 2), bytes.split())).await?;
            }
            anyhow::Ok(())
        };
        let write = async {
            while let Some((arrival, bytes)) = under_way.recv().await {
                wait_until(arrival).await;
                to.write_all(&bytes).await?;
            }
            Ok(to.shutdown().await?)
        };
        tokio::try_join!(read, write).map(drop)
    }

    async fn round_trips(&self, mut work: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
        let mut samples = <[Samples; 2]>::default();
        for time in 0..2 * TIMES {
            self.0.store(time % 2 == 1, Relaxed);
            samples[time % 2].time(work()).await?;
        }
        Ok((samples[1].median() - samples[0].median()) / ROUND_TRIP.as_millis() as f64)
    }
}

/// A timer would round even no delay up to a millisecond.
async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}

fn report(work: &str, most: f64, trips: f64) {
    println!("{work}, round trips: {}, {}", Figure(trips), AtMost(most).verdict(trips.round()));
}

pub(crate) async fn run() -> Result<()> {
    let (model, project) = (Model::start(Pace::INSTANT)?, Project::small().await?);
    let (distance, listen) = (Distance::default(), format!("127.0.0.1:{}", free_port()?));
    let advertise = distance.to(listen.clone()).await?;
    let mesh = Mesh::start(&format!("listen = '{listen}'\nadvertise = '{advertise}'")).await?;
    let ours = Outrigger::on(mesh, &model).await?;
    let mut viewer = ours.open_coder(&project.top()).await?;
    let mut turn = async |calls| {
        distance.round_trips(async || converse(&mut viewer, Heard::making_calls(calls)).await).await
    };
    let (one, more) = (turn(1).await?, turn(1 + CALLS).await?);
    report("A tool call", 1.0, (more - one) / CALLS as f64);
    println!("    a turn of one call, with its checkpoints: {}", Figure(one));

    let mut endpoint = ours.mesh.laptop.identity().await?;
    endpoint.address = Some(distance.to(endpoint.address.unwrap_or_default()).await?.to_string());
    let attach = async || {
        Client::new(&endpoint)?.attach(viewer.session_id(), AttachIntent::Attach).await?;
        Ok(())
    };
    report("An attach on a new connection", 4.0, distance.round_trips(attach).await?);
    Ok(())
}
