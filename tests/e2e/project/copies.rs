//! `run --copy`, `push`, `pull`, `sessions delete` and `prune`.

use std::path::Path;

use serde_json::json;

use super::{Session, files, repository, sh, shell_call};
use crate::support::*;

const ON_WORKER: &[&str] = &["--copy", "--tools-on", "worker"];

#[test]
fn a_copy_has_the_projects_own_bytes_and_its_history_and_nothing_that_is_ignored() {
    let (laptop, worker) = Machine::pair();
    let work = repository(&laptop);
    laptop.write(".config/git/ignore", "*.swp\n");
    sh(
        &work,
        r#"git init -q ../lib; (cd ../lib; echo lib >lib.c; git add .; git -c user.name=L -c user.email=l@example.com commit -qm Lib)
        git -c protocol.file.allow=always submodule -q add ../lib lib
        printf '\xef\xbb\xbf.env\r\nbuild/\r\n*.log\r\n!keep.log\r\n' >.gitignore; echo private >>.git/info/exclude
        echo '* text=auto eol=crlf ident filter=gone' >.gitattributes
        mkdir -p build/deep src; echo tracked >build/deep/forced; printf '$Id$\nmixed\r\n' >src/mixed; echo gone >gone
        git add . 2>/dev/null; git add -f build/deep/forced 2>/dev/null; git commit -qm Second; rm gone
        echo edited >>a; echo changed >>lib/lib.c; echo new >lib/new.c; ln -s /nowhere dangling; ln -s src folder
        printf '#!/bin/sh\n' >run; chmod +x run; : >empty; head -c 300000 /dev/urandom >binary
        touch $'line\nfeed' 'quote"and\slash' $'latin\xe9' ' space ' -- -dash ':colon' '*' keep.log
        touch .env build/out build/deep/out src/x.log private x.swp; mkdir build/data; touch build/data/{1.csv,2.bin}"#,
    );
    let status = sh(&work, "git status --porcelain 2>/dev/null");
    let session =
        Session::start(&laptop, &[ON_WORKER, &["--include", "build/data/*.csv"]].concat());
    assert!(
        session.said.contains("in a copy of")
            && session.said.contains("Left behind, as ignored: .env"),
        "{}",
        session.said
    );
    assert_eq!(sh(&work, "git status --porcelain 2>/dev/null"), status);

    sh(
        &work,
        "cp -a . ../expected; cd ../expected; rm .env build/{out,deep/out,data/2.bin} src/x.log private x.swp",
    );
    let lossy = |folder: &std::path::Path| {
        sh(
            folder,
            "find . -name .git -prune -o ! -type d -printf '%y %m %l ' -print0 -o -false | sort -z | sha1sum; find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 sha1sum | sha1sum",
        )
    };
    assert_eq!(lossy(&session.folder(&worker)), lossy(&laptop.path("expected")));
    assert_eq!(session.changed(""), [""; 0]);

    let said = session.shell(
        "git log --format=%s; git blame b | head -1; git -C lib log --format=%s; git submodule status | cut -c1; git branch --show-current
        git commit -qm Third a 2>/dev/null; git log -1 --format=%an",
    );
    for expected in ["Second\nFirst\n", "(Ann ", "Lib\n \nmain\nAnn\n"] {
        assert!(said.contains(expected), "{said}");
    }

    laptop.write("work/b", "one more change");
    let second = Session::start(&laptop, ON_WORKER);
    let sent = second.said.split("of which ").nth(1).unwrap();
    assert!(sent.split(' ').nth(1) == Some("bytes") || sent.starts_with("1."), "{sent}");
    assert!(!second.folder(&worker).join("build/data").exists());
}

