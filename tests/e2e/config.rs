//! `config.toml`, and the flags that are kept in it.

use crate::support::*;

#[test]
fn flags_and_picked_ports_are_kept_beside_what_a_person_wrote() {
    let mut machine = Machine::new();
    machine.write("home/config.toml", "\u{feff}# Mine.\r\nlisten = '127.0.0.1:0' # any port\r\n\r\n[sandbox]\r\nbackends = ['landlock']\r\n");
    machine.up(&["--name", "desk", "--advertise", "localhost"]);
    let mut first = machine.ready.clone();
    assert!(
        first["address"].as_str().unwrap().starts_with("localhost:") && first["machine"] == "desk"
    );

    machine.node = None;
    machine.run(&["up", "--name", "other"]).fails(&["cannot be renamed"]);
    machine.up(&[]);

    first["pid"] = machine.ready["pid"].clone();
    assert_eq!(machine.ready, first);
    let saved = machine.read("home/config.toml");
    assert!(
        ["# Mine.", "# any port", "backends = ['landlock']"]
            .iter()
            .all(|kept| saved.contains(kept)),
        "{saved}"
    );
}

#[test]
fn a_setting_that_would_be_ignored_stops_the_start() {
    let machine = Machine::new();
    for (text, words) in [
        ("lisen = '127.0.0.1:0'", ["config.toml", "lisen"]),
        ("[sandbox]\nbackends = ['none']", ["config.toml", "none"]),
        ("reconnect-grace = 'soon'", ["config.toml", "line 1"]),
        ("listen = 'a b'", ["config.toml", "HOST:PORT"]),
        ("console = '0.0.0.0:0'", ["invalid-request", "needs TLS"]),
        ("[tls]", ["config.toml", "ca-file"]),
        ("hub = 'hub'", ["config.toml", "https://HOST:PORT"]),
        ("certificate-life = '2y'", ["config.toml", "365d"]),
        ("[[access]]\nuser = 'u'", ["config.toml", "ceiling"]),
        (
            "[[access]]\nuser = 'u'\nceiling = 'c'\nworking-roots = ['srv']",
            ["config.toml", "working-roots"],
        ),
        ("default-model = 'qwen3'", ["config.toml", "PROVIDER/ID"]),
    ] {
        machine.write("home/config.toml", text);
        machine.run(&["up", "--detach"]).fails(&words);
        assert_eq!(machine.read("home/config.toml"), text);
    }
    assert!(!machine.path("home/identity").exists());
}

#[test]
fn a_taken_port_or_a_folder_of_other_files_changes_nothing() {
    let machine = Machine::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    machine
        .run(&["up", "--listen", &taken.local_addr().unwrap().to_string()])
        .fails(&["Cannot listen", "--listen"]);
    assert!(!machine.path("home/config.toml").exists());

    machine.write("work/thesis.txt", "mine");
    std::fs::set_permissions(
        machine.path("work"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    Running::start(machine.command(&["up"]).env("OUTRIGGER_HOME", "."))
        .wait()
        .fails(&["other files"]);
    assert_eq!(machine.path("work").read_dir().unwrap().count(), 1);
}

#[test]
fn the_defaults_for_new_sessions_apply_unless_a_flag_is_given() {
    let laptop = Machine::founder();
    let _server = laptop.enrol(Machine::new(), &["server", "--mine"]);
    assert!(laptop.run(&["run", "-p", "Hi"]).exits(2).stderr.contains("--model PROVIDER/ID"));
    let settings = "default-model = 'openai/chosen'\ndefault-owner = 'server'\nbackground = true\n";
    laptop.write("home/config.toml", format!("{settings}{}", laptop.read("home/config.toml")));
    let model = Model::answering(|_| Reply::text("Hello."));

    for (flags, expected) in [
        (&[][..], ["chosen", "server", "running"]),
        (
            &["--model", "openai/other", "--on", "laptop", "--background=false"],
            ["other", "laptop", "stopped"],
        ),
    ] {
        laptop.run(&[&["run", "--endpoint", &model.url, "-p", "Hi"], flags].concat()).ok();
        let request = model.requests().pop().unwrap();
        assert!(request.body["tools"].to_string().contains("edit_file"), "it is not `coder`");
        assert_eq!(
            [
                request.body["model"].as_str().unwrap(),
                &laptop.session("owner"),
                &laptop.session("state")
            ],
            expected
        );
    }
}

#[test]
fn config_changes_one_setting_keeps_the_rest_and_refuses_what_would_be_unusable() {
    let machine = Machine::new();
    machine.write("home/config.toml", "# Mine.\nbackground = false # why\n");
    let config = |args: &[&str]| machine.run(&[&["config"], args].concat());
    for (key, value) in
        [("background", "true"), ("name", "true"), ("sandbox.backends", r#"["mxc"]"#)]
    {
        config(&["set", key, value]).ok();
        assert_eq!(config(&["get", key]).ok().stdout.trim(), value);
    }
    let all =
        serde_json::json!({"background": true, "name": "true", "sandbox": {"backends": ["mxc"]}});
    assert_eq!(config(&["get", "--json"]).ok().json(), all);
    let before = machine.read("home/config.toml");
    assert!(before.starts_with("# Mine.\nbackground = true # why\n"), "{before}");

    config(&["set", "default-modle", "a/b"]).fails(&["was not changed", "default-model"]);
    config(&["set", "default-model", "qwen3"]).fails(&["PROVIDER/ID"]);
    config(&["set", "name.first", "a"]).fails(&["is no setting"]);
    config(&["unset", "hub"]).fails(&["is not set"]);
    assert_eq!(machine.read("home/config.toml"), before);

    config(&["unset", "sandbox.backends"]).ok();
    assert_eq!(config(&["get"]).ok().stdout, "background = true\nname = \"true\"\n");
    config(&["set", "default-model", "echo/echo"]).ok();
    config(&["unset", "background"]).ok();
    machine.write("home/config.toml", machine.read("home/config.toml").replace("name =", "nmae ="));
    config(&["unset", "nmae"]).ok();
    assert_eq!(config(&["get"]).ok().stdout, "default-model = \"echo/echo\"\n");
}
