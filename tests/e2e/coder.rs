//! Real work under `dev`, with toolchains in the home folder.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Puts the toolchains that run the tests where rustup and nvm would, by links if it can.
const INSTALL: &str = r#"
    place() { mkdir -p "$2"; cp -al "$1" "$2" 2>/dev/null || cp -a --remove-destination "$1" "$2"; }
    for part in bin lib; do
        place "$(rustc --print sysroot)/$part" "$0/.rustup/toolchains/own"
        place "$1/$part" "$0/.nvm/versions/node/own"
    done
    place "$(readlink -f "$(command -v rustup)")" "$0/.cargo/bin"
    for proxy in cargo rustc rustdoc; do ln -s rustup "$0/.cargo/bin/$proxy"; done
"#;

/// What `tsx` and Vite ask of the system.
const NODE_SOCKETS: &str = r#"OPENSSL_CONF=/dev/null node -e '
    const [net, os] = [require("net"), require("os")], path = os.tmpdir() + "/a.pipe";
    const server = net.createServer(it => it.end("heard")).listen(path, () => net.connect(path).on("data", data => {
        console.log(Object.keys(os.networkInterfaces())[0], String(data));
        server.close();
    }));'"#;

fn shell(command: &str) -> (&'static str, Value) {
    ("shell", json!({"command": command}))
}

#[test]
fn dev_open_does_real_work_on_landlock() {
    mend_and_commit(Machine::unprivileged(), "landlock", "Permission denied");
}

#[test]
fn dev_does_real_work_on_mxc() {
    mend_and_commit(Machine::unprivileged(), "mxc", "No such file");
}

#[test]
fn dev_does_real_work_on_mxc_as_the_user_who_runs_the_tests() {
    mend_and_commit(Machine::new(), "mxc", "No such file");
}

/// `coder` mends a Rust and a Node project, and gets `refusal` for each credential.
fn mend_and_commit(mut machine: Machine, backend: &str, refusal: &str) {
    machine.set_backends(&[backend]);
    let profile = if backend == "mxc" { &[][..] } else { &["--trust-profile", "dev-open"] };
    Running::start(
        Command::new("sh")
            .args(["-euc", INSTALL])
            .arg(machine.path(""))
            .arg(tool("conda/bin").parent().unwrap()),
    )
    .wait()
    .ok();
    machine.write(".rustup/settings.toml", "version = '12'\ndefault_toolchain = 'own'");
    machine.write(".gitconfig", "[user]\n\tname = Test Author\n\temail = author@example.com\n[http]\n\textraHeader = s3cret");
    let credentials = [".ssh/id_ed25519", ".cargo/credentials.toml", ".npmrc"];
    credentials.iter().for_each(|file| drop(machine.write(file, "s3cret")));
    machine.own(&credentials);
    machine.env.push((
        "PATH",
        format!(
            "{0}/.cargo/bin:{0}/.nvm/versions/node/own/bin:/usr/local/bin:/usr/bin:/bin",
            machine.text_path(".")
        ),
    ));

    let write = |path, content: &str| ("write_file", json!({"path": path, "content": content}));
    let mend =
        |path| ("edit_file", json!({"path": path, "old_text": "a - b", "new_text": "a + b"}));
    // This build of Node names a configuration file in the place that it was copied from.
    let npm_test = || shell("cd js && OPENSSL_CONF=/dev/null npm test");
    let steps = [
        (write("Cargo.toml", "[package]\nname = 'sum'\nedition = '2024'"), "Wrote"),
        (
            write(
                "src/lib.rs",
                "pub fn sum(a: u8, b: u8) -> u8 { a - b }\n#[test] fn adds() { assert_eq!(sum(2, 1), 3) }",
            ),
            "Wrote",
        ),
        (write("js/package.json", r#"{"scripts": {"test": "node --test"}}"#), "Wrote"),
        (
            write(
                "js/sum.test.js",
                "const sum = (a, b) => a - b;\nrequire('node:assert').equal(sum(2, 1), 3);",
            ),
            "Wrote",
        ),
        (shell("cargo test"), "test adds ... FAILED"),
        (npm_test(), "fail 1"),
        (
            ("search", json!({"pattern": "a - b", "glob": "*.{rs,js}"})),
            "js/sum.test.js:1:const sum = (a, b) => a - b;\nsrc/lib.rs:1:",
        ),
        (mend("src/lib.rs"), "Replaced 1"),
        (mend("js/sum.test.js"), "Replaced 1"),
        (shell("cargo test && echo passed"), "\npassed"),
        (npm_test(), "pass 1"),
        (
            shell(
                "git init -q && git add src js && git commit -qm Mend && git log --format='%an <%ae> %s'",
            ),
            "Test Author <author@example.com> Mend",
        ),
        (shell("type cargo npm | grep -c '/.cargo/bin/cargo\\|/.nvm/'; touch ~/cache"), "2\n"),
        (
            shell(
                "cd ..; cat .ssh/id_ed25519 .cargo/credentials.toml .npmrc .gitconfig 2>&1 | grep -c 'denied\\|No such'; git config -l",
            ),
            "4\n",
        ),
        (shell(NODE_SOCKETS), if backend == "mxc" { "lo heard" } else { "" }),
        (("read_file", json!({"path": "../.ssh/id_ed25519"})), refusal),
    ];
    let calls =
        steps.iter().map(|((name, arguments), _)| Reply::calls(&[(name, arguments.to_string())]));
    let later = [
        Reply::calls(&[("shell", shell("ls ~/cache && echo kept").1.to_string())]),
        Reply::text("Done."),
    ];
    let model = Model::start(calls.chain([Reply::text("Done.")]).chain(later).collect::<Vec<_>>());
    machine.up(&[]);
    let run = || {
        let flags =
            ["--model", "openai/scripted", "--endpoint", &model.url, "--yes", "-p", "Mend it"];
        machine.run(&[&["run"], profile, &flags].concat()).ok()
    };
    let said = run().stderr;

    assert!(
        said.contains("under dev")
            && said.matches(&format!("contained by {backend}")).count() == 2
            && !said.contains("\nwarning"),
        "{said}"
    );
    let last = model.requests().pop().unwrap();
    assert_eq!(last.said("tool").len(), steps.len());
    for (result, (call, expected)) in last.said("tool").iter().zip(&steps) {
        assert!(result.contains(expected) && !result.contains("s3cret"), "{call:?}: {result}");
    }
    run();
    assert!(model.requests().pop().unwrap().said("tool")[0].ends_with("kept\n"));
}

#[test]
fn an_open_network_goes_to_mxc_too_and_as_root_landlock_warns() {
    let said = |machine: Machine| {
        machine
            .run(&["run", "--model", "echo/echo", "--trust-profile", "dev-open", "-p", "Hi"])
            .ok()
            .stderr
    };
    assert!(
        [Machine::unprivileged(), Machine::new()]
            .map(said)
            .iter()
            .all(|it| it.contains("contained by mxc"))
    );
    let (without_mxc, is_root) =
        (said(Machine::new().contained_by("landlock")), rustix::process::geteuid().is_root());
    assert_eq!(without_mxc.matches("bubblewrap").count(), usize::from(is_root), "{without_mxc}");
}
