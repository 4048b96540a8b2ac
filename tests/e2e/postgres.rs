//! Owners that share a PostgreSQL server.
