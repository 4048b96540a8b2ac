//! `${...}` in keys, headers and environment values, which the launch host alone resolves.

use outrigger_wire::{Code, Error, Operation};

/// Reads a variable of the launch host.
pub type Variables<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// A placeholder that has no value.
#[derive(Debug, PartialEq, Eq)]
pub struct Unresolved(String);

impl Unresolved {
    /// The error that tells a person what to set, and where.
    pub fn on(self, machine: &str, operation: Operation) -> Error {
        let Self(name) = self;
        if name.starts_with("SECRET:") {
            let message = format!(
                "This version has no secret store for `${{{name}}}`. Use `${{NAME}}`, and set that \
                 variable for the node on `{machine}`."
            );
            return operation.error(Code::Unsupported, message);
        }
        let message = format!(
            "The variable `{name}` is not set for the node on `{machine}`. Set it there and \
             restart the node."
        );
        operation.error(Code::LaunchFailed, message)
    }
}

/// Replaces each `${NAME}` with its value, and `$${` with `${`. A value is never scanned again.
pub fn expand(mut text: &str, variables: Variables<'_>) -> Result<String, Unresolved> {
    let mut out = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once("${") {
        out += before;
        text = after;
        if before.ends_with('$') {
            out.push('{');
        } else if let Some((name, rest)) = after.split_once('}') {
            let value = if name.starts_with("SECRET:") { None } else { variables(name) };
            out += &value.ok_or_else(|| Unresolved(name.into()))?;
            text = rest;
        } else {
            return Ok(out + "${" + &unescape(after));
        }
    }
    Ok(out + text)
}

/// Text in which no placeholder is resolved: only the escape is undone.
pub fn unescape(text: &str) -> String {
    text.replace("$${", "${")
}

/// Whether the text holds a placeholder that is not escaped.
pub(crate) fn is_indirect(text: &str) -> bool {
    expand(text, &|_| None).is_err()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn host(name: &str) -> Option<String> {
        (name == "A").then(|| "${B}".into())
    }

    #[test]
    fn values_are_put_in_once() {
        assert_eq!(expand("x${A}y$${A}${", &host).unwrap(), "x${B}y${A}${");
        assert_eq!(expand("${B}", &host), Err(Unresolved("B".into())));
    }

    #[test]
    fn a_secret_is_never_read_from_the_environment() {
        let error = expand("${SECRET:k}", &|_| Some("x".into())).unwrap_err();
        assert_eq!(error.on("gpu", Operation::Model).code(), Code::Unsupported);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn escaped_text_comes_back_unchanged(text in "[$A{}]{0,12}") {
            let escaped = text.replace("${", "$${");
            prop_assert_eq!(&expand(&escaped, &host).unwrap(), &text);
            prop_assert_eq!(&unescape(&escaped), &text);
        }
    }
}
