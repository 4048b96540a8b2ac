use outrigger_wire::Code;
use outrigger_wire::v1::program::Kind;
use serde_json::json;

use super::*;
use crate::Target;

fn manifest() -> Value {
    json!({
        "name": "m",
        "displayName": "Shown",
        "template": {
            "kind": "prompt",
            "name": "agent",
            "model": {"id": "x", "provider": "openai", "connection": {}, "options": {}},
            "metadata": {},
            "tools": [{
                "kind": "mcp",
                "serverName": "git",
                "connection": {"kind": "Anonymous", "endpoint": "stdio://?command=git-mcp&arg=."},
                "executor": "build",
                "trust-profile": {"$ref": {"entity-name": ["trust-profiles", "review"]}},
            }],
        },
        "resources": [
            {
                "kind": "executor",
                "id": "user-computer-profile-entity",
                "name": "build",
                "options": {"entity-id": "worker"},
            },
            {"kind": "tool", "id": "fixed", "name": "filesystem", "trust-profile": "read-only"},
        ],
    })
}

fn resolve(manifest: &Value) -> Result<Agent, Problem> {
    Agent::resolve(&Entity::parse(&manifest.to_string())?)
}

/// The manifest with the member at `pointer` set to `value`.
fn with(pointer: &str, value: Value) -> Result<Agent, Problem> {
    let mut manifest = manifest();
    let (parent, member) = pointer.rsplit_once('/').unwrap();
    manifest.pointer_mut(parent).unwrap()[member] = value;
    resolve(&manifest)
}

#[test]
fn members_that_are_known_but_have_no_effect_give_no_warning() {
    for member in [
        "/metadata",
        "/template/model/apiType",
        "/template/model/connection/kind",
        "/template/tools/0/description",
        "/template/tools/0/serverDescription",
        "/template/tools/0/type",
    ] {
        assert_eq!(with(member, "text".into()).unwrap().warnings, [""; 0], "{member}");
    }
}

#[test]
fn tools_get_their_executor_and_profile() {
    let agent = resolve(&manifest()).unwrap();
    let [git, files] = &agent.definition.tools[..] else { panic!("two tools") };

    let bound = agent.bindings.of(git.executor.as_deref()).unwrap();
    assert_eq!(bound.target(), Ok(Target::Machine("worker")));
    assert_eq!(git.trust_profile.as_deref(), Some("trust-profiles/review"));
    assert_eq!(agent.bindings.of(files.executor.as_deref()).unwrap(), Descriptor::local());
    assert_eq!(
        files.runs,
        Ok(crate::Runs::Program(outrigger_wire::v1::Program {
            kind: Some(Kind::Builtin("filesystem".into()))
        }))
    );
    assert_eq!(agent.definition.display_name, "Shown");
    assert_eq!(agent.definition.description, "agent");
    assert_eq!(agent.warnings, [""; 0]);
    assert_eq!(Definition::read(&agent.written).unwrap().tools.len(), 2);
}

#[test]
fn a_wrapped_manifest_is_the_same_manifest() {
    let wrapped = json!({"entity-types": ["entity", "agent-manifest"], "manifest": manifest()});
    assert_eq!(resolve(&wrapped).unwrap().written, resolve(&manifest()).unwrap().written);
}

#[test]
fn a_fault_is_reported_at_its_member() {
    for (pointer, value, member) in [
        ("/template/kind", json!("other"), "template.kind"),
        ("/template/model/options/topP", json!("high"), "template.model.options.topP"),
        ("/template/tools/0/connection", json!({"kind": "stdio"}), "template.tools[0].connection"),
        ("/template/tools/0/executor", json!("nowhere"), "resources"),
        ("/template/tools/0/serverName", json!("filesystem"), "template.tools[1]"),
        ("/resources/0/id", json!("guess"), "resources[0].id"),
        ("/resources/1/trust-profile", json!(""), "resources[1].trust-profile"),
    ] {
        let problem = with(pointer, value).unwrap_err();
        assert_eq!((problem.code, &*problem.member), (Code::InvalidRequest, member));
    }
}

#[test]
fn what_this_version_cannot_honour_is_refused() {
    for (pointer, value) in [
        ("/parameters", json!({"properties": [{"name": "p", "kind": "string"}]})),
        ("/template/metadata/trust-profile", json!({"filesystem-paths": []})),
        ("/template/model/provider", json!("github-copilot")),
        ("/template/model/options/topK", json!(3)),
        ("/template/model/connection/apiKey", json!("sk-literal")),
        ("/template/model/connection/headers", json!({"Authorization": "Bearer sk-literal"})),
    ] {
        let problem = with(pointer, value).unwrap_err();
        assert_eq!(problem.code, Code::Unsupported, "{pointer}");
        assert!(!problem.to_string().contains("sk-literal"));
    }
}

#[test]
fn unknown_members_and_tool_kinds_are_warnings() {
    assert_eq!(
        with("/template/tools/0/trustProfile", json!("read-only")).unwrap().warnings,
        ["`template.tools[0].trustProfile` is unknown and ignored."]
    );
    let agent = with("/template/tools/0/kind", json!("telepathy")).unwrap();
    assert!(agent.warnings[0].starts_with("The tool `git` is unavailable"));
}

#[test]
fn an_unknown_descriptor_round_trips_but_reaches_nothing() {
    let written = json!({"type": "container", "image": "x"});
    let descriptor: Descriptor = serde_json::from_value(written.clone()).unwrap();
    assert_eq!(serde_json::to_value(&descriptor).unwrap(), written);
    assert_eq!(descriptor.target().unwrap_err().code, Code::Unsupported);
}

#[test]
fn approval_modes_pick_their_functions() {
    for (mode, needed) in [
        (json!({"kind": "always"}), [true, true]),
        (json!({"kind": "never"}), [false, false]),
        (json!({"kind": "specify", "alwaysRequireApprovalTools": ["a"]}), [true, false]),
        (json!({"kind": "specify", "neverRequireApprovalTools": ["a"]}), [false, true]),
    ] {
        let agent = with("/template/tools/0/approvalMode", mode).unwrap();
        assert_eq!(["a", "b"].map(|name| agent.definition.tools[0].needs_approval(name)), needed);
    }
}
