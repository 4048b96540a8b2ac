//! `kill -9` of either owner, before each packet of a move between embedded stores.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{from, id_of, member};
use crate::support::*;

/// How far a move came, by which of the two machines list the session, and as what.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reached {
    StillTheOldOwners,
    GivenUp,
    ActivatedUnheard,
    Done,
}

/// `laptop`, which reaches `desk` only through a wire that passes so many more packets.
struct Rig {
    laptop: Machine,
    desk: Machine,
    /// At -1 it has held a packet back. It drops that connection once this changes.
    allowed: watch::Sender<i64>,
    /// How many the next move may pass.
    packets: i64,
    _wire: AbortOnDropHandle<()>,
}

async fn carry(
    mut from: impl AsyncReadExt + Unpin,
    mut to: impl AsyncWriteExt + Unpin,
    allowed: watch::Sender<i64>,
) {
    let mut packet = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut packet).await {
        allowed.send_modify(|left| *left = (*left - 1).max(-1));
        if *allowed.borrow() < 0 {
            allowed.subscribe().wait_for(|left| *left >= 0).await.unwrap();
            return;
        }
        if to.write_all(&packet[..length]).await.is_err() {
            return;
        }
    }
}

impl Rig {
    async fn on_loopback() -> Self {
        Self::new([Machine::new(), Machine::new()], "127.0.0.1:0").await
    }

    /// The wire listens at `wire`, where this task must be.
    async fn new([mut laptop, mut desk]: [Machine; 2], wire: &str) -> Self {
        laptop.up(&["--name", "laptop"]);
        let listener = TcpListener::bind(wire).await.unwrap();
        desk.run(&["join", laptop.run(&["invite", "desk", "--mine"]).ok().stdout.trim()]).ok();
        desk.up(&["--advertise", &listener.local_addr().unwrap().to_string()]);
        let behind =
            desk.network().directory().local_address(outrigger_transport::Service::Owner).unwrap();
        let allowed = watch::Sender::new(i64::MAX);
        let left = allowed.clone();
        let wire = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut near, left) = (listener.accept().await.unwrap().0, left.clone());
                let Ok(mut far) = TcpStream::connect(&behind).await else { continue };
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                connections.spawn(async move {
                    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
                    tokio::select! {
                        () = carry(from_near, to_far, left.clone()) => {}
                        () = carry(from_far, to_near, left) => {}
                    }
                });
            }
        });
        Self { laptop, desk, allowed, packets: 0, _wire: AbortOnDropHandle::new(wire) }
    }

    /// A session on `desk`, with history and queued input.
    async fn session(&self) -> String {
        let (_, mut viewer) = self.desk.open(&manifest(echo(), &[])).await;
        turn(&mut viewer, "said").await;
        let id = viewer.session_id().to_owned();
        viewer.detach().await.unwrap();
        self.desk.run(&["send", &id, "queued"]).ok();
        id
    }

    /// Lets a move pass so many packets, kills one owner, and leaves that down.
    async fn crash(&mut self, id: &str, packets: i64, kills_old: bool) {
        // So that the packets of a handshake are not counted.
        let taker = self.laptop.client();
        taker.takeover(from(&self.desk, id, 9)).await.unwrap_err();
        self.allowed.send_replace(packets);
        let (mut left, request) = (self.allowed.subscribe(), from(&self.desk, id, 1));
        tokio::select! {
            taken = taker.takeover(request) => drop(taken.unwrap()),
            _ = left.wait_for(|left| *left < 0) => {}
        }
        *(if kills_old { &mut self.desk.node } else { &mut self.laptop.node }) = None;
        self.allowed.send_replace(i64::MAX);
    }

    async fn reached(&self, id: &str) -> Reached {
        // The new owner first: a move that goes on meanwhile must not look like two owners.
        let new = self.laptop.client().sessions(id).await.unwrap().pop();
        let old = self.desk.client().sessions(id).await.unwrap().pop();
        match (old.map(|it| it.state() == v1::SessionState::Moving), new.is_some()) {
            (Some(false), false) => Reached::StillTheOldOwners,
            (Some(true), false) => Reached::GivenUp,
            (Some(true), true) => Reached::ActivatedUnheard,
            (None, _) => Reached::Done,
            (Some(false), true) => panic!("two owners"),
        }
    }

    /// Crashes moves, each a packet nearer to it, until `wanted` is reached. Gives that session.
    async fn crash_until(
        &mut self,
        wanted: Reached,
        kills_old: bool,
        after: impl AsyncFn(&Self, &str),
    ) -> String {
        for _ in 0..200 {
            let id = self.session().await;
            self.crash(&id, self.packets, kills_old).await;
            (if kills_old { &mut self.desk } else { &mut self.laptop }).up(&[]);
            match self.reached(&id).await {
                reached if reached == wanted => return id,
                reached => {
                    self.packets = (self.packets + if reached < wanted { 1 } else { -1 }).max(0);
                    after(self, &id).await;
                }
            }
        }
        panic!("no move came to {wanted:?}");
    }
}

