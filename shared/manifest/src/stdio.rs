//! The `stdio://` endpoint of an MCP connection.

use outrigger_wire::v1::CommandLine;
use percent_encoding::percent_decode_str;

use crate::Problem;

const MEMBER: &str = "connection.endpoint";

/// Parses `stdio://?command=EXE&arg=A&cwd=DIR&env=NAME=value`. Another scheme gives `None`.
pub(crate) fn parse(endpoint: &str) -> Option<Result<CommandLine, Problem>> {
    let (scheme, rest) = endpoint.trim().split_once("://")?;
    scheme.eq_ignore_ascii_case("stdio").then(|| command_line(rest))
}

fn command_line(rest: &str) -> Result<CommandLine, Problem> {
    let (host, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut line =
        CommandLine { command: decode(host.trim_end_matches('/'))?, ..Default::default() };
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = decode(value)?;
        match (key, value.split_once('=')) {
            ("command", _) => line.command = value,
            ("arg", _) => line.args.push(value),
            ("cwd", _) => line.cwd = value,
            ("env", Some((name, value))) => drop(line.env.insert(name.into(), value.into())),
            ("env", None) => return Err(Problem::invalid(MEMBER, "`env` must be `NAME=value`")),
            _ => {
                let advice = "takes only `command`, `arg`, `cwd` and `env`; write `&` as `%26`";
                return Err(Problem::invalid(MEMBER, advice));
            }
        }
    }
    Ok(line)
}

fn decode(text: &str) -> Result<String, Problem> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| Problem::invalid(MEMBER, "has an escape that is not UTF-8"))?.into())
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_host_is_the_default_command_and_plus_stays_a_plus() {
        let line = parse("stdio://MyTool?arg=c++&arg=a%20b&arg=&env=K=v=w&cwd=src").unwrap();
        let expected = CommandLine {
            command: "MyTool".into(),
            args: vec!["c++".into(), "a b".into(), String::new()],
            env: [("K".into(), "v=w".into())].into(),
            cwd: "src".into(),
        };
        assert_eq!(line, Ok(expected));
    }

    #[test]
    fn a_stray_key_is_refused_and_another_scheme_is_not_ours() {
        assert!(parse("stdio://?command=a&args=b").unwrap().is_err());
        assert!(parse("https://example.com/mcp").is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn encoded_arguments_come_back_unchanged(args: Vec<String>) {
            let query: String = args
                .iter()
                .map(|arg| format!("&arg={}", utf8_percent_encode(arg, NON_ALPHANUMERIC)))
                .collect();
            prop_assert_eq!(parse(&format!("stdio://?command=x{query}")).unwrap().unwrap().args, args);
        }
    }
}
