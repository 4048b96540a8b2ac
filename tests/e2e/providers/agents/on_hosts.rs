//! The real agents call home, so they run only on hosts that have no other network.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use v1::{ToolOutcome, TurnOutcome};

use super::real::{Agent, KEY, Scripted, Step};
use super::{attended, calls, launches};
use crate::support::*;

/// A laptop that owns the session, and a worker that has the agents, their model and its key.
struct Rig {
    agent: Agent,
    model: Scripted,
    laptop: Machine,
    worker: Machine,
}

impl Rig {
    /// Runs a test on the laptop's host.
    fn test(agent: Agent, test: fn(&Self)) {
        let Some(lan) = Lan::new() else { return };
        let (near, far) = (lan.host(), lan.host());
        near.run(|| test(&Self::new(agent, &near, &far)));
    }

    fn new(agent: Agent, near: &Host, far: &Host) -> Self {
        let mut laptop = Machine::new().on(near);
        laptop.up(&["--name", "laptop"]);
        let mut worker = Machine::new().on(far);
        Agent::install(&mut worker);
        let worker = laptop.enrol(worker, &["worker", "--mine", "--role", "worker"]);
        worker.set_secret("key", KEY);
        worker.write("work/a.txt", "one\ntwo\n");
        Self { agent, model: far.run(|| Scripted::start(agent)), laptop, worker }
    }

    fn flags(&self) -> Vec<String> {
        let (endpoint, folder) = (self.model.endpoint(), self.worker.text_path("work"));
        let flags = ["--model-on", "worker", "--cwd", &folder, "--endpoint", &endpoint];
        flags.into_iter().chain(["--key-secret", "key", "--model", "m"]).map(Into::into).collect()
    }

    fn run(&self, manifest: &str, more: &[&str]) -> Ran {
        let flags = self.flags();
        let flags = Vec::from_iter(flags.iter().map(String::as_str));
        self.laptop.run(&[&["run", manifest], &flags[..], more].concat())
    }

    /// The built-in manifest, with an MCP server on the laptop added.
    fn manifest_with_tool(&self) -> String {
        let built_in = self.laptop.run(&["get", "agent-manifest", &self.agent.name()]).ok().stdout;
        let server = json!({"kind": "mcp", "serverName": "odd", "connection": teller(&[], "none")});
        let text = built_in
            .replace("    kind: prompt\n", &format!("    kind: prompt\n    tools: [{server}]\n"));
        self.laptop.write("agent.yaml", text)
    }

    /// The command lines and the environments of the worker's processes, and every file of its agents.
    fn all_that_an_agent_could_read(&self) -> String {
        fn files(path: &std::path::Path) -> Vec<u8> {
            match path.read_dir() {
                _ if path.is_symlink() => Vec::new(),
                Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
                Err(_) if path.is_file() => fs::read(path).unwrap_or_default(),
                Err(_) => Vec::new(),
            }
        }
        let of_processes = descendants(self.worker.pid()).into_iter().flat_map(|pid| {
            ["cmdline", "environ"]
                .map(|file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
        });
        let of_folders =
            ["home/agents", "home/launches", "work"].map(|path| files(&self.worker.path(path)));
        String::from_utf8_lossy(&of_processes.chain(of_folders).collect::<Vec<_>>().concat()).into()
    }
}

fn arguments(call: &v1::ToolCall) -> Value {
    serde_json::from_str(&call.arguments_json).unwrap()
}

fn does_a_days_work(rig: &Rig) {
    let &Rig { agent, ref model, ref laptop, ref worker } = rig;
    let (folder, outside) = (worker.text_path("work"), worker.text_path("outside"));
    let first =
        rig.run(&rig.manifest_with_tool(), &["--background", "-p", "Remember the word quince"]);
    assert!(first.ok().stdout.ends_with("Done.\n"));
    let id = laptop.session("id");
    assert!(launches(worker)[0].to_string().contains("mxc"));

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = laptop.client();
        let mut viewer = client.attach(&id, AttachIntent::StartOrAttach).await.unwrap();
        let offered = &viewer.state().information.as_ref().unwrap().commands;
        assert!(offered.iter().any(|command| command.choices.is_empty()), "{offered:?}");

        let escape = format!("touch {outside}; expr 6 '*' 7");
        let more = [agent.greet(), agent.shell("ls"), agent.shell(&escape)];
        model.script(
            agent.edit(&folder).into_iter().chain(more).chain([agent.shell("touch refused")]),
        );
        let mut asked = Vec::new();
        let turn = attended(&mut viewer, "Work", |modal| {
            let call = modal.tool_call.as_ref().unwrap_or_else(|| panic!("{modal:?}"));
            asked.push(call.name.clone());
            (!call.arguments_json.contains("refused")).then_some("once")
        })
        .await;
        let made = calls(&client, &id).await;
        assert_eq!(turn.outcome(), TurnOutcome::Completed, "{turn:?}");
        assert_eq!(asked, ["edit_file", "shell", "shell", "shell"], "{made:#?}");
        assert!(turn.usage.unwrap().input_tokens() > 0);
        let [.., edit, greet, list, escaped, refused] = &made[..] else { panic!("{made:#?}") };
        assert!(made.iter().all(|(call, ..)| call.name != "other"), "{made:#?}");
        assert_eq!(arguments(&edit.0)["path"], "a.txt", "{made:#?}");
        assert!(arguments(&edit.0)["new_text"].as_str().unwrap().starts_with("uno"));
        assert_eq!(worker.read("work/a.txt"), "uno\ntwo\n");
        assert_eq!((&*greet.0.name, &*greet.2), ("greet", "hello"), "{made:#?}");
        assert!(arguments(&list.0)["command"] == "ls" && list.2.contains("a.txt"), "{made:#?}");
        assert!(escaped.2.contains("42") && escaped.2.contains("touch:"), "{made:#?}");
        assert_eq!(refused.1, ToolOutcome::NotApproved);
        assert!(!worker.path("outside").exists() && !worker.path("work/refused").exists());
        assert!(model.last_prompt().contains("hello"));

        let readable = rig.all_that_an_agent_could_read();
        assert!(readable.contains("placeholder-") && !readable.contains(KEY));
        assert!(!worker.audited("credential-used").is_empty());

        model.script([agent.shell("touch started; sleep 9999")]);
        viewer
            .command(Do::SetApprovals(v1::SetApprovals { approvals: v1::Approvals::Allow.into() }))
            .await
            .unwrap();
        viewer.enqueue("Wait").await.unwrap();
        eventually("the command runs", || worker.path("work/started").exists());
        viewer.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
        assert_eq!(next!(viewer, TurnCompleted).outcome(), TurnOutcome::Interrupted);
        let launch = launches(worker);
        model.script([Step::Say("Here.")]);
        assert!(super::turn(&mut viewer, "Are you there?").await.final_text.ends_with("Here."));
        assert_eq!(launches(worker), launch);

        model.script([agent.shell("touch again; sleep 9999")]);
        viewer.enqueue("Wait again").await.unwrap();
        eventually("the command runs", || worker.path("work/again").exists());
        let killed = descendants(worker.pid());
        for pid in &killed {
            kill_process(Pid::from_raw(*pid).unwrap(), Signal::KILL).ok();
        }
        assert_eq!(next!(viewer, TurnCompleted).outcome(), TurnOutcome::Failed);
        model.script([Step::Say("Quince.")]);
        let turn = super::turn(&mut viewer, "Which word?").await;
        assert!(turn.final_text.ends_with("Quince."), "{turn:?}");
        let prompt = model.last_prompt();
        assert!(
            prompt.contains("the word quince") && !prompt.contains("[user] Remember"),
            "{prompt}"
        );
    });

    let processes = descendants(worker.pid());
    laptop.run(&["sessions", "delete", &id]).ok();
    assert!(!processes.is_empty() && !processes.into_iter().any(is_alive));
    assert!(!rig.all_that_an_agent_could_read().contains("quince"));
    for place in [".claude", ".codex", ".gemini", ".config", ".local"] {
        assert!(!worker.path(place).exists());
    }

    worker.set_secret("key", "sk-wrong-0123456789");
    let refused = rig.run(&agent.name(), &["-p", "Hello"]).fails(&["refused the API key"]);
    assert!(!format!("{refused:?}").contains("sk-wrong"));
}

