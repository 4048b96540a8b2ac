//! The files in `deploy/`.

mod on_hosts;
mod stop;
mod units;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use self::units::Unit;
use crate::support::*;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn deployed(path: &str) -> String {
    std::fs::read_to_string(repository("deploy").join(path)).unwrap()
}

#[test]
fn promtool_accepts_the_configuration_and_each_alert_fires_when_it_should() {
    for check in
        ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts.test.yml"]
    {
        let mut promtool = Command::new("promtool");
        promtool.args(check.split(' ')).current_dir(repository("deploy/prometheus"));
        Running::start(&mut promtool).wait().ok();
    }
    let (rules, cases) =
        (deployed("prometheus/alerts.yml"), deployed("prometheus/alerts.test.yml"));
    for alert in rules.lines().filter_map(|line| line.split_once("- alert: ")).map(|it| it.1) {
        assert!(cases.contains(&format!("alertname: {alert}\n")), "{alert} has no case");
    }

    // The page is held to the code, so a rule cannot wait for a metric that does not exist.
    let page = include_str!("../../docs/reference/telemetry.md");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("outrigger_")) {
        assert!(page.contains(&format!("| `{}` |", name.trim_end_matches("_bucket"))), "{name}");
    }
}
