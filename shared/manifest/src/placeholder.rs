//! `${...}` in keys, headers and environment values, which the launch host alone resolves.

use outrigger_wire::Error;

use crate::Problem;

/// Gives the value of `NAME` or `SECRET:NAME` on the launch host.
pub type Variables<'a> = &'a (dyn Fn(&str) -> Result<String, Error> + Send + Sync);

/// What comes before the name of a secret.
pub const SECRET: &str = "SECRET:";

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Placeholder(&'a str),
}

/// `$${` is the text `${`, and so is a `${` that is never closed.
pub fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let last_close = text.len() - text.rfind('}').map_or(0, |at| at + 1);
    while let Some((before, after)) = text.split_once("${") {
        pieces.push(Piece::Text(before));
        text = after;
        if before.ends_with('$') {
            pieces.push(Piece::Text("{"));
        } else if after.len() > last_close
            && let Some((name, rest)) = after.split_once('}')
        {
            pieces.push(Piece::Placeholder(name));
            text = rest;
        } else {
            pieces.push(Piece::Text("${"));
        }
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| *piece != Piece::Text(""));
    pieces
}

/// Replaces each placeholder with its value, which is never scanned again.
pub fn expand(text: &str, variables: Variables<'_>) -> Result<String, Error> {
    let value = |piece| match piece {
        Piece::Text(text) => Ok(text.to_owned()),
        Piece::Placeholder(name) => variables(name),
    };
    pieces(text).into_iter().map(value).collect()
}

/// Text in which no placeholder is resolved: only the escape is undone.
pub fn unescape(text: &str) -> String {
    text.replace("$${", "${")
}

pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

/// What a secret may be called, as a sentence's end.
pub const SECRET_NAME_RULE: &str =
    "has 1 to 128 letters, digits, `_`, `-` or `.`, and does not start with `-` or `.`";

pub fn is_secret_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (1..=128).contains(&name.len()) && !name.starts_with(['.', '-']) && name.chars().all(is_allowed)
}

/// The placeholder that stands for the secret of this name.
pub(crate) fn of_secret(name: &str) -> Result<String, Problem> {
    if !is_secret_name(name) {
        return Err(Problem::invalid("", format!("a secret's name {SECRET_NAME_RULE}")));
    }
    Ok(format!("${{{SECRET}{name}}}"))
}

pub(crate) fn names(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).into_iter().filter_map(|piece| match piece {
        Piece::Placeholder(name) => Some(name),
        Piece::Text(_) => None,
    })
}

/// Refuses a secret where none is resolved: on a command line, or in a URL.
pub(crate) fn check_no_secret(text: &str, member: &str) -> Result<(), Problem> {
    if names(text).any(|name| name.starts_with(SECRET)) {
        Err(Problem::invalid(
            member,
            "would show a secret to others; pass it in `env`, `apiKey` or `headers`",
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn host(name: &str) -> Result<String, Error> {
        let unset =
            || outrigger_wire::Operation::Launch.error(outrigger_wire::Code::NotFound, name);
        (name == "A").then(|| "${B}".into()).ok_or_else(unset)
    }

    #[test]
    fn values_are_put_in_once() {
        assert_eq!(expand("x${A}y$${A}${$${", &host).unwrap(), "x${B}y${A}${${");
        assert_eq!(expand("${B}", &host).unwrap_err().members().message, "B");
    }

    proptest! {
            #![proptest_config(ProptestConfig {
                rng_seed: prop::test_runner::RngSeed::Fixed(1),
                ..ProptestConfig::default()
            })]

            #[test]
            fn escaped_text_comes_back_unchanged(text in "[$A{}]{0,12}") {
                let escaped = escape(&text);
    prop_assert_eq!(&expand(&escaped, &host).unwrap(), &text);
                prop_assert_eq!(&unescape(&escaped), &text);
            }
        }
}
