use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::guard::{Approval, NeedsApproval, is_secret};
use super::{change, find, read};
use crate::RESULT_BYTES;

const APPROVED: Approval = Approval(true);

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
    let text: String =
        (0..3000).map(|number| format!("{number} {}\r\n", "é".repeat(number % 300))).collect();
    let (_folder, at) = folder(&[("long", &text), ("three", "a\nb\nc"), ("empty", "")]);
    let (mut whole, mut next) = (String::new(), Some(1));
    while let Some(start) = next {
        let page = read::lines(&at("long"), start, 2000).unwrap();
        let (lines, note) =
            page.split_once("[There is more. Go on with start_line ").unwrap_or((&page, ""));
        (whole, next) = (whole + lines, note.trim_end_matches(".]").parse().ok());
    }
    assert!(whole == text);
    assert_eq!(read::lines(&at("three"), 2, 9).unwrap(), "b\nc");
    assert_eq!(read::lines(&at("three"), 4, 9).unwrap_err().to_string(), "it has only 3 lines");
    assert_eq!(read::lines(&at("empty"), 1, 9).unwrap(), "");
}

#[test]
fn what_cannot_be_read_whole_says_why() {
    let (_folder, at) = folder(&[("dir/one-line", &"€".repeat(RESULT_BYTES))]);
    fs::write(at("binary"), [0xff]).unwrap();
    assert!(
        read::lines(&at("dir/one-line"), 1, 9).unwrap().contains("€\n[This line is cut short.]")
    );
    for (name, why) in [("binary", "UTF-8"), ("dir", "regular file")] {
        assert!(read::lines(&at(name), 1, 9).unwrap_err().to_string().contains(why), "{name}");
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
            change::edit(&at("f"), [old, "x"], false, APPROVED)
                .unwrap_err()
                .to_string()
                .contains(why),
            "{old}"
        );
    }
    change::edit(&at("f"), ["aaa\nb", "1\n2\nb"], false, APPROVED).unwrap();
    change::edit(&at("f"), ["b\n", ""], true, APPROVED).unwrap();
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
    change::write(&at("many"), &"x\n".repeat(5000)).unwrap();
    assert_eq!(find::search(&at("many"), "x", None).unwrap().lines().count(), 1001);
}

#[test]
fn a_move_or_a_delete_takes_no_more_than_it_was_told_to() {
    let (_folder, at) = folder(&[("a", "a"), ("dir/b", "b")]);
    std::os::unix::fs::symlink("dir", at("link")).unwrap();
    change::rename(&at("a"), &at("dir/b"), APPROVED).unwrap_err();
    change::delete(&at("dir"), false, APPROVED).unwrap_err();
    change::delete(&at("link/"), true, APPROVED).unwrap();
    change::rename(&at("dir"), &at("new/place"), APPROVED).unwrap();
    assert_eq!(fs::read_to_string(at("new/place/b")).unwrap(), "b");
    change::delete(&at("new"), true, APPROVED).unwrap();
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
            change::write(&path, "x"),
            change::edit(&path, ["ref", "x"], false, APPROVED),
            change::rename(&at("a"), &path, APPROVED),
            change::rename(&path, &at("b"), APPROVED),
            change::delete(&path, true, APPROVED),
        ] {
            assert!(outcome.unwrap_err().to_string().contains("`.git`"), "{path}");
        }
    }
    for outcome in [
        change::write(&at("head"), "x"),
        change::write(&at("new"), "x"),
        change::delete(&at("sub"), true, APPROVED),
    ] {
        assert!(outcome.unwrap_err().to_string().contains("`.git`"));
    }
    change::delete(&at("alias"), true, Approval(false)).unwrap();
    change::write(&at(".gitignore"), "x").unwrap();
    assert_eq!(find::list(&at(".git")).unwrap(), "HEAD\n");
}

#[test]
fn secrets_and_whole_folders_need_an_approval_and_a_search_skips_secrets() {
    let (_folder, at) = folder(&[(".env", "KEY=1"), (".env.example", "KEY="), ("dir/a", "a")]);
    std::os::unix::fs::symlink(".env", at("harmless")).unwrap();
    let none = Approval(false);
    for outcome in [
        none.check_read(&at("harmless")).map(|()| String::new()),
        change::edit(&at(".env"), ["KEY=1", ""], false, none),
        change::rename(&at(".env"), &at("plain"), none),
        change::delete(&at("dir"), true, none),
    ] {
        assert!(outcome.unwrap_err().downcast::<NeedsApproval>().is_ok());
    }
    for root in ["", ".env", "harmless"] {
        let found = find::search(&at(root), "KEY", None).unwrap();
        assert!(
            !found.contains("KEY=1") && found.contains("1 files that may hold secrets"),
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
