//! The units' own command lines, with their fixed ports, and the Prometheus files that go with them.

use super::units::{ONE, THREE};
use super::*;
use crate::telemetry::fetch;

const WORK: &str = "/var/lib/outrigger-work";

/// Lays a machine's folders and program out as the units expect them, in a mount namespace.
const LAY_OUT: &str = r#"
    mount -t tmpfs none /var/lib
    mount --mkdir --bind "$1/home" /var/lib/outrigger
    mount --mkdir --bind "$1/work" /var/lib/outrigger-work
    mount -t tmpfs none /usr/local/bin
    touch /usr/local/bin/outrigger
    mount --bind "$2" /usr/local/bin/outrigger
    shift 2; cd /; drop="--reuid=65534 --regid=65534 --clear-groups""#;

/// What systemd would do for a setting. One that is not here must be thought about first.
fn stand_in(setting: &str) -> &'static str {
    match setting.split_once('=').unwrap() {
        ("NoNewPrivileges", "yes") => r#"drop="$drop --no-new-privs""#,
        ("CapabilityBoundingSet", "") => r#"drop="$drop --bounding-set=-all""#,
        ("ProtectSystem", "strict") => "mount -o remount,bind,ro /",
        ("ProtectHome", "yes") => {
            "for it in /home /root; do mount -t tmpfs -o ro,mode=0 none $it; done"
        }
        ("PrivateTmp", "yes") => "for it in /tmp /var/tmp; do mount -t tmpfs none $it; done",
        ("ProtectKernelTunables", "yes") => "mount --rbind -o ro /proc/sys /proc/sys",
        // Filters of system calls, for which there is none.
        ("RestrictAddressFamilies", "AF_UNIX AF_INET AF_INET6 AF_NETLINK")
        | ("RestrictRealtime" | "LockPersonality" | "SystemCallArchitectures", _) => "",
        // They take nothing away that the sandbox uses.
        ("Type" | "ExecStart" | "User" | "Group" | "Restart" | "RestartSec" | "KillMode", _)
        | ("StateDirectory" | "StateDirectoryMode" | "Environment" | "EnvironmentFile", _)
        | (
            "Delegate" | "TimeoutStopSec" | "MemoryMax" | "TasksMax" | "LimitNOFILE" | "OOMPolicy",
            _,
        ) => "",
        _ => panic!("does the sandbox work under {setting}?"),
    }
}

