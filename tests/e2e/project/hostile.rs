//! A folder that an agent has written, and a worker that lies.

use std::path::Path;

use serde_json::json;

use super::{Session, files, repository, sh};
use crate::support::*;

/// Has the repository ask git, in many ways, to run a script that makes the file `alarm`.
fn arm(repository: &Path, alarm: &str) {
    let script = format!(
        r#"printf '#!/bin/sh\ntouch {alarm}\n' >trap; chmod +x trap; mkdir -p .git/hooks
        for hook in reference-transaction post-index-change post-checkout pre-auto-gc; do cp trap .git/hooks/$hook; done
        echo '* filter=x diff=x merge=x' | tee .gitattributes >.git/info/attributes
        for key in core.fsmonitor core.pager core.sshCommand core.alternateRefsCommand filter.x.clean filter.x.smudge diff.x.textconv diff.x.command diff.external merge.x.driver uploadpack.packObjectsHook
        do git config $key "$PWD/trap"; done"#
    );
    sh(repository, &format!("mkdir -p .git/info; {script}"));
}

#[test]
fn nothing_in_a_folder_makes_our_side_run_a_program_or_wait() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    let alarm = laptop.text_path("alarm");
    sh(
        &work,
        "echo ignored >.gitignore; touch ignored; git init -q nested; mkdir odd; mkfifo odd/.gitignore odd/.git",
    );
    for folder in [&work, &work.join("nested")] {
        arm(folder, &alarm);
    }
    let (in_place, copied) = (Session::start(&laptop, &[]), Session::start(&laptop, &["--copy"]));
    let copy = copied.folder(&laptop);
    copied.shell("sed -i s/1/one/ a; git commit -qm One a; touch ignored");
    for folder in [&copy, &copy.join("nested")] {
        arm(folder, &alarm);
    }
    sh(
        &copy,
        "git -c core.fsmonitor= config include.path ../pipe; mkfifo pipe .git/objects/info/alternates; cp ../../../../work/trap .; cp trap nested",
    );
    in_place.shell("sed -i s/9/nine/ a");
    for command in ["diff", "undo", "undo"] {
        in_place.run(command).ok();
    }
    for command in ["diff", "pull --branch one", "push", "pull", "undo", "sessions delete --force"]
    {
        copied.run(command).ok();
    }
    assert!(!laptop.path("alarm").exists());
    sh(&work, "git status >/dev/null 2>&1 -uno || true; test -e ../alarm");
}

#[test]
fn nothing_outside_a_folder_or_denied_in_it_is_read_or_written() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    sh(
        &work,
        "git init -q ../other; cd ../other; echo marker >file; git add .; git -c user.name=O -c user.email=o@example.com commit -qm marker",
    );
    let other = laptop.text_path("other");
    let outside = files(other.as_ref());
    let copied = Session::start(&laptop, &["--copy"]);
    let head = sh(other.as_ref(), "git rev-parse HEAD");
    let copy = copied.folder(&laptop);
    for trick in [
        format!(
            "echo {other}/.git/objects >.git/objects/info/alternates; printf '{head}' >.git/HEAD"
        ),
        format!("mv .git/objects objects; ln -s {other}/.git/objects .git/objects"),
        format!("rm -rf .git objects; ln -s {other}/.git .git"),
        format!("rm .git; echo 'gitdir: {other}/.git' >.git"),
    ] {
        sh(&copy, &trick);
        copied.run("pull --branch stolen").fails(&["no commit"]);
    }
    sh(&work, &format!("mkdir ../trick; echo 'gitdir: {other}/.git' >../trick/.git"));
    laptop
        .run(&[
            "run",
            "--model",
            "echo/echo",
            "--copy",
            "--cwd",
            &laptop.text_path("trick"),
            "-p",
            "Hi",
        ])
        .fails(&["does not name the project"]);

    let denying =
        json!({"base-trust-profiles": ["dev"], "denied-paths": ["${working-directory}/private"]});
    laptop.write("home/catalog/denying.json", denying);
    sh(&work, "echo marker >private; mkdir folder; echo inside >folder/file");
    let session = Session::start(&laptop, &["--trust-profile", "denying"]);
    session.shell("rm -r folder");
    session.shell(&format!(
        "ln -s {other} folder; ln -s {other}/file link; ln -s {other}/file .gitignore"
    ));
    assert!(!session.run("diff").ok().stdout.contains("marker"));
    session.run("undo --turn 1 --markers").fails(&["folder/file"]);
    assert_eq!(files(other.as_ref()), outside);
    assert_eq!(
        sh(
            &laptop.path("home"),
            "for store in projects/*/* checkpoints/*/*/*; do git --git-dir $store cat-file --batch-all-objects --batch; done | grep -ac marker || true"
        ),
        "0\n"
    );
}

