//! Moving a session to another owner.

mod launches;
