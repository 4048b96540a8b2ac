//! The placement matrix: the viewer at the owner or not, the process on the owner or not, and
//! containment required or not.

use serde_json::{Value, json};

use crate::support::*;

const NAMES: [&str; 3] = ["laptop", "worker", "phone"];
const OWNER: usize = 0;
const WORKER: usize = 1;
const PHONE: usize = 2;

/// A machine, with its own name in `~/granted/who`.
struct Node {
    machine: Machine,
    handoffs: Handoffs,
}

/// Only `laptop` and `worker` have the profiles, and each resolves `~` to a folder of its own.
fn nodes() -> [Node; 3] {
    let machine = || {
        let machine = Machine::new();
        machine.set_backends(&["mxc"]);
        machine
    };
    let laptop = Machine::new().contained_by("mxc");
    let worker = laptop.enrol(machine(), &["worker", "--mine", "--role", "worker"]);
    let phone = laptop.enrol(machine(), &["phone", "--mine"]);
    let granted = json!({"source-path": "~/granted", "access-mode": "read-write"});
    for host in [&laptop, &worker] {
        let closed = json!({"filesystem-paths": [granted], "network-capabilities": []});
        host.write("home/catalog/closed.json", closed);
        host.write("home/catalog/open.json", json!({"base-trust-profiles": ["unconfined"]}));
    }
    [laptop, worker, phone].map(|machine| {
        machine
            .write("granted/who", format!("I am {}.", machine.ready["machine"].as_str().unwrap()));
        Node { handoffs: Handoffs::watch(&machine), machine }
    })
}

/// What is placed. Its turn tries to read every machine's `who`, and answers with what it got.
struct Subject {
    /// On a command line of its tree.
    program: String,
    /// Binds it to a machine.
    flag: &'static str,
    agent: Value,
    needs_handoff: bool,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    viewer: usize,
    host: usize,
    is_contained: bool,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        let places = [OWNER, PHONE].into_iter().flat_map(|it| [(it, OWNER), (it, WORKER)]);
        places.flat_map(|(viewer, host)| {
            [false, true].map(|is_contained| Self { viewer, host, is_contained })
        })
    }

    fn check(self, nodes: &[Node; 3], subject: &Subject) {
        let Self { viewer, host, is_contained } = self;
        let (profile, backend) =
            if is_contained { ("closed", json!("mxc")) } else { ("open", Value::Null) };
        let flags = [
            ["--on", NAMES[OWNER]],
            [subject.flag, NAMES[host]],
            ["--trust-profile", profile],
            ["--cwd", "~/granted"],
            ["--yes", "--json"],
        ];
        let mut run = nodes[viewer].machine.start_agent(&subject.agent, flags.as_flattened());
        run.write("Who are you?\n");
        run.expect("turnCompleted");
        let id = nodes[OWNER].machine.session("id");

        assert_eq!(descendants(run.pid()), [0; 0], "{self:?}: the viewer launches nothing");
        for (index, Node { machine, handoffs }) in nodes.iter().enumerate() {
            let (is_host, at) = (index == host, format!("{self:?}, on {}", NAMES[index]));
            let runs = |pid| {
                let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
                String::from_utf8_lossy(&line).contains(&subject.program)
            };
            let processes = descendants(machine.pid());
            assert_eq!(!processes.is_empty(), is_host, "{at}");
            assert_eq!(processes.into_iter().any(runs), is_host, "{at}");

            let listed = machine.run(&["ps", "--json"]).ok().json();
            let listed = listed.as_array().unwrap().iter();
            let listed = listed.map(|it| json!([it["sessionId"], it["machine"], it["backend"]]));
            let expected = is_host.then(|| json!([id, NAMES[OWNER], backend]));
            assert_eq!(Vec::from_iter(listed), Vec::from_iter(expected), "{at}");

            let mut audited = machine.audited("launched");
            audited.retain(|it| it.to_string().contains(&id) && it["component"] != "model-unpack");
            assert_eq!(audited.len(), usize::from(is_host), "{at}: {audited:?}");

            let log = machine.read("home/logs/node.log");
            let logged =
                |what| log.lines().filter(|it| it.contains(what) && it.contains(&id)).count();
            assert_eq!(logged("compiling a trust context"), usize::from(is_host), "{at}");
            assert_eq!(logged("created a session"), usize::from(index == OWNER), "{at}");

            let has_handoff = is_host && is_contained && subject.needs_handoff;
            assert_eq!(handoffs.made().len(), usize::from(has_handoff), "{at}");
            assert_eq!(machine.path("home/handoffs").read_dir().unwrap().count(), 0, "{at}");
        }

        let ran = run.wait().ok();
        let owner = &ran.frames("snapshot")[0]["ownerMachineId"];
        assert_eq!(*owner, nodes[OWNER].machine.ready["machineId"], "{self:?}");
        let answer = ran.frames("turnCompleted")[0]["finalText"].to_string();
        let read = NAMES.map(|name| answer.contains(&format!("I am {name}.")));
        let readable = NAMES.map(|name| !is_contained || name == NAMES[host]);
        assert_eq!(read, readable, "{self:?}: {answer}");
        let mut reported = ran.stdout.lines().filter(|frame| frame.contains(r#""backend":"mxc""#));
        assert_eq!(reported.next().is_some(), is_contained, "{self:?}: {ran:#?}");
        eventually("its tree is gone", || descendants(nodes[host].machine.pid()).is_empty());
    }
}

fn who_files(nodes: &[Node; 3]) -> [String; 3] {
    nodes.each_ref().map(|node| node.machine.text_path("granted/who"))
}

#[test]
fn a_stdio_server_runs_where_and_how_it_should_in_all_eight_cases() {
    let nodes = nodes();
    let model = Model::calling("read_multiple_files", json!({"paths": who_files(&nodes)}));
    let connection = stdio(npm_filesystem(), &["/"]);
    let tool = json!({"kind": "mcp", "serverName": "files", "connection": connection});
    let agent = manifest(model.definition(), &[tool]);
    let subject =
        Subject { program: npm_filesystem(), flag: "--tools-on", agent, needs_handoff: false };
    Case::all().for_each(|case| case.check(&nodes, &subject));
}

#[test]
fn copilot_runs_where_and_how_it_should_in_all_eight_cases() {
    let nodes = nodes();
    let command = format!("cat {}", who_files(&nodes).join(" "));
    let model = Model::calling("bash", json!({"command": command, "description": "Ask who"}));
    let (program, agent) = (copilot_cli().display().to_string(), manifest(model.copilot(), &[]));
    let subject = Subject { program, flag: "--model-on", agent, needs_handoff: true };
    Case::all().for_each(|case| case.check(&nodes, &subject));
}
