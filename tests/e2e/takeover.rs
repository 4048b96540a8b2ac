//! Moving a session to another owner.
