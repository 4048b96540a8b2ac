//! `mcp import`. The servers that it adds are run only where they are the test's own.

use serde_json::{Value, json};

use crate::support::*;

fn import(machine: &Machine, text: impl ToString, flags: &[&str]) -> (Value, String) {
    let file = machine.write("client", text);
    let mut imported =
        machine.run(&[&["mcp", "import", &file, "--json"], flags].concat()).ok().json();
    let status = |it: &Value| (it["name"].as_str().unwrap().to_owned(), it["status"].clone());
    let statuses = imported["servers"].as_array().unwrap().iter().map(status).collect();
    (statuses, imported["configuration"].take().as_str().unwrap().into())
}

fn entry(machine: &Machine, name: &str) -> Value {
    machine.run(&["get", "mcp-server", name, "--json"]).ok().json()["mcp-server"].take()
}

fn profile(machine: &Machine, name: &str) -> Value {
    machine.run(&["get", "trust-profile", &format!("mcp-{name}"), "--json"]).ok().json()
}

#[test]
fn a_claude_file_becomes_entries_profiles_and_secrets_and_its_new_form_works() {
    let machine = Machine::founder();
    let (script, data) = (machine.write("app/src/server.py", SERVER), machine.text_path("work"));
    machine.write("app/pyproject.toml", "");
    let servers = json!({
        "own": {"command": "python3", "args": [script, "~/work", "$${x}"], "env": {"KEY": "hunter2", "MODE": "fast", "PATH": "/usr/bin", "CONF": "/etc/passwd"}, "autoApprove": ["about"]},
        "files": {"command": "npx", "args": ["-y", "@scope/files", "/no/such/folder"]},
        "boxed": {"command": "docker", "args": ["run", "-i", "-e", "API_TOKEN", "image"]},
        "hosted": {"type": "http", "url": "https://mcp.example.test/mcp", "headers": {"Authorization": "Bearer ${REMOTE_KEY}"}},
        "open": {"command": "npx", "args": ["db", "postgresql://app:pw@db.test/app"]},
        "off": {"command": "x", "disabled": true},
        "odd": {"command": ["x"]},
    });
    let written = json!({"theme": "dark", "mcpServers": servers});
    let (statuses, new) = import(&machine, &written, &[]);

    let expected = json!({"own": "ready", "files": "needs-a-path", "boxed": "needs-a-secret", "hosted": "needs-a-secret", "open": "skipped", "off": "skipped", "odd": "skipped"});
    assert_eq!(statuses, expected);
    assert_eq!(
        entry(&machine, "own")["connection"]["env"],
        json!({"KEY": "${SECRET:own-KEY}", "MODE": "fast", "PATH": "/usr/bin", "CONF": "/etc/passwd"})
    );
    let grants = json!([{"source-path": machine.path("app"), "access-mode": "read-only"}, {"source-path": data, "access-mode": "read-write"}, {"source-path": "/etc/passwd", "access-mode": "read-only"}]);
    assert_eq!(profile(&machine, "own")["filesystem-paths"], grants);
    assert_eq!(profile(&machine, "files")["allowed-hosts"].as_array().unwrap().len(), 1);
    assert_eq!(
        entry(&machine, "hosted")["connection"]["headers"]["Authorization"],
        "Bearer ${REMOTE_KEY}"
    );

    let new: Value = serde_json::from_str(&new).unwrap();
    let own = &new["mcpServers"]["own"];
    assert!(
        !new.to_string().contains("hunter2")
            && new["theme"] == "dark"
            && own["autoApprove"] == json!(["about"])
    );
    assert_eq!(new["mcpServers"]["open"], servers["open"]);
    let mut command = std::process::Command::new(own["command"].as_str().unwrap());
    command
        .args(serde_json::from_value::<Vec<String>>(own["args"].clone()).unwrap())
        .current_dir("/")
        .env_clear();
    command.env("OUTRIGGER_HOME", own["env"]["OUTRIGGER_HOME"].as_str().unwrap());
    let about = Running::start(&mut command).greeted().ask(&request(
        1,
        "tools/call",
        json!({"name": "about"}),
    ));
    let about = values(about["result"]["content"][0]["text"].as_str().unwrap()).remove(0);
    assert_eq!((&about["key"], &about["args"]), (&json!("hunter2"), &json!([data, "${x}"])));
    assert_eq!(machine.audited("launched")[0]["backend"], "mxc");

    // The new file has nothing to import.
    assert!(import(&machine, new, &[]).0.as_object().unwrap().values().all(|it| it == "skipped"));
}

