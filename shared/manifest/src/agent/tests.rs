use outrigger_wire::Code;
use outrigger_wire::v1::program::Kind;
use serde_json::json;

use super::*;
use crate::{Descriptor, ProfileRef};

mod parameters;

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

fn resolve(manifest: &Value) -> Result<ResolvedManifest, Problem> {
    ResolvedManifest::resolve(&Entity::parse(&manifest.to_string())?, None)
}

fn warnings(agent: ResolvedManifest) -> Vec<String> {
    agent.warnings.iter().map(ToString::to_string).collect()
}

/// The manifest with the member at `pointer` set to `value`.
fn with(pointer: &str, value: Value) -> Result<ResolvedManifest, Problem> {
    let mut manifest = manifest();
    let (parent, member) = pointer.rsplit_once('/').unwrap();
    let parent = manifest.pointer_mut(parent).unwrap();
    match member.parse::<usize>() {
        Ok(index) => parent[index] = value,
        Err(_) => parent[member] = value,
    }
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
    ] {
        assert_eq!(warnings(with(member, "text".into()).unwrap()), [""; 0], "{member}");
    }
}

#[test]
fn tools_get_their_executor_and_profile() {
    let agent = resolve(&manifest()).unwrap();
    let [git, files] = &agent.definition.tools[..] else { panic!("two tools") };

    assert_eq!(
        agent.executors[git.executor.as_ref().unwrap()],
        Executor::At(Descriptor::machine("worker"))
    );
    assert_eq!(git.trust_profile, Some(ProfileRef::Named("trust-profiles/review".into())));
    assert_eq!(
        files.runs,
        Ok(crate::Runs::Server(outrigger_wire::v1::open_start::Server::Program(
            outrigger_wire::v1::Program { kind: Some(Kind::Builtin("filesystem".into())) }
        )))
    );
    assert_eq!(agent.definition.display_name, "Shown");
    assert_eq!(agent.definition.description, "agent");
    assert_eq!(agent.warnings, []);
    assert_eq!(Definition::read(&agent.written).unwrap().tools.len(), 2);
}

#[test]
fn a_wrapped_manifest_is_the_same_manifest() {
    let wrapped = json!({"entity-types": ["entity", "agent-manifest"], "manifest": manifest()});
    assert_eq!(resolve(&wrapped).unwrap().written, resolve(&manifest()).unwrap().written);
}

#[test]
fn a_fault_is_reported_with_its_member_and_its_mend() {
    let oauth = json!({"kind": "oauth", "endpoint": "https://example.com/mcp"});
    let descriptor = |at| json!([{"kind": "executor", "id": "connection-descriptor", "name": "build", "connection-descriptor": at}]);
    for (pointer, value, member, advice) in [
        ("/template/kind", json!("other"), "template.kind", "`prompt`"),
        ("/template/model", json!(["x", "echo"]), "template.model", "an object"),
        ("/template/model", json!({"id": "x"}), "template.model", "lacks `provider`"),
        ("/template/model/options/topP", json!("high"), "template.model.options.topP", "a number"),
        (
            "/template/model/options/executor",
            json!("nowhere"),
            "template.model.options.executor",
            "add a resource",
        ),
        (
            "/template/model/connection/wireApi",
            json!("x"),
            "template.model.connection.wireApi",
            "`responses`",
        ),
        (
            "/template/tools/0/connection",
            json!({"kind": "stdio"}),
            "template.tools[0].connection",
            "`command`",
        ),
        (
            "/template/tools/0/connection",
            json!({"command": "x", "args": [80]}),
            "template.tools[0].connection.args[0]",
            "quotes",
        ),
        (
            "/template/tools/0/connection",
            json!({"command": "x", "args": ["${SECRET:k}"]}),
            "template.tools[0].connection",
            "`env`",
        ),
        ("/template/tools/0/connection", oauth, "template.tools[0].executor", "OAuth"),
        ("/template/tools/0/serverName", json!("filesystem"), "template.tools[1]", "rename"),
        (
            "/template/tools/0",
            json!({"kind": "github-cli-builtin-tools", "excluded-tools": {"tools": "shell"}}),
            "template.tools[0].excluded-tools.tools",
            "a list",
        ),
        ("/resources/0/id", json!("guess"), "resources[0].id", "executor `build`"),
        (
            "/resources/1",
            json!({"kind": "executor", "id": "local", "name": "build"}),
            "resources[1].name",
            "rename",
        ),
        ("/resources/1/executor", json!("nowhere"), "resources[1].executor", "`nowhere`"),
        (
            "/template/tools/0/trust-profile",
            Value::Null,
            "template.tools[0].trust-profile",
            "name a trust profile",
        ),
        (
            "/resources/1/trust-profile",
            json!(""),
            "resources[1].trust-profile",
            "name a trust profile",
        ),
        (
            "/resources",
            descriptor(json!({"type": "local", "target": {"type": "http"}})),
            "resources[0].connection-descriptor.target.url",
            "add it",
        ),
    ] {
        let problem = with(pointer, value).unwrap_err();
        assert_eq!((problem.code, &*problem.member), (Code::InvalidRequest, member));
        assert!(problem.advice.contains(advice), "{problem}");
    }
}

