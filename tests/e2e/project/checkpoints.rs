//! `diff` and `undo`, mostly in the user's own folder.

use serde_json::json;

use super::{Session, files, repository, sh, shell_call};
use crate::support::*;
use crate::tui::pane::Pane;

#[test]
fn each_turn_is_a_patch_that_git_takes_and_the_repository_is_never_touched() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    sh(&work, "echo 0 >>b; git stash -q; cp -a . ../before");
    let git_files = || sh(&work, "find .git -type f -exec sha1sum {} + | sort");
    let untouched = git_files();
    let session = Session::start(&laptop, &[]);
    session.call("write_file", json!({"path": "new", "content": "made\r\n"}));
    session.say("Only talk");
    sh(&work, "echo mine >mine");
    session.shell(r"rm b; chmod +x a; ln -s a link; head -c 999 /dev/urandom >binary; printf '\033[2J\351' >raw");

    assert_eq!(session.changed(" --turn 1"), ["new"]);
    assert_eq!(session.changed(" --turn 2"), [""; 0]);
    assert_eq!(session.changed(""), ["a", "b", "binary", "link", "new", "raw"]);
    session.run("diff --turn 4").fails(&["Turn 4 has no checkpoint", "is 3"]);
    assert!(session.run("diff --stat").ok().stdout.contains("0      9        b\n"));
    let patch = std::fs::File::create(laptop.path("patch")).unwrap();
    assert!(laptop.command(&["diff", &session.id]).stdout(patch).status().unwrap().success());
    sh(&laptop.path("before"), "git apply ../patch 2>/dev/null; echo mine >mine");
    assert_eq!(files(&laptop.path("before")), files(&work));
    assert!(!Pane::start(&laptop, &["diff", &session.id]).raw("u001b").contains("\x1b[2J\u{fffd}"));

    session.run("undo").ok();
    session.run("undo --turn 1").ok();
    assert_eq!(sh(&work, "ls"), "a\nb\nmine\n");
    assert_eq!(git_files(), untouched);
}

#[test]
fn an_undo_keeps_later_edits_can_be_undone_and_is_told_to_the_model() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    let edit = json!({"path": "a", "old_text": "1", "new_text": "one"}).to_string();
    let model = Model::start([
        Reply::calls(&[("edit_file", edit)]),
        Reply::text("Done."),
        Reply::text("I see."),
    ]);
    laptop
        .run_agent(&manifest(model.definition(), &[json!({"kind": "filesystem"})]), &["-p", "Edit"])
        .ok();
    let session = Session { machine: &laptop, id: laptop.session("id"), said: String::new() };
    let ends = || sh(&work, "sed -n '1p;$p' a");

    sh(&work, "sed -i s/9/nine/ a");
    let undone = session.run("undo").ok();
    assert!(
        undone.stdout.starts_with("Took back turn 1") && undone.stderr.is_empty(),
        "{undone:?}"
    );
    assert_eq!(ends(), "1\nnine\n");
    assert!(session.run("undo --turn 1").ok().stdout.starts_with("Nothing of turn 1"));
    assert!(session.run("undo").ok().stdout.starts_with("Brought back turn 1"));
    assert_eq!(ends(), "one\nnine\n");

    sh(&work, "sed -i s/one/uno/ a");
    session.run("undo --turn 1").fails(&["Nothing was changed", "\n  a"]);
    assert_eq!(ends(), "uno\nnine\n");
    session.say("Well?");
    let told = model.requests().pop().unwrap().said("user").concat();
    assert!(
        told.contains(r#"taken back the changes of turn 1 to ["a"]"#) && told.contains("restored"),
        "{told}"
    );
}

#[test]
fn an_undo_says_what_it_cannot_cover_and_deletes_nothing_that_was_there_before() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    sh(
        &work,
        "printf '.env\nout\n' >.gitignore; echo secret >.env; mkdir out; echo 1 >out/kept; git add -f out/kept; truncate -s 33M large",
    );
    let session = Session::start(&laptop, &[]);
    session.run("undo").fails(&["No turn has changed"]);
    session.shell("echo out >.gitignore; echo small >large; echo 2 >out/kept; touch out/new; mkfifo pipe; truncate -s 33M a");
    let said = session.run("undo").ok().stderr;
    assert!(
        said.contains("as ignored: .env, out/new") && said.contains("as too large: a, large"),
        "{said}"
    );
    assert_eq!(
        sh(&work, "cat .gitignore .env large out/kept; stat -c %s a"),
        ".env\nout\nsecret\nsmall\n1\n34603008\n"
    );
}