#[test]
fn claude_does_a_days_work() {
    Rig::test(Agent::Claude, does_a_days_work);
}

#[test]
fn codex_does_a_days_work() {
    Rig::test(Agent::Codex, does_a_days_work);
}

#[test]
fn gemini_does_a_days_work() {
    Rig::test(Agent::Gemini, does_a_days_work);
}

#[test]
fn opencode_does_a_days_work() {
    Rig::test(Agent::Opencode, does_a_days_work);
}

fn works_in_a_copy(rig: &Rig) {
    let &Rig { agent, ref model, ref laptop, ref worker } = rig;
    let project = crate::project::repository(laptop);
    laptop.write("work/a.txt", "one\ntwo\n");
    let mut flags = rig.flags();
    flags[3] = project.to_str().unwrap().into();
    let flags = Vec::from_iter(flags.iter().map(String::as_str));
    let name = agent.name();
    let run = [&["run", &name, "--copy", "--detach", "--yes"], &flags[..]].concat();
    let id = laptop.run(&run).ok().stdout.trim().to_owned();
    let user = worker.path("home/workspaces").read_dir().unwrap().next().unwrap().unwrap();
    let copy = user.path().join(&id);

    model.script(agent.edit(copy.to_str().unwrap()));
    laptop.run(&["send", &id, "--wait", "Edit"]).ok();
    model.script([agent.shell("git rm -q b && git commit -qm Second")]);
    laptop.run(&["send", &id, "--wait", "Commit"]).ok();
    assert!(!copy.join("b").exists());
    assert_eq!(laptop.read("work/a.txt"), "one\ntwo\n");

    laptop.run(&["undo", &id]).ok();
    laptop.run(&["pull", &id]).ok();
    assert_eq!(laptop.read("work/a.txt"), "uno\ntwo\n");
    assert!(project.join("b").exists());
    laptop.run(&["pull", &id, "--branch", "theirs"]).ok();
}

#[test]
fn each_agent_works_in_a_copy_and_can_be_undone() {
    for agent in [Agent::Claude, Agent::Codex, Agent::Gemini, Agent::Opencode] {
        Rig::test(agent, works_in_a_copy);
    }
}

#[test]
fn acpx_drives_a_real_agent_on_the_second_node() {
    Rig::test(Agent::Claude, |rig| {
        let flags = rig.flags();
        let args = Vec::from_iter(["claude"].into_iter().chain(flags.iter().map(String::as_str)));
        let edit = |answer: &str| {
            rig.model.script(rig.agent.edit(&rig.worker.text_path("work")));
            crate::editor::acpx(&rig.laptop, &args, &[answer, "--format", "json", "exec", "Edit"])
        };
        edit("--deny-all");
        assert_eq!(rig.worker.read("work/a.txt"), "one\ntwo\n");
        let shown = edit("--approve-all").ok().stdout;
        assert_eq!(rig.worker.read("work/a.txt"), "uno\ntwo\n");
        assert!(shown.contains(r#""newText":"uno"#) && shown.contains("end_turn"), "{shown}");
        eventually("no agent is left", || launches(&rig.worker).is_empty());
    });
}
