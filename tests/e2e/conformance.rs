//! The official conformance suite, through `mcp serve`, mutual TLS, another node and its sandbox.

use std::collections::BTreeSet;

use crate::support::*;

/// The scenarios that pass, scored or not, and the suite's exit status.
fn passed(machine: &Machine, url: &str, revision: &str) -> (BTreeSet<String>, Ran) {
    let ran =
        machine.npm("conformance", &["server", "--url", url, "--requirements", revision]).wait();
    let summary = ran.stdout.split("=== SUMMARY ===").last().unwrap().lines();
    let names =
        summary.filter_map(|line| Some(line.trim().strip_prefix("✓ ")?.split(':').next()?.into()));
    (names.collect(), ran)
}

fn assert_conforms(revision: &str, scored: usize) {
    let (laptop, worker) = Machine::pair();
    worker.add_fixture();
    let (_direct, direct_url) = listening("conformance", &["http"]);
    let (directly, _) = passed(&laptop, &direct_url, revision);

    let (_front, url) = laptop.serve(&["fixture", "--on", "worker"]);
    let (through_us, ran) = passed(&laptop, &url, revision);

    assert_eq!(directly.difference(&through_us).collect::<Vec<_>>(), [""; 0], "{}", ran.stdout);
    assert!(through_us.len() >= scored, "{through_us:?}");
    // It exits 1 if any scored scenario fails.
    ran.ok();
    assert!(worker.audited("launched").iter().all(|launch| launch["backend"] == "mxc"));
}

#[test]
fn every_scenario_of_2025_11_25_passes() {
    assert_conforms("2025-11-25", 30);
}

#[test]
fn every_scenario_of_2026_07_28_that_the_fixture_passes_directly_passes() {
    assert_conforms(MODERN, 37);
}
