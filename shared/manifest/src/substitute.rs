//! Putting parameters' values into a template, as text and nothing more.
//!
//! Strings in a `connection` are read once more, by the launch host, so they stay escaped. All
//! others are final.

use serde_json::{Map, Value, json};

use crate::parameters::Arguments;
use crate::placeholder::{Piece, escape, pieces};
use crate::{Problem, document, stdio};

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Plain,
    Connection,
    /// An inline trust profile, whose `${working-directory}` is the launch host's to resolve.
    Profile,
}

pub(crate) fn substitute(template: Value, arguments: &Arguments) -> Result<Value, Problem> {
    let mut substitution = Substitution { arguments, room: document::MAX_BYTES };
    Ok(substitution.value(template, Position::Plain)?.unwrap_or_default())
}

struct Substitution<'a> {
    arguments: &'a Arguments,
    /// How many more bytes of parameter values may be substituted.
    room: usize,
}

impl Substitution<'_> {
    /// Returns `None` for a string that is only an unset parameter.
    fn value(&mut self, value: Value, position: Position) -> Result<Option<Value>, Problem> {
        Ok(Some(match value {
            Value::String(text) => return Ok(self.text(&text, position)?.map(Into::into)),
            Value::Array(items) => {
                let items =
                    items.into_iter().filter_map(|item| self.value(item, position).transpose());
                items.collect::<Result<_, _>>()?
            }
            Value::Object(members) => self.object(members, position)?.into(),
            other => other,
        }))
    }

    fn object(
        &mut self,
        members: Map<String, Value>,
        position: Position,
    ) -> Result<Map<String, Value>, Problem> {
        let mut done = Map::new();
        for (name, value) in members {
            let value = match (position, name.as_str(), value) {
                (Position::Plain, "connection", Value::Object(members)) => {
                    self.connection(members).map(Some)
                }
                (Position::Plain, "trust-profile", value @ Value::Object(_)) => {
                    self.value(value, Position::Profile)
                }
                (.., value) => self.value(value, position),
            };
            done.extend(value.map_err(|problem| problem.within(&name))?.map(|value| (name, value)));
        }
        Ok(done)
    }

    /// A stdio endpoint with a parameter in it is taken apart first, and stays so.
    fn connection(&mut self, mut members: Map<String, Value>) -> Result<Value, Problem> {
        let line =
            |members: &Map<_, Value>| members.get("endpoint")?.as_str().and_then(stdio::parse);
        // One that is malformed is reported where it is read.
        let was_stdio = line(&members).is_some();
        if let Some(Ok(line)) = line(&members) {
            let apart = json!({"kind": "stdio", "command": line.command, "args": line.args, "env": line.env, "cwd": line.cwd});
            let has_parameter = |name: &String| apart.to_string().contains(&format!("${{{name}}}"));
            if self.arguments.values.keys().any(has_parameter) {
                members.shift_remove("endpoint");
                members.extend(apart.as_object().cloned().unwrap_or_default());
            }
        }
        let kept = members.get("endpoint").filter(|_| was_stdio).cloned();
        let mut done = self.object(members, Position::Connection)?;
        if !was_stdio && line(&done).is_some() {
            return Err(Problem::invalid(
                "endpoint",
                "cannot become a command line through a parameter; write `stdio://` in the manifest",
            ));
        }
        done.extend(kept.map(|endpoint| ("endpoint".into(), endpoint)));
        Ok(done.into())
    }

    fn text(&mut self, text: &str, position: Position) -> Result<Option<String>, Problem> {
        let arguments = self.arguments;
        let declared = |name: &str| {
            arguments
                .values
                .get(name)
                .filter(|_| position != Position::Profile || name != "working-directory")
        };
        let pieces = pieces(text);
        if matches!(pieces[..], [Piece::Placeholder(name)] if declared(name) == Some(&None)) {
            return Ok(None);
        }
        // Text is escaped only once it is joined, since two harmless parts can spell `${`.
        let finish =
            |run: &str| if position == Position::Connection { escape(run) } else { run.into() };
        let mut done = String::new();
        let mut run = String::new();
        for piece in pieces {
            match piece {
                Piece::Text(text) => run += text,
                Piece::Placeholder(name) if arguments.selections.contains_key(name) => {
                    return Err(Problem::invalid(
                        "",
                        format!(
                            "uses `{name}`, which is an executor and not text; use it in a resource"
                        ),
                    ));
                }
                Piece::Placeholder(name) => match declared(name) {
                    Some(value) => {
                        let value = value.as_deref().unwrap_or_default();
                        self.room = self
                            .room
                            .checked_sub(value.len())
                            .ok_or_else(|| Problem::too_large("1 MiB of parameters' values"))?;
                        run += value;
                    }
                    None if position == Position::Connection && run.ends_with('$') => {
                        return Err(Problem::invalid(
                            "",
                            "has a value that ends in `$` just before a `${`; put something between them",
                        ));
                    }
                    None => done += &format!("{}${{{name}}}", finish(&std::mem::take(&mut run))),
                },
            }
        }
        Ok(Some(done + &finish(&run)))
    }
}