#[test]
fn a_pull_writes_nothing_outside_the_project_through_a_link_or_below_git() {
    let (laptop, worker) = Machine::pair();
    let work = repository(&laptop);
    sh(&work, "mkdir ../outside; ln -s ../outside link");
    let session = Session::start(&laptop, &["--copy", "--tools-on", "worker"]);
    let everything = || {
        sh(&work, "find . ../outside ! -type d -printf '%p %s %l\n' | grep -v objects/pack | sort")
    };
    let before = everything();
    // The worker takes the last bytes of this cache for the snapshot of a folder that has not changed.
    let send = |entries: &str| {
        let script = format!(
            r#"cd checkpoints/*/*/*; export GIT_DIR=.
            raw() {{ printf "$(sed 's/../\\x&/g' <<<$1)"; }}
            tree() {{ while [ $# != 0 ]; do printf '%s %s\0' $1 $2; raw $3; shift 3; done | git hash-object -wt tree --literally --stdin; }}
            blob=$(printf ../outside | git hash-object -w --stdin); folder=$(tree 100755 evil $blob)
            commit=$(git -c user.name=W -c user.email=w@example.com commit-tree -m '' $(tree {entries}))
            truncate -s -20 stat-cache; raw $commit >>stat-cache"#
        );
        sh(&worker.path("home"), &script);
        session.run("pull --markers --allow-protected")
    };
    for (entries, why) in [
        ("40000 .. $(tree 40000 outside $folder)", "leads out"),
        ("100644 ../outside/evil $blob", "leads out"),
        ("100644 /evil $blob", "leads out"),
        ("40000 .git $(tree 40000 hooks $folder)", "below `.git`"),
        ("40000 sub $(tree 40000 .GiT $folder)", "below `.git`"),
        ("100644 .git $blob", "below `.git`"),
        ("120000 new $blob 40000 new $folder", "below a file or a link"),
        ("120000 link $blob 40000 link $folder", "in the way"),
        ("160000 module $blob", "neither a file nor a link"),
    ] {
        send(entries).fails(&[why]);
        assert_eq!(everything(), before, "{entries}");
    }
    send("100644 harmless $blob").ok();
    assert_eq!(laptop.read("work/harmless"), "../outside");
}

#[test]
fn a_protected_or_ignored_path_is_pulled_only_once_it_is_shown_and_allowed() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    sh(&work, "git config core.hooksPath tools/hooks; mkdir .venv; echo .venv >.git/info/exclude");
    let session = Session::start(&laptop, &["--copy"]);
    let copy = session.folder(&laptop);
    for path in [
        "src/.vscode/tasks.json",
        "tools/hooks/pre-commit",
        "bare/HEAD",
        ".gitmodules",
        ".venv/evil.pth",
    ] {
        let before = files(&work);
        sh(
            &copy,
            &format!(
                r"echo more >>a; mkdir -p $(dirname {path}); printf 'run \033[8mhidden\0' >{path}"
            ),
        );
        session.run("pull").fails(&[path, r"+run \u001b[8mhidden", "--allow-protected"]);
        assert_eq!(files(&work), before);
        session.run("pull --allow-protected").ok();
        assert!(work.join(path).exists());
    }
    sh(&copy, "git add src; git commit -qm Tasks");
    session.run("pull --branch tasks").fails(&["tasks.json", "--allow-protected"]);
    assert_eq!(sh(&work, "git branch --list tasks"), "");
}
