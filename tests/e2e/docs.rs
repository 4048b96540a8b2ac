//! The manual's examples, run as they are written, and its links and flags.

mod generated;
mod getting_started;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

/// A path in the checkout.
fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The README, and every Markdown file below `docs/`.
fn pages() -> Vec<PathBuf> {
    let mut pages = vec![checkout("README.md")];
    let mut folders = vec![checkout("docs")];
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(path);
            }
        }
    }
    pages
}

/// The shell blocks under a heading.
fn blocks<'a>(page: &'a str, heading: &str) -> Vec<&'a str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect()
}

/// Runs those of `docs/guides/use-the-api.md`, in a folder that looks like a checkout.
fn run_section(heading: &str) -> Ran {
    let laptop = Machine::founder();
    for folder in ["docs", "proto"] {
        std::os::unix::fs::symlink(checkout(folder), laptop.path("work").join(folder)).unwrap();
    }
    run_script(&laptop, &blocks(include_str!("../../docs/guides/use-the-api.md"), heading).concat())
}

fn run_script(laptop: &Machine, script: &str) -> Ran {
    Running::start(&mut bash(laptop, script)).wait().ok()
}

/// A shell on that machine, with `outrigger` on its `PATH`. It stops at the first failure.
fn bash(laptop: &Machine, script: &str) -> Command {
    let binary = Path::new(env!("CARGO_BIN_EXE_outrigger")).parent().unwrap().into();
    let path = std::env::join_paths([
        binary,
        tool("python/bin"),
        tool("conda/bin"),
        "/usr/bin".into(),
        "/bin".into(),
    ]);
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", script]).current_dir(laptop.path("work"));
    shell.env_clear().env("PATH", path.unwrap()).env("OUTRIGGER_HOME", laptop.path("home"));
    shell
}

#[test]
fn the_grpcurl_walk_through_works() {
    let printed = values(&run_section("A session from grpcurl").stdout);
    assert_eq!(printed[0], "one two three");
    assert_eq!(printed[1]["applied"], printed[2]["duplicate"]);
    let deltas: Vec<_> =
        printed.iter().filter_map(|shown| shown["streamingUpdated"]["text"].as_str()).collect();
    assert_eq!(deltas, ["four ", "five"]);
    assert_eq!(printed[printed.len() - 2..], ["four five", "four five"]);
}

#[test]
fn the_python_client_works() {
    assert_eq!(run_section("A session from Python").stdout, "Hello from Python\n");
}

#[test]
fn a_backup_brings_the_first_machine_back_whole_in_another_folder() {
    let steps =
        blocks(include_str!("../../docs/guides/back-up-and-upgrade.md"), "Back up and restore");
    let (laptop, worker) = Machine::pair();
    laptop.set_secret("key", "kept");
    laptop.write(
        "home/catalog/test.json",
        manifest(echo(), &[server("python3", &["-c", SERVER], "read-only")]),
    );
    laptop.run(&["run", "test", "-p", "Before"]).ok();
    let (id, machine_id) = (laptop.session("id"), laptop.ready["machineId"].clone());
    run_script(&laptop, steps[0]);

    let mut restored = Machine::new();
    let archive = "work/outrigger.tar.gz";
    assert_eq!(laptop.path(archive).metadata().unwrap().mode() & 0o777, 0o600);
    std::fs::rename(laptop.path(archive), restored.path(archive)).unwrap();
    drop(laptop);
    run_script(&restored, steps[1]);
    restored.up(&[]);

    assert_eq!(restored.ready["machineId"], machine_id);
    assert!(restored.run(&["export", &id]).ok().stdout.contains("Before"));
    assert_eq!(restored.run(&["send", &id, "--wait", "/tool greet {}"]).ok().stdout, "hello\n");
    assert!(restored.run(&["secret", "list"]).ok().stdout.contains("key"));
    restored.run(&["get", "agent-manifest", "test"]).ok();
    let _newcomer = restored.enrol(Machine::new(), &["newcomer", "--mine"]);
    eventually("the worker hears of it", || worker.run(&["machines"]).stdout.contains("newcomer"));
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages().into_iter().chain([checkout("CHANGELOG.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let file =
                if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let there = std::fs::read_to_string(&file).unwrap_or_default();
            let mut headings = there
                .lines()
                .filter(|line| line.starts_with('#'))
                .map(|it| anchor(it.trim_start_matches('#')));
            if !file.exists() || !(wanted.is_empty() || headings.any(|it| it == wanted)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// The short help of each command, after the words that name it. The binary's own has no words.
fn helps(machine: &Machine) -> Vec<(String, String)> {
    let help = |command: String| {
        let args: Vec<_> = command.split_whitespace().chain(["-h"]).collect();
        let help = machine.run(&args).ok().stdout;
        (command, help)
    };
    generated::commands(machine).into_keys().chain([String::new()]).map(help).collect()
}

/// The first line of each entry under a heading of a help text.
fn entries<'a>(help: &'a str, heading: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = help.lines().skip_while(move |line| *line != heading).skip(1);
    let lines = lines.take_while(|line| !line.is_empty());
    lines.filter(|line| !line.starts_with("        ")).map(str::trim)
}

fn flags(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.len() > 2 && word.starts_with("--") && !word.starts_with("---"))
}

#[test]
fn the_help_describes_each_argument_and_agrees_with_the_manual() {
    let manual: String =
        pages().iter().map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let helps = helps(&Machine::new());
    assert!(helps.iter().any(|(command, _)| command == "mcp serve"));
    let examples = helps.iter().fold(manual.clone(), |text, (_, help)| text + help);

    let mut faults = Vec::new();
    for (command, help) in &helps {
        let listed: Vec<_> = entries(help, "Arguments:").chain(entries(help, "Options:")).collect();
        let is_described = |entry: &str| {
            entry.split_once("  ").is_some_and(|(_, text)| !text.trim().starts_with('['))
        };
        let bare = listed.iter().filter(|entry| !is_described(entry));
        faults.extend(bare.map(|entry| format!("{command}: {entry} has no description")));

        let own: Vec<_> = listed.iter().filter_map(|entry| flags(entry).next()).collect();
        let missing = own.iter().filter(|flag| !flags(&manual).any(|it| it == **flag));
        faults.extend(missing.map(|flag| format!("{command}: the manual lacks {flag}")));

        let is_group = helps.iter().any(|(other, _)| other.starts_with(&format!("{command} ")));
        if !command.is_empty() && !is_group {
            let start = format!("outrigger {command} ");
            let calls = examples.split(&start).skip(1);
            let used =
                calls.filter_map(|rest| rest.split(['\n', '`', '|', '#']).next()).flat_map(flags);
            let unknown = used.filter(|flag| !own.contains(flag));
            faults.extend(unknown.map(|flag| format!("{command}: an example has {flag}")));
        }
    }
    assert_eq!(faults, [""; 0]);
}
