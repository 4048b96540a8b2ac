//! The input is what follows `stdio://`.

use outrigger_manifest::{Connection, McpServer};
use outrigger_wire::v1::CommandLine;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

fn read(connection: Value) -> Option<CommandLine> {
    let (server, _) =
        McpServer::read(&json!({"serverName": "s", "connection": connection})).ok()?;
    let Connection::Stdio(line) = server.connection else { panic!("it was taken for HTTP") };
    Some(line)
}

pub(crate) fn check(input: &[u8]) {
    let Ok(rest) = str::from_utf8(input) else { return };
    let Some(line) = read(json!({"endpoint": format!("stdio://{rest}")})) else { return };
    let CommandLine { command, args, env, cwd } = &line;
    assert!(!command.is_empty());

    let query = rest.trim_end().split_once('?').unwrap_or_default().1.replace('+', "%2B");
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    let plain: Vec<_> = pairs.filter(|(key, _)| key == "arg").map(|(_, value)| value).collect();
    assert_eq!(args, &plain, "a URL library reads other arguments");

    let pair =
        |key, value: &str| format!("&{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
    let mut endpoint = format!("stdio://?{}{}", pair("command", command), pair("cwd", cwd));
    endpoint.extend(args.iter().map(|arg| pair("arg", arg)));
    endpoint.extend(env.iter().map(|(name, value)| pair("env", &format!("{name}={value}"))));
    assert_eq!(read(json!({"endpoint": endpoint})).as_ref(), Some(&line));

    let apart = json!({"command": command, "args": args, "env": env, "cwd": cwd});
    assert_eq!(read(apart).as_ref(), Some(&line));
}
