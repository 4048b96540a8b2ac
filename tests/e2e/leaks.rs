//! Nothing that a host resolves reaches another machine, or a stored session.
//!
//! `phone` views, `laptop` owns and `worker` hosts. All that `worker` resolves has the marker in it.

mod on_hosts;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const MARKER: &str = "marker-";
/// Words of a profile or of a compiled policy, and the handoffs' folder.
const POLICY_WORDS: [&str; 6] =
    ["filesystem-paths", "read-write", "grants\"", "grants:", "/usr/lib", "handoff"];

struct Mesh {
    phone: Machine,
    worker: Machine,
    laptop: Machine,
    recorder: Recorder,
}

fn granting(path: &str) -> Value {
    let grant = json!({"source-path": path, "access-mode": "read-write"});
    let here = json!({"source-path": "${working-directory}", "access-mode": "read-write"});
    json!({"filesystem-paths": [grant, here], "network-capabilities": [], "environment": ["PASSED"]})
}

impl Mesh {
    fn new() -> Self {
        let (recorder, mut worker) = (Recorder::new(), Machine::new());
        worker.write("marker-grant/file", "");
        std::os::unix::fs::symlink("marker-grant", worker.path("project")).unwrap();
        worker.set_backends(&["mxc"]);
        worker.env.push(("PASSED", "marker-environment".into()));
        worker.search_first(&worker.path("marker-path"));

        let laptop = recorder.found(Machine::new());
        let worker = recorder.enrol(&laptop, worker, &["worker", "--mine", "--role", "worker"]);
        let phone = recorder.enrol(&laptop, Machine::new(), &["phone", "--mine"]);
        worker.set_secret("key", "marker-secret");
        let profiles = [
            ("open", json!({"environment": ["PASSED"]})),
            ("closed", granting("~/project")),
            ("stale", granting("~/project")),
            ("no-such-grant", granting("~/project/absent")),
            ("too-wide", granting("~/home/secrets")),
        ];
        for (name, profile) in profiles {
            drop(
                [&laptop, &worker]
                    .map(|it| it.write(&format!("home/catalog/{name}.json"), &profile)),
            );
        }
        worker.write("home/catalog/stale.json", granting("~/marker-grant"));
        laptop.write("home/catalog/owners-only.json", granting("~/project"));
        Self { phone, worker, laptop, recorder }
    }

    fn start(&self, agent: &Value, profile: &str, flags: &[&str]) -> Running {
        let usual = ["--on", "laptop", "--trust-profile", profile, "--yes", "--json"];
        self.phone.start_agent(agent, &[&usual, flags].concat())
    }

    /// Runs a turn that succeeds. The worker's processes must have `planted` in their command
    /// lines and environments, and the resolved grant among their mounts if they are contained.
    #[track_caller]
    fn succeeds(&self, mut run: Running, planted: &[&str]) -> Ran {
        run.expect("turnCompleted");
        let files = descendants(self.worker.pid()).into_iter().flat_map(|pid| {
            ["cmdline", "environ", "mountinfo"].map(|file| fs::read(format!("/proc/{pid}/{file}")))
        });
        let given =
            String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>().concat()).to_string();
        assert!(planted.iter().all(|it| given.contains(it)), "not {planted:?} in {given:?}");
        let ran = run.wait().ok();
        assert_eq!(
            given.contains("marker-grant"),
            ran.stderr.contains("under closed"),
            "{given:?}"
        );
        ran
    }

    /// Runs a turn that fails with this code, which the recorder must hear from the worker.
    #[track_caller]
    fn fails(&self, agent: &Value, [profile, prompt]: [&str; 2], code: &str) {
        let error = self.start(agent, profile, &["-p", prompt]).wait().exits(1).error();
        assert_eq!(error["code"], code, "under {profile}: {error}");
        let id = error["correlationId"].as_str().unwrap();
        let heard = self.recorder.heard();
        let (relayed, first): (Vec<_>, Vec<_>) =
            heard.iter().filter(|it| it.contains(id)).partition(|it| it.contains("SessionService"));
        assert!(!first.is_empty() && !relayed.is_empty(), "under {profile}: {error}");
    }

    /// The failures that a profile causes, whatever is launched.
    fn fails_under_each_bad_profile(&self, agent: &Value) {
        for (profile, code) in [
            ("stale", "trust-profile-stale"),
            ("owners-only", "trust-profile-missing"),
            ("no-such-grant", "launch-failed"),
            ("too-wide", "containment-required"),
        ] {
            self.fails(agent, [profile, "Hi"], code);
        }
    }

    /// Where one of `words` is: on the wire, in a stored session, or in any file of the other homes.
    fn places_with(&self, words: &[&str]) -> Vec<String> {
        let mut texts = Vec::from_iter(self.recorder.heard().into_iter().map(|it| ("wire", it)));
        for session in self.laptop.run(&["sessions", "--json"]).ok().json().as_array().unwrap() {
            let export = self.laptop.run(&["export", session["id"].as_str().unwrap()]);
            texts.push(("session", export.ok().stdout));
        }
        for machine in [&self.laptop, &self.phone] {
            texts.extend(contents(&machine.path("home")).into_iter().map(|it| ("disk", it)));
        }
        let found = |(place, text): &(&str, String)| {
            let at = words.iter().find_map(|word| text.find(word))?;
            let around =
                text.floor_char_boundary(at.saturating_sub(200))..text.ceil_char_boundary(at + 200);
            Some(format!("{place}: {}", &text[around]))
        };
        texts.iter().filter_map(found).collect()
    }

    #[track_caller]
    fn assert_nothing_leaked(&self, more: &[String]) {
        let root = self.worker.text_path("");
        let words = [MARKER, root.trim_end_matches('/')].into_iter().chain(POLICY_WORDS);
        let words = Vec::from_iter(words.chain(more.iter().map(String::as_str)));
        assert_eq!(self.places_with(&words), [""; 0]);
    }

    /// The control: what is sent on purpose is found in each place.
    #[track_caller]
    fn assert_found_everywhere(&self, word: &str) {
        let found = self.places_with(&[word]);
        for place in ["wire", "session", "disk"] {
            assert!(found.iter().any(|it| it.starts_with(place)), "{place}: {found:#?}");
        }
        let from_worker = |it: &String| it.contains(word) && !it.contains("SessionService");
        assert!(self.recorder.heard().iter().any(from_worker));
    }
}

