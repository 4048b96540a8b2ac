use serde_json::{Value, json};

use crate::{Mode, Profile, Trust};

fn entry(secret: &str, hosts: &[&str]) -> Value {
    json!({"secret": secret, "env": "TOKEN", "hosts": hosts})
}

fn trust(credentials: &[Value]) -> Trust {
    Profile::read(&json!({"credentials": credentials, "filesystem-paths": []})).unwrap().own
}

/// Lists each secret with each destination that may get it.
fn uses(trust: &Trust) -> Vec<String> {
    let mut uses = Vec::new();
    for credential in trust.credentials() {
        uses.extend(credential.hosts.iter().map(|to| format!("{} {to}", credential.secret)));
    }
    uses
}

#[test]
fn a_host_with_no_port_is_port_443_alone() {
    let trust = trust(&[entry("a", &["X.test", "y.test:8443", "[::1]"])]);
    assert_eq!(uses(&trust), ["a [::1]:443", "a x.test:443", "a y.test:8443"]);
}

#[test]
fn a_malformed_credential_is_an_error() {
    for (member, value, named) in [
        ("secret", json!("../key"), "secret"),
        ("env", json!("A=B"), "env"),
        ("header", json!("Host"), "header"),
        ("header", json!("a: b"), "header"),
        ("hosts", json!([]), "hosts"),
        ("hosts", json!(["x.test", "*.x.test"]), "hosts[1]"),
        ("hosts", json!(["https://x.test"]), "hosts[0]"),
        ("hosts", json!(["x.test:0"]), "hosts[0]"),
        ("headers", json!("X-Key"), "headers"),
    ] {
        let mut written = entry("a", &["x.test"]);
        written[member] = value;
        let problem = Profile::read(&json!({"credentials": [written]})).unwrap_err();
        assert_eq!(problem.member, format!("credentials[0].{named}"));
    }
    let twice = json!({"credentials": [entry("a", &["x"]), entry("b", &["y"])]});
    assert_eq!(Profile::read(&twice).unwrap_err().member, "credentials[1].env");
    assert_eq!(Profile::read(&json!({"credential": []})).unwrap_err().member, "credential");
}

#[test]
fn no_merge_sends_a_secret_where_neither_side_does() {
    let mut in_other_header = entry("a", &["y", "z"]);
    in_other_header["header"] = "X-Key".into();
    for (other, restrictive, permissive) in [
        (entry("a", &["y", "z"]), &["a y:443"][..], &["a x:443", "a y:443", "a z:443"][..]),
        (entry("b", &["y", "z"]), &[], &["a x:443", "a y:443"]),
        (in_other_header, &[], &["a x:443", "a y:443"]),
    ] {
        for (mode, expected) in [(Mode::Restrictive, restrictive), (Mode::Permissive, permissive)] {
            let mut merged = trust(&[entry("a", &["x", "y"])]);
            merged.merge(mode, trust(std::slice::from_ref(&other)));
            assert_eq!(uses(&merged), expected, "{mode:?} with {other}");
        }
    }
}

#[test]
fn the_member_contains_a_process_even_if_a_merge_empties_it() {
    let read = |secret| Profile::read(&json!({"credentials": [entry(secret, &["x"])]})).unwrap();
    let mut merged = read("a").own;
    merged.restrict(read("b").own);
    assert!(uses(&merged).is_empty() && merged.requires_containment());
}

#[test]
fn a_ceiling_limits_credentials_and_gives_none() {
    let ceiling = || trust(&[entry("a", &["x"])]).into_ceiling().unwrap();
    let mut capped = Trust::default();
    capped.restrict(ceiling());
    assert!(uses(&capped).is_empty());
    // A catalog entry's profile is merged after the ceiling.
    capped.restrict(trust(&[entry("a", &["x", "y"])]));
    assert_eq!(uses(&capped), ["a x:443"]);
    assert_eq!(capped.credential_beyond_ceiling(), None);

    let silent = Profile::read(&json!({"filesystem-paths": []})).unwrap().own.into_ceiling();
    for (wanted, ceiling) in [
        (entry("b", &["x"]), ceiling()),
        (entry("a", &["y"]), ceiling()),
        (entry("a", &["x"]), silent.unwrap()),
    ] {
        let mut capped = trust(&[wanted]);
        capped.restrict(ceiling);
        assert!(uses(&capped).is_empty() && capped.credential_beyond_ceiling().is_some());
    }
}
