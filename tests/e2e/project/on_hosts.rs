//! Machines that cannot see each other's files, and the faults that root can make.

use std::path::Path;

use rustix::process::Signal;

use super::{Session, files, repository, sh};
use crate::support::*;

/// A laptop and a server, with a repository on the first.
fn apart(lan: &Lan) -> ([Machine; 2], [Host; 2]) {
    let hosts = [lan.host(), lan.host()];
    let [mut laptop, mut server] = hosts.each_ref().map(|host| Machine::new().on(host));
    laptop.hide_from(&mut server);
    laptop.up(&["--name", "laptop"]);
    let server = laptop.enrol(server, &["server", "--mine"]);
    repository(&laptop);
    ([laptop, server], hosts)
}

#[test]
fn a_takeover_brings_the_whole_copy_with_its_checkpoints_or_moves_nothing() {
    let Some(lan) = Lan::new() else { return };
    let ([laptop, server], _hosts) = apart(&lan);
    assert!(server.sh(&format!("ls -A {}", laptop.text_path(""))).is_empty());
    let session = Session::start(&laptop, &["--copy", "--on", "server"]);
    session.shell("echo out >.gitignore; mkdir -p out/empty; echo built >out/x; echo 0 >a; git commit -qm Zero a");
    session.shell("echo more >>b");
    let there = session.folder(&server);
    let whole = |folder: &Path| {
        sh(folder, "find . -printf '%p %y %l\n' | sort; find . -type f -exec sha1sum {} + | sort")
    };
    let before = whole(&there);

    session.run(&format!("takeover --cwd {}", laptop.text_path("work"))).fails(&["never pulled"]);
    laptop.write("home/checkpoints", "in the way");
    session.run("takeover").fails(&["could not be fetched", "nothing has moved"]);
    assert_eq!([laptop.session("owner"), laptop.session("state")], ["server", "running"]);
    std::fs::remove_file(laptop.path("home/checkpoints")).unwrap();

    session.run("takeover").ok();
    assert_eq!(whole(&session.folder(&laptop)), before);
    assert!(!there.exists());
    assert!(session.shell("git log -1 --format=%s; cat out/x").starts_with("Zero\nbuilt\n"));
    session.run("undo --turn 2").ok();
    session.run("takeover --to server").ok();
    session.run("pull").ok();
    assert_eq!(
        sh(&laptop.path("work"), "cat a; tail -1 b; ls -A"),
        "0\n9\n.git\n.gitignore\na\nb\n"
    );
    session.run("pull --branch zero").ok();
}

#[test]
fn a_copy_goes_through_a_hub_and_on_from_where_it_was_cut() {
    let Some(lan) = Lan::new() else { return };
    let ([laptop, _server], _hosts) = apart(&lan);
    let behind = lan.host();
    behind.drop_inbound();
    let mut worker = Machine::new().on(&behind);
    let token = laptop.run(&["invite", "worker", "--mine", "--role", "worker"]).ok().stdout;
    worker.run(&["join", token.trim()]).ok();
    let hub = format!("https://{}", laptop.ready["address"].as_str().unwrap());
    worker.up(&["--hub", &hub]);
    sh(&laptop.path("work"), "for n in $(seq 12); do head -c 8M /dev/urandom >$n; done");

    let mut run = laptop.start(&[
        "run",
        "--model",
        "echo/echo",
        "--copy",
        "--tools-on",
        "worker",
        "-p",
        "Hi",
    ]);
    let has_pack =
        || sh(&worker.path("home"), "find . -name 'pack-*.pack' -size +30M").contains("pack");
    eventually("a pack has arrived", has_pack);
    run.signal(Signal::KILL);
    run.wait();
    let session = Session { machine: &laptop, id: laptop.session("id"), said: String::new() };
    let sent = session.run("push --json").ok().json()["sentBytes"].as_u64().unwrap();
    assert!(sent < 65 << 20, "{sent}");
    assert_eq!(files(&session.folder(&worker)), files(&laptop.path("work")));

    sh(&laptop.path("work"), "for n in $(seq 12); do head -c 8M /dev/urandom >$n; done");
    let packs =
        || sh(&worker.path("home"), "find . -name 'pack-*.pack' -size +30M").lines().count();
    let before = packs();
    let mut push = laptop.start(&["push", &session.id]);
    eventually("a pack has arrived", || packs() > before);
    worker.node = None;
    worker.up(&[]);
    push.wait().ok();
    assert_eq!(files(&session.folder(&worker)), files(&laptop.path("work")));
}

#[test]
fn a_kill_in_the_middle_of_a_pull_loses_nothing_and_the_next_one_ends_it() {
    let Some(lan) = Lan::new() else { return };
    let ([laptop, _server], _hosts) = apart(&lan);
    let work = laptop.path("work");
    sh(&work, "mkdir many; for n in $(seq 2000); do printf '1\n2\n3\n' >many/$n; done");
    let session = Session::start(&laptop, &["--copy", "--tools-on", "server"]);
    session.shell("for file in many/*; do echo theirs >>$file; done");
    sh(&work, "sed -i 1iours many/*");
    for sign in [".outrigger-staging/5", "many/1"] {
        let mut pull = laptop.start(&["pull", &session.id]);
        let has_theirs = |path: &str| {
            std::fs::read_to_string(work.join(path)).is_ok_and(|text| text.contains("theirs"))
        };
        while is_alive(pull.pid()) && !has_theirs(sign) {}
        pull.signal(Signal::KILL);
        pull.wait();
        assert_eq!(sh(&work, "cat many/* | grep -c '^ours$'"), "2000\n");
    }
    session.run("pull").ok();
    assert_eq!(
        sh(&work, "cat many/* | grep -c '^theirs$'; cat many/77; ls -A"),
        "2000\nours\n1\n2\n3\ntheirs\n.git\na\nb\nmany\n"
    );
}

/// A small file system at a folder, until this is dropped.
struct SmallDisk<'a>(&'a Path);

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        sh("/".as_ref(), &format!("umount --lazy {}", self.0.display()));
    }
}

#[test]
fn a_full_disk_in_a_pull_or_an_undo_changes_nothing() {
    let Some(_root) = Lan::new() else { return };
    let laptop = Machine::founder();
    let work = laptop.path("work");
    sh(&work, "mount -t tmpfs -o size=4M none .");
    let _disk = SmallDisk(&work);
    repository(&laptop);
    sh(&work, "echo filler >.gitignore; head -c 1M /dev/urandom >data");
    let (copied, in_place) = (Session::start(&laptop, &["--copy"]), Session::start(&laptop, &[]));
    copied.shell("sed -i s/1/one/ a; head -c 1M /dev/urandom >new");
    in_place.shell("rm data; sed -i s/9/nine/ b");
    sh(
        &work,
        "sed -i s/5/five/ a b; cat /dev/zero >filler 2>/dev/null || truncate -s -200K filler",
    );
    let before = files(&work);
    copied.run("pull").fails(&["disk is full"]);
    in_place.run("undo").fails(&["disk is full"]);
    assert_eq!(files(&work), before);

    sh(&work, "rm filler");
    copied.run("pull").ok();
    in_place.run("undo").ok();
    assert_eq!(
        sh(&work, "grep -h '[a-z]' a b; ls -A"),
        "one\nfive\nfive\n.git\n.gitignore\na\nb\ndata\nnew\n"
    );
}