#[test]
fn what_has_no_effect_is_a_warning_and_is_kept() {
    for (pointer, value, warning) in [
        ("/template/tools/0/colour", json!("green"), "`template.tools[0].colour`: is unknown"),
        (
            "/template/tools/0",
            json!({"kind": "telepathy", "connection": 7}),
            "runs without `telepathy`",
        ),
        (
            "/template/model/provider",
            json!("oracle"),
            "`template.model.provider`: this version does not support `oracle`",
        ),
        ("/template/model/options/topK", json!(3), "`template.model.options.topK`: is not sent"),
    ] {
        let agent = with(pointer, value.clone()).unwrap();
        assert_eq!(agent.written.pointer(pointer.trim_start_matches("/template")), Some(&value));
        assert!(warnings(agent).concat().contains(warning), "{pointer}");
    }
}

#[test]
fn a_model_resource_fills_in_the_options_that_the_template_leaves_out() {
    let mut manifest = manifest();
    manifest["template"]["model"]["options"] = json!({"topP": 0.5});
    manifest["resources"][1] =
        json!({"kind": "model", "id": "x", "options": {"topP": 1, "executor": "build"}});
    let model = resolve(&manifest).unwrap().definition.model;
    assert_eq!((model.sampling.top_p, model.executor.as_deref()), (Some(0.5), Some("build")));
}

#[test]
fn a_cost_budget_may_take_its_prices_from_a_model_resource() {
    let mut manifest = manifest();
    manifest["template"]["metadata"] = json!({"budget": {"max-cost-usd": 1}});
    assert_eq!(resolve(&manifest).unwrap_err().member, "template.model.options.pricing");
    manifest["resources"][1] =
        json!({"kind": "model", "id": "x", "options": {"pricing": {"input": 1, "output": 2}}});
    assert!(resolve(&manifest).unwrap().definition.model.pricing.is_some());
}

#[test]
fn another_providers_model_does_not_inherit_the_key() {
    let mut manifest = manifest();
    manifest["template"]["model"]["connection"] = json!({"apiKey": "${KEY}", "wireModel": "old"});
    let replaced = |model: &str| {
        let inputs = Inputs { model: Some(model.into()), ..Default::default() };
        let model = ResolvedManifest::resolve(
            &Entity::parse(&manifest.to_string()).unwrap(),
            Some(&inputs),
        )
        .unwrap()
        .definition
        .model;
        (model.wire_name, model.api_key.is_some())
    };
    assert_eq!(replaced("openai/org/new"), ("org/new".into(), true));
    assert_eq!(replaced("ollama/x"), ("x".into(), false));
}

#[test]
fn an_unknown_descriptor_round_trips_but_reaches_nothing() {
    let written = json!({"type": "vm", "image": "x"});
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
        assert_eq!(
            ["a", "b"].map(|name| agent.definition.tools[0].rules.needs_approval(name)),
            needed
        );
    }
}

#[test]
fn cost_budgets_can_nest_as_deep_as_a_file_can() {
    let nested = |innermost_prices: Value| {
        let agent = |pricing: Value, tools: Value| {
            json!({
                "kind": "prompt",
                "name": "a",
                "model": {"id": "m", "provider": "echo", "options": {"pricing": pricing}},
                "metadata": {"budget": {"max-cost-usd": 1}},
                "tools": tools,
            })
        };
        let mut innermost = agent(innermost_prices, json!([]));
        innermost["metadata"] = json!({});
        let template = (1..20).fold(innermost, |inner, _| {
            let offer = json!({"kind": "agent-definition", "definition": inner});
            agent(json!({"input": 1, "output": 1}), json!([offer]))
        });
        resolve(&json!({"name": "m", "template": template}))
    };
    assert!(nested(json!({"input": 1, "output": 1})).is_ok());
    assert_eq!(
        nested(Value::Null).unwrap_err().member,
        format!("template.{}model.options.pricing", "tools[0].definition.".repeat(19))
    );
}
