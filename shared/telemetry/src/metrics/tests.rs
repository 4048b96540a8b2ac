use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// Each metric's type and labels, by its name.
type Table<'a> = BTreeMap<&'a str, (&'a str, BTreeSet<&'a str>)>;

/// A family with no sample is not on the page, so this gives each one.
fn used() -> Metrics {
    let (metrics, took) = (Metrics::new(), Duration::ZERO);
    metrics.rpc("m", "c");
    metrics.rpc_answered("m", took);
    metrics.refusal("m", Code::Unauthorized);
    metrics.turn("o");
    metrics.tool_call("o");
    metrics.takeover("r");
    metrics.model_step("p", "r", took);
    metrics.tokens("k", 1);
    metrics.launch("b", "r");
    metrics.spans(true, 1);
    metrics
}

fn served(page: &str) -> Table<'_> {
    let mut table = Table::new();
    for family in page.split("# TYPE ").skip(1) {
        let mut lines = family.lines();
        let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
        let labels =
            lines.filter_map(|line| line.split_once('{')).flat_map(|halves| halves.1.split(','));
        let labels = labels.map(|label| label.split_once('=').unwrap().0);
        table.insert(name, (kind, labels.filter(|label| *label != "le").collect()));
    }
    table
}

fn documented() -> Table<'static> {
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        (cells[1].trim_matches('`'), (cells[2], cells[3].split('`').skip(1).step_by(2).collect()))
    };
    let lines = include_str!("../../../../docs/reference/telemetry.md").lines();
    lines.filter(|line| line.starts_with("| `outrigger_")).map(row).collect()
}

#[test]
fn the_docs_list_exactly_the_metrics_that_exist_with_their_types_and_labels() {
    let metrics = used();
    let page = metrics.page().unwrap();
    assert_eq!(served(&page), documented());
    let registered = format!("{:?}", metrics.registry).matches("Descriptor {").count();
    assert_eq!(served(&page).len(), registered, "`used` leaves one out");
}
