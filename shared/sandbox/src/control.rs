//! What a launcher and its shim say over their private socket.
//!
//! The launcher sends one byte with the child's three pipes and the gateway's socket, then an
//! [`Order`] as a line of JSON. The shim answers with [`Report`]s. When the launcher's end closes, the shim ends the tree.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};

use crate::backend::mounts::Interior;
use crate::grant::Grant;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Order {
    /// `None`: the shim's own program.
    pub(crate) program: Option<PathBuf>,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: PathBuf,
    /// `None`: unconfined.
    pub(crate) rules: Option<Rules>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rules {
    pub(crate) grants: Vec<Grant>,
    /// IPv4 and IPv6 ones, on whichever network the shim is in.
    pub(crate) has_sockets: bool,
    /// Under `mxc`.
    pub(crate) interior: Option<Interior>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Started,
    Failed(String),
    /// The whole tree is gone.
    Ended(Exit),
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// Its shim was killed first.
    Unknown,
}

/// As the audit log has it.
impl std::fmt::Display for Exit {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(out, "{code}"),
            Self::Signal(signal) => write!(out, "signal-{signal}"),
            Self::Unknown => out.write_str("unknown"),
        }
    }
}

/// Sends at most four.
pub(crate) fn send_descriptors<const N: usize>(
    socket: impl AsFd,
    sent: [OwnedFd; N],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    let sent = sent.each_ref().map(AsFd::as_fd);
    ancillary.push(SendAncillaryMessage::ScmRights(&sent));
    rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub(crate) fn receive_descriptors<const N: usize>(socket: impl AsFd) -> io::Result<[OwnedFd; N]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let data = &mut [IoSliceMut::new(&mut byte)];
    rustix::net::recvmsg(socket, data, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    let sent: Vec<_> = match ancillary.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(sent)) => sent.collect(),
        _ => Vec::new(),
    };
    sent.try_into().map_err(|_| io::Error::other("a descriptor was not sent"))
}

/// A message as one line.
pub(crate) fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
