//! Reading the systemd units, and checking them.

use super::*;

const BINARY: &str = "/usr/local/bin/outrigger";
pub(super) const ONE: &[&str] = &["outrigger"];
pub(super) const THREE: &[&str] = &["outrigger-executor", "outrigger-owner", "outrigger-relay"];

pub(super) struct Unit {
    pub(super) name: &'static str,
    text: String,
}

impl Unit {
    pub(super) fn read(name: &'static str) -> Self {
        Self { name, text: deployed(&format!("systemd/{name}.service")) }
    }

    /// Those of the `[Service]` section.
    pub(super) fn settings(&self) -> impl Iterator<Item = &str> {
        let section = self.text.split("\n[").find_map(|it| it.strip_prefix("Service]")).unwrap();
        section.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    }

    pub(super) fn words(&self, key: &str) -> Vec<&str> {
        let values = self.text.lines().filter_map(|it| it.strip_prefix(key)?.strip_prefix('='));
        values.flat_map(str::split_whitespace).collect()
    }

    /// Its command line, with this for both hosts of the environment file.
    pub(super) fn command_line(&self, host: &str) -> Vec<String> {
        let expand =
            |word: &str| word.replace("${LISTEN_HOST}", host).replace("${METRICS_HOST}", host);
        self.words("ExecStart").into_iter().map(expand).collect()
    }

    /// In the order in which systemd stops them.
    pub(super) fn in_stopping_order(names: &[&'static str]) -> Vec<Self> {
        let follows =
            |unit: &Self, other: &str| unit.words("After").contains(&&*format!("{other}.service"));
        let mut units: Vec<_> = names.iter().copied().map(Self::read).collect();
        units.sort_by_key(|unit| names.iter().filter(|other| !follows(unit, other)).count());
        assert!(units.is_sorted_by(|first, second| follows(first, second.name)), "no order is set");
        units
    }
}

/// It wants the program to exist, and only warns of a setting that it does not know.
fn complaints(edit: impl Fn(String) -> String) -> String {
    let folder = Machine::new();
    let services = ONE.iter().chain(THREE).map(|name| format!("{name}.service"));
    let copy = |file: String| {
        let text = deployed(&format!("systemd/{file}"));
        folder.write(&file, edit(text.replace(BINARY, env!("CARGO_BIN_EXE_outrigger"))))
    };
    let files: Vec<_> = services.chain(["outrigger-split.target".into()]).map(copy).collect();
    let ran = Running::start(Command::new("systemd-analyze").arg("verify").args(files)).wait();
    let ours: String = ran.stderr.lines().filter(|line| line.contains("outrigger")).collect();
    assert!(ran.code == Some(0) || !ours.is_empty(), "{ran:#?}");
    ours
}

#[test]
fn systemd_finds_no_fault_in_the_units_and_each_has_its_caps() {
    assert_eq!(complaints(|text| text), "");
    assert!(complaints(|text| text.replace("TasksMax", "TaskMax")).contains("TaskMax"));
    for unit in ONE.iter().chain(THREE).copied().map(Unit::read) {
        assert!(
            ["MemoryMax", "TasksMax"].iter().all(|cap| unit.words(cap).len() == 1),
            "{}",
            unit.name
        );
    }
}

#[test]
fn the_user_is_made_with_the_folder_that_the_units_let_it_write() {
    let root = Machine::new();
    root.write("etc/passwd", "");
    let mut make = Command::new("systemd-sysusers");
    make.arg("--root").arg(root.path("")).arg(repository("deploy/systemd/sysusers.conf"));
    Running::start(&mut make).wait().ok();
    let (entry, unit) = (root.read("etc/passwd"), Unit::read("outrigger"));
    let fields: Vec<_> = entry.split(':').collect();
    assert_eq!([fields[0]], *unit.words("User"));
    assert!(unit.words("StateDirectory").contains(&fields[5].trim_start_matches("/var/lib/")));
}
