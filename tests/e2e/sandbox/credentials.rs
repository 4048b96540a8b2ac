//! `credentials`: real clients use a key that they never hold, against servers of the tests' own.

mod api;
mod guards;

use outrigger_telemetry::log;
use serde_json::{Value, json};

use self::api::{Api, KEY};
use super::{run_shell, users};
use crate::support::*;

const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

fn credential(hosts: &[&str]) -> Value {
    json!({"secret": "api-key", "env": "TOKEN", "hosts": hosts})
}

/// Gives the machine the secret, the servers' CAs as its roots, and the profile `keyed`.
fn equip(mut machine: Machine, trusted: &[&Api], profile: Value) -> Machine {
    let roots: String = trusted.iter().map(|api| api.ca.as_str()).collect();
    machine.env.push(("SSL_CERT_FILE", machine.write("roots.pem", roots)));
    machine.set_secret("api-key", KEY);
    machine.write("home/catalog/keyed.json", profile);
    machine
}

/// A machine whose profile `keyed` has nothing but a credential for this server.
fn machine_for(api: &Api) -> Machine {
    equip(Machine::new(), &[api], json!({"credentials": [credential(&[&api.address])]}))
}

/// Reads the uses from the audit log's own files, with every member that they hold.
fn recorded_uses(machine: &Machine) -> Vec<Value> {
    let entries = log::read(&machine.path("home/logs").join(log::AUDIT), None).unwrap();
    entries.into_iter().map(Value::from).filter(|it| it["message"] == "credential-used").collect()
}

/// Runs a Python script under `keyed`. Its `tls()` opens a tunnel to the server, and starts TLS.
fn python(machine: &Machine, api: &Api, script: &str) -> String {
    let start = format!(
        "import http.client, os
TOKEN, PORT = os.environ['TOKEN'], {}
HOST, PROXY = f'localhost:{{PORT}}', os.environ['HTTPS_PROXY'][len('http://'):]
AUTH = {{'Authorization': 'Bearer ' + TOKEN}}
def tls():
    connection = http.client.HTTPSConnection(PROXY)
    connection.set_tunnel('localhost', PORT)
    connection.connect()
    return connection
",
        api.port()
    );
    let script = start + script;
    machine.run(&["exec", "--trust-profile", "keyed", "--", "python3", "-c", &script]).ok().stdout
}

#[test]
fn curl_git_python_and_node_each_use_a_key_that_they_never_hold() {
    for (machine, _) in users() {
        let api = Api::https();
        let dev = json!({"profile": "dev", "inheritance-mode": "permissive"});
        let profile = json!({"base-trust-profiles": [dev], "allowed-hosts": [api.address], "credentials": [credential(&[&api.address])]});
        let machine = equip(machine, &[&api], profile);
        let Api { url, address, .. } = &api;
        let git = format!(
            "git init -q -b main one && cd one && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m hello
             git push -q https://me:$TOKEN@{address}/repo main && cd ..
             git clone -q https://$TOKEN:x-oauth-basic@{address}/repo two && git -C two log --format=%s"
        );
        let python = format!(
            "python3 -c \"import os, urllib.request as r
print(r.urlopen(r.Request('{url}', headers={{'Authorization': 'token ' + os.environ['TOKEN']}})).read().decode(), end='')\""
        );
        let node = format!(
            "node -e \"fetch('{url}', {{headers: {{authorization: 'Bearer ' + process.env.TOKEN}}}}).then(r => r.text()).then(t => process.stdout.write(t))\""
        );
        let mut uses = 0;
        for client in [format!("{CURL} {url}"), git, python, node] {
            assert_eq!(machine.exec("keyed", &client).ok().stdout, "hello\n", "{client}");
            uses += api.heard().iter().filter(|it| it.to_string().contains(KEY)).count();
        }

        let (used, launched) = (recorded_uses(&machine), machine.audited("launched"));
        assert!(uses > 4 && used.len() == uses, "{used:#?}");
        assert!(used.iter().all(|it| it["secret"] == "api-key" && it["destination"] == **address));
        assert_eq!(used[0]["correlation_id"], launched[0]["correlationId"]);
        let holders = machine.sh(&format!("grep -rl {KEY} ../home"));
        assert_eq!(holders, "../home/secrets/api-key\n");
    }
}

