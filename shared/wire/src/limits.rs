//! The limits that clients can rely on.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// One gRPC message: the default limit of stock clients.
pub const MESSAGE_BYTES: usize = 4 * MIB;
/// The size at which a page, a snapshot or an MCP message goes on in another gRPC message.
pub const PAGE_BYTES: usize = MIB;
/// One input, one step of a model, or a tool result that is kept inside its item.
pub const ITEM_BYTES: usize = MIB;
/// Tool calls in one step of a model.
pub const STEP_CALLS: usize = 128;
/// A guess at the bytes of text in a token, for where no provider has counted.
#[doc(hidden)]
pub const BYTES_PER_TOKEN: usize = 4;
/// An image takes about as much of a context window as this much text, whatever its size.
#[doc(hidden)]
pub const IMAGE_BYTES: usize = 6000;
/// How often a wait is reported.
pub const WAIT_INTERVAL: Duration = Duration::from_secs(10);
/// One MCP message.
pub const MCP_MESSAGE_BYTES: usize = 16 * MIB;
/// All queued input of a session.
pub const QUEUED_BYTES: usize = 16 * MIB;
/// Queued items of a session.
pub const QUEUED_ITEMS: usize = 1024;
/// Queues of a session.
pub const QUEUES: usize = 64;
/// Viewers of a session.
pub const VIEWERS: usize = 1024;
/// Command ids that a session remembers.
pub const REMEMBERED_COMMANDS: usize = 2048;
/// A command id, an attachment token or a component's name.
pub const NAME_BYTES: usize = 128;
/// One report of a call's progress.
pub const PROGRESS_BYTES: usize = 1024;
/// Frames in a session's replay buffer.
pub const REPLAY_FRAMES: usize = 4096;
/// Bytes in a session's replay buffer.
pub const REPLAY_BYTES: usize = 8 * MIB;
/// Bytes in all replay buffers of a node.
pub const NODE_REPLAY_BYTES: usize = 128 * MIB;
/// The age of a frame in the replay buffer.
pub const REPLAY_AGE: Duration = Duration::from_secs(15 * 60);
/// Levels of subagents below a root session.
pub const SUBAGENT_DEPTH: usize = 8;
/// Subagents of a root session, at all levels.
pub const SUBAGENTS: usize = 256;
/// Characters of a session's title.
pub const TITLE_CHARS: usize = 80;
/// Warnings about one file that an answer lists.
pub const WARNINGS: usize = 100;
/// Machines in a mesh.
pub const MACHINES: usize = 1024;
/// Machines that a mesh can revoke. The list of them fits in one message.
pub const REVOCATIONS: usize = 16_384;
/// Hubs that are tried for one machine.
pub const HUBS: usize = 8;
/// Tunnels through one hub.
pub const HUB_TUNNELS: usize = 2048;
/// Those of them that one identity opened.
pub const CALLER_TUNNELS: usize = 512;

/// As much of the start of `text` as fits in `bytes`.
#[doc(hidden)]
pub fn clipped(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The services that one session may reach over plain TCP.
pub const REACH: usize = 16;
