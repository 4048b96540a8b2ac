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
    trust.allows_host(Host { id: "id", name, pool: "", is_owner })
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
        (json!({"protected-paths": [".vscode"]}), "protected-paths"),
        (json!({"protected-paths": ["${working-directory}/*.lock"]}), "protected-paths"),
        (json!({"protected-paths": ["${working-directory}/**/../a"]}), "protected-paths"),
        (json!({"unlisted-hosts": "allow"}), "unlisted-hosts"),
        (json!({"limits": {"memory": "lots"}}), "limits.memory"),
        (json!({"limits": {"memory": 512}}), "limits.memory"),
        (json!({"limits": {"processes": 0}}), "limits.processes"),
        (json!({"limits": {"cpus": 0}}), "limits.cpus"),
        (json!({"limits": {"ram": "1G"}}), "limits.ram"),
        (json!({"network-capabilities": ["internet"]}), "network-capabilities[0]"),
        (json!({"https-proxy-policy": {"mode": "required", "url": "x"}}), "https-proxy-policy.url"),
        (json!({"allowed-hosts": ["https://example.com"]}), "allowed-hosts[0]"),
        (json!({"denied-paths": [".env"]}), "denied-paths"),
        (
            json!({"mount-points": [{"source-path": "/a", "target-path": "/b", "access-mode": "read-only"}]}),
            "mount-points[0].target-path",
        ),
        (
            json!({"base-trust-profiles": [{"profile": "b", "mode": "permissive"}]}),
            "base-trust-profiles[0].mode",
        ),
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
        (
            json!({"https-proxy-policy": {"mode": "required", "proxy-url": "http://proxy"}}),
            true,
            Network::Filtered,
        ),
        (json!({"mount-points": []}), true, Network::Open),
        (json!({"network-access-policy": "no-network"}), true, Network::None),
        (json!({"network-access-policy": "natted-network"}), true, Network::Filtered),
        (json!({"network-access-policy": "host-network"}), false, Network::Open),
    ] {
        let trust = trust(&profile);
        assert_eq!(
            (trust.requires_containment(), trust.network()),
            (required, network),
            "{profile}"
        );
    }
}

#[test]
fn a_permissive_base_widens_all_but_the_denials() {
    let only = |tool: &str| json!([{"properties": {"toolName": {"pattern": tool}}}]);
    let catalog = json!({
        "top": {
            "base-trust-profiles": [{"profile": "base", "inheritance-mode": "permissive"}],
            "allowed-mcp-tool-call-schemas": only("a"),
            "restricted-mcp-tool-call-schemas": only("x"),
            "network-capabilities": [],
        },
        "base": {"allowed-mcp-tool-call-schemas": only("b"), "network-access-policy": "host-network", "default-execution-target": {"type": "far"}},
    });
    let trust = composed(&catalog).unwrap().trust;
    assert_eq!(["a", "b", "bx", "c"].map(|tool| call(&trust, tool)), [true, true, false, false]);
    assert_eq!((trust.network(), trust.default_target().type_name()), (Network::Open, "far"));
}

#[test]
fn only_in_a_ceiling_does_an_absent_environment_or_toolchains_mean_none() {
    let wanting = || trust(&json!({"environment": ["A"], "toolchains": true}));
    let mut merged = wanting();
    let mut capped = wanting();
    let plain = trust(&json!({"filesystem-paths": []}));
    merged.restrict(plain.clone());
    capped.restrict(plain.into_ceiling().unwrap());
    assert!(merged.wants_toolchains() && merged.environment().count() == 1);
    assert!(!capped.wants_toolchains() && capped.environment().count() == 0);
    assert!(wanting().into_ceiling().is_none());
}

#[test]
fn bases_that_double_at_each_level_are_refused() {
    let lookup = |name: &str| {
        let below = format!("{name}x");
        Profile::read(&if name.len() < 30 {
            json!({"base-trust-profiles": [below, below]})
        } else {
            json!({})
        })
    };
    assert!(matches!(compose("x", lookup), Err(ComposeError::Cycle(_))));
}

