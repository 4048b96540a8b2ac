//! Sends git objects over a `Sync` stream. Only those that the receiver lacks are packed, in packs
//! that are each kept once whole, so a repeat after a cut goes on where that happened.

use std::io::{Read, Write};
use std::process::ChildStdin;
use std::sync::Arc;

use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{MergeResult, SyncMessage, SyncState};
use outrigger_wire::{Code, Error, Operation};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tonic::Streaming;

use crate::git::{Git, Running, records};
use crate::object::{self, ID_BYTES, ObjectId};
use crate::{Failure, Result};

const OFFERED_IDS: usize = 50_000;
/// A cut loses at most one pack of about this size.
const PACK_BYTES: u64 = 32 << 20;
const MESSAGE_BYTES: u64 = 256 << 10;

/// It is told how many bytes of a transfer have crossed, and about how many it has in all.
pub(crate) type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// One end of a `Sync` stream. Its methods block, so they must run on a thread for blocking work.
pub struct Link {
    sender: mpsc::Sender<SyncMessage>,
    receiver: Streaming<SyncMessage>,
    /// The name of the machine at the other end.
    peer: String,
    runtime: Handle,
    pub(crate) progress: Progress,
    /// How many bytes of packs have crossed.
    pub(crate) bytes: u64,
}

/// How received objects are checked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Check {
    /// They are only named by their hashes, in packs of at most this many bytes together.
    Size(u64),
    /// Git checks each, and that nothing is missing. They must come in one pack.
    Strict,
}

fn out_of_order() -> Failure {
    Failure::malformed("messages that are out of order")
}

impl Link {
    pub fn new(
        sender: mpsc::Sender<SyncMessage>,
        receiver: Streaming<SyncMessage>,
        peer: &str,
    ) -> Self {
        Self {
            sender,
            receiver,
            peer: peer.into(),
            runtime: Handle::current(),
            progress: Arc::new(|_, _| {}),
            bytes: 0,
        }
    }

    pub(crate) fn send(&mut self, kind: Kind) -> Result<()> {
        if self.sender.blocking_send(SyncMessage { kind: Some(kind) }).is_ok() {
            return Ok(());
        }
        // The other end has gone, and its last message says why.
        loop {
            self.receive()?;
        }
    }

    fn receive(&mut self) -> Result<Kind> {
        let received = self.runtime.block_on(self.receiver.message());
        let received =
            received.map_err(|status| Error::from_call(&status, Operation::Mutate, &self.peer))?;
        received
            .and_then(|message| message.kind)
            .ok_or_else(|| Failure::new(Code::Cancelled, "The exchange was given up."))
    }

    pub(crate) fn receive_state(&mut self) -> Result<SyncState> {
        let Kind::State(state) = self.receive()? else { return Err(out_of_order()) };
        Ok(state)
    }

    pub(crate) fn receive_result(&mut self) -> Result<MergeResult> {
        let Kind::Result(result) = self.receive()? else { return Err(out_of_order()) };
        Ok(result)
    }

    /// Sends those of `ids` that the other end lacks, in their order, to be checked so.
    pub(crate) fn send_objects(&mut self, git: &Git, ids: &[ObjectId], check: Check) -> Result<()> {
        let mut wanted = Vec::new();
        for offered in ids.chunks(OFFERED_IDS) {
            self.send(Kind::Offer(offered.iter().flat_map(|id| id.0).collect()))?;
            let Kind::Wanted(answers) = self.receive()? else { return Err(out_of_order()) };
            wanted.extend(
                offered.iter().zip(answers).filter(|(_, answer)| *answer == 1).map(|(id, _)| *id),
            );
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let sizes = git.run(
            &["cat-file", "--buffer", "--batch-check=%(objectsize:disk)"],
            &object::lines(&wanted),
        )?;
        let sizes =
            records(&sizes, b'\n').map(|size| String::from_utf8_lossy(size).parse().unwrap_or(0));
        let sizes: Vec<u64> = sizes.collect();
        let total = self.bytes + sizes.iter().sum::<u64>();
        self.send(Kind::TotalBytes(total))?;

        let mut start = 0;
        let mut bytes = 0;
        for (end, size) in (1..).zip(&sizes) {
            bytes += size;
            if end == wanted.len() || (bytes >= PACK_BYTES && check != Check::Strict) {
                self.send_pack(git, &wanted[start..end], total)?;
                (start, bytes) = (end, 0);
            }
        }
        Ok(())
    }

    fn send_pack(&mut self, git: &Git, ids: &[ObjectId], total: u64) -> Result<()> {
        let args = ["pack-objects", "--quiet", "--stdout", "--delta-base-offset", "--window=0"];
        let mut packing = git.start(&args, Some(&object::lines(ids)))?;
        let mut pack = packing.stdout()?;
        loop {
            let mut chunk = Vec::with_capacity(MESSAGE_BYTES as usize);
            if (&mut pack).take(MESSAGE_BYTES).read_to_end(&mut chunk)? == 0 {
                packing.finish()?;
                return self.send(Kind::Pack(Default::default()));
            }
            self.bytes += chunk.len() as u64;
            self.send(Kind::Pack(chunk.into()))?;
            (self.progress)(self.bytes, total);
        }
    }

    /// Takes objects until a `state` comes, and returns that.
    pub(crate) fn receive_objects(&mut self, git: &Git, check: Check) -> Result<SyncState> {
        let mut total = 0;
        let mut indexing: Option<(ChildStdin, Running)> = None;
        loop {
            match (self.receive()?, indexing.take()) {
                (Kind::State(state), None) => return Ok(state),
                (Kind::Offer(ids), None) => self.send(Kind::Wanted(lacking(git, &ids)?.into()))?,
                (Kind::TotalBytes(bytes), None) if matches!(check, Check::Size(room) if bytes > room) =>
                {
                    return Err(Failure::over_quota());
                }
                (Kind::TotalBytes(bytes), None) => total = bytes,
                (Kind::Pack(chunk), Some((input, mut process))) if chunk.is_empty() => {
                    drop(input);
                    process.finish()?;
                }
                (Kind::Pack(chunk), open) => {
                    self.bytes += chunk.len() as u64;
                    if matches!(check, Check::Size(room) if self.bytes > room) {
                        return Err(Failure::over_quota());
                    }
                    let (mut input, mut process) =
                        open.map_or_else(|| index_pack(git, check), Ok)?;
                    if let Err(error) = input.write_all(&chunk) {
                        return Err(process.finish().err().unwrap_or(error.into()));
                    }
                    indexing = Some((input, process));
                    (self.progress)(self.bytes, total);
                }
                _ => return Err(out_of_order()),
            }
        }
    }
}

fn index_pack(git: &Git, check: Check) -> Result<(ChildStdin, Running)> {
    let strict = (check == Check::Strict).then_some("--strict");
    let mut process =
        git.start(&Vec::from_iter(["index-pack", "--stdin"].into_iter().chain(strict)), None)?;
    Ok((process.stdin()?, process))
}

/// Returns a byte for each id, which is 1 if the repository lacks the object.
fn lacking(git: &Git, ids: &[u8]) -> Result<Vec<u8>> {
    let ids = Vec::from_iter(ids.as_chunks::<ID_BYTES>().0.iter().copied().map(ObjectId));
    let found = git.run(&["cat-file", "--buffer", "--batch-check=found"], &object::lines(&ids))?;
    Ok(records(&found, b'\n').map(|line| u8::from(line != b"found")).collect())
}