#[test]
fn the_key_is_in_no_variable_file_or_proc_entry_that_the_process_can_read() {
    // The patterns do not match themselves, so the command is no find.
    let pattern = format!("[{}]{}", &KEY[..1], &KEY[1..]);
    let search = format!(
        r#"env | grep -q '{pattern}' && echo variable
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -aq '{pattern}' && echo proc
        grep -rqsD skip '{pattern}' ../home . "$(dirname "$SSL_CERT_FILE")" && echo file
        grep -rqs 'PRIVATE KE[Y]' "$(dirname "$SSL_CERT_FILE")" && echo signing; true"#
    );
    for (machine, _) in users() {
        let api = Api::https();
        let everything = json!([{"source-path": machine.path(""), "access-mode": "read-only"}]);
        let profile = json!({"filesystem-paths": everything, "environment": ["TOKEN"], "credentials": [credential(&[&api.address])]});
        let mut machine = equip(machine, &[&api], profile);
        // The placeholder also replaces a variable that would be passed in.
        machine.env.push(("TOKEN", KEY.into()));
        machine.up(&["--name", "laptop"]);
        let script = format!("{CURL} {}\n{search}", api.url);
        assert_eq!(run_shell(&machine, "keyed", &[], &script).ok().stdout.trim(), "hello");
        assert_eq!(machine.exec("keyed", &script).ok().stdout, "hello\n");

        machine.write("home/catalog/open.json", json!({"environment": ["TOKEN", "SSL_CERT_FILE"]}));
        assert_eq!(machine.exec("open", &search).ok().stdout, "variable\nproc\nfile\nsigning\n");
    }
}

