//! What `doctor` says of the Copilot CLI.

use serde_json::Value;

use crate::support::*;

fn check(machine: &Machine) -> Value {
    let check = machine.run(&["doctor", "--json"]).ok().json()[2].take();
    assert_eq!(check["check"], "copilot");
    check
}

#[test]
fn a_missing_copilot_is_a_note_with_its_remedy() {
    let mut machine = Machine::new();
    machine.env.push(("PATH", machine.text_path("work")));
    let said = machine.run(&["doctor"]).ok().stdout;
    assert!(said.contains("note     copilot: It is not on PATH."), "{said}");
    assert!(said.contains("`npm install -g @github/copilot`"), "{said}");
}

#[test]
fn an_installed_copilot_gives_its_version_and_leaves_nothing() {
    for backend in ["mxc", "landlock"] {
        let mut machine = Machine::new();
        machine.set_backends(&[backend]);
        machine.search_first(&tool("npm/node_modules/.bin"));
        let check = check(&machine);
        let (status, detail) = match backend == "landlock" && rustix::process::geteuid().is_root() {
            true => ("note", "cannot unpack itself"),
            false => ("ok", "GitHub Copilot CLI 1.0.102"),
        };
        assert!(
            check["status"] == status && check["detail"].to_string().contains(detail),
            "{check}"
        );
        assert!(!machine.path(".cache").exists() && !machine.path(".copilot").exists());
        assert_eq!(machine.path("home/launches").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_broken_copilot_is_a_warning_and_never_runs_outside_a_sandbox() {
    let mut machine = Machine::new();
    let trace = machine.text_path("work/ran");
    let script = format!("touch {trace}; echo offline=$COPILOT_OFFLINE >&2; exit 3");
    machine.write_script("bin/copilot", &script);
    machine.search_first(&machine.path("bin"));
    let check = check(&machine);
    assert!(check["status"] == "warning" && check["detail"].to_string().contains("exited with 3"));
    let id = check["remedy"].as_str().unwrap().split([' ', '`']).nth(3).unwrap();
    assert!(machine.run(&["logs", id]).ok().stdout.contains("offline=true"));

    machine.set_backends(&[]);
    assert!(machine.run(&["doctor"]).exits(1).stdout.contains("copilot was not tried"));
    assert!(!machine.path("work/ran").exists());
}