#[test]
fn on_a_terminal_an_undo_asks_about_files_that_no_file_tool_wrote() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    let write = ("write_file", json!({"path": "./made", "content": "x"}).to_string());
    let model = Model::start([Reply::calls(&[write]), Reply::text("Half ⏸ done.")]);
    let agent =
        laptop.write("agent.json", manifest(model.definition(), &[json!({"kind": "filesystem"})]));
    let id = laptop.run(&["run", &agent, "--detach", "-p", "Go"]).ok().stdout.trim().to_owned();
    eventually("the file is made", || model.requests().len() == 2);
    laptop.write("work/b", "my own edit");
    laptop.run(&["undo", &id]).fails(&["A turn is running"]);
    model.go_on();
    eventually("the turn ends", || laptop.run(&["sessions", "--json"]).json()[0]["busy"] == false);

    for (answer, status, left) in [("n", 1, "a\nb\nmade\n"), ("y", 0, "a\nb\n")] {
        let pane = Pane::start(&laptop, &["undo", &id]);
        assert!(!pane.shows(&["no file tool wrote", "\n  b\n", "[y/N]"]).contains("made"));
        pane.press(&[answer, "Enter"]);
        pane.exits(status);
        assert_eq!(sh(&work, "ls"), left);
    }
}

#[test]
fn below_the_top_only_what_the_session_can_write_is_its_own() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    sh(&work, "echo '*.o' >.gitignore; mkdir src");
    let session = Session::start(&laptop, &["--cwd", &laptop.text_path("work/src")]);
    let mut turn = laptop.start(&[
        "send",
        &session.id,
        "--wait",
        &shell_call("touch x.c x.o; until [ -e ../go ]; do sleep 0.05; done"),
    ]);
    eventually("the command runs", || work.join("src/x.o").exists());
    laptop.write("work/go", "");
    turn.wait().ok();
    assert_eq!(session.changed(""), ["src/x.c"]);
    session.run("undo").ok();
    assert_eq!(sh(&work, "ls go src"), "go\n\nsrc:\nx.o\n");
}

#[test]
fn a_push_during_a_turn_is_not_undone_with_it_and_a_killed_turn_can_be() {
    let mut laptop = Machine::founder();
    let work = repository(&laptop);
    let session = Session::start(&laptop, &["--copy"]);
    let (id, copy) = (session.id.clone(), session.folder(&laptop));
    laptop.run(&["send", &id, &shell_call("sed -i s/1/one/ a; touch started; sleep 999")]).ok();
    eventually("the command runs", || copy.join("started").exists());
    sh(&work, "sed -i s/9/nine/ a");
    session.run("push").ok();
    laptop.node = None;
    laptop.up(&[]);
    laptop.run(&["undo", &id]).ok();
    assert_eq!(files(&copy), files(&work));
}

#[test]
fn a_checkpoint_holds_up_the_first_call_and_not_the_first_word() {
    let laptop = Machine::founder();
    let work = repository(&laptop);
    let session = Session::start(&laptop, &[]);
    session.shell("true");
    let lock = sh(&laptop.path("home"), "realpath checkpoints/*/*/*/log.flock");
    let lock = std::fs::File::open(lock.trim()).unwrap();
    lock.lock().unwrap();
    assert_eq!(session.say("At once"), "At once\n");
    let mut turn = laptop.start(&["send", &session.id, "--wait", "--json", &shell_call("rm a")]);
    turn.expect("toolCall");
    assert!(work.join("a").exists());
    drop(lock);
    turn.wait().ok();
    assert_eq!(session.changed(" --turn 3"), ["a"]);
}

#[test]
fn the_terminal_ui_shows_changes_by_file_with_the_lines_that_an_overwrite_removed() {
    let laptop = Machine::founder();
    repository(&laptop);
    let session = Session::start(&laptop, &[]);
    session.shell("echo replaced >a; echo added >>b");
    let pane = Pane::start(&laptop, &["attach", &session.id]);
    pane.shows(&["Type a message"]);
    pane.press(&["C-l"]);
    pane.shows(&["─ Changes", "❯ a +1 −9", "b +1 −0", "  - 3\n"]);
    pane.press(&["Down"]);
    pane.shows(&["❯ b +1 −0", "  + added"]);
}

#[test]
fn a_read_only_folder_stops_an_undo_before_any_file_changes() {
    let laptop = Machine::unprivileged();
    let session = Session::start(&laptop, &[]);
    session.shell("echo 1 >a; mkdir locked; echo 2 >locked/b; chmod a-w locked");
    session.run("undo --yes").fails(&["Nothing was changed", "\n  locked/b"]);
    assert_eq!(laptop.read("work/a"), "1\n");

    sh(&laptop.path("work"), "chmod u+w locked");
    session.run("undo --yes").ok();
    assert_eq!(sh(&laptop.path("work"), "ls"), "");
}

#[test]
fn what_only_its_owner_could_read_comes_back_so() {
    let laptop = Machine::unprivileged();
    let session = Session::start(&laptop, &[]);
    let modes = || sh(&laptop.path("work"), "stat -c '%a %n' * vault/*");
    session.shell(
        "umask 22; echo >open; umask 77; echo 1 >key; echo 2 >run; chmod u+x run; \
         mkdir -p vault/inner; echo 3 >vault/inner/token; echo 4 >vault/note",
    );
    let before = modes();
    assert!(before.starts_with("600 key\n644 open\n700 run\n700 vault\n"), "{before}");

    session.shell("rm -r key open run vault");
    session.run("undo --yes").ok();
    assert_eq!(modes(), before);
}
