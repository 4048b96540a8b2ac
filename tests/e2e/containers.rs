//! Tools in a container image, with real podman and a real registry, as an ordinary user.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const IMAGE: &str = "localhost/box:1";
/// An MCP server with one tool, in the shell that the image has.
const SERVER: &str = r#"while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/call*) result="{\"content\":[{\"type\":\"text\",\"text\":\"$PWD $MODE $(cat $1/note) $(touch $1/new 2>&1)\"}]}" ;;
    *) result='{"tools":[]}' ;;
  esac
  [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done"#;

/// `laptop`, whose podman has an image of a static busybox, and so with no C library.
fn with_image(config: &str) -> Machine {
    let mut laptop = Machine::unprivileged();
    let run = laptop.text_path("run");
    laptop.write(
        ".config/containers/storage.conf",
        format!(
            "[storage]\ndriver = 'vfs'\nrunroot = '{run}/storage'\ngraphroot = '{}'",
            laptop.text_path("images")
        ),
    );
    laptop.write(".config/containers/containers.conf", "[engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nruntime = 'runc'\nlock_type = 'file'");
    laptop.write(
        ".config/containers/registries.conf",
        "unqualified-search-registries = []\n[[registry]]\nlocation = '127.0.0.1'\ninsecure = true",
    );
    laptop.write("home/config.toml", config);
    laptop.write("work/root/app/server.sh", SERVER);
    laptop.own(&[".config", ".config/containers", "home", "home/config.toml", "work/root"]);
    laptop.env.push(("XDG_RUNTIME_DIR", run));
    let changes = r#"--change 'ENV FROM_IMAGE=yes' --change 'WORKDIR /app' --change 'ENTRYPOINT ["sh","server.sh"]'"#;
    laptop.sh("mkdir -m 700 ~/run; cd root; mkdir -p usr/bin etc; ln -s usr/bin bin; cp /bin/busybox bin; for name in $(busybox --list | grep -vx busybox); do ln -s busybox bin/$name; done; echo box >etc/os-release; tar --owner 0 --group 0 -cf ~/root.tar .");
    podman(&laptop, &format!("import --quiet {changes} ~/root.tar {IMAGE}"));
    laptop.up(&["--name", "laptop"]);
    laptop
}

fn podman(machine: &Machine, words: &str) -> String {
    machine.sh(&format!("XDG_RUNTIME_DIR=~/run podman {words}"))
}

fn coder(laptop: &Machine, image: &str, flags: &[&str]) -> Ran {
    laptop.run(&[&["run", "--model", "echo/echo", "--yes", "--image", image], flags].concat())
}

#[test]
fn the_image_is_the_system_and_the_profile_still_holds() {
    let laptop = with_image("");
    laptop.write("private", "no");
    laptop.sh("git init -q; echo mine >note");
    let site = Site::at("127.0.0.1");
    let url = format!("http://{}/", site.address);
    let id = coder(&laptop, IMAGE, &["--detach"]).ok().stdout.trim().to_owned();
    let say = |text: &str| laptop.run(&["send", &id, "--wait", text]).ok().stdout;
    let shell = |command: &str| say(&shell_call(command));

    assert!(
        shell("cat /etc/os-release note; echo $FROM_IMAGE; whoami; echo made >new")
            .starts_with("box\nmine\nyes\nuser\n")
    );
    assert_eq!(say(r#"/tool read_file {"path": "new"}"#).trim(), "made");
    let refused = [
        "ls /lib /lib64 /usr/lib /etc/debian_version".into(),
        format!("cat {}", laptop.text_path("private")),
        format!("ls {}/identity", laptop.text_path("home")),
        "touch /bin/x || touch /x || chmod 777 /.outrigger/outrigger".into(),
        "echo x >.git/hooks/pre-commit".into(),
        format!("wget -qO- {0} || http_proxy= wget -qO- {0}", url),
    ];
    for command in refused {
        assert!(
            !shell(&format!("({command}) && echo SUCCEEDED")).contains("SUCCEEDED"),
            "{command}"
        );
    }
    assert_eq!(laptop.audited("launched").last().unwrap()["image"], IMAGE);

    assert_eq!(site.heard(), [""; 0]);
    let reaching = coder(
        &laptop,
        IMAGE,
        &[
            "--reach",
            &site.address,
            "-p",
            &shell_call(&format!("http_proxy= wget -qO- {} && echo SUCCEEDED", url)),
        ],
    );
    assert!(reaching.ok().stdout.contains("SUCCEEDED"));
    coder(&laptop, IMAGE, &["--trust-profile", "unconfined", "-p", "Hi"])
        .fails(&["needs a trust profile with paths"]);
    coder(&laptop, "dir:/etc", &["-p", "Hi"]).fails(&["must name an image"]);
    laptop.run(&["run", "echo", "--image", IMAGE, "-p", "Hi"]).fails(&["No tool of this agent"]);
}

#[test]
fn nothing_is_left_when_the_node_is_killed() {
    let mut laptop = with_image("");
    let id = coder(&laptop, IMAGE, &["--detach"]).ok().stdout.trim().to_owned();
    laptop.run(&["send", &id, &shell_call("setsid sleep 600 & touch started; sleep 600")]).ok();
    eventually("it runs", || laptop.path("work/started").exists());
    let tree = descendants(laptop.pid());
    laptop.node = None;
    eventually("the tree is gone", || !tree.iter().copied().any(is_alive));
    assert_eq!(podman(&laptop, "ps --all --external --quiet"), "");
}

#[test]
fn a_guest_runs_only_the_images_that_are_listed_which_are_pulled() {
    let store = Machine::new();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let settings = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": store.path("work")}}, "http": {"addr": address}, "log": {"level": "error", "accesslog": {"disabled": true}}});
    let _registry = Running::start(
        Command::new("docker-registry").arg("serve").arg(store.write("registry.yml", settings)),
    );
    eventually("the registry listens", || std::net::TcpStream::connect(address).is_ok());
    let laptop = with_image(&format!(
        "[[access]]\nuser = 'guest'\nceiling = 'workspace'\ninline = true\nimages = ['{address}/team/*']"
    ));
    let listed = format!("{address}/team/box:2");
    podman(&laptop, &format!("push --quiet {IMAGE} {listed}"));
    podman(&laptop, "rmi --all");

    let guest = laptop.enrol(Machine::new(), &["guest", "--user", "guest"]);
    let call = shell_call("cat /etc/os-release");
    let run = |image: &str| {
        coder(&guest, image, &["--tools-on", "laptop", "--trust-profile", "workspace", "-p", &call])
    };
    run(&format!("{address}/other/box:2")).fails(&["does not run the image", "`images`"]);
    run(&format!("{address}/team/none")).fails(&["could not pull it"]);
    assert!(run(&listed).ok().stdout.starts_with("box\n"));
}

#[test]
fn an_imported_docker_run_is_contained_and_keeps_its_folder_and_variables() {
    let laptop = with_image("");
    laptop.sh("mkdir ~/data; echo hello >~/data/note");
    let volume = format!("{}:/data:ro", laptop.text_path("data"));
    let servers = json!({"mcpServers": {
        "boxed": {"command": "docker", "args": ["run", "-i", "--rm", "-e", "MODE", "-v", volume, IMAGE, "/data"], "env": {"MODE": "fast"}},
        "gateway": {"command": "docker", "args": ["mcp", "gateway", "run"]},
    }});
    let imported =
        laptop.run(&["mcp", "import", &laptop.write("client.json", servers), "--json"]).ok().json();
    let statuses: Vec<&Value> =
        imported["servers"].as_array().unwrap().iter().map(|it| &it["status"]).collect();
    assert_eq!(statuses, ["ready", "skipped"]);

    let answer = laptop.connect(&["boxed"]).greeted().ask(&request(
        1,
        "tools/call",
        json!({"name": "tell"}),
    ));
    let text = answer["result"]["content"][0]["text"].as_str().unwrap();
    assert!(text.starts_with("/app fast hello ") && text.contains("Read-only"), "{text}");
}
