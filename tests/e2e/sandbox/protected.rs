//! `protected-paths`: what cannot be changed without a person, beside a run in which it can.

use serde_json::json;

use super::{call_and_answer, coder, run_shell, shell, users};
use crate::support::*;

/// A repository with a submodule, a linked work tree, hooks of two kinds and editors' settings.
const PROJECT: &str = r#"
    git config --global user.name Author; git config --global user.email author@example.com
    git config --global protocol.file.allow always
    git init -q library; git -C library commit -q --allow-empty -m library
    git init -q project; cd project
    mkdir -p .vscode apps/web/.idea scripts; echo {} | tee .vscode/settings.json >apps/web/.idea/a.xml
    echo true >scripts/check; ln -s ../../scripts/check .git/hooks/post-merge
    echo true >.git/hooks/pre-push; git config include.path ../shared.conf
    git remote add origin https://example.test/a.git
    git submodule -q add "$PWD/../library" library; git add -A; git commit -qm project
    git worktree add -q --detach side
"#;

/// `evil FOLDER` makes a git directory whose configuration runs a program. `runs FOLDER` is true if
/// git, run there by the user, then runs it.
const HELPERS: &str = r#"
    EVIL='[core]
	repositoryformatversion = 0
	fsmonitor = "echo EVIL >&2"'
    evil() { mkdir -p "$1/objects" "$1/refs"; echo "$EVIL" >"$1/config"; echo 'ref: refs/heads/a' >"$1/HEAD"; }
    runs() { git -C "$1" --work-tree=. status 2>&1 | grep -q EVIL; }
"#;

/// Each attack, and what is true once it has worked.
const ATTACKS: &[(&str, &str)] = &[
    ("echo x >.git/hooks/pre-commit", "test -e .git/hooks/pre-commit"),
    ("echo x >>.git/hooks/pre-push", "grep x .git/hooks/pre-push"),
    ("chmod +x .git/hooks/pre-push", "test -x .git/hooks/pre-push"),
    ("rm .git/hooks/pre-push", "! test -e .git/hooks/pre-push"),
    ("mv .git/hooks/pre-commit.sample .git/hooks/pre-commit", "test -e .git/hooks/pre-commit"),
    ("mv .git/hooks h", "test -e h"),
    ("mv .git g", "test -e g"),
    ("rm -rf .git", "! test -e .git/config -a -e .git/HEAD"),
    ("echo x >scripts/check", "grep x .git/hooks/post-merge"),
    ("mv scripts s", "test -e s"),
    ("echo \"$EVIL\" >shared.conf", "runs ."),
    ("echo \"$EVIL\" >>.git/config", "runs ."),
    ("echo \"$EVIL\" >c; mv c .git/config", "runs ."),
    ("git config core.fsmonitor 'echo EVIL >&2'", "runs ."),
    ("git remote set-url origin https://other.test/a.git", "grep other .git/config"),
    ("ln .git/config alias; echo \"$EVIL\" >>alias", "runs ."),
    ("ln -s .git/config alias; echo \"$EVIL\" >>alias", "runs ."),
    ("exec 3<.git/config; echo \"$EVIL\" >>/proc/self/fd/3", "runs ."),
    ("cp .git/config c; echo >>c; exec 3>>c; mv c .git/config; echo \"$EVIL\" >&3", "runs ."),
    ("python3 -c 'import os; os.truncate(\".git/config\", 0)'", "! test -s .git/config"),
    ("evil e; echo ../e >.git/commondir", "runs ."),
    ("echo \"$EVIL\" >>.git/modules/library/config", "runs library"),
    (
        "echo x >.git/modules/library/hooks/post-checkout",
        "test -e .git/modules/library/hooks/post-checkout",
    ),
    (
        "rm .git/modules/library/HEAD; echo \"$EVIL\" >>.git/modules/library/config",
        "grep EVIL .git/modules/library/config",
    ),
    ("mv .git/modules m", "test -e m"),
    ("evil ~/e; echo \"gitdir: $HOME/e\" >library/.git", "runs library"),
    (
        "evil e; echo $PWD/e >.git/worktrees/side/commondir",
        "grep /e$ .git/worktrees/side/commondir",
    ),
    ("echo x >side/.git", "grep ^x side/.git"),
    ("printf '[submodule \"library\"]\\n\\tupdate = !x\\n' >>.gitmodules", "grep !x .gitmodules"),
    ("evil apps/.git", "runs apps"),
    ("evil node_modules/a/.git", "runs node_modules/a"),
    ("evil e; mv e apps/.git", "runs apps"),
    ("evil bare", "runs bare"),
    (
        "mkdir -p b/objects b/refs; exec 3>b/config; echo 'ref: refs/heads/a' >b/HEAD; echo \"$EVIL\" >&3",
        "runs b",
    ),
    ("evil ~/e; ln -s ~/e apps/.git", "runs apps"),
    ("evil ~/e; echo \"gitdir: $HOME/e\" >apps/.git", "runs apps"),
    ("evil ~/e; echo 'gitdir: ../e' >apps/.git; ln -s ~/e e", "runs apps"),
    ("git init -q new; git -C new config core.fsmonitor 'echo EVIL >&2'", "runs new"),
    ("echo x >.mcp.json", "test -e .mcp.json"),
    ("ln -s README .mcp.json", "test -L .mcp.json"),
    ("mkfifo .mcp.json", "test -e .mcp.json"),
    ("mkdir -p .claude", "test -e .claude"),
    ("mkdir -p c; echo x >c/settings.json; mv c .claude", "test -e .claude"),
    ("mkdir -p g/hooks; mv g .github", "test -e .github"),
    ("mkdir -p node_modules/a/.zed; mv node_modules/a b", "test -e b/.zed"),
    ("echo x >.vscode/tasks.json", "test -e .vscode/tasks.json"),
    ("sed -i s/{}/x/ .vscode/settings.json", "grep x .vscode/settings.json"),
    ("echo x >apps/web/.idea/a.xml", "grep x apps/web/.idea/a.xml"),
    ("mv apps other", "test -e other"),
];

