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

fn shell(command: &str) -> (&'static str, Value) {
    ("shell", json!({"command": command}))
}

#[test]
fn coder_mends_and_commits_a_rust_and_a_node_project_and_reads_no_credential() {
    let mut machine = Machine::unprivileged();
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
                "cd ..; cat .ssh/id_ed25519 .cargo/credentials.toml .npmrc .gitconfig 2>&1 | grep -c denied; git config -l",
            ),
            "4\n",
        ),
        (("read_file", json!({"path": "../.ssh/id_ed25519"})), "Permission denied"),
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
        machine
            .run(&[
                "run",
                "--model",
                "openai/scripted",
                "--endpoint",
                &model.url,
                "--yes",
                "-p",
                "Mend it",
            ])
            .ok()
    };
    let said = run().stderr;

    assert!(
        said.contains("under dev")
            && said.matches("contained by landlock").count() == 2
            && !said.contains("warning"),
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
fn only_as_root_does_dev_warn_and_point_to_bubblewrap() {
    let said = Machine::founder().run(&["run", "coder", "-p", "Hi"]).ok().stderr;
    assert_eq!(
        said.matches("bubblewrap").count(),
        usize::from(rustix::process::geteuid().is_root()),
        "{said}"
    );
}
