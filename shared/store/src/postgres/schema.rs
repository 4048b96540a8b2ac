//! The tables, and bringing them up to date.

use deadpool_postgres::{Client, GenericClient};

use crate::{FORMAT_VERSION, StoreError};

/// Each migration starts from the version before it. Add to the list, and never change an entry.
const MIGRATIONS: [&str; FORMAT_VERSION as usize] = ["
    CREATE TABLE outrigger_format (version integer NOT NULL);
    INSERT INTO outrigger_format VALUES (0);
    CREATE TABLE outrigger_trees (
        root uuid PRIMARY KEY,
        tenant text NOT NULL,
        place text NOT NULL CHECK (place IN ('here', 'leaving', 'gone')),
        owner text NOT NULL,
        generation bigint NOT NULL,
        draft text,
        lease_end timestamptz
    );
    CREATE TABLE outrigger_sessions (
        id uuid PRIMARY KEY,
        root uuid NOT NULL REFERENCES outrigger_trees ON DELETE CASCADE
    );
    CREATE INDEX ON outrigger_sessions (root);
    CREATE TABLE outrigger_entries (
        root uuid NOT NULL,
        session uuid NOT NULL,
        kind smallint NOT NULL,
        number bigint NOT NULL,
        value bytea NOT NULL,
        PRIMARY KEY (root, session, kind, number)
    )"];

/// Reads the format version, which is 0 for a database that has none of our tables.
pub(super) async fn version(client: &impl GenericClient) -> Result<u32, StoreError> {
    let exists = "SELECT to_regclass('outrigger_format') IS NOT NULL";
    if !client.query_one(exists, &[]).await?.try_get::<_, bool>(0)? {
        return Ok(0);
    }
    let version: i32 =
        client.query_one("SELECT version FROM outrigger_format", &[]).await?.try_get(0)?;
    match version.unsigned_abs() {
        newer if newer > FORMAT_VERSION => Err(StoreError::NewerFormat(newer)),
        version => Ok(version),
    }
}

/// Owners that start together take turns.
pub(super) async fn migrate(client: &mut Client) -> Result<(), StoreError> {
    let transaction = client.transaction().await?;
    transaction.batch_execute("SELECT pg_advisory_xact_lock(hashtext('outrigger'), 0)").await?;
    for (migration, reached) in
        MIGRATIONS.iter().zip(1..).skip(version(&transaction).await? as usize)
    {
        transaction.batch_execute(migration).await?;
        transaction.execute("UPDATE outrigger_format SET version = $1", &[&reached]).await?;
    }
    Ok(transaction.commit().await?)
}