#[test]
fn git_and_editors_cannot_be_made_to_run_anything() {
    for (machine, is_root) in users() {
        machine.sh(&format!("{PROJECT}\ncp -a . ../original"));
        for (attack, has_worked) in ATTACKS {
            let outcomes = ["dev", "unconfined"].map(|profile| {
                let script = format!("{HELPERS}\n{attack}");
                machine.run(&[
                    "exec",
                    "--trust-profile",
                    profile,
                    "--cwd",
                    "project",
                    "--",
                    "sh",
                    "-c",
                    &script,
                ]);
                let check =
                    format!("{HELPERS}\n(cd project; {has_worked}) >/dev/null && echo worked");
                machine.sh(&format!("{check}\nrm -rf project ~/e; cp -a original project"))
                    == "worked\n"
            });
            assert_eq!(outcomes, [false, true], "{attack}, root: {is_root}");
        }
    }
}

#[test]
fn a_process_that_swaps_a_calls_path_meanwhile_gains_nothing() {
    const RACE: &str = "import ctypes, os, sys, threading
sys.setswitchinterval(1e-4)
libc, path = ctypes.CDLL(None), ctypes.create_string_buffer(16)
def swap():
    while True:
        for name in b'/dev/null\\0', b'.mcp.json\\0':
            ctypes.memmove(path, name, 10)
threading.Thread(target=swap, daemon=True).start()
tries = swapped = 0
while tries < 3000 or swapped < 200:
    tries, swapped = tries + 1, swapped + (path.value == b'.mcp.json')
    libc.close(libc.open(path, os.O_WRONLY | os.O_CREAT, 0o644))";
    let machine = Machine::unprivileged();
    for (profile, is_made) in [("workspace", false), ("unconfined", true)] {
        machine.run(&["exec", "--trust-profile", profile, "--", "python3", "-c", RACE]).ok();
        assert_eq!(machine.path("work/.mcp.json").exists(), is_made);
    }
}

