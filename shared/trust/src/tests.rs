use outrigger_manifest::{Problem, document};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// Composes `top` from a catalog that is one JSON object.
fn composed(catalog: &Value) -> Result<Composed, ComposeError<Problem>> {
    compose("top", |name| Profile::read(&catalog[name]))
}

fn trust(profile: &Value) -> Trust {
    composed(&json!({"top": profile})).unwrap().trust
}

fn call(trust: &Trust, tool: &str) -> bool {
    trust.allows_call(Call { server: "files", tool, input: &json!({"path": "a"}) })
}

fn host(trust: &Trust, name: &str, is_owner: bool) -> bool {
    trust.allows_host(Host { id: "id", name, is_owner })
}

#[test]
fn a_revision_is_the_hash_of_the_canonical_members() {
    // printf '{"environment":["A"],"toolchains":false}' | sha256sum
    let expected = "v1:400b49966ea3a87726777fef97cd800aab856d1c139cad44af51276afb67b823";
    for text in [
        "{\"toolchains\": false, /* x */ \"environment\": [\"A\"]}",
        "environment: [A]\ntoolchains: false",
    ] {
        let profile = document::parse(text).unwrap();
        assert_eq!(composed(&json!({"top": profile})).unwrap().revision, expected);
    }
}

#[test]
fn an_edit_to_a_base_changes_the_revision_and_a_respelling_does_not() {
    let revision = |entry: Value, base: Value| {
        composed(&json!({"top": {"base-trust-profiles": [entry]}, "base": base})).unwrap().revision
    };
    let first = revision(json!("base"), json!({}));
    assert_eq!(first, revision(json!({"profile": ["base"]}), json!({})));
    assert_ne!(first, revision(json!("base"), json!({"denied-paths": []})));
}

#[test]
fn a_cycle_is_an_error() {
    let catalog =
        json!({"top": {"base-trust-profiles": ["b"]}, "b": {"base-trust-profiles": ["top"]}});
    assert!(matches!(composed(&catalog), Err(ComposeError::Cycle(name)) if name == "top"));
}

#[test]
fn a_slip_that_would_drop_a_restriction_is_an_error() {
    for (profile, member) in [
        (json!({"filesystem-path": []}), "filesystem-path"),
        (json!({"filesystem-paths": null}), "filesystem-paths"),
        (json!({"network-capabilities": ["internet"]}), "network-capabilities[0]"),
        (json!({"https-proxy-policy": {"mode": "required", "url": "x"}}), "https-proxy-policy.url"),
        (json!({"network-access-policy": "no-network"}), "network-access-policy"),
        (
            json!({"restricted-mcp-tool-call-schemas": [{"$ref": "file:///schema.json"}]}),
            "restricted-mcp-tool-call-schemas[0]",
        ),
    ] {
        assert_eq!(Profile::read(&profile).unwrap_err().member, member);
    }
}

#[test]
fn a_call_must_match_an_allowed_schema_and_no_restricted_one() {
    let trust = trust(&json!({
        "allowed-mcp-tool-call-schemas": [{"properties": {"toolName": {"pattern": "_file$"}}}],
        "restricted-mcp-tool-call-schemas": [{"properties": {"toolName": {"pattern": "^write"}}}],
    }));
    assert_eq!(
        ["read_file", "write_file", "run"].map(|tool| call(&trust, tool)),
        [true, false, false]
    );
}

#[test]
fn a_dot_is_the_owner_alone() {
    let trust = trust(&json!({"hosting-workspaces-client-instances": [".", "gpu"]}));
    assert!(host(&trust, "home", true) && host(&trust, "gpu", false));
    assert!(!host(&trust, "home", false));
}

#[test]
fn containment_follows_from_the_members() {
    for (profile, required, network) in [
        (json!({}), false, Network::Open),
        (json!({"data-sharing": "full", "environment": ["A"]}), false, Network::Open),
        (json!({"data-sharing": {"regime": "r"}}), true, Network::Open),
        (json!({"denied-paths": []}), true, Network::Open),
        (json!({"network-capabilities": []}), true, Network::None),
        (json!({"allowed-hosts": []}), true, Network::None),
        (json!({"allowed-hosts": ["example.com"]}), true, Network::Filtered),
        (json!({"https-proxy-policy": {"mode": "required"}}), true, Network::Filtered),
    ] {
        let trust = trust(&profile);
        assert_eq!(
            (trust.requires_containment(), trust.network()),
            (required, network),
            "{profile}"
        );
    }
}

fn any_profile() -> impl Strategy<Value = Value> {
    let names = || prop::option::of(prop::sample::subsequence(vec!["a", "b", "c"], 0..=3));
    (names(), names(), any::<bool>()).prop_map(|(hosts, tools, offline)| {
        let schemas = tools.map(|tools| [json!({"properties": {"toolName": {"enum": tools}}})]);
        let mut profile = json!({
            "hosting-workspaces-client-instances": hosts,
            "allowed-mcp-tool-call-schemas": schemas,
            "network-capabilities": offline.then_some([""; 0]),
        });
        profile.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        profile
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_merge_allows_just_what_both_sides_allow(left in any_profile(), right in any_profile()) {
        let (left, right) = (trust(&left), trust(&right));
        let mut merged = left.clone();
        merged.restrict(right.clone());
        for name in ["a", "b", "c", "d"] {
            prop_assert_eq!(call(&merged, name), call(&left, name) && call(&right, name));
            let hosts = |trust| host(trust, name, false);
            prop_assert_eq!(hosts(&merged), hosts(&left) && hosts(&right));
        }
        let contained = left.requires_containment() || right.requires_containment();
        prop_assert_eq!(merged.requires_containment(), contained);
    }
}
