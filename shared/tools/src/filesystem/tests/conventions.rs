use super::super::text;
use super::*;

fn after(before: &[u8], change: impl Fn(&str) -> std::io::Result<String>) -> Vec<u8> {
    let (_folder, at) = folder(&[]);
    fs::write(at("f"), before).unwrap();
    change(&at("f")).unwrap();
    fs::read(at("f")).unwrap()
}

#[test]
fn an_edit_keeps_each_lines_end_and_the_bytes_that_are_not_utf8() {
    let cases: [(&[u8], _, &[u8]); 7] = [
        (b"red\r\ngreen\r\nblue\n", ["red\ngreen", "pink\nlime"], b"pink\r\nlime\r\nblue\n"),
        (b"a\r\nb\nc\r\n", ["a\nb\nc", "A\nB\nC"], b"A\r\nB\nC\r\n"),
        (b"a\r\nb\nc\r\n", ["a\r\nb\nc\n", "b\nc\n"], b"b\nc\r\n"),
        (b"a\nb\r\nc\n", ["b", "b\nnew"], b"a\nb\r\nnew\r\nc\n"),
        (b"\xef\xbb\xbfa\r\nb", ["\u{feff}a\nb", "b\nc"], b"\xef\xbb\xbfb\r\nc"),
        (b"# caf\xe9\nx = 1\n", ["x = 1", "x = 2"], b"# caf\xe9\nx = 2\n"),
        (
            b"s = 'caf\xe9 \xe0'\n",
            ["s = 'caf\u{fffd} \u{fffd}'", "t = 'caf\u{fffd}, \u{fffd}'"],
            b"t = 'caf\xe9, \xe0'\n",
        ),
    ];
    for (before, texts, expected) in cases {
        let edited = after(before, |path| change::edit(path, texts, false, APPROVED, &fresh()));
        assert_eq!(edited.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }
    let (_folder, at) = folder(&[]);
    fs::write(at("f"), b"\xe9 \xe0").unwrap();
    let unclear =
        change::edit(&at("f"), ["\u{fffd} \u{fffd}", "\u{fffd}"], false, APPROVED, &fresh());
    assert!(unclear.unwrap_err().to_string().contains("not clear"));
    assert!(read(&at("f"), 1, 9).unwrap().starts_with("\u{fffd} \u{fffd}\n["));
}

#[test]
fn a_write_keeps_the_files_conventions() {
    let cases: [(&[u8], _, &[u8]); 5] = [
        (b"\xef\xbb\xbfold\r\n", "a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n"),
        (b"\xef\xbb\xbfold\r\n", "\u{feff}a\r\nb\n", b"\xef\xbb\xbfa\r\nb\r\n"),
        (b"a\r\nb\nc\r\n", "new\na\nb\nc\n", b"new\r\na\r\nb\nc\r\n"),
        (b"caf\xe9\nold\n", "top\ncaf\u{fffd}\nnew\n", b"top\ncaf\xe9\nnew\n"),
        (b"old\n", "a\r\nb\n", b"a\r\nb\n"),
    ];
    for (before, content, expected) in cases {
        let written = after(before, |path| change::write(path, content, &fresh()));
        assert_eq!(written.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }
}

#[test]
fn any_edit_shows_as_asked_and_touches_no_byte_outside_its_match() {
    const PIECES: [&[u8]; 7] = [b"a", b"b", b"\n", b"\r\n", b"\xe9", b"\xff", "€".as_bytes()];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut some = |most, kinds| -> Vec<u8> {
            (0..random.usize(1..most))
                .flat_map(|_| PIECES[random.usize(..kinds)])
                .copied()
                .collect()
        };
        let before = some(8, 7);
        let old = some(8, 7);
        let after = some(8, 7);
        let new = String::from_utf8(some(8, 3)).unwrap();
        let bytes = [&before[..], &old, &after].concat();
        let place = text::view(&before).len();
        let length = text::view(&old).len();
        let edited = text::replace(&bytes, [place].into_iter(), length, &new).unwrap();
        assert!(edited.starts_with(&before) && edited.ends_with(&after), "{bytes:?} {new:?}");
        assert_eq!(text::view(&edited), text::view(&before) + &new + &text::view(&after));
        assert_eq!(text::rewrite(&bytes, &text::view(&bytes), b"\n").unwrap(), bytes);
    }
}
