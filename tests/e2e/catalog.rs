//! `validate`, `apply`, `get` and `delete`, on files as people save them.

use serde_json::json;

use crate::support::*;

const PROFILE: &str = "# Nur lesen\nfilesystem-paths:\n  - {source-path: '${working-directory}/my döcs', access-mode: read-only}\n";

#[test]
fn a_file_is_kept_as_written_and_a_hand_edit_needs_no_restart() {
    let (laptop, worker) = Machine::pair();
    let file = laptop
        .write("my files/prüfen 1.yaml", format!("\u{feff}{}", PROFILE.replace('\n', "\r\n")));
    let applied = laptop.run(&["apply", &file, "--on", "worker", "--json"]).ok().json();
    assert_eq!((&applied[0]["name"], &applied[0]["replaced"]), (&json!("prüfen 1"), &json!(false)));
    assert_eq!(
        worker.run(&["get", "trust-profile", "prüfen 1"]).ok().stdout,
        format!("\u{feff}{PROFILE}")
    );

    let respelt = r#"/* The same. */ {"filesystem-paths": [{"access-mode": "read-only", "source-path": "${working-directory}/my d\u00f6cs"},],}"#;
    laptop.write("home/catalog/deep/prüfen 1.jsonc", respelt);
    worker.write("home/catalog/broken.json", "{");
    worker.write("work/my döcs/a", "found");
    let agent = manifest(
        echo(),
        &[json!({"kind": "filesystem", "executor": "far", "trust-profile": "prüfen 1"})],
    );
    let read = || {
        laptop.run_agent(
            &agent,
            &["--cwd", &worker.text_path("work"), "-p", r#"/tool read_file {"path": "my döcs/a"}"#],
        )
    };
    assert_eq!(read().ok().stdout, "found\n");

    let listed = laptop.run(&["get", "trust-profiles", "--on", "worker"]).ok();
    assert!(
        listed.stdout.contains("prüfen 1") && listed.stderr.contains("1 of the catalog's files")
    );
    assert!(worker.run(&["logs"]).ok().stdout.contains("broken.json"));
    worker.write("home/catalog/llm-trust-profile/prüfen 1.yaml", "filesystem-paths: []");
    read().fails(&["trust-profile-stale"]);
    assert_eq!(
        laptop.run(&["apply", &file, "--on", "worker", "--json"]).ok().json()[0]["replaced"],
        true
    );
    read().ok();

    laptop.run(&["delete", "trust-profile", "prüfen 1", "--on", "worker"]).ok();
    read().fails(&["trust-profile-missing", "apply FILE --on worker"]);
    laptop.run(&["delete", "trust-profile", "dev"]).fails(&["built in"]);
}

#[test]
fn a_bad_file_gets_its_name_its_member_and_the_mend_and_nothing_is_applied() {
    let machine = Machine::new();
    let good = machine.write("good.yaml", PROFILE);
    let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    (1..12).for_each(|level| {
        bomb +=
            &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "))
    });
    for (text, words) in [
        (
            PROFILE.replace("read-only", "readonly"),
            ["filesystem-paths[0].access-mode", "`read-only` or `read-write`"],
        ),
        (PROFILE.replace("paths", "path"), ["`filesystem-path`", "check its spelling"]),
        (
            "serverName: s\nconnection: {command: x, env: {PORT: 80}}".into(),
            ["connection.env.PORT", "quotes"],
        ),
        (
            "entity-types: [agent-manifest]\nmanifest: {name: m}".into(),
            ["`manifest`", "lacks `template`"],
        ),
        (" ".repeat(2 << 20), ["limit-exceeded", "1 MiB"]),
        (format!("{}1{}", "{\"a\":".repeat(100), "}".repeat(100)), ["limit-exceeded", "64 levels"]),
        (bomb, ["YAML", "limits"]),
    ] {
        let bad = machine.write("bad.yaml", text);
        let checked = machine
            .run(&["validate", "--json", &good, &bad])
            .fails(&["bad.yaml", words[0], words[1]])
            .json();
        assert_eq!([&checked[0]["valid"], &checked[1]["valid"]], [true, false]);
        machine.run(&["apply", &good, &bad]).fails(&words);
    }
    assert!(!machine.path("home").exists());
    let old = machine
        .write("old.json", json!({"mount-points": [], "network-access-policy": "no-network"}));
    assert!(machine.run(&["validate", &old]).ok().stderr.contains("`mount-points`: is retired"));
    machine.apply("nowhere", "x", &json!({})).fails(&["No machine"]);
    machine
        .run(&[
            "apply",
            &machine.write("m.json", json!({"entity-types": ["user-computer-profile"]})),
        ])
        .fails(&["enrolment"]);
}

#[test]
fn an_entrys_own_rules_apply_beside_the_tools() {
    let (laptop, _worker) = Machine::pair();
    let entry = json!({
        "serverName": "teller",
        "connection": teller(&[], ""),
        "allowedTools": ["about", "greet", "flood"],
        "approvalMode": {"kind": "specify", "alwaysRequireApprovalTools": ["greet"]},
        "trust-profile": {"restricted-mcp-tool-call-schemas": [{"properties": {"toolName": {"const": "flood"}}}]},
    });
    laptop.apply("worker", "any name", &entry).ok();
    let agent = |name| {
        manifest(echo(), &[json!({"kind": "mcp-server-entity", "name": name, "executor": "far"})])
    };
    let call = |name| laptop.run_agent(&agent("teller"), &["-p", &format!("/tool {name} {{}}")]);
    assert!(call("about").ok().json()["pid"].is_number());
    assert!(call("crash").ok().stdout.contains("no tool of that name"));
    assert!(call("flood").ok().stdout.contains("does not allow this call"));
    call("greet").fails(&["not approved"]);
    laptop
        .run_agent(&agent("other"), &["-p", "Hi"])
        .fails(&["`worker` has no MCP server named `other`"]);
}
