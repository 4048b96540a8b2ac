mod conventions;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::guard::{Approval, NeedsApproval, is_secret};
use super::read::Position;
use super::seen::SeenFiles;
use super::{change, find, read};
use crate::RESULT_BYTES;

const APPROVED: Approval = Approval(true);

fn fresh() -> SeenFiles {
    SeenFiles::default()
}

fn read(path: &str, line: usize, count: usize) -> std::io::Result<String> {
    read::lines(path, Position { line, column: 1 }, count, &fresh())
}

fn folder(files: &[(&str, &str)]) -> (tempfile::TempDir, impl Fn(&str) -> String + use<>) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_owned();
    let at = move |name: &str| root.join(name).display().to_string();
    for (name, text) in files {
        fs::create_dir_all(std::path::Path::new(&at(name)).parent().unwrap()).unwrap();
        fs::write(at(name), text).unwrap();
    }
    (folder, at)
}

#[test]
fn following_the_notes_reads_a_whole_file_once() {
    let line = |number: usize| {
        let length = if number % 1000 == 7 { RESULT_BYTES * 3 / 4 } else { number % 300 };
        format!("{number} {}\r\n", "€".repeat(length))
    };
    let text: String = (0..3000).map(line).collect();
    let (_folder, at) = folder(&[("long", &text)]);
    let mut whole = String::new();
    let mut next = Some(Position { line: 1, column: 1 });
    while let Some(start) = next {
        let page = read::lines(&at("long"), start, 2000, &fresh()).unwrap();
        let split =
            page.split_once("[There is more.").or(page.split_once("\n[The line is longer."));
        let (lines, note) = split.unwrap_or((&page, ""));
        let mut numbers = note.split([' ', '.']).flat_map(str::parse);
        next = numbers.next().map(|line| Position { line, column: numbers.next().unwrap_or(1) });
        whole += lines;
    }
    assert!(whole == text);
}

#[test]
fn what_cannot_be_read_says_why() {
    let (_folder, at) = folder(&[("dir/three", "a\nbé\nc"), ("empty", "")]);
    fs::write(at("utf16"), [0xff, 0xfe, b'a', 0]).unwrap();
    let from = |line, column| read::lines(&at("dir/three"), Position { line, column }, 9, &fresh());
    assert_eq!([from(2, 1), from(2, 2), from(2, 3)].map(Result::unwrap), ["bé\nc", "é\nc", "\nc"]);
    assert_eq!(read(&at("empty"), 1, 9).unwrap(), "");
    for (outcome, why) in [
        (from(4, 1), "it has only 3 lines"),
        (from(1, 3), "line 1 ends before"),
        (from(1, 4), "line 1 ends before"),
        (from(1, 5), "line 1 ends before"),
        (read(&at("utf16"), 1, 9), "UTF-16"),
        (change::write(&at("utf16"), "x", &fresh()), "UTF-16"),
        (read(&at("dir"), 1, 9), "regular file"),
    ] {
        assert!(outcome.unwrap_err().to_string().contains(why), "{why}");
    }
}

#[test]
fn an_edit_is_exact_and_keeps_the_files_mode_and_line_ends() {
    let (_folder, at) = folder(&[("f", "\u{feff}aaa\r\nb\r\nb\r\n")]);
    fs::set_permissions(at("f"), PermissionsExt::from_mode(0o755)).unwrap();
    for (old, why) in
        [("b", "more than once"), ("aa", "more than once"), ("c", "not in it"), ("", "empty")]
    {
        assert!(
            change::edit(&at("f"), [old, "x"], false, APPROVED, &fresh())
                .unwrap_err()
                .to_string()
                .contains(why),
            "{old}"
        );
    }
    change::edit(&at("f"), ["aaa\nb", "1\n2\nb"], false, APPROVED, &fresh()).unwrap();
    change::edit(&at("f"), ["b\n", ""], true, APPROVED, &fresh()).unwrap();
    assert_eq!(fs::read_to_string(at("f")).unwrap(), "\u{feff}1\r\n2\r\n");
    assert_eq!(fs::metadata(at("f")).unwrap().permissions().mode() & 0o777, 0o755);
}

