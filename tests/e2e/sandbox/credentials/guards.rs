//! The ways in which a key must not travel.

use super::*;

#[test]
fn the_key_goes_only_into_its_own_header() {
    let api = Api::https();
    let named =
        json!({"secret": "api-key", "env": "NAMED", "hosts": [api.address], "header": "X-Api-Key"});
    let profile = json!({"credentials": [credential(&[&api.address]), named]});
    let machine = equip(Machine::new(), &[&api], profile);
    let url = &api.url;
    let script =
        format!(r#"{CURL} -H "X-Api-Key: $TOKEN" -b "a=$TOKEN" -d "$TOKEN" "{url}/?$TOKEN""#);
    assert_eq!(machine.exec("keyed", &script).ok().stdout, "hello\n");
    let mut heard = api.heard().remove(0);
    assert_eq!(heard["headers"]["authorization"].take(), format!("Bearer {KEY}"));
    heard["login"].take();
    assert_eq!(heard.to_string().matches("outrigger-placeholder-").count(), 4, "{heard}");

    let script = format!(r#"curl -sS -H "X-Api-Key: $NAMED" {url}"#);
    assert_eq!(machine.exec("keyed", &script).ok().stdout, "hello\n");
    api.heard();
    let script = format!(
        r#"curl -sS {url}; {CURL} -H "Authorization: Bearer $TOKEN" {url}
        curl -sS -H "Authorization: Bearer x$TOKEN" {url}; TOKEN=$NAMED; {CURL} {url}"#
    );
    assert_eq!(machine.exec("keyed", &script).ok().stdout, "who?".repeat(4));
    api.assert_keyless(4);
}

#[test]
fn each_request_of_a_connection_must_name_the_server_and_none_may_be_a_trace() {
    let api = Api::https();
    let machine = machine_for(&api);
    let script = "
connection = tls()
for method, target, host in [
    ('GET', '/', HOST),
    ('GET', '/', f'other.test:{PORT}'),
    ('GET', '/', 'localhost'),
    ('GET', f'https://other.test:{PORT}/', HOST),
    ('TRACE', '/', HOST),
    ('GET', f'https://{HOST}/', HOST),
]:
    connection.request(method, target, headers={'Host': host, **AUTH})
    response = connection.getresponse()
    response.read()
    print(response.status, end=' ')";
    assert_eq!(python(&machine, &api, script), "200 403 403 403 403 200 ");
    let heard = api.heard();
    assert!(heard.len() == 2 && heard[0]["peer"] == heard[1]["peer"], "{heard:#?}");
    let audited = ["credential-used", "egress-refused"].map(|event| machine.audited(event).len());
    assert_eq!(audited, [2, 4]);
}

#[test]
fn a_server_that_is_not_verified_gets_no_request() {
    let (unknown, misnamed) = (Api::https(), Api::start(Some("other.test")));
    let profile = json!({"credentials": [credential(&[&unknown.address, &misnamed.address])]});
    let machine = equip(Machine::new(), &[&misnamed], profile);
    for api in [&unknown, &misnamed] {
        let said = machine.exec("keyed", &format!("{CURL} --insecure {}", api.url)).ok().stdout;
        assert!(said.contains("a certificate that this machine trusts"), "{said}");
        api.assert_keyless(0);
    }
    assert!(machine.audited("credential-used").is_empty());
}

#[test]
fn a_redirect_takes_only_the_placeholder_even_to_the_host_of_another_credential() {
    let (api, other, plain) = (Api::https(), Api::https(), Api::start(None));
    let second = json!({"secret": "second", "env": "SECOND", "hosts": [other.address]});
    let profile = json!({"credentials": [credential(&[&api.address]), second]});
    let machine = equip(Machine::new(), &[&api, &other], profile);
    machine.set_secret("second", "another-key");
    for target in [&other, &plain] {
        let script = format!("{CURL} --location-trusted '{}/away?{}'", api.url, target.url);
        assert_eq!(machine.exec("keyed", &script).ok().stdout, "who?");
        let login = target.heard().remove(0)["login"].take();
        assert!(login.as_str().unwrap().starts_with("outrigger-placeholder-"), "{login}");
    }
}

#[test]
fn a_key_that_the_server_quotes_back_is_masked() {
    let api = Api::https();
    let machine = machine_for(&api);
    let url = &api.url;
    let mut script = format!("{CURL} -i --compressed {url}/quote");
    // Each length of a user's name shifts the key's base64 differently.
    for user in ["a", "ab", "abc"] {
        script += &format!("; curl -sSi -u {user}:$TOKEN {url}/quote");
    }
    let said = machine.exec("keyed", &script).ok().stdout;
    assert_eq!(said.matches(&format!("{}\r\n", "*".repeat(KEY.len()))).count(), 4, "{said}");
    assert!(!said.contains(KEY), "{said}");
    for heard in api.heard() {
        let sent = heard["headers"]["authorization"].as_str().unwrap();
        assert!(!said.contains(&sent[sent.len() - 16..]), "{said}");
        assert_eq!(heard["headers"]["accept-encoding"], "identity");
    }

    let said = machine.exec("keyed", &format!("{CURL} --compressed {url}/gzip")).ok().stdout;
    assert!(said.contains("is compressed") && !said.contains(KEY), "{said}");
}

#[test]
fn plain_http_carries_the_key_to_the_hosts_loopback_and_never_into_the_sandbox() {
    let api = Api::start(None);
    let numeric = format!("0x7f.1:{}", api.port());
    let profile = json!({"credentials": [credential(&[&api.address, &numeric])]});
    let machine = equip(Machine::new(), &[], profile);
    // The C library takes the last name for 127.0.0.1, but only a look-up shows that.
    let script = "
import socket
inside = socket.create_server(('127.0.0.1', PORT))
for name, is_tunnel in [('localhost', False), ('localhost', True), ('0x7f.1', False), ('0x7f.1', True)]:
    connection = http.client.HTTPConnection(PROXY)
    if is_tunnel: connection.set_tunnel(name, PORT)
    connection.request('GET', '/' if is_tunnel else f'http://{name}:{PORT}/', headers=AUTH)
    print(connection.getresponse().status, end=' ')";
    assert_eq!(python(&machine, &api, script), "200 200 403 403 ");
    assert_eq!(api.heard().len(), 2);
}

#[test]
fn a_credential_opens_no_host_that_the_network_rules_close() {
    let api = Api::https();
    let profile =
        json!({"allowed-hosts": ["localhost:1"], "credentials": [credential(&[&api.address])]});
    let machine = equip(Machine::new(), &[&api], profile);
    machine.exec("keyed", &format!("{CURL} {}", api.url)).exits(56);
    api.assert_keyless(0);
}

#[test]
fn a_certificate_variable_copies_no_file_that_the_process_cannot_read() {
    let api = Api::https();
    let denied = "${working-directory}/denied";
    let profile = json!({"environment": ["PIP_CERT"], "denied-paths": [denied], "credentials": [credential(&[&api.address])]});
    let mut machine = equip(Machine::new(), &[&api], profile);
    machine.write("work/own", KEY);
    machine.write("work/denied", KEY);
    std::os::unix::fs::symlink("../home/secrets/api-key", machine.path("work/link")).unwrap();
    for file in ["own", "denied", "link", "../home/secrets/api-key"] {
        machine.env.push(("PIP_CERT", file.into()));
        let bundle = machine.exec("keyed", r#"cat "$PIP_CERT""#).ok().stdout;
        assert_eq!(bundle.contains(KEY), file == "own", "{file}");
    }
}

#[test]
fn a_guest_gets_only_a_credential_that_its_ceiling_lists_and_only_for_those_hosts() {
    let (listed, other) = (Api::start(None), Api::start(None));
    let wanted = json!({"credentials": [credential(&[&listed.address, &other.address])]});
    let mut host = equip(Machine::new(), &[], wanted.clone());
    let access =
        "[[access]]\nuser = 'guest'\nceiling = 'cap'\ninline = true\nsecrets = ['api-key']";
    host.write("home/config.toml", access);
    host.up(&["--name", "laptop"]);
    let guest = host.enrol(Machine::new(), &["guest", "--user", "guest"]);
    guest.write("home/catalog/keyed.json", wanted);
    let run_under = |profile: &str, credentials: Option<Value>| {
        let mut ceiling = json!({"base-trust-profiles": ["workspace-online"]});
        if let Some(credential) = credentials {
            ceiling["credentials"] = json!([credential]);
        }
        host.write("home/catalog/cap.json", ceiling);
        let script = format!("{CURL} {} {}", listed.url, other.url);
        run_shell(&guest, profile, &["--tools-on", "laptop"], &script)
    };
    let allowed = credential(&[&listed.address]);
    let mut another_secret = allowed.clone();
    another_secret["secret"] = "another".into();
    for ceiling in [None, Some(another_secret), Some(credential(&["localhost:1"]))] {
        run_under("keyed", ceiling).fails(&["unauthorized", "ceiling", "`TOKEN`"]);
    }
    assert_eq!(run_under("unconfined", Some(allowed.clone())).ok().stdout.trim(), "who?who?");
    listed.assert_keyless(1);
    assert_eq!(run_under("keyed", Some(allowed)).ok().stdout.trim(), "hello\nwho?");
    other.assert_keyless(2);
}

mod on_hosts {
    use super::*;

    #[test]
    fn plain_http_to_an_address_off_loopback_is_refused() {
        let Some(lan) = Lan::new() else { return };
        let host = lan.host();
        let site = host.run(|| Site::at(&host.ip.to_string()));
        let profile = json!({"credentials": [credential(&[&site.address])]});
        let machine = equip(Machine::new().on(&host), &[], profile);
        let script = format!("{CURL} http://{0}; {CURL} --proxytunnel http://{0}", site.address);
        let said = machine.exec("keyed", &script).ok().stdout;
        assert_eq!(said.matches("needs HTTPS").count(), 2, "{said}");
        assert!(site.heard().iter().all(String::is_empty));
    }
}
