//! The tools that run inside a node.

use serde_json::json;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn they_are_not_a_process_under_any_profile_and_a_schema_refuses_their_calls() {
    const REFUSAL: &str = "The trust profile does not allow this call.";
    let (laptop, worker) = Machine::pair();
    let calls = [
        ("workspaces_entity_generate_guid", "-4"),
        ("tab_list", "No viewer"),
        ("get_current_session", "agent-session-id"),
        ("agent_session_list", "[]"),
    ];
    let schema = json!({"properties": {"toolName": {"enum": calls.map(|call| call.0)}}});
    let strict =
        json!({"base-trust-profiles": ["read-only"], "restricted-mcp-tool-call-schemas": [schema]});
    laptop.run(&["apply", "--all", &laptop.write("strict.json", strict)]).ok();

    for (profile, executor) in
        [("read-only", None), ("read-only", Some("far")), ("strict", None), ("strict", Some("far"))]
    {
        let mut tools = ["workspace-entity", "workspace-gui", "current-session", "agent-session"]
            .map(|kind| json!({"kind": kind}));
        tools[0]["executor"] = executor.into();
        let mut agent = manifest(echo(), &tools);
        agent["template"]["metadata"] = json!({"trust-profile": profile});
        let (_, mut viewer) = laptop.open(&agent).await;
        for (name, allowed) in calls {
            let result = call(&mut viewer, name, json!({})).await;
            let expected = if profile == "strict" { REFUSAL } else { allowed };
            assert!(result.contains(expected), "{name} under {profile}: {result}");
        }
        assert!(call(&mut viewer, "workspaces_entity_get", json!({})).await.contains("coder"));

        let kinds = viewer.state().tools.iter().map(|it| it.containment.as_ref().unwrap().kind());
        assert_eq!(Vec::from_iter(kinds), [v1::ContainmentKind::NotAProcess; 4]);
        assert!([&laptop, &worker].iter().all(|it| descendants(it.pid()).is_empty()));
    }
}
