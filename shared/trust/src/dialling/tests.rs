use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{Network, Profile, Trust, compose};

/// Nothing is dialled: these are only classified.
const PUBLIC: &str = "8.8.8.8:443";
const PRIVATE: &str = "10.0.0.1:443";
const LINK_LOCAL: &str = "169.254.0.1:443";

fn trust(profile: &Value) -> Trust {
    compose("p", |_| Profile::read(profile)).unwrap().trust
}

fn reach(trust: &Trust, host: &str) -> [bool; 3] {
    [PUBLIC, PRIVATE, LINK_LOCAL]
        .map(|address| trust.allows_address(host, address.parse().unwrap()))
}

#[test]
fn an_address_needs_its_capability_or_a_literal_entry() {
    let (internet, private) = ("internetClient", "privateNetworkClientServer");
    for (profile, expected) in [
        (json!({}), [true, true, false]),
        (json!({"network-capabilities": []}), [false; 3]),
        (json!({"network-capabilities": [internet]}), [true, false, false]),
        (json!({"network-capabilities": [private]}), [false, true, false]),
        (json!({"allowed-hosts": ["*.corp.test"]}), [true, false, false]),
        (json!({"allowed-hosts": ["DB.corp.test:443"]}), [true, true, false]),
        (json!({"allowed-hosts": ["db.corp.test:80", "corp.test"]}), [false; 3]),
        (json!({"allowed-hosts": ["db.corp.test"], "network-capabilities": []}), [false; 3]),
        (
            json!({"allowed-hosts": ["*.corp.test"], "network-capabilities": [private]}),
            [false, true, false],
        ),
    ] {
        assert_eq!(reach(&trust(&profile), "db.corp.test"), expected, "{profile}");
    }
}

#[test]
fn a_required_proxy_wins_and_two_different_ones_leave_no_network() {
    let proxy = |mode, url| trust(&json!({"https-proxy-policy": {"mode": mode, "proxy-url": url}}));
    let mut merged = proxy("optional", "http://a.test");
    assert_eq!(merged.network(), Network::Open);
    merged.restrict(proxy("required", "http://b.test"));
    merged.restrict(proxy("disabled", "http://c.test"));
    assert_eq!(merged.network(), Network::Filtered);
    assert_eq!(merged.upstream().unwrap().url, "http://b.test");
    merged.restrict(proxy("required", "http://a.test"));
    assert_eq!(merged.network(), Network::None);
}

fn profile() -> impl Strategy<Value = Value> {
    let some = |of: &'static [&str]| prop::option::of(prop::sample::subsequence(of, 0..=of.len()));
    let hosts = some(&["*.corp.test", "db.corp.test", "db.corp.test:443", "other.test"]);
    (hosts, some(&["internetClient", "privateNetworkClientServer"])).prop_map(|(hosts, has)| {
        let mut profile = json!({"allowed-hosts": hosts, "network-capabilities": has});
        profile.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        profile
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        cases: 1000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_profile_reaches_past_a_ceiling(mut ceiling in profile(), asked in profile()) {
        ceiling["filesystem-paths"] = json!([]);
        let (alone, mut merged) = (trust(&ceiling), trust(&asked));
        merged.restrict(alone.clone().into_ceiling().unwrap());
        for host in ["db.corp.test", "web.corp.test", "other.test"] {
            let both = reach(&merged, host).into_iter().zip(reach(&alone, host));
            prop_assert!(both.into_iter().all(|(merged, alone)| alone || !merged), "{host}");
        }
    }
}
