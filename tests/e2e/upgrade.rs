//! A mesh of the first release, upgraded one machine at a time. `tests/run upgrade` builds that release.

use serde_json::json;

use crate::support::*;

fn released() -> Machine {
    let mut machine = Machine::new();
    machine.use_build(Some(tool("release/outrigger")));
    machine
}

fn upgrade(machine: &mut Machine) {
    machine.run(&["down"]).ok();
    machine.use_build(None);
    machine.up(&[]);
}

fn read_on(caller: &Machine, host: &str, profile: &str) -> Ran {
    let tool = json!({"kind": "filesystem"});
    let flags = [
        "--tools-on",
        host,
        "--trust-profile",
        profile,
        "--yes",
        "-p",
        r#"/tool write_file {"path": "a", "content": "b"}"#,
    ];
    caller.run_agent(&manifest(echo(), &[tool]), &flags)
}

/// `laptop` holds the CA.
fn upgrade_in_order(order: [usize; 3]) {
    let mut laptop = released();
    laptop.up(&["--name", "laptop"]);
    let desk = laptop.enrol(released(), &["desk", "--mine", "--role", "admin"]);
    let worker = laptop.enrol(released(), &["worker", "--mine", "--role", "worker"]);
    let own = json!({"filesystem-paths": [{"source-path": "${working-directory}", "access-mode": "read-write"}], "network-capabilities": []});
    let names = ["laptop", "desk", "worker"];
    for name in names {
        laptop.apply(name, "own", &own).ok();
    }
    let ids = [&laptop, &desk].map(|owner| {
        read_on(owner, "worker", "own").ok();
        owner.session("id")
    });
    desk.set_secret("kept", "yes");
    let (mut machines, mut is_new) = ([laptop, desk, worker], [false; 3]);

    for next in order {
        upgrade(&mut machines[next]);
        is_new[next] = true;
        for (index, caller) in machines[..2].iter().enumerate() {
            for id in &ids {
                assert_eq!(
                    caller
                        .run(&["send", id, "--wait", r#"/tool read_file {"path": "a"}"#])
                        .ok()
                        .stdout
                        .trim(),
                    "b"
                );
            }
            for host in (0..3).filter(|host| is_new[index] && !is_new[*host]) {
                let advice = format!("Upgrade `{}`", names[host]);
                read_on(caller, names[host], "own").ok();
                read_on(caller, names[host], "dev").fails(&[&advice]);
                let on_host = [
                    "run",
                    "--model",
                    "echo/echo",
                    "--trust-profile",
                    "own",
                    "--tools-on",
                    names[host],
                    "-p",
                    "Hi",
                ];
                caller.run(&[&on_host[..], &["--copy"]].concat()).fails(&[&advice]);
                caller.run(&[&on_host[..], &["--image", "box"]].concat()).fails(&[&advice]);
                caller.run(&["ca", "rotate"]).fails(&["Upgrade `"]);
                if host == 0 {
                    caller.run(&["invite", "--pool", "ci", "--mine"]).fails(&[&advice]);
                }
                if host < 2 {
                    let pane = crate::tui::pane::Pane::start(caller, &["attach", &ids[host]]);
                    pane.shows(&["Type a message"]);
                    pane.say("From a terminal");
                    pane.until(|screen| screen.matches("From a terminal").count() > 1);
                    let old = read_on(&machines[host], names[index], "dev");
                    assert!((old.stdout + &old.stderr).contains(&advice));
                    caller.run(&["fork", &ids[host]]).fails(&[&advice]);
                    caller.run(&["sessions", "rename", &ids[host], "New"]).fails(&[&advice]);
                    caller
                        .run(&["takeover", &ids[index], "--to", names[host], "--cwd", "/tmp"])
                        .fails(&[&advice]);
                }
            }
        }
    }
    let [laptop, desk, _] = &machines;
    assert!(desk.run(&["secret", "list"]).ok().stdout.contains("kept"));
    laptop.run(&["ca", "rotate"]).ok();
    read_on(desk, "worker", "dev").ok();
}

#[test]
#[ignore = "needs a build of the first release"]
fn with_the_cas_machine_first() {
    upgrade_in_order([0, 1, 2]);
}

#[test]
#[ignore = "needs a build of the first release"]
fn with_the_cas_machine_last() {
    upgrade_in_order([2, 1, 0]);
}