#[test]
fn a_second_import_shares_a_server_that_is_the_same_and_replaces_nothing() {
    let machine = Machine::founder();
    let file = |argument: &str, key: &str| json!({"mcpServers": {"own": {"command": "sh", "args": [argument], "env": {"KEY": key}}}});
    let first = import(&machine, file("a", "hunter2"), &[]);
    assert_eq!(first.0["own"], "ready");
    let mut edited = profile(&machine, "own");
    edited["environment"] = json!(["TZ"]);
    machine.run(&["apply", &machine.write("profile.json", &edited)]).ok();

    assert_eq!(import(&machine, file("a", "hunter2"), &[]), first);
    for other in [file("b", "hunter2"), file("a", "other")] {
        assert_eq!(import(&machine, other, &[]).0["own"], "skipped");
    }
    assert_eq!(profile(&machine, "own"), edited);
    assert_eq!(entry(&machine, "own")["connection"]["args"], json!(["a"]));
    assert_eq!(machine.read("home/secrets/own-KEY"), "hunter2");
}

#[test]
fn a_command_that_is_not_installed_is_not_ready() {
    let servers = json!({"bare": {"command": "nonesuch"}, "full": {"command": "/no/such"}, "there": {"command": "/bin/sh"}});
    assert_eq!(
        import(&Machine::founder(), json!({"mcpServers": servers}), &[]).0,
        json!({"bare": "needs-a-path", "full": "needs-a-path", "there": "ready"})
    );
}

#[test]
fn vs_code_cursor_and_copilot_files_keep_their_meaning() {
    let machine = Machine::founder();
    let code = "\u{feff}// Mine\r\n{\"inputs\": [{\"id\": \"pat\", \"password\": true}], \"servers\": {\"code\": {\"type\": \"stdio\", \"command\": \"tool\",
        \"args\": [\"--root=${workspaceFolder}/src\", 8080], \"env\": {\"PAT\": \"${input:pat}\", \"PORT\": 80, \"GONE\": null, \"DIR\": \"${userHome}/work\", \"L\": \"${UNSET:-info}\"},},
        \"events\": {\"type\": \"sse\", \"url\": \"https://mcp.example.test/sse\"}}}";
    let (statuses, new) = import(&machine, code, &[]);
    assert_eq!(statuses, json!({"code": "needs-a-secret", "events": "ready"}));
    let connection = entry(&machine, "code")["connection"].take();
    assert_eq!(connection["args"], json!(["--root=./src", "8080"]));
    assert_eq!(
        connection["env"],
        json!({"DIR": format!("{}/work", machine.text_path("")), "L": "info", "PAT": "${SECRET:code-pat}", "PORT": "80"})
    );
    assert_eq!(
        profile(&machine, "code")["filesystem-paths"][0]["source-path"],
        "${working-directory}/src"
    );
    assert_eq!(entry(&machine, "events")["type"], "sse");
    let new = values(&new).remove(0)["servers"].take();
    assert_eq!(
        new["code"]["args"],
        json!(["mcp", "connect", "--cwd", "${workspaceFolder}", "code"])
    );
    assert_eq!(new["events"]["type"], "stdio");

    let others = json!({"mcpServers": {
        "cursor": {"url": "https://mcp.example.test/mcp", "auth": {"CLIENT_ID": "app", "CLIENT_SECRET": "hush"}, "headers": {"X-Team": "${env:TEAM}"}},
        "copilot": {"type": "local", "command": "tool", "tools": ["read"]},
        "all": {"type": "local", "command": "tool", "tools": ["*"]},
    }});
    let new = values(&import(&machine, others, &[]).1).remove(0);
    let cursor = entry(&machine, "cursor")["connection"].take();
    assert_eq!(
        json!([cursor["kind"], cursor["clientSecret"], cursor["headers"]]),
        json!(["oauth", "${SECRET:cursor-CLIENT_SECRET}", {"X-Team": "${TEAM}"}])
    );
    assert_eq!(
        json!([entry(&machine, "copilot")["allowedTools"], entry(&machine, "all")["allowedTools"]]),
        json!([["read"], null])
    );
    assert_eq!(
        json!([new["mcpServers"]["copilot"]["type"], new["mcpServers"]["copilot"]["tools"]]),
        json!(["local", ["read"]])
    );
}

