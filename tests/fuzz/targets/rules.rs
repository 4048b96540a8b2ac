//! The input is a shell command, as a command rule is matched against. Nothing is run.

use crate::shell::{parse, quoted};

pub(crate) fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let Some(commands) = parse(text) else { return };

    // A library that knows only quoting must find the same words, once the operators are spaces.
    let mut quote = None;
    let unjoined = text.chars().map(|c| {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, '&' | '|' | ';') => return ' ',
            (None, _) => assert!(!"$`\\<>()".contains(c), "{c} has a meaning"),
            _ => {}
        }
        c
    });
    let words = shlex::split(&String::from_iter(unjoined)).unwrap();
    let read = Vec::from_iter(commands.iter().flat_map(|command| command.literal_start.clone()));
    if commands.iter().all(|command| command.is_literal) {
        assert_eq!(read, words);
    }
    assert!(words.starts_with(&commands[0].literal_start));

    // A rule is stored in this spelling. It may be refused, but must not turn into another.
    for command in commands {
        if let Some(again) = parse(&quoted(&command.literal_start)) {
            assert!(again.len() == 1 && again[0].is_literal, "{again:?}");
            assert_eq!(again[0].literal_start, command.literal_start);
        }
    }
}
