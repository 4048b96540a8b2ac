//! The manual's examples, run as they are written.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

/// The shell blocks under a heading.
fn blocks<'a>(page: &'a str, heading: &str) -> Vec<&'a str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect()
}

/// Runs those of `docs/api.md`, in a folder that looks like a checkout.
fn run_section(heading: &str) -> Ran {
    let laptop = Machine::founder();
    for folder in ["docs", "proto"] {
        let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder);
        std::os::unix::fs::symlink(original, laptop.path("work").join(folder)).unwrap();
    }
    run_script(&laptop, &blocks(include_str!("../../docs/api.md"), heading).concat())
}

fn run_script(laptop: &Machine, script: &str) -> Ran {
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
    Running::start(&mut shell).wait().ok()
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
    let steps = blocks(include_str!("../../docs/operations.md"), "Backup and restore");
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
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let pages = docs.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut broken = Vec::new();
    for page in
        pages.filter(|it| it.extension().unwrap() == "md").chain([docs.join("../README.md")])
    {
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
                broken.push(format!("{:?}: {link}", page.file_name().unwrap()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// The short help of a command and of each below it, with the words that name that command.
fn helps(machine: &Machine, words: &[&str]) -> Vec<(String, String)> {
    let help = machine.run(&[words, &["-h"]].concat()).ok().stdout;
    let below = entries(&help, "Commands:").filter_map(|entry| entry.split(' ').next());
    let below = below.filter(|name| *name != "help");
    let mut all: Vec<_> =
        below.flat_map(|name| helps(machine, &[words, &[name]].concat())).collect();
    all.push((words.join(" "), help));
    all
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
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|it| it.extension().unwrap() == "md").chain([root.join("README.md")]);
    let manual: String = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let helps = helps(&Machine::new(), &[]);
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

        if entries(help, "Commands:").next().is_none() {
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
