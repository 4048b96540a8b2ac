//! What `doctor` says of the files that people edit, of nodes that are not up, and of the Copilot CLI.

use serde_json::Value;

use crate::support::*;

/// Null if there is no such check.
fn check(machine: &Machine, name: &str) -> Value {
    let checks = machine.run(&["doctor", "--json"]).ok().json();
    checks.as_array().unwrap().iter().find(|it| it["check"] == name).cloned().unwrap_or_default()
}

#[test]
fn a_slip_in_the_settings_or_the_catalog_is_found_with_its_file() {
    let machine = Machine::new();
    let config = machine.text_path("home/config.toml");
    assert!(check(&machine, "config")["detail"].to_string().contains(&config));
    machine.write("home/catalog/sound.json", manifest(echo(), &[]));
    assert_eq!(check(&machine, "catalog")["status"], "ok");

    machine.write("home/catalog/cut.json", "{");
    machine.write("home/catalog/misspelt.yaml", "allowed-host: [example.test]");
    let found = check(&machine, "catalog");
    assert_eq!(found["status"], "warning");
    let named = ["cut.json", "misspelt.yaml: `allowed-host`", "sound.json"];
    assert_eq!(named.map(|it| found["detail"].to_string().contains(it)), [true, true, false]);

    machine.write("home/config.toml", "lisen = 1");
    let found = machine.run(&["doctor", "--json"]).exits(1).json()[0].take();
    assert_eq!([&found["check"], &found["status"]], ["config", "failed"]);
    assert!(found["detail"].to_string().contains("lisen"), "{found}");
    assert!(found["remedy"].to_string().contains(&config), "{found}");
}

#[test]
fn a_machine_that_joined_and_is_not_up_is_found_from_both_sides() {
    let laptop = Machine::founder();
    let [mut desk, ci] = [("desk", "member"), ("ci", "client")].map(|(name, role)| {
        let token = laptop.run(&["invite", name, "--mine", "--role", role]).ok().stdout;
        let machine = Machine::new();
        machine.run(&["join", token.trim()]).ok();
        machine
    });
    let statuses = |desk: &Machine| {
        [check(&laptop, "peer/desk"), check(desk, "node")].map(|mut it| it["status"].take())
    };
    assert_eq!(statuses(&desk), ["warning", "note"]);
    assert!(check(&laptop, "peer/ci").is_null() && check(&ci, "node").is_null());

    desk.up(&[]);
    eventually("both are well", || statuses(&desk) == ["ok", "ok"]);
    let address = desk.ready["address"].as_str().unwrap();
    assert!(check(&desk, "node")["detail"].to_string().contains(address));
    laptop.run(&["revoke", "desk"]).ok();
    assert!(check(&laptop, "peer/desk").is_null());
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
        let check = check(&machine, "copilot");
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
    let check = check(&machine, "copilot");
    assert!(check["status"] == "warning" && check["detail"].to_string().contains("exited with 3"));
    let id = check["remedy"].as_str().unwrap().split([' ', '`']).nth(3).unwrap();
    assert!(machine.run(&["logs", id]).ok().stdout.contains("offline=true"));

    machine.set_backends(&[]);
    assert!(machine.run(&["doctor"]).exits(1).stdout.contains("copilot was not tried"));
    assert!(!machine.path("work/ran").exists());
}