#[test]
fn searches_skip_what_git_ignores_and_what_is_not_text() {
    let files = [
        (".gitignore", "target"),
        ("target/a.rs", "fn x"),
        (".git/a.rs", "fn x"),
        ("src/é b.rs", "//\nfn y"),
        ("top.rs", "fn z"),
        ("blob", "fn\0"),
    ];
    let (_folder, at) = folder(&files);
    let relative = |found: std::io::Result<String>| found.unwrap().replace(&at(""), "");
    assert_eq!(relative(find::glob(&at(""), "**/*.rs")), "src/é b.rs\ntop.rs\n");
    assert_eq!(relative(find::glob(&at(""), "*.rs")), "top.rs\n");
    assert_eq!(relative(find::search(&at(""), "^fn", None)), "src/é b.rs:2:fn y\ntop.rs:1:fn z\n");
    assert_eq!(relative(find::search(&at(""), "fn", Some("t*.rs"))), "top.rs:1:fn z\n");
    assert_eq!(relative(find::list(&at("src"))), "é b.rs\n");
    assert!(find::search(&at(""), "(", None).is_err());
    change::write(&at("many"), &"x\n".repeat(5000), &fresh()).unwrap();
    assert_eq!(find::search(&at("many"), "x", None).unwrap().lines().count(), 1001);
}

#[test]
fn a_move_or_a_delete_takes_no_more_than_it_was_told_to() {
    let (_folder, at) = folder(&[("a", "a"), ("dir/b", "b")]);
    std::os::unix::fs::symlink("dir", at("link")).unwrap();
    change::rename(&at("a"), &at("dir/b"), APPROVED, &fresh()).unwrap_err();
    change::delete(&at("dir"), false, APPROVED, &fresh()).unwrap_err();
    change::delete(&at("link/"), true, APPROVED, &fresh()).unwrap();
    change::rename(&at("dir"), &at("new/place"), APPROVED, &fresh()).unwrap();
    assert_eq!(fs::read_to_string(at("new/place/b")).unwrap(), "b");
    change::delete(&at("new"), true, APPROVED, &fresh()).unwrap();
    assert_eq!(find::list(&at("")).unwrap(), "a\n");
}

#[test]
fn nothing_below_git_is_changed_by_any_name() {
    let (_folder, at) = folder(&[(".git/HEAD", "ref"), ("sub/.git", "gitdir"), ("a", "a")]);
    for (link, target) in [("alias", ".git"), ("head", ".git/HEAD"), ("new", ".git/new")] {
        std::os::unix::fs::symlink(target, at(link)).unwrap();
    }
    let paths = [".git/HEAD", ".GIT/x", "alias/HEAD", "missing/../.git/x", "sub/.git", ".git/"];
    for path in paths.map(&at) {
        for outcome in [
            change::write(&path, "x", &fresh()),
            change::edit(&path, ["ref", "x"], false, APPROVED, &fresh()),
            change::rename(&at("a"), &path, APPROVED, &fresh()),
            change::rename(&path, &at("b"), APPROVED, &fresh()),
            change::delete(&path, true, APPROVED, &fresh()),
        ] {
            assert!(outcome.unwrap_err().to_string().contains("`.git`"), "{path}");
        }
    }
    for outcome in [
        change::write(&at("head"), "x", &fresh()),
        change::write(&at("new"), "x", &fresh()),
        change::delete(&at("sub"), true, APPROVED, &fresh()),
    ] {
        assert!(outcome.unwrap_err().to_string().contains("`.git`"));
    }
    change::delete(&at("alias"), true, Approval(false), &fresh()).unwrap();
    change::write(&at(".gitignore"), "x", &fresh()).unwrap();
    assert_eq!(find::list(&at(".git")).unwrap(), "HEAD\n");
}

#[test]
fn secrets_and_whole_folders_need_an_approval_and_a_search_skips_secrets() {
    let (_folder, at) = folder(&[(".env", "KEY=1"), (".env.example", "KEY="), ("dir/a", "a")]);
    std::os::unix::fs::symlink(".env", at("harmless")).unwrap();
    let none = Approval(false);
    for outcome in [
        none.check_read(&at("harmless")).map(|()| String::new()),
        change::edit(&at(".env"), ["KEY=1", ""], false, none, &fresh()),
        change::rename(&at(".env"), &at("plain"), none, &fresh()),
        change::delete(&at("dir"), true, none, &fresh()),
    ] {
        assert!(outcome.unwrap_err().downcast::<NeedsApproval>().is_ok());
    }
    for root in ["", ".env", "harmless"] {
        let found = find::search(&at(root), "KEY", None).unwrap();
        assert!(
            !found.contains("KEY=1") && found.contains("files that may hold secrets"),
            "{found}"
        );
    }
    for name in [".env.local", "prod.env", ".ENV", "server.key", "id_ed25519", ".npmrc"] {
        assert!(is_secret(name.as_ref()), "{name}");
    }
    for name in [".env.example", ".env.sample", "env.rs", "id_rsa.pub", "environment.yml"] {
        assert!(!is_secret(name.as_ref()), "{name}");
    }
}

