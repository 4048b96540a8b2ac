use std::process::Command;

use proptest::prelude::*;

use super::*;
use crate::git_config::{Config, ConfigKind};

fn unsafe_changes(old: &str, new: &str, config_kind: ConfigKind) -> Option<String> {
    let [old, new] = [old, new].map(|text| Config::parse(text.as_bytes()));
    old.unsafe_changes(&new, config_kind, &|path| !path.starts_with('/'))
}

#[test]
fn a_pattern_matches_at_any_depth_in_any_case_but_not_among_dependencies() {
    let pattern = Pattern { base: "/p".into(), name: Some(".github/hooks".into()) };
    let scope = |path: &str| pattern.scope(path.as_ref()).map(|path| path.display().to_string());
    assert_eq!(scope("/p/a/.GitHub/hooks/x/y").as_deref(), Some("/p/a/.GitHub/hooks"));
    for free in [
        "/p",
        "/p/.github",
        "/p/.github/hooks2",
        "/q/.github/hooks",
        "/p/node_modules/a/.github/hooks",
    ] {
        assert_eq!(scope(free), None, "{free}");
    }
    let passed = ["/", "/p", "/p/a/.github", "/p/a", "/p/.github/other"]
        .map(|path| pattern.passes(path.as_ref()));
    assert_eq!(passed, [true, true, true, false, false]);
}

#[test]
fn only_bookkeeping_changes_freely_in_the_users_repository() {
    let old = "[remote \"origin\"]\n\turl = https://user:s3cret@example.test\n[alias]\n\tx = !y\n";
    let added = |more: &str, config_kind| unsafe_changes(old, &format!("{old}{more}"), config_kind);
    let users = ConfigKind::UsersRepository;
    let new = ConfigKind::NewRepository;
    assert_eq!(
        added("[branch \"a/b\"]\n\tremote = origin\n\tmerge = refs/heads/a/b\n", users),
        None
    );
    assert_eq!(
        added("[submodule \"s\"]\n\tactive = true\n\turl = git@example.test:s\n", users),
        None
    );
    assert_eq!(added("[user]\n\tname = A\n", users).as_deref(), Some("+ user.name = A"));
    assert_eq!(added("[user]\n\tname = A\n[core]\n\tworktree = ../w\n", new), None);
    for harmful in [
        "[core]\n\tworktree = /elsewhere\n",
        "[include]\n\tpath = x\n",
        "[branch \"a\"]\n\tremote = https://example.test\n",
        "[remote \"b\"]\n\turl = ext::sh\n",
        "[remote \"b\"]\n\turl = ssh://-oProxyCommand=x\n",
        "[submodule \"s\"]\n\tupdate = !x\n",
        "[submodule \"../s\"]\n\turl = a\n",
        "[user] name = A\n",
    ] {
        assert!(added(harmful, new).is_some(), "{harmful}");
    }
    assert_eq!(unsafe_changes(old, "", users).as_deref(), Some("- remote.origin.url\n- alias.x"));
}

#[test]
fn a_path_that_leaves_the_machine_is_relative() {
    let repository =
        Some(Repository { work_tree: "/u/repo".into(), git_directory: "/u/main/.git".into() });
    let rules = Rules { working_directory: "/u/repo/web".into(), repository, ..Default::default() };
    let names = ["/u/repo/web/a/b", "/u/main/.git/config", "/u/private/c", "/u/repo/web"];
    assert_eq!(names.map(|path| rules.name(path.as_ref())), ["a/b", ".git/config", "…/c", "."]);
}

fn config() -> impl Strategy<Value = String> {
    let pieces = [
        "[user]",
        "[core]",
        "[branch \"a\"]",
        "name",
        "name = a",
        "pager = x",
        "bare",
        "merge = b",
        "\n",
        "\n",
        "\n",
        "\n",
        "\n\t",
        "\r",
        "\r\n",
        "\\",
        "\"",
        "#",
        ";",
        " ",
        "=",
        "[",
        "]",
        "\u{feff}",
        "\0",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..10)
        .prop_map(|pieces| format!("[user]\n{}", pieces.concat()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        cases: 3000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn git_reads_no_other_key_in_a_configuration_that_is_taken_for_inert(text in config()) {
        if unsafe_changes("", &text, ConfigKind::NewRepository).is_none() {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, &text).unwrap();
            let listed = Command::new("git").args(["config", "--list", "--name-only", "--file"]).arg(file.path()).output();
            for key in String::from_utf8(listed.unwrap().stdout).unwrap().lines() {
                prop_assert!(["user.name", "core.bare", "branch.a.merge"].contains(&key), "{key}");
            }
        }
    }
}