async fn repeating_the_command_finishes_the_move(mut rig: Rig, kills_old: bool) {
    let finish = async |rig: &Rig, id: &str| {
        assert_eq!(rig.laptop.run(&["takeover", id, "--json"]).ok().json()["generation"], 2);
        rig.laptop.run(&["attach", id]).ok();
        assert_eq!(texts(&rig.laptop.client(), id).await, ["said", "said", "queued", "queued"]);
    };
    // How many packets a step takes varies, so each step is sought until it has been hit.
    for step in
        [Reached::StillTheOldOwners, Reached::GivenUp, Reached::ActivatedUnheard, Reached::Done]
    {
        let id = rig.crash_until(step, kills_old, finish).await;
        finish(&rig, &id).await;
    }
    let (runtime, old_owner) = (tokio::runtime::Handle::current(), rig.desk.client());
    let copies = || tokio::task::block_in_place(|| runtime.block_on(old_owner.sessions("")));
    eventually("the old owner has no copy left", || copies().unwrap().is_empty());
}

mod on_hosts {
    use super::*;

    fn crash_at_each_step(kills_old: bool) {
        let Some(lan) = Lan::new() else { return };
        let hosts = [lan.host(), lan.host()];
        hosts[0].block_on(async || {
            let machines = hosts.each_ref().map(|host| Machine::new().on(host));
            let rig = Rig::new(machines, &hosts[0].address(0)).await;
            repeating_the_command_finishes_the_move(rig, kills_old).await;
        });
    }

    #[test]
    fn a_crash_of_the_old_owner_at_any_step_loses_nothing() {
        crash_at_each_step(true);
    }

    #[test]
    fn a_crash_of_the_new_owner_at_any_step_loses_nothing() {
        crash_at_each_step(false);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_was_given_up_can_be_exported_and_arrives_by_itself() {
    let mut rig = Rig::on_loopback().await;
    let id = rig.crash_until(Reached::GivenUp, false, async |_, _| {}).await;
    rig.laptop.node = None;
    assert_eq!(rig.desk.session("state"), "moving");
    assert!(rig.desk.run(&["export", &id]).ok().stdout.contains("queued"));
    rig.desk.run(&["takeover", &id]).fails(&["moving to `laptop`"]);

    rig.laptop.up(&[]);
    eventually("it has arrived", || rig.desk.session("state") == "stopped");
    assert_eq!(rig.desk.session("ownerId"), id_of(&rig.laptop));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_takeover_that_lost_to_one_still_under_way_is_told_that_it_lost() {
    let mut rig = Rig::on_loopback().await;
    let attic = member(&rig.laptop, Machine::new(), "attic", "embedded");
    let id = rig.crash_until(Reached::GivenUp, false, async |_, _| {}).await;
    rig.laptop.node = None;
    let late = attic.client().takeover(from(&rig.desk, &id, 1)).await;
    assert_eq!(late.unwrap_err().code(), Code::GenerationMismatch);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_owner_that_never_heard_of_the_arrival_does_not_revive_a_deleted_session() {
    let mut rig = Rig::on_loopback().await;
    let id = rig.crash_until(Reached::ActivatedUnheard, true, async |_, _| {}).await;
    rig.desk.node = None;
    rig.laptop.run(&["sessions", "delete", &id]).ok();
    rig.desk.up(&[]);
    eventually("no machine lists it", || {
        !rig.desk.run(&["sessions", "--json"]).ok().stdout.contains(&id)
    });
}
