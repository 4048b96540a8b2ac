//! Forks of a session that has a working copy.

use super::*;

#[test]
fn a_fork_gets_the_files_of_its_last_turn_and_keeps_what_was_pushed_since() {
    let (laptop, worker) = Machine::pair();
    repository(&laptop);
    let session = Session::start(&laptop, &["--copy", "--tools-on", "worker"]);
    session.shell("echo one >a; echo built >.gitignore; touch built");
    session.shell("echo two >a; touch late");
    laptop.write("work/b", "mine\n");
    session.run("push").ok();
    let fork = |words| Session {
        machine: &laptop,
        id: session.run(words).ok().stdout.trim().into(),
        said: String::new(),
    };

    let (whole, early) = (fork("fork"), fork("fork --turn 1"));
    assert_eq!(files(&whole.folder(&worker)), files(&session.folder(&worker)));
    assert_eq!(
        sh(&early.folder(&worker), "cat a b; ls; git log --format=%s"),
        "one\nmine\na\nb\nbuilt\nFirst\n"
    );
    early.run("approvals allow").ok();
    early.shell("echo other >a");
    assert_eq!(early.changed(" --turn 2"), ["a"]);
    assert_eq!(sh(&session.folder(&worker), "cat a"), "two\n");

    session.run("sessions delete --force").ok();
    early.run("pull").ok();
    assert_eq!(sh(&laptop.path("work"), "cat a b; ls"), "other\nmine\na\nb\n");

    drop(worker);
    early.run("fork").fails(&["worker"]);
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json().as_array().unwrap().len(), 2);
}