#[test]
fn a_codex_file_goes_to_another_machine_and_its_secrets_stay_here() {
    let (laptop, worker) = Machine::pair();
    let codex = "# Mine\nmodel = 'm'\n\n[mcp_servers.docs]\ncommand = 'uvx'\nargs = ['docs']\ndisabled_tools = ['drop']\nstartup_timeout_sec = 20\n\n\
                 [mcp_servers.docs.env]\nACCOUNT = 'a1-marker'\n\n[mcp_servers.web]\nurl = 'https://mcp.example.test/mcp'\nhttp_headers = {X-Api-Key = 'b2-marker'}\nbearer_token_env_var = 'WEB'\n";
    let (statuses, new) = import(&laptop, codex, &["--on", "worker"]);

    assert_eq!(statuses, json!({"docs": "needs-a-secret", "web": "needs-a-secret"}));
    assert_eq!(
        [laptop.read("home/secrets/docs-ACCOUNT"), laptop.read("home/secrets/web-X-Api-Key")],
        ["a1-marker", "b2-marker"]
    );
    assert_eq!(
        worker
            .exec("unconfined", "grep -rl marker ../home; grep -rl 'SECRET:' ../home | wc -l")
            .stdout,
        "2\n"
    );
    assert_eq!(
        profile(&worker, "docs")["restricted-mcp-tool-call-schemas"][0]["properties"]["toolName"]["enum"],
        json!(["drop"])
    );
    assert!(
        new.starts_with("# Mine\nmodel = 'm'")
            && new.contains("startup_timeout_sec = 20")
            && !new.contains("marker"),
        "{new}"
    );
    assert!(new.contains(r#"args = ["mcp", "connect", "--on", "worker", "web"]"#), "{new}");
}

#[test]
fn a_file_that_has_no_servers_says_so_and_starts_no_node() {
    let machine = Machine::new();
    for (text, words) in [
        ("{}", "has no servers"),
        ("{\"mcpServers\": {", "not valid JSON"),
        ("key = 'hunter2", "neither JSON nor"),
    ] {
        let ran = machine.run(&["mcp", "import", &machine.write("client", text)]).fails(&[words]);
        assert!(!ran.stderr.contains("hunter2"));
    }
    assert!(!machine.path("home").exists());
}

#[test]
fn write_replaces_the_file_keeps_its_form_and_a_backup_and_a_failure_changes_nothing() {
    use std::os::unix::fs::PermissionsExt;
    let machine = Machine::founder();
    let old = "\u{feff}// Mine\r\n{\r\n\t\"mcpServers\": {\r\n\t\t// The best\r\n\t\t\"own\": {\"command\": \"sh\", \"env\": {\"KEY\": \"hunter2\"}}\r\n\t}\r\n}\r\n";
    let (real, link) = (machine.write("dotfiles/mcp.json", old), machine.text_path("mcp.json"));
    std::os::unix::fs::symlink(&real, &link).unwrap();
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    machine.write("dotfiles/mcp.json.bak", "earlier");

    machine.run(&["mcp", "import", &link, "--write", "--on", "nowhere"]).exits(1);
    assert_eq!(machine.read("mcp.json"), old);
    assert!(
        machine.run(&["mcp", "import", &link, "--write"]).ok().stdout.contains("mcp.json.2.bak")
    );
    let new = machine.read("dotfiles/mcp.json");
    assert!(new.starts_with("\u{feff}// Mine\r\n") && new.contains("\t\t// The best\r\n"), "{new}");
    assert!(
        new.contains("connect")
            && !new.contains("hunter2")
            && !new.replace("\r\n", "").contains('\n'),
        "{new}"
    );
    assert_eq!(
        [machine.read("dotfiles/mcp.json.bak"), machine.read("dotfiles/mcp.json.2.bak")],
        ["earlier", old]
    );
    let mode = |path| machine.path(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("mcp.json"), mode("dotfiles/mcp.json.2.bak")], [0o640, 0o600]);
    assert!(machine.path("mcp.json").is_symlink());

    assert!(
        machine
            .run(&["mcp", "import", &link, "--write"])
            .ok()
            .stdout
            .contains("Nothing was imported")
    );
    assert_eq!(machine.path("dotfiles").read_dir().unwrap().count(), 3);
}

#[test]
fn a_server_that_is_called_ready_starts() {
    let machine = Machine::founder();
    let opens = "import sqlite3, sys\nfor path in sys.argv[1:]: sqlite3.connect(path).execute('create table t (a)')\nimport sibling\n";
    for folder in ["work/tools", "loose"] {
        machine.write(&format!("{folder}/sibling.py"), SERVER);
        machine.write(&format!("{folder}/main.py"), opens);
    }
    machine.write("work/data/.keep", "");
    let python = |args: &[&str]| json!({"command": "python3", "args": args});
    let script = "${workspaceFolder}/tools/main.py";
    let servers = json!({
        "inside": python(&[script]),
        "loose": python(&["~/loose/main.py"]),
        "new-file": python(&[script, "${workspaceFolder}/data/new.db"]),
        "new-at-the-top": python(&[script, "notes.db"]),
        "new-folder": python(&[script, "${workspaceFolder}/gone/new.json"]),
    });
    let (statuses, _) = import(&machine, json!({"servers": servers}), &[]);
    let expected = json!({"inside": "ready", "loose": "ready", "new-file": "ready", "new-at-the-top": "needs-a-path", "new-folder": "needs-a-path"});
    assert_eq!(statuses, expected);
    for name in ["inside", "loose", "new-file"] {
        machine.connect(&[name]).greeted();
    }
    assert!(machine.path("work/data/new.db").exists());
}

#[test]
fn gemini_opencode_and_zed_files_keep_their_meaning_and_nothing_is_dropped_unsaid() {
    let machine = Machine::founder();
    let env = json!({"TOKEN": "$MY_TOKEN", "MAX_TOKENS": "4096", "AWS_REGION": "us-east-1"});
    let gemini = json!({"command": "sh", "env": env, "includeTools": ["read"], "timeout": 5, "headers": {"A": "b"}});
    let file = machine.write("client", json!({"mcpServers": {"gemini": gemini}}));
    let said = machine.run(&["mcp", "import", &file]).ok().stderr;
    assert!(
        said.contains("Not imported: `headers`") && said.contains("not in the entry: `timeout`"),
        "{said}"
    );
    let gemini = entry(&machine, "gemini");
    assert_eq!(
        gemini["connection"]["env"],
        json!({"TOKEN": "${MY_TOKEN}", "MAX_TOKENS": "4096", "AWS_REGION": "us-east-1"})
    );
    assert_eq!(gemini["allowedTools"], json!(["read"]));

    let local =
        json!({"type": "local", "command": ["sh", "-e"], "environment": {"KEY": "{env:K}"}});
    let remote = json!({"type": "remote", "url": "https://mcp.example.test/mcp", "oauth": false, "headers": {"X-Key": "{file:~/key}"}});
    for (root, file) in [
        ("/mcp", json!({"mcp": {"local": local, "remote": remote}})),
        ("/mcp/servers", json!({"mcp": {"servers": {"local": local, "remote": remote}}})),
    ] {
        let (statuses, new) = import(&machine, file, &[]);
        assert_eq!(statuses, json!({"local": "needs-a-secret", "remote": "needs-a-secret"}));
        let new = values(&new)[0].pointer(root).unwrap()["remote"].clone();
        assert_eq!(
            json!([new["type"], new["command"][2], new["args"], new["url"]]),
            json!(["local", "connect", null, null])
        );
        assert!(new["environment"]["OUTRIGGER_HOME"].is_string());
    }
    assert_eq!(
        entry(&machine, "local")["connection"],
        json!({"kind": "stdio", "command": "sh", "args": ["-e"], "env": {"KEY": "${K}"}})
    );

    let zed = json!({"context_servers": {
        "flat": {"source": "custom", "command": "sh", "args": ["-e"]},
        "nested": {"command": {"path": "sh", "args": ["-e"], "env": null}},
        "extension": {"settings": {"url": "x"}},
    }});
    let (statuses, new) = import(&machine, zed, &[]);
    assert_eq!(statuses, json!({"flat": "ready", "nested": "ready", "extension": "skipped"}));
    assert_eq!(entry(&machine, "flat")["connection"], entry(&machine, "nested")["connection"]);
    assert_eq!(
        values(&new)[0]["context_servers"]["nested"]["args"],
        json!(["mcp", "connect", "nested"])
    );
}

#[test]
fn the_github_servers_token_becomes_a_credential_where_it_is_a_secret() {
    const VARIABLE: &str = "GITHUB_PERSONAL_ACCESS_TOKEN";
    let machine = Machine::founder();
    machine.set_secret("STORED", "ghp_stored");
    machine.write("home/catalog/mcp-older.json", json!({"allowed-hosts": ["api.github.com"]}));
    let npx = |package: &str, token: &str| json!({"command": "npx", "args": ["-y", package], "env": {VARIABLE: token}});
    let package = "@modelcontextprotocol/server-github";
    let program = machine.write_script("bin/mcp-server-github", "true");
    let file = json!({"mcpServers": {
        "literal": npx(&format!("{package}@latest"), "ghp_literal"),
        "stored": npx(package, "${STORED}"),
        "variable": npx(package, "${OF_THE_NODE}"),
        "lookalike": npx(&format!("{package}-plus"), "ghp_literal"),
        "older": npx(package, "ghp_literal"),
        "installed": {"command": program, "env": {VARIABLE: "ghp_literal"}},
    }});
    let first = import(&machine, &file, &[]);

    for (name, secret, hosts) in [
        ("literal", format!("literal-{VARIABLE}"), json!(["registry.npmjs.org", "api.github.com"])),
        ("stored", "STORED".into(), json!(["registry.npmjs.org", "api.github.com"])),
        ("installed", format!("installed-{VARIABLE}"), json!(["api.github.com"])),
    ] {
        let profile = profile(&machine, name);
        let credential = json!({"secret": secret, "env": VARIABLE, "hosts": ["api.github.com"]});
        assert_eq!(profile["credentials"], json!([credential]));
        assert_eq!(profile["allowed-hosts"], hosts);
        assert!(profile["network-capabilities"].is_null());
        assert_eq!(entry(&machine, name)["connection"]["env"], json!({}));
    }
    let given = machine.exec("mcp-installed", &format!("echo ${VARIABLE}")).ok().stdout;
    assert!(given.starts_with("outrigger-placeholder-"), "{given}");
    for name in ["variable", "lookalike", "older"] {
        assert!(profile(&machine, name)["credentials"].is_null(), "{name}");
        assert!(entry(&machine, name)["connection"]["env"][VARIABLE].is_string(), "{name}");
    }
    assert_eq!(import(&machine, file, &[]), first);
}
