use std::process::Command;

use serde_json::json;

use super::*;

fn chain(arguments: Value) -> Option<CommandChain> {
    CommandChain::of(&ToolCall { arguments_json: arguments.to_string(), ..Default::default() })
}

fn allows(prefixes: &[&str], command: &str) -> bool {
    chain(json!({"command": command})).is_some_and(|mut chain| {
        chain.remove_allowed(&Vec::from_iter(prefixes.iter().map(ToString::to_string)));
        chain.is_empty()
    })
}

#[test]
fn each_part_of_a_chain_must_start_with_a_rules_words() {
    let rules = ["pytest", "git status", "tail"];
    for allowed in [
        "pytest",
        " pytest -k 'a or $(b)' tests/*.py \"x y\" -n 4",
        "py'test' -q | tail -3 && git status -s; pytest || pytest\npytest\n",
    ] {
        assert!(allows(&rules, allowed), "{allowed}");
    }
    for refused in [
        "",
        "pytest2",
        "./pytest",
        "git",
        "git statuses",
        "git -c a=b status",
        "git stat*",
        "pytest; rm x",
        "pytest\nrm x",
        "pytest && rm x",
        "pytest | sh",
        "pytest & rm x",
        "pytest &",
        "pytest $(rm x)",
        "pytest `rm x`",
        "pytest \"$(rm x)\"",
        "pytest $HOME",
        "pytest <(rm x)",
        "pytest > x",
        "pytest 2>&1",
        "pytest <<E\n$(rm x)\nE",
        "> x pytest",
        "A=b pytest",
        "A=b; pytest",
        "export A=b; pytest",
        "(pytest)",
        "{ pytest; }",
        "! pytest",
        "pytest() { rm x; }; pytest",
        "pytest \\\nx",
        "pytest #\nrm x",
        "pytest 'a",
        "pytest\u{2003}/../../x",
        "pytest\r",
        "\u{feff}pytest",
        "if pytest; then pytest; fi",
        "pytest $'a'",
    ] {
        assert!(!allows(&rules, refused), "{refused:?}");
    }
    assert!(chain(json!({"command": "pytest", "cwd": "a"})).is_some());
    assert!(chain(json!({"command": "pytest", "env": {"PATH": "."}})).is_none());
    assert!(!allows(&rules, &"pytest && ".repeat(2000)));
}

#[test]
fn the_offered_rule_names_the_task_and_is_never_open_ended() {
    let offered = |command| chain(json!({"command": command})).unwrap().offered_prefixes();
    assert_eq!(offered("cd a && pytest -q | tail; pytest"), ["cd", "pytest", "tail"]);
    assert_eq!(offered("git commit -m 'a b'"), ["git commit"]);
    assert_eq!(offered(".venv/bin/python3.12 -m pytest -q"), [".venv/bin/python3.12 -m pytest"]);
    assert_eq!(offered("npm run test -- -u"), ["npm run test"]);
    for none in [
        "rm -r a",
        "ls; bash -c a",
        "python -c a",
        "git",
        "uv run python a",
        "git -C a log",
        "l? a",
        "a;b;c;d",
    ] {
        assert_eq!(offered(none), [""; 0], "{none}");
    }
}

#[test]
fn a_rule_is_kept_in_one_spelling_and_only_plain_words_make_one() {
    assert_eq!(normalized(" git  \"status\" ").unwrap(), "git status");
    assert_eq!(normalized("say \"it's\"").unwrap(), r#"say 'it'"'"'s'"#);
    for bad in ["", "git *", "a && b", "a > b", "A=b c", "$A", &"a".repeat(257)] {
        assert_eq!(normalized(bad).unwrap_err().code(), Code::InvalidRequest, "{bad}");
    }
    let mut prefixes = Vec::new();
    let added = (0..300).map_while(|number| add(&mut prefixes, &format!("a{number}")).ok());
    assert_eq!(added.count(), MAX_RULES);
}

/// With no `PATH`, Bash hands each command's words to a function, which prints them.
#[test]
#[expect(clippy::disallowed_methods, reason = "Bash itself is what the parser is compared with")]
fn bash_runs_only_the_commands_that_were_read() {
    let pieces = Vec::from_iter(
        "p,p,q,q,é,1, , , , , ,\t,\n,;,&&,||,|,',\",'a b',\"c;d\",-x,=,#,!,\\,$,`,(,),{,},[,],<,&,%,+,:,@,^".split(','),
    );
    let folder = tempfile::tempdir().unwrap();
    let mut checked = 0;
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rest: String =
            (0..random.usize(2..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let text = format!("p {rest}");
        let is_ours = |command: &SimpleCommand| {
            command.literal_start.first().is_some_and(|name| name.starts_with(['p', 'q']))
        };
        let Some(read) = parse(&text).filter(|read| read.iter().all(is_ours)) else { continue };
        let handler = r#"exec 3>&1; PATH=none; command_not_found_handle() { IFS=$'\37'; echo -n "${*//$'\n'/$'\35'}"$'\37\36' >&3; }; eval "$0""#;
        let ran = Command::new("/bin/bash")
            .args(["-c", handler, &text])
            .current_dir(&folder)
            .output()
            .unwrap();
        for line in String::from_utf8(ran.stdout).unwrap().split_terminator('\u{1e}') {
            let words = Vec::from_iter(
                line.split_terminator('\u{1f}').map(|word| word.replace('\u{1d}', "\n")),
            );
            let is_it = |command: &SimpleCommand| {
                words.starts_with(&command.literal_start)
                    && (!command.is_literal || words == command.literal_start)
            };
            assert!(read.iter().any(is_it), "seed {seed}: {text:?} ran {words:?}, not {read:?}");
            checked += 1;
        }
        if checked >= 600 {
            return;
        }
    }
    panic!("only {checked} commands were compared");
}

#[tokio::test]
async fn the_first_format_of_project_rules_is_read_and_a_damaged_file_is_never_replaced() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("command-rules.json");
    std::fs::write(&file, include_str!("../../../../tests/fixtures/command-rules-1.json")).unwrap();
    let project = Project {
        machine_id: "6f1c2a52-7a0e-4f0b-9d53-0c5e3b1f8a11".into(),
        folder: "/srv/app".into(),
        trust_profiles: ["dev".into()].into(),
    };
    let rules = ProjectRules::in_home(home.path());
    assert_eq!(rules.prefixes(project.clone()).await.unwrap(), ["pytest", "git status"]);

    std::fs::write(&file, "[{").unwrap();
    rules.change(project, |prefixes| add(prefixes, "ls")).await.unwrap_err();
    assert_eq!(std::fs::read_to_string(file).unwrap(), "[{");
}