/// Of every file below a folder, but for the profiles that the test itself wrote.
fn contents(path: &Path) -> Vec<String> {
    match path.read_dir() {
        Ok(_) if path.ends_with("catalog") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => vec![String::from_utf8_lossy(&fs::read(path).unwrap()).into()],
    }
}

#[test]
fn a_stdio_server_leaks_nothing_on_success_or_on_any_failure() {
    let mesh = Mesh::new();
    let noisy = |script: &str| {
        let script = format!("echo marker-stderr $KEY $PASSED $PWD >&2; {script}");
        let env = json!({"KEY": "${SECRET:key}", "LITERAL": "marker-literal"});
        json!({"kind": "stdio", "command": "sh", "args": ["-c", script, SERVER], "env": env})
    };
    let http = Model::answering(|_| Reply::refusal(500, "marker-body"));
    let http = json!({"kind": "key", "endpoint": format!("{}/marker-url", http.url), "apiKey": "${SECRET:key}"});
    let agent = |name: &str, connection: Value| {
        let entry = json!({"serverName": name, "connection": connection});
        mesh.worker.write(&format!("home/catalog/{name}.json"), entry);
        manifest(echo(), &[json!({"kind": "mcp-server-entity", "name": name, "executor": "far"})])
    };
    let working = agent("working", noisy(r#"exec python3 -c "$0" marker-argv"#));

    for profile in ["open", "closed"] {
        let mut run = mesh.start(&working, profile, &[]);
        run.write("/tool greet {}\n");
        let planted = ["marker-argv", "marker-environment", "marker-literal", "marker-secret"];
        assert_eq!(mesh.succeeds(run, &planted).frames("turnCompleted")[0]["finalText"], "hello");

        mesh.fails(&working, [profile, "/tool crash {}"], "unavailable");
        mesh.fails(&agent("dying", noisy("exit 1")), [profile, "Hi"], "unavailable");
        let absent = agent("absent", stdio("marker-command", &[]));
        mesh.fails(&absent, [profile, "Hi"], "launch-failed");
    }
    mesh.fails_under_each_bad_profile(&working);
    let private = agent("private", Value::Null);
    mesh.worker.add_server("private", noisy(""), "current-machine");
    mesh.fails(&private, ["closed", "Hi"], "unauthorized");
    let mut astray = noisy("");
    astray["cwd"] = "marker-cwd".into();
    mesh.fails(&agent("astray", astray), ["closed", "Hi"], "launch-failed");
    mesh.fails(&agent("dialled", http), ["closed", "Hi"], "unsupported-policy");
    mesh.fails(
        &agent("locked", teller(&["marker-argv"], "${SECRET:absent}")),
        ["closed", "Hi"],
        "launch-failed",
    );

    let log = mesh.worker.read("home/logs/node.log");
    for cause in ["marker-stderr", "marker-command", "marker-cwd", "marker-path"] {
        assert!(log.contains(cause), "{cause} is not in {log}");
    }
    mesh.assert_nothing_leaked(&[]);

    mesh.start(&working, "closed", &["-p", ABOUT]).wait().ok();
    mesh.assert_found_everywhere("marker-argv");
}

#[test]
fn copilot_leaks_nothing_on_success_or_on_any_failure() {
    let mesh = Mesh::new();
    let handoffs = Handoffs::watch(&mesh.worker);
    let agent = |model: &Model, key: &str, cli: &str| {
        let mut definition = model.copilot();
        definition["connection"]["apiKey"] = key.into();
        definition["options"] =
            json!({"executor": "far", "additionalProperties": {"cliPath": cli}});
        manifest(definition, &[])
    };
    let shell = |command| Model::calling("bash", json!({"command": command, "description": "Go"}));
    mesh.worker.write_script("marker-path/dying", "echo marker-stderr $PASSED $PWD >&2; exit 1");
    std::os::unix::fs::symlink(copilot_cli(), mesh.worker.path("marker-path/copilot")).unwrap();
    let (model, key) = (shell("echo $((6 * 7))"), "${SECRET:key}");
    let killing = shell("sh -c 'kill -9 $0' $PPID");
    let refusing = Model::answering(|_| Reply::refusal(401, "marker-secret is no key"));

    for profile in ["open", "closed"] {
        let mut run = mesh.start(&agent(&model, key, "copilot"), profile, &[]);
        run.write("Go\n");
        let ran = mesh.succeeds(run, &["marker-path", "marker-environment"]);
        assert!(ran.frames("turnCompleted")[0]["finalText"].as_str().unwrap().starts_with("42"));
        assert_eq!(
            model.requests().pop().unwrap().headers["authorization"],
            "Bearer marker-secret"
        );

        mesh.fails(&agent(&refusing, key, "copilot"), [profile, "Hi"], "unauthorized");
        mesh.fails(&agent(&killing, key, "copilot"), [profile, "Hi"], "unavailable");
        mesh.fails(&agent(&model, key, "dying"), [profile, "Hi"], "launch-failed");
        mesh.fails(&agent(&model, key, "absent"), [profile, "Hi"], "launch-failed");
    }
    mesh.fails_under_each_bad_profile(&agent(&model, key, "copilot"));
    mesh.fails(&agent(&model, "${SECRET:absent}", "copilot"), ["closed", "Hi"], "launch-failed");

    assert!(mesh.worker.read("home/logs/node.log").contains("marker-stderr"));
    let handoffs = handoffs.made();
    assert!(!handoffs.is_empty());
    mesh.assert_nothing_leaked(&handoffs);

    let telling = shell("echo $PASSED");
    mesh.start(&agent(&telling, key, "copilot"), "closed", &["-p", "Go"]).wait().ok();
    mesh.assert_found_everywhere("marker-environment");
}

#[test]
fn an_acp_agent_leaks_nothing_on_any_failure() {
    let mesh = Mesh::new();
    let agent = |command: Option<&str>| {
        let mut definition = crate::providers::agents::faulty::model();
        definition["options"]["executor"] = "far".into();
        if let Some(command) = command {
            definition["connection"] = stdio(command, &[]);
            definition["options"]["agent"]["install"] = Value::Null;
        }
        manifest(definition, &[])
    };
    mesh.worker.write_script("marker-path/dying", "echo marker-stderr $PASSED $HOME >&2; exit 1");
    mesh.worker.write_script("marker-path/babbling", "yes $PASSED $HOME");
    for profile in ["open", "closed"] {
        mesh.fails(&agent(None), [profile, "crash"], "unavailable");
        mesh.fails(&agent(None), [profile, "complain"], "unavailable");
        mesh.fails(&agent(Some("dying")), [profile, "Hi"], "unavailable");
        mesh.fails(&agent(Some("babbling")), [profile, "Hi"], "unsupported");
        mesh.fails(&agent(Some("absent")), [profile, "Hi"], "launch-failed");
    }
    mesh.fails_under_each_bad_profile(&agent(None));
    assert!(mesh.worker.read("home/logs/node.log").contains("marker-stderr"));
    mesh.assert_nothing_leaked(&[]);

    mesh.start(&agent(None), "closed", &["-p", "$printenv PASSED"]).wait().ok();
    mesh.assert_found_everywhere("marker-environment");
}
