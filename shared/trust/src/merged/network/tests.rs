use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{AddressClass, Network, Profile, Trust, compose};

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
    let internet = "internetClient";
    let private = "privateNetworkClientServer";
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

/// For a public and a private address: whether it is allowed, at least with an approval.
fn approvable(trust: &Trust, host: &str) -> [bool; 2] {
    assert!(!trust.may_approve(host, 443, AddressClass::Never));
    [AddressClass::Public, AddressClass::Private]
        .map(|class| trust.allows(host, 443, class) || trust.may_approve(host, 443, class))
}

#[test]
fn an_unlisted_host_can_be_approved_only_if_every_profile_asks_or_lists_it() {
    let asking = json!({"allowed-hosts": ["other.test"], "unlisted-hosts": "ask"});
    assert_eq!(reach(&trust(&asking), "db.corp.test"), [false; 3]);
    assert_eq!(reach(&trust(&json!({"unlisted-hosts": "ask"})), "db.corp.test"), [false; 3]);
    for (other, expected) in [
        (json!({}), [true, true]),
        (json!({"unlisted-hosts": "ask"}), [true, true]),
        (json!({"unlisted-hosts": "refuse"}), [false, false]),
        (json!({"allowed-hosts": ["other.test"]}), [false, false]),
        (json!({"allowed-hosts": ["db.corp.test"]}), [true, true]),
        (json!({"allowed-hosts": ["*.corp.test"]}), [true, false]),
        (json!({"network-capabilities": ["internetClient"]}), [true, false]),
        (json!({"network-capabilities": []}), [false, false]),
    ] {
        let mut both = trust(&asking);
        both.restrict(trust(&other));
        assert_eq!(approvable(&both, "db.corp.test"), expected, "{other}");
    }
}

fn profile() -> impl Strategy<Value = Value> {
    let some = |of: &'static [&str]| prop::option::of(prop::sample::subsequence(of, 0..=of.len()));
    let hosts = some(&["*.corp.test", "db.corp.test", "db.corp.test:443", "other.test"]);
    let has = some(&["internetClient", "privateNetworkClientServer"]);
    let unlisted = prop::option::of(prop::sample::select(&["ask", "refuse"][..]));
    (hosts, has, unlisted).prop_map(|(hosts, has, unlisted)| {
        let mut profile = json!({
            "allowed-hosts": hosts, "network-capabilities": has, "unlisted-hosts": unlisted,
        });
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
        let alone = trust(&ceiling);
        let mut merged = trust(&asked);
        merged.restrict(alone.clone().into_ceiling().unwrap());
        for host in ["db.corp.test", "web.corp.test", "other.test"] {
            let both = reach(&merged, host).into_iter().zip(reach(&alone, host));
            prop_assert!(both.into_iter().all(|(merged, alone)| alone || !merged), "{host}");
            // A guest approves for itself, so a private address must be one that the ceiling names.
            let [public, private] = approvable(&merged, host);
            prop_assert!(!public || approvable(&alone, host)[0], "{host}");
            let is_asked_for = alone.names_private_network() && approvable(&alone, host)[1];
            prop_assert!(!private || is_asked_for || reach(&alone, host)[1], "{host}");
        }
    }
}