/// What a turn says when it has a contained tool write a file, under the unit and `more` settings.
fn write_under_the_unit(lan: &Lan, backend: &str, more: &[&str]) -> (Ran, bool) {
    let (host, unit) = (lan.host(), Unit::read(ONE[0]));
    let machine = Machine::unprivileged().on(&host);
    machine.set_backends(&[backend]);
    let steps = unit.settings().chain(more.iter().copied()).map(stand_in);
    let script = [LAY_OUT].into_iter().chain(steps).chain([r#"exec setpriv $drop "$@""#]);
    let mut start = host.command("unshare");
    start.args([
        "--mount",
        "--propagation=private",
        "sh",
        "-ec",
        &script.collect::<Vec<_>>().join("\n"),
        "sh",
    ]);
    start.args([machine.path(""), machine.path("outrigger")]).args(unit.command_line("127.0.0.1"));
    start.env_clear().envs([("PATH", "/usr/sbin:/usr/bin"), ("HOME", WORK)]);
    start.envs(unit.words("Environment").iter().filter_map(|it| it.split_once('=')));
    let mut node = Running::start(&mut start);
    node.line();

    machine.write("work/project/file", "");
    machine.own(&["work/project"]);
    let profile = if backend == "mxc" { "dev" } else { "dev-open" };
    let agent = manifest(echo(), &[json!({"kind": "filesystem", "trust-profile": profile})]);
    let write = r#"/tool write_file {"path": "made", "content": ""}"#;
    let ran =
        machine.run_agent(&agent, &["--cwd", &format!("{WORK}/project"), "--yes", "-p", write]);
    (ran, machine.path("work/project/made").exists())
}

#[test]
fn both_back_ends_work_under_the_units_mounts_and_lack_of_privileges() {
    let Some(lan) = Lan::new() else { return };
    for backend in ["mxc", "landlock"] {
        let (ran, has_written) = write_under_the_unit(&lan, backend, &[]);
        assert!(has_written && ran.stderr.contains(&format!("contained by {backend}")), "{ran:#?}");
    }
    let (ran, has_written) = write_under_the_unit(&lan, "mxc", &["ProtectKernelTunables=yes"]);
    assert!(!has_written && ran.stderr.contains("No sandbox back end"), "{ran:#?}");

    let rest = |name| {
        let unit = Unit::read(name);
        unit.settings()
            .filter(|it| !it.starts_with("ExecStart="))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert_eq!(rest("outrigger-executor"), rest(ONE[0]));
}

#[test]
fn prometheus_scrapes_three_processes_and_answers_every_query_of_the_dashboard() {
    let Some(lan) = Lan::new() else { return };
    let (serving, watching) = (lan.host(), lan.host());
    let (server, ip) = (Machine::new().on(&serving), serving.ip.to_string());
    let start = |name: &&'static str| {
        Running::start(server.command(&[]).args(&Unit::read(name).command_line(&ip)[1..]))
    };
    let mut processes: Vec<_> = THREE.iter().map(start).collect();
    processes.iter_mut().for_each(|process| drop(process.line()));

    let files = Machine::new();
    for name in ["prometheus.yml", "targets.yml", "alerts.yml"] {
        let text = deployed(&format!("prometheus/{name}"));
        files
            .write(name, text.replace("127.0.0.1", &ip).replace("_interval: 15s", "_interval: 1s"));
    }
    let mut prometheus = watching.command("prometheus");
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let _prometheus = Running::start(
        prometheus.arg("--web.listen-address=127.0.0.1:9090").current_dir(files.path("")),
    );
    let ask = |path: &str, query: &[(&str, &str)]| {
        fetch(&watching, &format!("http://127.0.0.1:9090/api/v1/{path}"), query)
    };
    let answers = |query: &str| {
        eventually(query, || {
            ask("query", &[("query", query)]).is_some_and(|it| it["data"]["result"][0].is_object())
        });
    };

    let model = serving.run(|| Model::calling("read_file", json!({"path": "note"})));
    server.write("work/note", "High tide");
    let agent = manifest(model.definition(), &[json!({"kind": "filesystem"})]);
    assert!(
        server.run_agent(&agent, &["--background", "-p", "Go"]).ok().stdout.contains("High tide")
    );
    server.run(&["takeover", &server.session("id")]).ok();
    server.write("home/catalog/bare.json", json!({"serverName": "bare", "connection": mirror()}));
    server.connect(&["bare"]).wait().fails(&["trust-profile-missing"]);

    for query in [
        r#"count(up{job="outrigger"} == 1) == 3"#,
        "count(outrigger_certificate_expiry_timestamp_seconds - time() > 29 * 86400) == 3",
        r#"outrigger_sessions_running{process="owner"} == 1"#,
        r#"outrigger_launches_total{process="executor", backend="mxc", result="ok"} == 1"#,
        r#"outrigger_refusals_total{process="relay", reason="trust-profile-missing"} == 1"#,
    ] {
        answers(query);
    }
    let dashboard: Value = serde_json::from_str(&deployed("grafana/outrigger.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap();
        answers(&query.replace("$machine", "server").replace("$__rate_interval", "1m"));
    }

    let rules = ask("rules", &[]).unwrap()["data"]["groups"][0]["rules"].take();
    let is_calm = |rule: &Value| rule["health"] == "ok" && rule["state"] == "inactive";
    assert!(rules.as_array().unwrap().iter().all(is_calm), "{rules:#}");
    drop(processes.pop());
    answers(r#"ALERTS{alertname="OutriggerDown", machine="server", process="relay"}"#);
}