#[test]
fn addresses_have_their_classes() {
    for (class, addresses) in [
        (AddressClass::Public, "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::101:101"),
        (
            AddressClass::Private,
            "127.0.0.2 10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 ::1 fd00::1 ::ffff:10.0.0.1 2002:7f00:1::",
        ),
        (
            AddressClass::Never,
            "169.254.1.1 0.0.0.0 224.0.0.1 255.255.255.255 :: fe80::1 ff02::1 ::ffff:169.254.1.1 64:ff9b::a9fe:101",
        ),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(AddressClass::of(address.parse().unwrap()), class, "{address}");
        }
    }
}

fn any_profile() -> impl Strategy<Value = Value> {
    let some = |of: &[&'static str]| {
        prop::option::of(prop::sample::subsequence(of.to_vec(), 0..=of.len()))
    };
    let names = || some(&["a", "b", "c"]);
    let hosts = some(&["a.x", "a.x:1", "*.x", "*.x:2", "*.a.x", "b.a.x:1", "x"]);
    let capabilities = some(&["internetClient", "privateNetworkClientServer"]);
    let sharing = prop::option::of(prop::sample::select(vec![
        json!("full"),
        json!("none"),
        json!({"regime": "r"}),
    ]));
    (names(), names(), names(), hosts, capabilities, some(&["/a"]), sharing).prop_map(
        |(machines, allowed, restricted, hosts, capabilities, denied, sharing)| {
            let schemas = |tools: Option<Vec<_>>| {
                tools.map(|tools| [json!({"properties": {"toolName": {"enum": tools}}})])
            };
            let mut profile = json!({
                "hosting-workspaces-client-instances": machines,
                "allowed-mcp-tool-call-schemas": schemas(allowed),
                "restricted-mcp-tool-call-schemas": schemas(restricted),
                "allowed-hosts": hosts,
                "network-capabilities": capabilities,
                "denied-paths": denied,
                "data-sharing": sharing,
            });
            profile.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            profile
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Paths are merged by the sandbox, whose tests have the same property for them.
    #[test]
    fn a_restrictive_merge_allows_just_what_both_sides_allow(left in any_profile(), right in any_profile()) {
        let left = trust(&left);
        let right = trust(&right);
        let mut merged = left.clone();
        merged.restrict(right.clone());
        let agrees = |allows: &dyn Fn(&Trust) -> bool| allows(&merged) == (allows(&left) && allows(&right));
        for name in ["a", "b", "c", "d"] {
            prop_assert!(agrees(&|trust| call(trust, name)) && agrees(&|trust| host(trust, name, false)));
        }
        for (name, port) in ["x", "a.x", "b.x", "b.a.x", "ax"].into_iter().flat_map(|name| [(name, 1), (name, 2)]) {
            prop_assert!(agrees(&|trust| trust.hosts.as_ref().is_none_or(|hosts| hosts.iter().any(|pattern| pattern.matches(name, port)))));
        }
        prop_assert!(agrees(&|trust| trust.denied_paths().count() == 0));
        prop_assert!(agrees(&|trust| trust.network() == Network::Open));
        prop_assert!(agrees(&|trust| !trust.requires_containment()));
    }

    #[test]
    fn a_revision_is_the_same_for_any_key_order_or_format(
        members in any_profile().prop_flat_map(|profile| Just(profile.as_object().unwrap().clone().into_iter().collect::<Vec<_>>()).prop_shuffle())
    ) {
        let mut sorted = Value::from(serde_json::Map::from_iter(members.clone()));
        sorted.sort_all_objects();
        let lines = |end: &str| members.iter().map(|(key, value)| format!("\"{key}\": {value}{end}\r\n")).collect::<String>();
        let revision = |text: String| {
            let payload = outrigger_manifest::Entity::parse(&text).unwrap().payload;
            composed(&json!({"top": payload})).unwrap().revision
        };
        let plain = revision(sorted.to_string());
        prop_assert_eq!(&revision(format!("\u{feff}// JSON\n{{{}}}", lines(","))), &plain);
        prop_assert_eq!(&revision(format!("# YAML\nnames: [[any]]\n{}", lines(""))), &plain);
    }
}
