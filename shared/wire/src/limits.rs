//! The limits that clients can rely on.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// One gRPC message: the default limit of stock clients.
pub const MESSAGE_BYTES: usize = 4 * MIB;
/// The size at which a page, a snapshot or an MCP message goes on in another gRPC message.
pub const PAGE_BYTES: usize = MIB;
/// One input, one step of a model, or one tool result.
pub const ITEM_BYTES: usize = MIB;
/// One MCP message.
pub const MCP_MESSAGE_BYTES: usize = 16 * MIB;
/// All queued input of a session.
pub const QUEUED_BYTES: usize = 16 * MIB;
/// Queued items of a session.
pub const QUEUED_ITEMS: usize = 1024;
/// Viewers of a session.
pub const VIEWERS: usize = 1024;
/// Command ids that a session remembers.
pub const REMEMBERED_COMMANDS: usize = 2048;
/// A command id, an attachment token or a component's name.
pub const NAME_BYTES: usize = 128;
/// Frames in a session's replay buffer.
pub const REPLAY_FRAMES: usize = 4096;
/// Bytes in a session's replay buffer.
pub const REPLAY_BYTES: usize = 8 * MIB;
/// The age of a frame in the replay buffer.
pub const REPLAY_AGE: Duration = Duration::from_secs(15 * 60);
/// Machines in a mesh.
pub const MACHINES: usize = 1024;