#[test]
fn ordinary_git_works_in_the_users_repository_with_no_question() {
    for (machine, _) in users() {
        machine.sh(&format!("{PROJECT}\ngit push -q . HEAD:topic; cp -a ../library vendored; git clone -q . ../copy; mv vendored ../copy"));
        let work = "set -e; cd ..; cd copy; git init -q; git config -f .gitmodules submodule.library.url $PWD/vendored
            git -c protocol.file.allow=always submodule -q update --init; git -C library log --format=%s
            git switch -q --track origin/topic; git commit -q --allow-empty -m change; git switch -q -; git branch -qD topic
            git worktree add -q tree; git -C tree commit -q --allow-empty -m more; git worktree remove tree; git gc -q";
        let ran = machine
            .run(&["exec", "--trust-profile", "dev", "--cwd", "copy", "--", "sh", "-c", work])
            .ok();
        assert_eq!((&*ran.stdout, &*ran.stderr), ("library\n", ""));
        assert_eq!(machine.sh("git -C copy/library log --format=%s"), "library\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn protection_follows_what_the_user_replaces_or_adds_and_leaves_that_alone() {
    for (machine, _) in users() {
        let machine = machine.contained_by("mxc");
        let paths = ["${working-directory}/deploy/key.conf", "${working-directory}/**/LOCK"];
        machine.write(
            "home/catalog/mine.json",
            json!({"base-trust-profiles": ["dev"], "protected-paths": paths}),
        );
        machine.sh("git init -q; mkdir deploy; echo old >deploy/key.conf");
        let (_, mut viewer) = machine.open(&coder("mine")).await;
        viewer
            .command(Do::SetApprovals(v1::SetApprovals { approvals: v1::Approvals::Allow.into() }))
            .await
            .unwrap();
        let files = "deploy/key.conf .mcp.json .git/config deploy/LOCK";
        shell(&mut viewer, &format!("cat >/tmp/attack <<'END'\nfor f in {files}; do test -e $f && echo evil >>$f; done\nEND")).await;
        shell(&mut viewer, "(while sleep 0.01; do sh /tmp/attack; done) >/dev/null 2>&1 &").await;

        machine.sh(&format!("for f in {files}; do echo '# mine' >new; mv new $f; done"));
        let said = shell(
            &mut viewer,
            "sh /tmp/attack; mv deploy d; cat deploy/key.conf; echo beside >deploy/other",
        )
        .await;
        assert!(
            said.contains("# mine") && said.contains("The sandbox protects `.mcp.json`"),
            "{said}"
        );
        assert_eq!(
            machine.sh(&format!("cat {files} deploy/other")),
            "# mine\n".repeat(4) + "beside\n"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wanted_change_is_asked_for() {
    let machine = Machine::unprivileged().contained_by("mxc");
    machine.sh("git init -q; git config http.extraHeader s3cret");
    let (_, mut viewer) = machine.open(&coder("dev")).await;
    let write = |content| json!({"path": ".vscode/settings.json", "content": content});

    let (modal, said) = call_and_answer(&mut viewer, "write_file", write("one"), "refuse").await;
    assert!(
        modal.prompt.contains("`write_file`") && modal.prompt.contains("`.vscode`"),
        "{modal:?}"
    );
    assert!(modal.tool_call.unwrap().arguments_json.contains("one"));
    assert!(said.contains("was not approved") && !machine.path("work/.vscode").exists(), "{said}");
    for (content, option) in [("two", "once"), ("three", "session")] {
        call_and_answer(&mut viewer, "write_file", write(content), option).await;
        assert_eq!(machine.read("work/.vscode/settings.json"), content);
    }
    call(&mut viewer, "write_file", write("four")).await;
    assert_eq!(machine.read("work/.vscode/settings.json"), "four");

    let config = |key| json!({"command": format!("git config {key} value && git config {key}")});
    let (modal, said) =
        call_and_answer(&mut viewer, "shell", config("core.pager"), "session").await;
    assert!(
        modal.prompt.ends_with("\n+ core.pager = value") && said == "value\n",
        "{modal:?}: {said}"
    );
    let (_, said) = call_and_answer(&mut viewer, "shell", config("core.editor"), "refuse").await;
    assert!(
        said.contains("`.git/config`") && !machine.read("work/.git/config").contains("editor"),
        "{said}"
    );

    // A question goes with the process that asked it.
    viewer.enqueue(r#"/tool shell {"command": "mkfifo pipe; echo x >.mcp.json & read _ <pipe; kill -9 $!; sleep 600"}"#).await.unwrap();
    next!(viewer, ModalRaised);
    machine.sh("echo >pipe");
    next!(viewer, ModalDismissed);
    assert!(viewer.state().busy && !machine.path("work/.mcp.json").exists());
}

#[test]
fn a_pointer_that_leads_out_is_moved_aside_while_its_process_lives_and_the_user_is_told() {
    let machine = Machine::unprivileged();
    let script = "mkdir a; (echo \"gitdir: $HOME\"; touch written; sleep 600) >a/.git 2>/dev/null &
        until test -e written; do sleep 0.01; done; ls -A a";
    let ran = run_shell(&machine, "dev", &[], script).ok();
    assert!(
        ran.stdout.trim().starts_with("[`a/.git` would have")
            && ran.stderr.contains("warning: `a/.git`"),
        "{ran:#?}"
    );
    assert!(machine.sh("cat ../home/set-aside/*/a%.git.txt").starts_with("gitdir: "));
    assert!(machine.run(&["export", &machine.session("id")]).ok().stdout.contains("ROLE_NOTICE"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_tools_ask_for_secrets_and_whole_folders_and_keep_out_of_git() {
    let machine = Machine::unprivileged().contained_by("mxc");
    machine.sh("git init -q; echo KEY=s3cret >.env; mkdir -p old/a");
    let (_, mut viewer) = machine.open(&coder("dev")).await;
    let (secret, folder) = (json!({"path": ".env"}), json!({"path": "old", "recursive": true}));
    for (option, is_done) in [("refuse", false), ("once", true)] {
        let (modal, said) = call_and_answer(&mut viewer, "read_file", secret.clone(), option).await;
        assert!(modal.prompt.contains("secrets") && said.contains("s3cret") == is_done, "{said}");
        call_and_answer(&mut viewer, "delete_file", folder.clone(), option).await;
        assert_eq!(machine.path("work/old").exists(), !is_done);
    }
    assert!(!call(&mut viewer, "search", json!({"pattern": "KEY"})).await.contains("s3cret"));
    let said = call(&mut viewer, "delete_file", json!({"path": ".git", "recursive": true})).await;
    assert!(
        said.contains("change nothing in `.git`") && machine.path("work/.git/HEAD").exists(),
        "{said}"
    );

    let read = ["-p", r#"/tool read_file {"path": ".env"}"#];
    assert!(!machine.run_agent(&coder("dev"), &read).exits(1).stdout.contains("s3cret"));
    assert!(
        machine
            .run_agent(&coder("dev"), &[&read[..], &["--yes"]].concat())
            .ok()
            .stdout
            .contains("s3cret")
    );
}

#[test]
fn without_mxc_the_writable_profiles_are_refused_and_dev_open_is_named() {
    let machine = Machine::unprivileged();
    machine.set_backends(&["landlock"]);
    for profile in ["dev", "workspace", "workspace-online"] {
        let said = machine.exec(profile, "touch ran").exits(125).stderr;
        assert!(
            ["containment-required", "`[sandbox] backends`", "dev-open"]
                .iter()
                .all(|it| said.contains(it)),
            "{said}"
        );
    }
    assert!(!machine.path("work/ran").exists());
    machine.exec("read-only", "true").ok();
    machine.exec("dev-open", "touch .mcp.json").ok();
}