#[test]
fn a_plain_folder_a_subfolder_a_work_tree_and_a_long_history_are_copied() {
    let laptop = Machine::founder();
    laptop.write("plain/note", "text");
    let plain = Session::start(&laptop, &["--copy", "--cwd", &laptop.text_path("plain")]);
    plain.shell("echo more >>note");
    assert_eq!(laptop.read("plain/note"), "text");
    plain.run("pull").ok();
    assert_eq!(laptop.read("plain/note"), "textmore\n");
    plain.run("pull --branch x").fails(&["no git repository"]);

    let work = repository(&laptop);
    sh(
        &work,
        r#"for n in $(seq 1100); do printf 'commit refs/heads/long\ncommitter A <a@example.com> %d +0000\ndata 0\n' $((2000000000 + n))
            if [ $n = 1 ]; then echo 'from refs/heads/main'; fi; printf 'M 644 inline src/n\ndata <<E\n%d\nE\n' $n; done | git fast-import --quiet
        git worktree add -q ../tree long"#,
    );
    let below = Session::start(&laptop, &["--copy", "--cwd", &laptop.text_path("tree/src")]);
    let said = below.shell("cat n ../a | head -2; git rev-list --count HEAD; git fsck 2>&1; echo 0 >n; git commit -qam Zero; git status --short");
    assert!(said.starts_with("1100\n1\n1000\nsucceeded"), "{said}");
    assert_eq!(below.changed(""), ["src/n"]);
    below.run("pull --branch zero").ok();
    assert_eq!(sh(&work, "git rev-list --count zero; git show zero:src/n"), "1102\n0\n");

    let run = |flags: &[&str]| laptop.run(&[&["run", "--copy", "-p", "Hi"], flags].concat());
    run(&["--model", "echo/echo", "--cwd", &laptop.text_path("")]).fails(&["home folder"]);
    run(&["--model", "echo/echo", "--include", "["]).fails(&["not a glob"]);
    run(&["echo"]).fails(&["none of its tools works in a folder"]);
}

#[test]
fn a_run_in_an_empty_folder_names_the_flag_and_file_tools_on_two_machines_are_refused() {
    let (laptop, _worker) = Machine::pair();
    assert!(
        Session::start(&laptop, &["--tools-on", "worker"])
            .said
            .contains("empty folder on `worker`. `run --copy`")
    );
    assert!(!Session::start(&laptop, &[]).said.contains("--copy"));
    let split = manifest(
        echo(),
        &[json!({"kind": "filesystem", "executor": "far"}), json!({"kind": "shell"})],
    );
    laptop
        .run_agent(&split, &["--copy", "-p", "Hi"])
        .fails(&["two machines, `worker` and `laptop`"]);
    laptop.run_agent(&split, &["-p", "Hi"]).ok();
    laptop.run(&["undo", &laptop.session("id")]).fails(&["two machines"]);
}

#[test]
fn pushes_and_pulls_merge_three_ways_and_can_be_repeated() {
    let (laptop, worker) = Machine::pair();
    let work = repository(&laptop);
    sh(&work, "chmod 600 a");
    let session = Session::start(&laptop, ON_WORKER);
    let copy = session.folder(&worker);
    session.shell("sed -i s/1/one/ a; mv b moved; mkdir -p new/deep; echo x >new/deep/x");
    sh(&work, "sed -i s/9/nine/ a b; echo mine >mine");

    assert!(session.run("push").ok().stdout.starts_with("Pushed 3 files"));
    assert_eq!(
        sh(&copy, "sed -n '1p;$p' a; tail -1 moved; ls"),
        "one\nnine\nnine\na\nmine\nmoved\nnew\n"
    );
    assert!(session.run("push").ok().stdout.contains("has all"));
    assert_eq!(session.changed(""), ["a", "b", "moved", "new/deep/x"]);
    laptop.write("patch", session.run("diff").ok().stdout);
    sh(&work, "git apply --check ../patch; sed -i s/5/five/ a");

    let index = std::fs::read(work.join(".git/index")).unwrap();
    assert_eq!(
        session.run("pull --json").ok().json()["files"],
        json!(["a", "b", "moved", "new/deep/x"])
    );
    assert_eq!(sh(&work, "grep -c '[a-z]' a; stat -c %a a; ls"), "3\n600\na\nmine\nmoved\nnew\n");
    assert!(session.run("pull").ok().stdout.contains("has all"));
    session.run("push").ok();
    assert_eq!(files(&copy), files(&work));
    assert_eq!(std::fs::read(work.join(".git/index")).unwrap(), index);

    // Ignoring a file on one side does not delete it on the other.
    session.shell("echo new >.gitignore");
    session.run("pull").ok();
    session.run("push").ok();
    assert!(work.join("new/deep/x").exists() && copy.join("new/deep/x").exists());
}

