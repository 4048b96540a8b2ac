//! Many viewers, many sessions, and long histories. No peer takes part.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use outrigger_client::Attachment;
use outrigger_client::v1::archive_entry::Kind;
use outrigger_client::v1::{ArchiveEntry, AttachIntent, ContentPart, HistoryItem, Role};

use crate::model::{Model, Pace};
use crate::process::Memory;
use crate::report::Target::AtMost;
use crate::report::{Figure, Samples, compare};
use crate::sessions::Heard;
use crate::sessions::outrigger::{Outrigger, converse, hear};

const VIEWERS: usize = 1000;
const STREAMS: usize = 10_000;
/// How many are opened at a time.
const OPENING: usize = 16;
const ATTACHES: usize = 15;

async fn hear_all(viewer: &mut Attachment, deltas: usize) -> Result<()> {
    let mut heard = Heard::asking_for(deltas);
    hear(viewer, &mut heard).await?;
    heard.check()
}

fn report(work: &str, ours: &Outrigger, start: Instant, most: f64) {
    let (seconds, peak) = (start.elapsed().as_secs_f64(), Memory::of(&ours.mesh.processes()).peak);
    let verdict = AtMost(most).verdict(peak);
    println!("{work}, peak RSS MiB: {}, {verdict}", Figure(peak));
    let owner = Figure(Memory::of(&ours.mesh.laptop.processes()).peak);
    println!("    {owner} of that on the owner; every delta arrived, in {} s", Figure(seconds));
}

pub(crate) async fn viewers() -> Result<()> {
    const DELTAS: usize = 2000;
    let model = Model::start(Pace::INSTANT)?;
    let ours = Outrigger::new(&model).await?;
    let mut first = ours.open().await?;
    let identity = ours.mesh.laptop.identity().await?;
    // Each has a connection of its own.
    let attach = async |_| {
        let client = outrigger_client::Client::new(&identity)?;
        client.attach(first.session_id(), AttachIntent::Attach).await
    };
    let mut viewers: Vec<_> =
        stream::iter(1..VIEWERS).map(attach).buffered(OPENING).try_collect().await?;

    let start = Instant::now();
    first.enqueue(Heard::asking_for(DELTAS).prompt()).await?;
    viewers.push(first);
    try_join_all(viewers.iter_mut().map(|viewer| hear_all(viewer, DELTAS))).await?;
    report("1,000 viewers of a turn of 2,000 deltas", &ours, start, 500.0);
    Ok(())
}

pub(crate) async fn streams() -> Result<()> {
    const DELTAS: usize = 200;
    let model = Model::start(Pace { together: STREAMS, pause: Duration::from_millis(20) })?;
    let ours = Outrigger::new(&model).await?;
    let opening = stream::iter(0..STREAMS).map(|_| ours.open());
    let mut viewers: Vec<_> = opening.buffered(OPENING).try_collect().await?;

    let start = Instant::now();
    let turn = |viewer| converse(viewer, Heard::asking_for(DELTAS));
    try_join_all(viewers.iter_mut().map(turn)).await?;
    report("10,000 sessions that stream 200 deltas at once", &ours, start, 1024.0);
    Ok(())
}

/// The first entries of an empty session's archive.
pub(crate) async fn archive_head(ours: &Outrigger) -> Result<Vec<ArchiveEntry>> {
    let empty = ours.open().await?;
    let head = ours.client.export(empty.session_id()).await?.take(2).try_collect().await?;
    empty.detach().await?;
    Ok(head)
}

/// Imports a stopped session with this many items of 200 bytes.
pub(crate) async fn with_history(
    ours: &Outrigger,
    head: Vec<ArchiveEntry>,
    length: u64,
) -> Result<String> {
    let item = |index: u64| HistoryItem {
        id: uuid::Uuid::new_v4().to_string(),
        index,
        role: [Role::User, Role::Assistant][index as usize % 2].into(),
        parts: vec![ContentPart::text(format!("{index:>200}"))],
        ..Default::default()
    };
    let rest = (0..length).map(move |index| Kind::Item(item(index))).chain([Kind::End(2 + length)]);
    let entries = head.into_iter().chain(rest.map(|kind| ArchiveEntry { kind: Some(kind) }));
    Ok(ours.client.import(stream::iter(entries)).await?.session_id)
}

pub(crate) async fn history() -> Result<()> {
    let model = Model::start(Pace::INSTANT)?;
    let ours = Outrigger::new(&model).await?;
    let mut sessions = Vec::new();
    for (name, length) in [("100,000 items", 100_000), ("10,000 items", 10_000)] {
        let id = with_history(&ours, archive_head(&ours).await?, length).await?;
        sessions.push((name, length, id, Samples::default()));
    }
    for _ in 0..ATTACHES {
        for (_, length, id, samples) in &mut sessions {
            let start = Instant::now();
            let mut viewer = ours.client.attach(id, AttachIntent::Start).await?;
            viewer.enqueue(Heard::asking_for(1).prompt()).await?;
            samples.add_milliseconds_since(start);

            let newest = viewer.state().history.last().context("no history")?;
            ensure!(newest.index + 1 >= *length, "the snapshot ends at item {}", newest.index);
            hear_all(&mut viewer, 1).await?;
            viewer.detach().await?;
        }
    }
    let medians = sessions.iter().map(|(name, .., samples)| (*name, samples.median()));
    compare("Attach and enqueue with a long history, ms", AtMost(1.5), medians);
    Ok(())
}