#[test]
fn a_link_to_a_folder_is_entered_if_the_pattern_names_it_and_is_named_otherwise() {
    let files = [("lib/a.py", "x"), ("app/b.py", "x"), (".gitignore", "build"), ("build/c.js", "")];
    let (_folder, at) = folder(&files);
    std::os::unix::fs::symlink("../lib", at("app/core")).unwrap();
    std::os::unix::fs::symlink("b.py", at("app/alias.py")).unwrap();
    let glob = |pattern: &str| find::glob(&at(""), pattern).unwrap().replace(&at(""), "");
    assert_eq!([glob("app/core/*.py"), glob(&at("app/core/a.py"))], ["app/core/a.py\n"; 2]);
    assert_eq!([glob("./app/*.py"), glob("build/*")], ["app/alias.py\napp/b.py\n", "build/c.js\n"]);
    assert!(glob("app/*/*.py").contains("not followed, such as app/core."));
    assert!(glob("**/*.js").contains("git ignores do match") && !glob("**/*.go").contains("git"));
    assert!(find::glob(&at(""), "ap/*.py").unwrap_err().to_string().contains("ap: No such file"));
    assert!(
        find::search(&at(""), "x", Some("app/core/*")).unwrap().ends_with("app/core/a.py:1:x\n")
    );
}

#[test]
fn a_search_shows_each_match_whatever_its_line_is_like() {
    let filler = "é=1;".repeat(40_000);
    let minified = format!("{filler}needle(1){filler}needle(2)");
    let (_folder, at) = folder(&[("min.js", &minified), ("dos", "\u{feff}first\r\nlast\r\n")]);
    let found = find::search(&at("min.js"), r"needle\(\d\)", None).unwrap();
    assert_eq!(found.lines().count(), 2);
    for (line, wanted) in found.lines().zip(["needle(1)", "needle(2)"]) {
        let column = line.rsplit([' ', ']']).nth(1).unwrap().parse().unwrap();
        let on = read::lines(&at("min.js"), Position { line: 1, column }, 1, &fresh()).unwrap();
        assert!(line.contains(wanted) && on.find(wanted).unwrap() < 200, "{line}");
    }
    assert_eq!(find::search(&at("dos"), "^(first|last)$", None).unwrap().lines().count(), 2);
}

#[test]
fn what_a_shell_would_expand_is_never_taken_for_a_name() {
    for path in ["~", "~/notes.txt", "~ann/x", "$HOME/x", "${HOME}/x", "file:///x"] {
        assert!(super::guard::check_literal(path).is_err(), "{path}");
    }
    for path in ["./~/x", "~$draft.docx", "routes/$id/page.tsx", "/tmp/~"] {
        super::guard::check_literal(path).unwrap();
    }
}

#[test]
fn what_another_has_changed_since_a_read_is_not_overwritten() {
    let (_folder, at) = folder(&[("f", "one\n")]);
    std::os::unix::fs::symlink("f", at("alias")).unwrap();
    let mine = fresh();
    let theirs = fresh();
    let top = Position { line: 1, column: 1 };
    let is_refused = |outcome: std::io::Result<String>| {
        outcome.unwrap_err().to_string().contains("Read it again")
    };
    read::lines(&at("alias"), top, 9, &mine).unwrap();
    change::edit(&at("f"), ["one\n", "one\ntwo\n"], false, APPROVED, &theirs).unwrap();
    assert!(is_refused(change::write(&at("f"), "mine", &mine)));
    change::edit(&at("f"), ["one", "1"], false, APPROVED, &mine).unwrap();
    change::rename(&at("f"), &at("g"), APPROVED, &mine).unwrap();
    assert!(is_refused(change::write(&at("g"), "mine", &mine)));
    assert!(is_refused(change::delete(&at("g"), false, APPROVED, &mine)));
    assert_eq!(read::lines(&at("g"), top, 9, &mine).unwrap(), "1\ntwo\n");
    for text in ["mine", "mine again"] {
        change::write(&at("g"), text, &mine).unwrap();
    }

    let changed = fs::metadata(at("g")).unwrap().modified().unwrap();
    let second = std::time::Duration::from_secs(1);
    assert!(is_refused(change::write(&at("g"), "resumed", &fresh().since(Some(changed - second)))));
    change::write(&at("g"), "resumed", &fresh().since(Some(changed + second))).unwrap();
}
