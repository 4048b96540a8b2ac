//! The limits that clients can rely on.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// The size limit of one gRPC message, which is the default of stock clients.
pub const MESSAGE_BYTES: usize = 4 * MIB;
/// The size at which a page, a snapshot or an MCP message goes on in another gRPC message.
pub const PAGE_BYTES: usize = MIB;
/// The size limit of one input, one step of a model, or a tool result that is kept inside its item.
pub const ITEM_BYTES: usize = MIB;
/// The most tool calls in one step of a model.
pub const STEP_CALLS: usize = 128;
/// A guess at the bytes of text in a token, for where no provider has counted.
#[doc(hidden)]
pub const BYTES_PER_TOKEN: usize = 4;
/// An image takes about as much of a context window as this much text, whatever its size.
#[doc(hidden)]
pub const IMAGE_BYTES: usize = 6000;
/// How often a wait is reported.
pub const WAIT_INTERVAL: Duration = Duration::from_secs(10);
/// The size limit of one MCP message.
pub const MCP_MESSAGE_BYTES: usize = 16 * MIB;
/// The size limit of all queued input of a session.
pub const QUEUED_BYTES: usize = 16 * MIB;
/// The most items that a session may have queued.
pub const QUEUED_ITEMS: usize = 1024;
/// The most queues that a session may have.
pub const QUEUES: usize = 64;
/// The most viewers that a session may have.
pub const VIEWERS: usize = 1024;
/// How many command ids a session remembers.
pub const REMEMBERED_COMMANDS: usize = 2048;
/// The size limit of a command id, an attachment token or a component's name.
pub const NAME_BYTES: usize = 128;
/// The size limit of one report of a call's progress.
pub const PROGRESS_BYTES: usize = 1024;
/// The size limit of the new output in such a report.
pub const OUTPUT_BYTES: usize = 16 << 10;
/// The most frames in a session's replay buffer.
pub const REPLAY_FRAMES: usize = 4096;
/// The size limit of a session's replay buffer.
pub const REPLAY_BYTES: usize = 8 * MIB;
/// The size limit of all replay buffers of a node together.
pub const NODE_REPLAY_BYTES: usize = 128 * MIB;
/// How long a frame stays in the replay buffer.
pub const REPLAY_AGE: Duration = Duration::from_secs(15 * 60);
/// The most levels of subagents below a root session.
pub const SUBAGENT_DEPTH: usize = 8;
/// The most subagents of a root session, at all levels together.
pub const SUBAGENTS: usize = 256;
/// The most sessions in a page of a listing.
pub const PAGE_SESSIONS: u32 = 200;
/// The most characters in a session's title.
pub const TITLE_CHARS: usize = 80;
/// The most warnings about one file that a response lists.
pub const WARNINGS: usize = 100;
/// The most machines in a mesh.
pub const MACHINES: usize = 1024;
/// The most machines that a mesh can revoke, so that their list fits in one message.
pub const REVOCATIONS: usize = 16_384;
/// The most hubs that are tried for one machine.
pub const HUBS: usize = 8;
/// The most tunnels through one hub.
pub const HUB_TUNNELS: usize = 2048;
/// The most tunnels that one identity may open through one hub.
pub const CALLER_TUNNELS: usize = 512;

/// Returns as much of the start of `text` as fits in `bytes`.
#[doc(hidden)]
pub fn clipped(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The most services that one session may reach over plain TCP.
pub const REACH: usize = 16;
/// The users with whom one session is shared.
pub const GUESTS: usize = 64;
