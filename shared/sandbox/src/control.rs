//! The protocol between a launcher and its shim, on their private socket.
//!
//! The launcher sends one byte with the child's three pipes and the gateway's socket, then a
//! [`SpawnSpec`] and any [`BrokerRequest`]s as lines of JSON. The shim answers with [`Report`]s,
//! and so does the outer shim, if there is one. When the launcher's end closes, the shim ends the
//! tree.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};

use crate::TerminalRequest;
use crate::backend::interior::MxcLayout;
use crate::grant::Grant;

/// The running program's own file, even after an upgrade has replaced it on disk.
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";

/// Everything that a shim needs in order to start one program.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SpawnSpec {
    /// `None` runs the shim's own executable.
    pub(crate) program: Option<PathBuf>,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: PathBuf,
    /// `None` runs the program unconfined.
    pub(crate) rules: Option<SandboxRules>,
    pub(crate) terminal: Option<TerminalRequest>,
    #[serde(default)]
    pub(crate) bounds: Bounds,
}

/// The resource limits that are applied as the program starts.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Bounds {
    /// The files by which it joins its cgroups.
    pub(crate) cgroups: Vec<PathBuf>,
    /// The value for `RLIMIT_NPROC`.
    pub(crate) processes: Option<u64>,
    /// The processors that it may run on. An empty list allows all.
    pub(crate) processors: Vec<usize>,
}

impl SpawnSpec {
    pub(crate) fn interior(&self) -> Option<&MxcLayout> {
        self.rules.as_ref()?.interior.as_ref()
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SandboxRules {
    pub(crate) grants: Vec<Grant>,
    /// Whether it may open IPv4 and IPv6 sockets, on whichever network the shim is in.
    pub(crate) has_sockets: bool,
    /// This is set only under `mxc`.
    pub(crate) interior: Option<MxcLayout>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Started,
    Failed(String),
    /// The whole tree is gone.
    Ended(Exit),
    Notice {
        text: String,
        is_important: bool,
    },
    Question {
        id: u64,
        question: Question,
    },
    Withdrawn(u64),
    /// All that happened before a [`Request::Settle`] has been reported.
    Settled,
}

/// Asks whether a process may change a protected path.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Question {
    pub(crate) path: String,
    pub(crate) scope: String,
    pub(crate) program: String,
    pub(crate) details: String,
}

/// A message from the launcher to the broker.
#[derive(Serialize, Deserialize)]
pub(crate) enum BrokerRequest {
    /// A tool call has ended.
    Settle,
    Answer {
        id: u64,
        is_allowed: bool,
    },
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// Its shim was killed first.
    Unknown,
}

/// This is the audit log's format.
impl std::fmt::Display for Exit {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(out, "{code}"),
            Self::Signal(signal) => write!(out, "signal-{signal}"),
            Self::Unknown => out.write_str("unknown"),
        }
    }
}

const MAX_DESCRIPTORS: usize = 8;

pub(crate) fn send_descriptors(socket: impl AsFd, sent: &[OwnedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    let sent: Vec<_> = sent.iter().map(AsFd::as_fd).collect();
    ancillary.push(SendAncillaryMessage::ScmRights(&sent));
    rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Returns no descriptors if the other end has closed.
pub(crate) fn receive_any_descriptors(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let data = &mut [IoSliceMut::new(&mut byte)];
    rustix::net::recvmsg(socket, data, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    Ok(match ancillary.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(sent)) => sent.collect(),
        _ => Vec::new(),
    })
}

pub(crate) fn receive_descriptors<const N: usize>(socket: impl AsFd) -> io::Result<[OwnedFd; N]> {
    let sent = receive_any_descriptors(socket)?;
    sent.try_into().map_err(|_| io::Error::other("a descriptor was not sent"))
}

/// Reads a launcher's first two messages. The reader may have buffered requests that followed them.
pub(crate) fn receive_spec(
    socket: &mut BufReader<UnixStream>,
) -> io::Result<([OwnedFd; 4], SpawnSpec)> {
    let descriptors = receive_descriptors(socket.get_ref())?;
    let mut line = String::new();
    socket.read_line(&mut line)?;
    Ok((descriptors, serde_json::from_str(&line)?))
}

pub(crate) fn json_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
