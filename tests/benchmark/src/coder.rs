//! Sessions that use shell and file tools. Ours are contained, on a second node.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::model::{Model, Pace};
use crate::report::Target::AtMost;
use crate::report::{Figure, Samples, compare};
use crate::repository::Project;
use crate::sessions::codex::Codex;
use crate::sessions::opencode::OpenCode;
use crate::sessions::outrigger::{Outrigger, converse};
use crate::sessions::{Heard, Server, memory, turn};

const SESSIONS: usize = 7;
const CALLS: usize = 50;
const IDLE_SESSIONS: usize = 500;

/// Milliseconds from asking for a session to the answer after its first command, and for a long turn.
async fn measure(mut server: impl Server, project: &Project) -> Result<[f64; 2]> {
    let (mut firsts, mut turns) = <(Samples, Samples)>::default();
    server.start().await?;
    for _ in 0..SESSIONS {
        let first = Heard::making_calls(1);
        let mut session = server.coder(&project.top()).await?;
        firsts.0.push(turn(&mut server, &mut session, first).await?.0);
        turns.0.push(turn(&mut server, &mut session, Heard::making_calls(CALLS)).await?.1);
    }
    server.stop().await?;
    project.shell("git clean -qf").await?;
    Ok([firsts.median(), turns.median()])
}

pub(crate) async fn beside_peers() -> Result<()> {
    let (model, project) = (Model::start(Pace::INSTANT)?, Project::small().await?);
    let mut ours = Outrigger::new(&model).await?;
    ours.stop().await?;
    let all = [
        ("outrigger", measure(ours, &project).await?),
        ("codex", measure(Codex::new(&model)?, &project).await?),
        ("opencode", measure(OpenCode::new(&model, Some(&project.top()))?, &project).await?),
    ];
    let each = |index: usize| all.map(|(name, figures)| (name, figures[index]));
    compare("A turn of 50 shell and file calls, ms", AtMost(0.25), each(1));
    compare("A new session, to its first shell result, ms", AtMost(0.5), each(0));
    Ok(())
}

pub(crate) async fn many() -> Result<()> {
    let (model, project) = (Model::start(Pace::INSTANT)?, Project::small().await?);
    let ours = Outrigger::new(&model).await?;
    let used = async |_| {
        let mut viewer = ours.open_coder(&project.top()).await?;
        converse(&mut viewer, Heard::making_calls(3)).await.map(|()| viewer)
    };
    let _first = used(0).await?;
    let (before, processes) = (memory(&ours).await, ours.processes().len());
    let start = Instant::now();
    let _viewers: Vec<_> =
        stream::iter(0..IDLE_SESSIONS).map(used).buffered(4).try_collect().await?;
    let seconds = Figure(start.elapsed().as_secs_f64());
    let each = (memory(&ours).await.pss - before.pss) / IDLE_SESSIONS as f64;
    let processes = (ours.processes().len() - processes) / IDLE_SESSIONS;
    println!("An idle `coder` session, PSS MiB: {}, {}", Figure(each), AtMost(3.0).verdict(each));
    println!("    in {processes} processes; {IDLE_SESSIONS} on one node, all used in {seconds} s");
    Ok(())
}
