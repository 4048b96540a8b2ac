//! The real agents call home, so they run only on a host that has no other network.

use super::Mesh;
use crate::providers::agents::real::{Agent, KEY, Scripted};
use crate::support::*;

#[test]
fn no_real_agent_leaks_its_key_its_home_or_its_folder() {
    let Some(lan) = Lan::new() else { return };
    lan.host().run(|| {
        let mesh = Mesh::new();
        Agent::link_all(&mesh.worker.path("marker-path"));
        mesh.worker.set_secret("key", KEY);
        for agent in [Agent::Claude, Agent::Codex, Agent::Gemini, Agent::Opencode] {
            let model = Scripted::start(agent);
            model.script([agent.shell("expr 6 '*' 7")]);
            let flags = ["--on", "laptop", "--model-on", "worker", "--yes", "--json", "-p", "Go"];
            let access = ["--model", "m", "--endpoint", &model.endpoint(), "--key-secret", "key"];
            mesh.phone.run(&[&["run", &agent.name()], &flags[..], &access].concat()).ok();
            assert!(model.last_prompt().contains("42"), "{agent:?}");
        }
        mesh.assert_nothing_leaked(&[KEY.into(), "placeholder-".into()]);
        mesh.assert_found_everywhere("expr 6");
    });
}
