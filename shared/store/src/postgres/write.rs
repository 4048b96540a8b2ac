//! Writes. Each holds its tree's lock until it commits, and asks to commit only once it has the
//! lock. So an attempt that was given up on cannot land after a later write.

use deadpool_postgres::{Client, Transaction as Open};
use outrigger_wire::SessionId;
use tokio_postgres::types::ToSql;

use super::{CUSTODY, custody, number};
use crate::backend::{Transaction, Verdict};
use crate::{Batch, Custody, Place, StoreError};

const SET: &str = "
    INSERT INTO outrigger_trees
    VALUES ($1, $2, $3, $4, $5, $6, clock_timestamp() + make_interval(secs => $7))
    ON CONFLICT (root) DO UPDATE
    SET (place, owner, generation, draft, lease_end) =
        (excluded.place, excluded.owner, excluded.generation, excluded.draft, excluded.lease_end)";

const APPLY: &str = "
    WITH given AS (
        SELECT * FROM unnest($2::uuid[], $3::smallint[], $4::bigint[], $5::bytea[])
        AS given (session, kind, number, value)
    ), indexed AS (
        INSERT INTO outrigger_sessions SELECT unnest($6::uuid[]), $1::uuid ON CONFLICT DO NOTHING
    ), removed AS (
        DELETE FROM outrigger_entries e USING given g
        WHERE g.value IS NULL AND (e.root, e.session, e.kind, e.number) = ($1, g.session, g.kind, g.number)
    )
    INSERT INTO outrigger_entries SELECT $1, * FROM given WHERE value IS NOT NULL
    ON CONFLICT (root, session, kind, number) DO UPDATE SET value = excluded.value";

async fn execute(
    open: &Open<'_>,
    sql: &str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<(), StoreError> {
    open.execute(&open.prepare_cached(sql).await?, values).await?;
    Ok(())
}

pub(super) async fn transact(
    client: &mut Client,
    tenant: &str,
    transaction: &Transaction,
) -> Result<(), StoreError> {
    let Transaction { root, decide, batch } = transaction;
    let open = client.transaction().await?;
    // A row's lock would not do for a tree that has no row yet.
    let key = root.0.as_u64_pair().1.cast_signed();
    execute(&open, "SELECT pg_advisory_xact_lock($1)", &[&key]).await?;
    let select = format!("SELECT {CUSTODY}, tenant FROM outrigger_trees t WHERE root = $1");
    let row = open.query_opt(&open.prepare_cached(&select).await?, &[&root.0]).await?;
    if row.as_ref().is_some_and(|row| row.try_get::<_, &str>("tenant").ok() != Some(tenant)) {
        return Err(StoreError::refused(None));
    }
    let old = row.as_ref().map(custody).transpose()?;
    match decide(old.as_ref()).ok_or_else(|| StoreError::refused(old.as_ref()))? {
        Verdict::Keep => {}
        Verdict::Set(new) => set(&open, tenant, &new).await?,
        Verdict::Clear(new) => {
            execute(&open, "DELETE FROM outrigger_entries WHERE root = $1", &[&root.0]).await?;
            set(&open, tenant, &new).await?;
        }
    }
    if !batch.is_empty() {
        apply(&open, *root, batch).await?;
    }
    Ok(open.commit().await?)
}

async fn set(open: &Open<'_>, tenant: &str, new: &Custody) -> Result<(), StoreError> {
    let Custody { root, place, owner, generation, draft, lease } = new;
    if new.is_void() {
        return execute(open, "DELETE FROM outrigger_trees WHERE root = $1", &[&root.0]).await;
    }
    let place = match place {
        Place::Here => "here",
        Place::Leaving => "leaving",
        Place::Gone => "gone",
    };
    let generation = number(generation.0);
    let lease = lease.map(|lease| lease.as_secs_f64());
    execute(open, SET, &[&root.0, &tenant, &place, &owner.0, &generation, draft, &lease]).await
}

async fn apply(open: &Open<'_>, root: SessionId, batch: &Batch) -> Result<(), StoreError> {
    let columns =
        batch.writes.keys().map(|key| (key.session.0, key.kind as i16, number(key.number)));
    let (sessions, kinds, numbers): (Vec<_>, Vec<_>, Vec<_>) = columns.collect();
    let values: Vec<_> = batch.writes.values().collect();
    let recorded: Vec<_> = batch.recorded().map(|session| session.0).collect();
    execute(open, APPLY, &[&root.0, &sessions, &kinds, &numbers, &values, &recorded]).await
}