#[test]
fn a_conflict_changes_nothing_unless_markers_are_asked_for() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    sh(&work, r"printf '\0base' >image");
    let session = Session::start(&laptop, &["--copy"]);
    session.shell(r"sed -i s/1/theirs/ a b; printf '\0theirs' >image");
    sh(&work, r"sed -i s/1/ours/ a; printf '\0ours' >image");
    let (ours, theirs) = (files(&work), files(&session.folder(&laptop)));
    for command in ["pull", "push"] {
        session.run(command).fails(&["conflict", "Nothing was changed", "\n  a\n  image"]);
        assert_eq!((files(&work), files(&session.folder(&laptop))), (ours.clone(), theirs.clone()));
    }
    session.run("pull --markers").fails(&["markers", "\n  a\n"]);
    assert!(
        laptop
            .read("work/a")
            .starts_with("<<<<<<< yours\nours\n=======\ntheirs\n>>>>>>> session\n")
    );
    assert_eq!(
        ["b", "image", "image~session"]
            .map(|name| laptop.read(&format!("work/{name}"))[..5].to_owned()),
        ["their", "\0ours", "\0thei"]
    );
    session.run("pull").ok();

    sh(&work, "echo secret >.env; echo .env >>.git/info/exclude");
    session.shell("echo other >.env; echo 0 >b");
    session.run("pull --markers --allow-protected").fails(&["Nothing was changed", "\n  .env"]);
    assert_eq!(laptop.read("work/.env"), "secret\n");
}

#[test]
fn commits_come_as_a_branch_that_only_moves_forward() {
    let (laptop, _worker) = Machine::pair();
    let work = repository(&laptop);
    let session = Session::start(&laptop, ON_WORKER);
    let before = files(&work);
    session.run("pull --branch fix").fails(&["made no commit"]);
    session.shell("git checkout -qb mine; echo 0 >a; git commit -qam Fix; touch loose");
    assert!(session.run("pull --branch fix").ok().stderr.contains("in no commit"));
    session.run("sessions delete").fails(&["never pulled"]);
    session.shell("git add .; git commit -qm More");
    assert_eq!(session.run("pull --branch fix").ok().stderr, "");
    assert_eq!(sh(&work, "git log --format=%s fix; git fsck 2>&1"), "More\nFix\nFirst\n");
    assert_eq!(files(&work), before);

    session.run("pull --branch main").fails(&["checked out"]);
    session.run("pull --branch a..b").fails(&["no name"]);
    session.shell("git commit -q --amend -m Other");
    session.run("pull --branch fix").fails(&["has commits that"]);
    session.run("pull --branch other").ok();
    session.run("sessions delete").ok();
}

#[test]
fn deleting_refuses_to_lose_work_and_prune_frees_only_what_no_session_needs() {
    let laptop = Machine::founder();
    repository(&laptop);
    let [edited, committed, kept] = [(); 3].map(|()| Session::start(&laptop, &["--copy"]));
    edited.shell("echo quince >a");
    committed.shell("git checkout -qb side; echo 0 >a; git commit -qam Side; git checkout -q main");
    for session in [&edited, &committed] {
        session.run("sessions delete").fails(&["never pulled", "--force"]);
        session.shell("true");
        session.run("sessions delete --force").ok();
        assert!(!session.folder(&laptop).exists());
    }
    assert_eq!(sh(&laptop.path("home"), "ls checkpoints/*"), format!("{}\n", kept.id));

    kept.shell("echo 0 >b");
    laptop.run(&["prune", "--yes"]).ok();
    kept.run("pull").ok();
    kept.run("sessions delete").ok();
    let left = || {
        sh(
            &laptop.path("home"),
            "find projects homes checkpoints workspaces -mindepth 2 -maxdepth 2 | cut -d/ -f1 | uniq",
        )
    };
    let shown = laptop.run(&["prune"]).ok().stdout;
    assert!(shown.contains("project caches") && shown.contains("Nothing was removed"), "{shown}");
    assert_eq!(left(), "projects\nhomes\n");
    assert!(
        laptop.run(&["prune", "--yes", "--json"]).ok().json()["freedBytes"].as_u64().unwrap() > 0
    );
    assert_eq!(left(), "");
}

