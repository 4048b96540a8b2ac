//! Copy, edit and pull give what the same edit gives in place, and an undo takes it back.

use super::{Session, files, sh};
use crate::support::*;

const NAMES: [&str; 6] = ["a", "b", "a b", "é", "-x", ".gitattributes"];

/// A command that changes something below `top`, whatever is there.
fn edit(random: &mut fastrand::Rng, top: &str) -> String {
    let mut path = || {
        let names = (0..random.usize(1..=3)).map(|_| NAMES[random.usize(..NAMES.len())]);
        format!("'./{top}/{}'", Vec::from_iter(names).join("/"))
    };
    let (from, to) = (path(), path());
    let number = random.u32(..);
    let change = match random.u8(..9) {
        0 | 1 => format!(r"clear {to}; printf 'line\r\n{number}\n' >{to}"),
        2 => format!(r"clear {to}; printf '\0\377{number}' >{to}"),
        3 => format!("clear {to}; echo '* text eol=crlf ident' >{to}"),
        4 => format!("clear {to}; ln -s nowhere{number} {to}"),
        5 => format!("rm -rf {from}"),
        6 => format!(
            "[ -f {from} ] && chmod {} {from}",
            if number.is_multiple_of(2) { "+x" } else { "-x" }
        ),
        7 => format!("[ -f {from} ] && echo {number} >>{from}"),
        _ => format!("mv {from} moving && {{ clear {to}; mv moving {to}; }}"),
    };
    format!("{{ {change}; }} 2>/dev/null || true\n")
}

fn edits(random: &mut fastrand::Rng, top: &str, count: usize) -> String {
    let clear = r#"clear() { p=$1; while [ "$p" != . ]; do p=${p%/*}; [ -d "$p" ] || rm -f "$p"; done; rm -rf "$1"; mkdir -p "${1%/*}"; }"#;
    format!("{clear}\n{}", String::from_iter((0..count).map(|_| edit(random, top))))
}

#[test]
fn copy_edit_and_pull_give_what_the_same_edit_gives_in_place() {
    let laptop = Machine::founder();
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [project, expected] =
            ["project", "expected"].map(|name| laptop.path(&format!("{name}{seed}")));
        let start = edits(&mut random, "theirs", 25) + &edits(&mut random, "ours", 10);
        for folder in [&project, &expected] {
            std::fs::create_dir(folder).unwrap();
            sh(folder, &format!("{}\n{start}", if seed % 2 == 0 { "git init -q" } else { "" }));
        }
        let session = Session::start(&laptop, &["--copy", "--cwd", project.to_str().unwrap()]);
        for round in 0..4 {
            let (theirs, ours) = (edits(&mut random, "theirs", 10), edits(&mut random, "ours", 4));
            let before = files(&session.folder(&laptop));
            session.shell(&theirs);
            if files(&session.folder(&laptop)) != before && random.bool() {
                session.run("undo").ok();
                assert_eq!(files(&session.folder(&laptop)), before, "seed {seed}, round {round}");
                session.run("undo").ok();
            }
            sh(&project, &ours);
            sh(&expected, &(theirs + &ours));
            if random.bool() {
                session.run("push").ok();
            }
            session.run("pull").ok();
            assert_eq!(files(&project), files(&expected), "seed {seed}, round {round}");
        }
        session.run("push").ok();
        assert_eq!(files(&session.folder(&laptop)), files(&expected), "seed {seed}");
        session.run("sessions delete").ok();
    }
}
