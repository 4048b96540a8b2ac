//! The back end that several owners share.

mod connections;
mod database;
mod schema;
mod write;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use outrigger_wire::{Generation, MachineId, SessionId, limits};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use self::connections::Connections;
pub use self::database::Database;
use crate::backend::{Backend, Page, Span, State, Transaction, Verdict};
use crate::batch::Kind;
use crate::{Batch, Custody, End, Place, StoreError};

/// The columns that [`custody`] reads, of the trees as `t`.
const CUSTODY: &str = "t.root, t.place, t.owner, t.generation, t.draft,
    extract(epoch FROM t.lease_end - clock_timestamp())::float8 AS lease";

type Value = Box<dyn ToSql + Send + Sync>;

pub(crate) struct Postgres {
    connections: Connections,
    tenant: Arc<str>,
}

fn custody(row: &Row) -> Result<Custody, StoreError> {
    let lease: Option<f64> = row.try_get("lease")?;
    Ok(Custody {
        root: SessionId(row.try_get("root")?),
        place: match row.try_get("place")? {
            "here" => Place::Here,
            "leaving" => Place::Leaving,
            _ => Place::Gone,
        },
        owner: MachineId(row.try_get("owner")?),
        generation: Generation(row.try_get::<_, i64>("generation")?.cast_unsigned()),
        draft: row.try_get("draft")?,
        // An expired lease is negative, and becomes `None`.
        lease: lease.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    })
}

/// Converts to PostgreSQL's `bigint`. Only the open end of a range is ever too large for that.
fn number(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Postgres {
    pub(crate) async fn open(
        database: &Database,
        tenant: &str,
        me: &str,
    ) -> Result<Self, StoreError> {
        let connections = Connections::new(&database.config, &database.tls)?;
        let opened = Self { connections, tenant: tenant.into() };
        // A wrong address or password should not take long to show.
        opened.connections.once(&|client| Box::pin(schema::migrate(client))).await?;
        // A machine that joins another mesh takes its sessions along.
        let adopt = "UPDATE outrigger_trees SET tenant = $1 WHERE owner = $2 AND tenant <> $1";
        opened.query(adopt.into(), vec![opened.tenant(), Box::new(me.to_owned())]).await?;

        let drafts = format!(
            "SELECT {CUSTODY} FROM outrigger_trees t WHERE tenant = $1 AND starts_with(draft, $2)"
        );
        for row in opened.query(drafts, vec![opened.tenant(), Box::new(format!("{me}/"))]).await? {
            let left = custody(&row)?;
            let root = left.root;
            let cleared = Custody { draft: None, ..left.clone() };
            let decide = Box::new(move |old: Option<&Custody>| {
                Some(if old == Some(&left) {
                    Verdict::Clear(cleared.clone())
                } else {
                    Verdict::Keep
                })
            });
            opened.transact(Transaction { root, decide, batch: Batch::default() }).await?;
        }
        Ok(opened)
    }

    fn tenant(&self) -> Value {
        Box::new(self.tenant.to_string())
    }

    async fn query(&self, sql: String, values: Vec<Value>) -> Result<Vec<Row>, StoreError> {
        let query = Arc::new((sql, values));
        self.connections
            .run(&move |client| {
                let query = query.clone();
                Box::pin(async move {
                    let values: Vec<_> =
                        query.1.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
                    Ok(client.query(&client.prepare_cached(&query.0).await?, &values).await?)
                })
            })
            .await
    }
}

#[async_trait]
impl Backend for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    async fn transact(&self, transaction: Transaction) -> Result<(), StoreError> {
        let transaction = Arc::new(transaction);
        self.connections
            .run(&|client| {
                let tenant = self.tenant.clone();
                let transaction = transaction.clone();
                Box::pin(async move { write::transact(client, &tenant, &transaction).await })
            })
            .await
    }

    async fn state(
        &self,
        session: SessionId,
        kinds: &'static [Kind],
    ) -> Result<Option<State>, StoreError> {
        let sql = format!(
            "SELECT {CUSTODY}, e.kind, e.value
             FROM outrigger_sessions s JOIN outrigger_trees t USING (root)
             LEFT JOIN outrigger_entries e ON (e.root, e.session) = (s.root, s.id) AND e.kind = ANY($3)
             WHERE t.tenant = $1 AND s.id = $2 ORDER BY e.number"
        );
        let kinds = Vec::from_iter(kinds.iter().map(|kind| *kind as i16));
        let rows =
            self.query(sql, vec![self.tenant(), Box::new(session.0), Box::new(kinds)]).await?;
        let mut values = Vec::new();
        for row in &rows {
            let Some(kind) = row.try_get::<_, Option<i16>>("kind")? else { break };
            values.push((Kind::of(kind.into())?, row.try_get("value")?));
        }
        Ok(rows.first().map(custody).transpose()?.map(|custody| State { custody, values }))
    }

    async fn page(
        &self,
        Span { session, kind, numbers, from, most }: Span,
    ) -> Result<Page, StoreError> {
        let order = if from == End::Oldest { "ORDER BY number" } else { "ORDER BY number DESC" };
        let sql = format!(
            "SELECT number, value, more FROM (
                 SELECT *, row_number() OVER w AS place, lead(number) OVER w IS NOT NULL AS more,
                        sum(octet_length(value)) OVER w - octet_length(value) AS before
                 FROM (SELECT number, value FROM outrigger_entries
                       WHERE root = (SELECT root FROM outrigger_sessions JOIN outrigger_trees USING (root)
                                     WHERE id = $1 AND tenant = $6)
                       AND session = $1 AND kind = $2 AND number >= $3 AND number < $4
                       {order} LIMIT $5::bigint + 1) first
                 WINDOW w AS ({order})
             ) sized WHERE place <= $5 AND before < {bytes} {order}",
            bytes = limits::PAGE_BYTES
        );
        let [start, end, most] =
            [numbers.start, numbers.end, most.into()].map(|bound| Box::new(number(bound)));
        let rows = self
            .query(
                sql,
                vec![Box::new(session.0), Box::new(kind as i16), start, end, most, self.tenant()],
            )
            .await?;
        let mut page = Page::default();
        for row in rows {
            page.entries
                .push((row.try_get::<_, i64>("number")?.cast_unsigned(), row.try_get("value")?));
            page.more = row.try_get("more")?;
        }
        Ok(page)
    }

    async fn heads(
        &self,
        ids: RangeInclusive<SessionId>,
        most: u16,
    ) -> Result<Vec<(Custody, Vec<u8>)>, StoreError> {
        let sql = format!(
            "SELECT {CUSTODY}, e.value
             FROM outrigger_sessions s JOIN outrigger_trees t USING (root)
             JOIN outrigger_entries e ON (e.root, e.session, e.kind) = (s.root, s.id, {head})
             WHERE t.tenant = $1 AND t.place <> 'gone' AND s.id BETWEEN $2 AND $3
             ORDER BY s.id LIMIT $4",
            head = Kind::Head as i16
        );
        let [first, last] = [ids.start().0, ids.end().0].map(Box::new);
        let most = Box::new(i64::from(most));
        let rows = self.query(sql, vec![self.tenant(), first, last, most]).await?;
        rows.iter().map(|row| Ok((custody(row)?, row.try_get("value")?))).collect()
    }
}