#[test]
fn each_launch_has_its_own_placeholder_and_ca() {
    let api = Api::https();
    let machine = machine_for(&api);
    machine.exec("keyed", r#"echo "$TOKEN" >token; cp "$NODE_EXTRA_CA_CERTS" ca.pem"#).ok();
    let old_token = format!("TOKEN=$(cat token); {CURL} {}", api.url);
    assert_eq!(machine.exec("keyed", &old_token).ok().stdout, "who?");
    api.assert_keyless(1);
    machine.exec("keyed", &format!("{CURL} --cacert ca.pem {}", api.url)).exits(60);
    machine.exec("keyed", r#"echo more >>"$SSL_CERT_FILE""#).exits(2);
}

#[test]
fn other_hosts_keep_their_own_tls_and_the_roots_that_were_trusted() {
    let (api, other) = (Api::https(), Api::https());
    let profile = json!({"toolchains": true, "credentials": [credential(&[&api.address])]});
    let machine = equip(Machine::new(), &[&api, &other], profile);
    let script = format!("{CURL} {0}; {CURL} --cacert ../roots.pem {0}", other.url);
    assert_eq!(machine.exec("keyed", &script).ok().stdout, "who?who?");
    other.assert_keyless(2);

    // With no variable, the roots are the system's.
    let count = "grep -c BEGIN <$SSL_CERT_FILE; grep -c BEGIN </etc/ssl/certs/ca-certificates.crt";
    let counts = values(&machine_for(&api).exec("keyed", count).ok().stdout);
    assert_eq!(counts[0], counts[1].as_u64().unwrap() + 1);
}

#[test]
fn bodies_and_websockets_stream_both_ways() {
    let api = Api::https();
    // Each side waits for the other's piece, so a proxy that gathered a body would never finish.
    let script = r"
stream = tls().sock.makefile('rwb')
def send(text):
    stream.write(text.encode())
    stream.flush()
def wait_for(line):
    while stream.readline().strip() != line: pass
head = f'host: {HOST}\r\nauthorization: Bearer {TOKEN}\r\n'
send(f'POST /duplex HTTP/1.1\r\n{head}transfer-encoding: chunked\r\n\r\n')
for piece in ['first', 'after']:
    send(f'5\r\n{piece}\r\n')
    wait_for(piece.encode())
send('0\r\n\r\n')
wait_for(b'0')
wait_for(b'')
send(f'GET /socket HTTP/1.1\r\n{head}connection: upgrade\r\nupgrade: websocket\r\n\r\n')
wait_for(b'')
send('ping\n')
print(stream.readline().decode(), end='')";
    let stars = "*".repeat(KEY.len());
    assert_eq!(
        python(&machine_for(&api), &api, script),
        format!("ping Bearer {stars} is {stars}\n")
    );
    assert_eq!(Vec::from_iter(api.heard().iter().map(|it| &it["login"])), [KEY; 2]);
}

#[test]
fn a_client_carries_on_when_the_server_closes_a_kept_connection() {
    let api = Api::https();
    let ran = machine_for(&api).exec("keyed", &format!("{CURL} {0}/last {0}/last", api.url));
    assert_eq!(ran.ok().stdout, "hello\nhello\n");
}

#[test]
fn an_upstream_proxy_carries_the_key_only_inside_tls() {
    let (api, plain, upstream) = (Api::https(), Api::start(None), Api::start(None));
    let proxy = json!({"mode": "required", "proxy-url": upstream.url});
    let profile = json!({"https-proxy-policy": proxy, "credentials": [credential(&[&api.address, &plain.address])]});
    let machine = equip(Machine::new(), &[&api], profile);
    assert_eq!(machine.exec("keyed", &format!("{CURL} {}", api.url)).ok().stdout, "hello\n");
    upstream.assert_keyless(1);

    let said = machine.exec("keyed", &format!("{CURL} {}", plain.url)).ok().stdout;
    assert!(said.contains("needs HTTPS"), "{said}");
    upstream.assert_keyless(0);
    plain.assert_keyless(0);
}

#[test]
fn a_client_that_knows_no_proxy_gets_the_key_through_reach() {
    let api = Api::https();
    let script = format!("{CURL} --noproxy '*' {}", api.url);
    let flags = ["--trust-profile", "keyed", "--reach", &api.address];
    let ran =
        machine_for(&api).run(&[&["exec"], &flags[..], &["--", "sh", "-c", &script]].concat());
    assert_eq!(ran.ok().stdout, "hello\n");
}

#[test]
fn an_mcp_server_and_a_built_in_tool_get_placeholders_and_explain_says_so() {
    let api = Api::https();
    let entry = json!({"secret": "api-key", "env": "KEY", "hosts": [api.address]});
    let profile = json!({"allowed-hosts": [api.address], "credentials": [entry]});
    let machine = equip(Machine::new(), &[&api], profile);
    let server = json!({"kind": "mcp", "serverName": "s", "connection": teller(&[], "own")});
    let agent = manifest(echo(), &[server]);
    let about = machine.run_agent(&agent, &["--trust-profile", "keyed", "--yes", "-p", ABOUT]).ok();
    assert!(about.json()["key"].as_str().unwrap().starts_with("outrigger-placeholder-"));

    // The tool trusts the proxy's CA, and not the server's.
    let fetch = format!("/tool web_request {}", json!({"url": api.url}));
    let web = manifest(echo(), &[json!({"kind": "web"})]);
    let said = machine.run_agent(&web, &["--trust-profile", "keyed", "--yes", "-p", &fetch]).ok();
    assert!(said.stdout.contains("who?"), "{said:#?}");

    let file = machine.write("agent.json", agent);
    let said = machine.run(&["explain", &file, "--trust-profile", "keyed"]).ok().stdout;
    let line =
        format!("credential  KEY: the secret `api-key`, in `authorization` to {}", api.address);
    assert!(said.contains(&line), "{said}");
}

#[test]
fn copilots_shell_uses_a_credential() {
    let api = Api::https();
    let machine = machine_for(&api);
    let command = json!({"command": format!("{CURL} {}", api.url), "description": "A step"});
    let model = Model::answering(move |request| match request.said("tool").pop() {
        Some(result) => Reply::text(result),
        None => Reply::calls(&[("bash", command.to_string())]),
    });
    let mut definition = model.copilot();
    definition["options"]["additionalProperties"]["cliPath"] = json!(copilot_cli());
    let tools = json!({"kind": "github-cli-builtin-tools", "approvalMode": {"kind": "never"}});
    let mut agent = manifest(definition, &[tools]);
    agent["template"]["metadata"] = json!({"trust-profile": "keyed"});
    // The CLI can reach nothing else, wherever it might call.
    let profile =
        json!({"allowed-hosts": [api.address], "credentials": [credential(&[&api.address])]});
    machine.write("home/catalog/keyed.json", profile);
    let said = machine.run_agent(&agent, &["-p", "Go"]).ok().stdout;
    assert!(said.contains("hello"), "{said}");
}

#[test]
fn a_launch_is_refused_without_its_secret_or_a_back_end_that_has_the_proxy() {
    let api = Api::https();
    let machine = machine_for(&api);
    let refusal = || machine.exec("keyed", "touch ran").exits(125).stderr;
    machine.write("home/secrets/api-key", "one\r\nx-other: two");
    assert!(refusal().contains("one line"));
    machine.run(&["secret", "remove", "api-key"]).ok();
    assert!(refusal().contains("`outrigger secret set api-key`"));
    machine.set_secret("api-key", KEY);
    machine.set_backends(&["landlock"]);
    assert!(refusal().contains("which `credentials` need"));
    assert!(!machine.path("work/ran").exists());
}

#[test]
fn past_a_thousand_uses_the_rest_are_counted() {
    let api = Api::start(None);
    let machine = machine_for(&api);
    machine.exec("keyed", &format!("{CURL} '{}/[1-1003]'", api.url)).ok();
    let used = recorded_uses(&machine);
    assert_eq!((used.len(), &used[used.len() - 1]["count"]), (1001, &json!("1003")));
}
