//! `limits`, with cgroups where the tests have them, and without.

use serde_json::{Value, json};

use super::{coder, run_shell, users};
use crate::support::*;

/// It holds 400 MB for longer than a watchdog waits.
const HOG: &str =
    "python3 -c 'import time; held = b\"x\" * 400_000_000; time.sleep(2); print(\"survived\")'";
/// It prints how many of 100 children it could start.
const FORKS: &str = "exec python3 -c 'import os, time
started = 0
try:
    while started < 100:
        if os.fork() == 0:
            time.sleep(600)
        started += 1
finally:
    print(started, flush=True)
    os._exit(0)'";

fn limited(machine: &Machine, limits: Value) -> String {
    machine.write(
        "home/catalog/limited.json",
        json!({"base-trust-profiles": ["dev"], "limits": limits}),
    );
    machine.own(&["home", "home/catalog"]);
    "limited".into()
}

fn listed_limits(machine: &Machine) -> Value {
    machine.run(&["ps", "--json"]).ok().json()[0]["limits"].take()
}

#[test]
fn a_kill_for_memory_is_named_and_the_session_goes_on() {
    for (machine, _) in users() {
        let profile = limited(&machine, json!({"memory": "200MiB"}));
        let ran = machine.exec(&profile, HOG).exits(137);
        assert!(ran.stderr.contains("ran out of memory. The limit is 200 MiB"), "{ran:#?}");
        assert_eq!(machine.exec("dev", HOG).ok().stdout, "survived\n");

        let said = run_shell(&machine, &profile, &["--background"], HOG).ok().stdout;
        assert!(said.contains("ran out of memory") && !said.contains("survived\n"), "{said}");
        let again = r#"/tool shell {"command": "echo alive"}"#;
        assert_eq!(
            machine.run(&["send", &machine.session("id"), "--wait", again]).ok().stdout,
            "alive\n"
        );
        assert_eq!(listed_limits(&machine)["memoryBytes"], (200 << 20).to_string());
    }
}

#[test]
fn a_server_that_is_killed_for_memory_fails_as_that() {
    let machine = Machine::unprivileged();
    let profile = limited(&machine, json!({"memory": "100M"}));
    let connection =
        json!({"kind": "stdio", "command": "sh", "args": ["-c", format!("exec {HOG}")]});
    let agent =
        manifest(echo(), &[json!({"kind": "mcp", "serverName": "hog", "connection": connection})]);
    machine
        .run_agent(&agent, &["--trust-profile", &profile, "-p", "Hi"])
        .fails(&["limit-exceeded", "ran out of memory"]);
}

#[test]
fn a_stated_limit_is_enforced_or_refused() {
    for (machine, is_root) in users() {
        let doctor = machine.run(&["doctor"]).ok().stdout;
        let has_cgroups = doctor.contains("processes by cgroup");
        assert!(
            has_cgroups
                || doctor.contains(if is_root {
                    "processes by watchdog"
                } else {
                    "processes by rlimit"
                }),
            "{doctor}"
        );
        let ran = machine.exec(&limited(&machine, json!({"processes": 20})), FORKS);
        if has_cgroups || !is_root {
            assert_eq!(ran.ok().stdout, "19\n");
        } else {
            assert!(ran.exits(125).stderr.contains("`limits.processes`"));
        }
        assert_eq!(machine.exec("dev", FORKS).ok().stdout, "100\n");

        let half = machine.exec(&limited(&machine, json!({"cpus": 0.5})), "true");
        assert!(
            half.code == Some(0) && has_cgroups || half.stderr.contains("unsupported-policy"),
            "{half:#?}"
        );
        let widen = "taskset -p ffff $$ >/dev/null 2>&1; nproc";
        let said =
            run_shell(&machine, &limited(&machine, json!({"cpus": 1})), &["--background"], widen)
                .ok()
                .stdout;
        let limits = listed_limits(&machine);
        assert_eq!(limits["cpus"], 1.0);
        if limits["cpusEnforcedBy"] == "affinity" {
            assert_eq!(said, "1\n");
        } else {
            assert!(cpu_quotas(&machine).iter().all(|quota| quota.starts_with("100000")));
        }
    }
}

/// Of each program that the machine runs.
fn cpu_quotas(machine: &Machine) -> Vec<String> {
    let launches = machine.run(&["ps", "--json"]).ok().json();
    let quota = |launch: &Value| {
        let program = *descendants(launch["pid"].as_i64().unwrap() as i32).last().unwrap();
        let cgroups = std::fs::read_to_string(format!("/proc/{program}/cgroup")).unwrap();
        let name = cgroups
            .lines()
            .filter(|it| it.contains("cpu") || it.starts_with("0:"))
            .find(|it| it.contains("/outrigger-"))
            .unwrap();
        let path = name.rsplit(':').next().unwrap();
        let files = [
            format!("/sys/fs/cgroup/cpu{path}/cpu.cfs_quota_us"),
            format!("/sys/fs/cgroup{path}/cpu.max"),
        ];
        files.iter().flat_map(std::fs::read_to_string).next().unwrap()
    };
    launches.as_array().unwrap().iter().map(quota).collect()
}

#[test]
fn with_no_settings_a_tree_that_multiplies_without_end_leaves_the_node_running() {
    for backend in ["mxc", "landlock"] {
        // The default is half of what the node itself may have.
        let machine = Machine::unprivileged();
        machine.set_backends(&[backend]);
        let own = machine.command(&[]);
        let flood =
            FORKS.replace("100", "2000").replace("os._exit(0)", "time.sleep(2); os._exit(0)");
        let script = format!(
            "ulimit -u 3000; exec {} exec --trust-profile dev-open -- sh -c \"$0\"",
            own.get_program().display()
        );
        let ran = machine.run(&[
            "exec",
            "--trust-profile",
            "unconfined",
            "--",
            "env",
            &format!("OUTRIGGER_HOME={}", machine.text_path("home")),
            "bash",
            "-c",
            &script,
            &flood,
        ]);
        assert!(
            ran.stdout == "1499\n" || ran.stderr.contains("more than 1500 threads"),
            "{backend}: {ran:#?}"
        );
    }
    for (machine, _) in users() {
        machine.run_agent(&coder("dev"), &["--background", "-p", "Hi"]).ok();
        let limits = listed_limits(&machine);
        let plain = machine.run(&["ps"]).ok().stdout;
        assert!(
            plain.contains(&format!("MiB by {}", limits["memoryEnforcedBy"].as_str().unwrap())),
            "{plain}"
        );
        assert_eq!(machine.exec("dev", "cat /proc/self/oom_score_adj").ok().stdout, "500\n");
    }
}