#[test]
fn prune_frees_what_copilot_has_unpacked_and_keeps_its_sign_in() {
    let laptop = Machine::founder();
    laptop.write("home/copilot/ada/packages/1/index.js", "unpacked");
    laptop.write("home/copilot/ada/homes/direct/config.json", "signed in");
    laptop.run(&["prune", "--yes"]).ok();
    assert_eq!(
        sh(&laptop.path("home/copilot"), "find . -type f"),
        "./ada/homes/direct/config.json\n"
    );
}

#[test]
fn copies_checkpoints_and_sign_ins_follow_a_home_that_joins_as_another_user() {
    let (server, solo) = (Machine::founder(), Machine::founder());
    let work = repository(&solo);
    let [copied, in_place] = [&["--copy"][..], &[]].map(|flags| Session::start(&solo, flags));
    copied.shell("echo copied >a");
    in_place.shell("echo 0 >b");
    let user = solo.identity()["user"].as_str().unwrap().to_owned();
    solo.write(&format!("home/agents/{user}/sign-ins/1/auth.json"), "signed in");

    let invitation = server.run(&["invite", "desk", "--user", "ada"]).ok().stdout;
    solo.run(&["join", invitation.trim()]).ok();

    copied.run("sessions delete").fails(&["never pulled"]);
    in_place.run("undo --yes").ok();
    copied.run("pull").ok();
    assert_eq!(sh(&work, "cat a; tail -1 b"), "copied\n9\n");
    assert_eq!(solo.read("home/agents/ada/sign-ins/1/auth.json"), "signed in");
    assert_eq!(sh(&solo.path("home"), &format!("find . -maxdepth 2 -name {user}")), "");
}

#[test]
fn a_detached_run_waits_for_an_approval_and_an_import_gets_its_copy_from_a_push() {
    let laptop = Machine::founder();
    let server = laptop.enrol(Machine::new(), &["server", "--mine"]);
    repository(&laptop);
    let call = shell_call("echo 0 >a");
    let ran = laptop
        .run(&["run", "--model", "echo/echo", "--copy", "--on", "server", "--detach", "-p", &call])
        .ok();
    let session = Session { machine: &laptop, id: ran.stdout.trim().into(), said: ran.stderr };
    eventually("it waits", || laptop.run(&["sessions", "--json"]).json()[0]["waiting"] == true);
    let mut viewer = laptop.start(&["attach", &session.id]);
    viewer.write("1\n");
    viewer.wait().ok();
    assert_eq!(session.changed(""), ["a"]);
    server.run(&["pull", &session.id]).fails(&["made from a folder on `laptop`", "--cwd"]);

    let archive = laptop.write("archive", session.run("export").ok().stdout);
    let id = laptop.run(&["import", &archive, "--json"]).ok().json()["id"].as_str().unwrap().into();
    let imported = Session { machine: &laptop, id, said: String::new() };
    laptop.run(&["send", &imported.id, "--wait", "Hi"]).fails(&["has not arrived"]);
    assert!(imported.run("push").ok().stdout.starts_with("Copied 2 files"));
    imported.run("approvals allow").ok();
    imported.shell("rm b");
    assert_eq!(imported.changed(" --turn 3"), ["b"]);
}

