//! Converts other MCP clients' files to catalog entries. Internal.
