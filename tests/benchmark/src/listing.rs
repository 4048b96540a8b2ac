//! The commands that look among stored sessions, with 20,000 of them and with 2,000.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use crate::model::{Model, Pace};
use crate::report::Target::AtMost;
use crate::report::{Samples, compare};
use crate::scale::{archive_head, with_history};
use crate::sessions::outrigger::Outrigger;

const TIMES: usize = 7;
const ITEMS: u64 = 10;
/// Each command prints the one session that has this text.
const NEEDLE: &str = "quince";
const COMMANDS: [(&str, &[&str], f64); 3] = [
    ("A page of sessions, ms", &["sessions", "--limit", "20"], 2.0),
    ("A turn with `--continue`, ms", &["run", "--continue", "-p", NEEDLE], 2.0),
    ("A search of every message, ms", &["sessions", "--search", NEEDLE], 10.0),
];

async fn storing(model: &Model, sessions: usize) -> Result<Outrigger> {
    let ours = Outrigger::new(model).await?;
    let head = archive_head(&ours).await?;
    let imports = stream::iter(0..sessions).map(|_| with_history(&ours, head.clone(), ITEMS));
    imports.buffer_unordered(8).try_collect::<Vec<_>>().await?;
    ours.mesh.laptop.run(&["run", "echo", "--cwd", ".", "-p", NEEDLE]).await?;
    Ok(ours)
}

pub(crate) async fn run() -> Result<()> {
    let model = Model::start(Pace::INSTANT)?;
    let mut sizes = [storing(&model, 20_000).await?, storing(&model, 2000).await?];
    let report = |work, most, [many, few]: [Samples; 2]| {
        compare(work, AtMost(most), [("20,000 sessions", many.median()), ("2,000", few.median())]);
    };
    let mut starts = <[Samples; 2]>::default();
    for (ours, samples) in sizes.iter_mut().zip(&mut starts) {
        ours.mesh.laptop.down().await?;
        samples.time(ours.mesh.laptop.up()).await?;
    }
    report("The owner's start, ms", 10.0, starts);
    for (work, args, most) in COMMANDS {
        let mut times = <[Samples; 2]>::default();
        for _ in 0..TIMES {
            for (ours, samples) in sizes.iter().zip(&mut times) {
                let said = samples.time(ours.mesh.laptop.run(args)).await?;
                ensure!(said.lines().filter(|line| line.contains(NEEDLE)).count() == 1, "{said}");
            }
        }
        report(work, most, times);
    }
    Ok(())
}