#[test]
fn a_guest_needs_leave_stays_within_its_quota_and_shares_nothing() {
    let start = |settings: &str| {
        let mut host = Machine::new();
        host.write(
            "home/config.toml",
            format!("[[access]]\nuser = 'guest'\nceiling = 'workspace'\ninline = true\n{settings}"),
        );
        host.up(&["--name", "laptop"]);
        let guest = host.enrol(Machine::new(), &["guest", "--user", "guest"]);
        repository(&guest);
        (host, guest)
    };
    let flags = ["--copy", "--tools-on", "laptop"];
    let (_host, guest) = start("");
    guest
        .run(&[&["run", "--model", "echo/echo", "-p", "Hi"], &flags[..]].concat())
        .fails(&["unauthorized", "disk-quota"]);
    guest.run(&["sessions", "delete", &guest.session("id")]).ok();

    let (host, guest) = start("disk-quota = '4MiB'");
    let session = Session::start(&guest, &flags);
    session.shell("echo 0 >a");
    session.run("pull").ok();
    assert_eq!(sh(&host.path("home"), "ls projects checkpoints workspaces | grep -c guest"), "3\n");
    host.run(&["diff", &session.id]).fails(&["not-found"]);
    sh(&guest.path("work"), "head -c 5M /dev/urandom >large");
    session.run("push").fails(&["limit-exceeded", "disk-quota"]);
    assert!(!session.folder(&host).join("large").exists());
}

#[test]
fn a_copy_follows_a_takeover_between_owners_of_one_database() {
    let database = crate::postgres::Postgres::start(None);
    let (mut laptop, desk) = (Machine::new(), Machine::new());
    laptop.up(&["--name", "laptop", "--store", &database.url()]);
    desk.write("home/config.toml", format!("store = '{}'", database.url()));
    let desk = laptop.enrol(desk, &["desk", "--mine"]);
    repository(&laptop);
    let session = Session::start(&laptop, &["--copy", "--on", "desk"]);
    session.shell("echo 0 >a");
    let there = session.folder(&desk);

    session.run("takeover").ok();
    assert!(!there.exists());
    session.shell("echo 1 >>a");
    session.run("pull").ok();
    assert_eq!(laptop.read("work/a"), "0\n1\n");
}

#[test]
fn a_copy_that_cannot_arrive_stays_whole_where_it_was_until_the_takeover_is_repeated() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    repository(&laptop);
    let session = Session::start(&laptop, &["--copy", "--on", "desk"]);
    session.shell("echo 0 >a");
    let there = session.folder(&desk);

    laptop.write("home/workspaces", "This is in the way of every copy.");
    session.run("takeover").fails(&["has moved, but its working copy is still on `desk`"]);
    assert_eq!(sh(&there, "cat a"), "0\n");

    std::fs::remove_file(laptop.path("home/workspaces")).unwrap();
    session.run("takeover").ok();
    assert!(!there.exists());
    session.shell("echo 1 >>a");
    session.run("pull").ok();
    assert_eq!(laptop.read("work/a"), "0\n1\n");
}

#[test]
fn a_terminal_is_shown_the_progress_of_a_copy() {
    let (laptop, _worker) = Machine::pair();
    sh(&laptop.path("work"), "head -c 3M /dev/urandom >large");
    let run = ["run", "--model", "echo/echo", "--copy", "--tools-on", "worker", "--detach"];
    let shown = crate::tui::pane::Pane::start(&laptop, &run).raw("Copied 1 file");
    assert!(shown.contains("1.0 MiB of 3.0 MiB"), "{shown}");
}

#[test]
fn what_only_its_owner_can_read_stays_so_in_a_copy_a_fork_a_push_and_a_pull() {
    let laptop = Machine::new();
    let work = repository(&laptop);
    sh(&work, r"umask 77; printf 'first\0' >key; mkdir vault; echo >vault/note");
    let session = Session::start(&laptop, &["--copy"]);
    let copy = session.folder(&laptop);
    let modes = |folder: &Path, paths: &str| sh(folder, &format!("stat -c %a {paths} | xargs"));
    assert_eq!(modes(&copy, "a key vault vault/note"), "644 600 700 600\n");

    sh(&work, "umask 77; echo >pushed");
    session.run("push").ok();
    session.shell(r"echo >open; umask 77; mkdir made; echo >made/token; printf 'theirs\0' >key");
    let fork = copy.with_file_name(session.run("fork").ok().stdout.trim());
    assert_eq!(modes(&fork, "open pushed made made/token"), "644 600 700 600\n");

    sh(&work, r"printf 'ours\0' >key");
    session.run("pull --markers").fails(&["These have conflicts", "\n  key"]);
    assert_eq!(modes(&work, "open made made/token key key~session"), "644 700 600 600 600\n");
}
