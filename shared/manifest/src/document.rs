//! Text to JSON values, and values to types, with errors that name the member.

use jsonc_parser::ast;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Problem;
use crate::problem::join;

/// The size limit of a manifest or other entity.
pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

/// Reads a file's bytes, which must be UTF-8.
pub fn text(bytes: &[u8]) -> Result<&str, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem::too_large("1 MiB"));
    }
    str::from_utf8(bytes)
        .map_err(|error| Problem::invalid("", "is not UTF-8; save it as UTF-8").detailed(error))
}

/// Text that starts with `{` or a `/` comment is JSON, and any other is YAML.
pub fn is_json(source: &str) -> bool {
    source.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '/'])
}

/// Parses JSON, with or without comments and trailing commas, or YAML.
pub fn parse(source: &str) -> Result<Value, Problem> {
    let source = text(source.as_bytes())?.trim_start_matches('\u{feff}');
    if is_json(source) { json(source) } else { yaml(source) }
}

fn yaml(source: &str) -> Result<Value, Problem> {
    let options = serde_saphyr::options! {
        // A bare `no` or `on` is text, as in YAML 1.2.
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: 4 * MAX_BYTES,
        },
    };
    serde_saphyr::from_str_with_options(source, options).map_err(|error| {
        let line = error.location().map(|at| format!(" (line {})", at.line())).unwrap_or_default();
        Problem::invalid("", format!("is not valid YAML within the limits{line}")).detailed(error)
    })
}

fn json(source: &str) -> Result<Value, Problem> {
    let options = jsonc_parser::ParseOptions {
        allow_missing_commas: false,
        allow_non_finite_numbers: false,
        ..Default::default()
    };
    let parsed = jsonc_parser::parse_to_ast(source, &Default::default(), &options);
    let parsed = parsed.map_err(|error| {
        let advice = format!("is not valid JSON (line {})", error.line_display());
        Problem::invalid("", advice).detailed(error)
    })?;
    parsed.value.map_or(Ok(Value::Null), |value| convert(value, MAX_DEPTH))
}

/// Unlike the parser's own conversion, this refuses a repeated key: the later one would silently
/// replace a restriction.
fn convert(value: ast::Value<'_>, depth: usize) -> Result<Value, Problem> {
    let deeper = || depth.checked_sub(1).ok_or_else(|| Problem::too_large("64 levels"));
    match value {
        ast::Value::Object(object) => {
            let mut members = Map::new();
            let depth = deeper()?;
            for member in object.properties {
                let name = member.name.into_string();
                if members.contains_key(&name) {
                    return Err(Problem::invalid(&name, "appears twice; keep one"));
                }
                members.insert(name, convert(member.value, depth)?);
            }
            Ok(members.into())
        }
        ast::Value::Array(array) => {
            let depth = deeper()?;
            array.elements.into_iter().map(|element| convert(element, depth)).collect()
        }
        scalar => Ok(scalar.into()),
    }
}

/// Deserializes a value, and lists the paths of the members that the type does not have.
pub fn read<T: DeserializeOwned>(value: &Value) -> Result<(T, Vec<String>), Problem> {
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(spell(&path));
    let typed =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
    let typed = typed.map_err(|error| {
        let member = error.path().to_string();
        Problem::invalid(member.trim_matches('.'), advice(&error.inner().to_string()))
            .detailed(error.inner())
    })?;
    unknown.retain(|path| path != "$schema" && !path.ends_with("$comment"));
    Ok((typed, unknown))
}

/// Rewords what serde expected. Only that part is used, since the rest of its message quotes the
/// document.
fn advice(complaint: &str) -> String {
    if let Some(member) = complaint.strip_prefix("missing field ") {
        return format!("lacks {member}; add it");
    }
    let wanted = complaint.rsplit_once(", expected ").map_or("", |(_, wanted)| wanted);
    match wanted {
        "" => "has the wrong form; its schema shows the right one".into(),
        _ if complaint.starts_with("unknown field") => format!("is unknown; write {wanted}"),
        "a string" => "must be text; put it in quotes".into(),
        "a sequence" => "must be a list".into(),
        "f64" => "must be a number".into(),
        "u32" | "u64" | "a nonzero u32" => "must be a positive whole number".into(),
        _ if wanted == "a map" || wanted.starts_with("struct ") => "must be an object".into(),
        _ => format!("must be {wanted}"),
    }
}

/// A warning for each member that a type does not have.
pub(crate) fn ignored(unknown: Vec<String>) -> Vec<Problem> {
    unknown.iter().map(|member| Problem::invalid(member, "is unknown, and is ignored")).collect()
}

fn spell(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", spell(parent)),
        Path::Map { parent, key } => join(&spell(parent), key),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => spell(parent),
    }
}

/// Reads a reference to an entity: an id, a name, a name as a list, or `{"$ref": ...}`. Gives
/// the id, or the name joined with `/`.
pub fn reference(value: &Value) -> Option<String> {
    let inner = value.pointer("/$ref/entity-name").or_else(|| value.pointer("/$ref/entity-id"));
    let name = match inner.unwrap_or(value) {
        Value::String(name) => name.clone(),
        Value::Array(parts) => {
            parts.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join("/")
        }
        _ => return None,
    };
    (!name.is_empty()).then_some(name)
}

#[cfg(test)]
mod tests {
    use outrigger_wire::Code;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = json!({"name": "café", "list": [1, "no"]});
        for saved in [
            "\u{feff}{\"name\": \"café\",\r\n \"list\": [1, \"no\"]}\r\n",
            "// mine\n{\"name\": \"café\", /* two */ \"list\": [1, \"no\",],}",
            "\u{feff}# mine\r\nname: café\r\nlist:\r\n  - 1\r\n  - no\r\n",
            "---\nname: café\nlist: [1, no]",
        ] {
            assert_eq!(parse(saved), Ok(clean.clone()), "{saved}");
        }
    }

    #[test]
    fn a_repeated_key_is_refused() {
        assert_eq!(parse(r#"{"a": 1, "a": 2}"#).unwrap_err().member, "a");
        assert!(parse("a: 1\na: 2").unwrap_err().detail.unwrap().contains("duplicate"));
    }

    #[test]
    fn a_syntax_error_gives_its_line() {
        assert!(parse("{\n\"a\": 1\n\n\"b\" 2}").unwrap_err().advice.contains("JSON (line "));
        assert!(parse("a: 1\nb: c: d").unwrap_err().advice.contains("(line 2)"));
    }

    #[test]
    fn size_and_depth_are_limited() {
        let nested = |depth: usize| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
        assert!(parse(&nested(64)).is_ok());
        assert_eq!(parse(&nested(65)).unwrap_err().code, Code::LimitExceeded);
        assert!(parse(&nested(100_000)).is_err());
        assert!(parse(&format!("a: {}", "[".repeat(100_000))).is_err());
        assert_eq!(parse(&" ".repeat(MAX_BYTES + 1)).unwrap_err().code, Code::LimitExceeded);
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
        for level in 1..12 {
            let aliases = vec![format!("*a{}", level - 1); 9].join(", ");
            bomb += &format!("a{level}: &a{level} [{aliases}]\n");
        }
        assert!(parse(&bomb).is_err());
    }
}
