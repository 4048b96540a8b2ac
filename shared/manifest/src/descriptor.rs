//! Connection descriptors: how to reach a machine.

use std::borrow::Cow;

use outrigger_wire::{POOL_PREFIX, Route, limits, node_address};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Problem;

/// A descriptor is kept verbatim, so that one of an unknown type still round-trips.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Descriptor(Value);

/// What a descriptor reaches.
#[derive(Debug, PartialEq, Eq)]
pub enum Target<'a> {
    /// The machine that interprets it.
    Local,
    /// A machine, by id or by name.
    Machine(&'a str),
    /// Whichever machine answers at a URL. Pinning it makes it a [`Target::Machine`].
    Url(&'a str),
    /// A worker of the pool of this name. Pinning it makes it a [`Target::Machine`].
    Pool(&'a str),
}

/// One `type` of descriptor.
struct Kind {
    name: &'static str,
    /// The members that it needs, each with its JSON type.
    members: &'static [(&'static str, &'static str)],
    /// Reads the target and the route from members whose types have been checked.
    reach: fn(&Value) -> Result<(Target<'_>, Route), Problem>,
}

const POOL: &str = "pool";
const CONTAINER: &str = "container";

const REGISTRY: [Kind; 6] = [
    Kind { name: "local", members: &[], reach: |_| Ok((Target::Local, Route::Any)) },
    Kind {
        name: "user-computer-profile",
        members: &[("entity-id", "string")],
        reach: |written| Ok((entity(written), Route::Any)),
    },
    Kind { name: "http", members: &[("url", "string")], reach: by_url },
    Kind {
        name: "reverse-http",
        members: &[("entity-id", "string"), ("hub-urls", "array")],
        reach: by_hubs,
    },
    Kind { name: POOL, members: &[], reach: by_pool },
    Kind { name: CONTAINER, members: &[], reach: by_image },
];

fn entity(written: &Value) -> Target<'_> {
    let named = written["entity-id"].as_str().unwrap_or_default();
    named.strip_prefix(POOL_PREFIX).map_or(Target::Machine(named), Target::Pool)
}

fn by_pool(written: &Value) -> Result<(Target<'_>, Route), Problem> {
    let unnamed = || Problem::invalid("name", "must be the name of a pool; add it");
    let pool = Target::Pool(written["name"].as_str().ok_or_else(unnamed)?);
    Ok((written["entity-id"].as_str().map_or(pool, Target::Machine), Route::Any))
}

fn by_image(written: &Value) -> Result<(Target<'_>, Route), Problem> {
    if !written["image"].as_str().is_some_and(is_image_name) {
        return Err(Problem::invalid("image", "must name an image, such as `python:3.13`; fix it"));
    }
    Ok((Target::Local, Route::Any))
}

/// Whether this has the form `[HOST[:PORT]/]NAME[:TAG][@DIGEST]`, and so is neither a flag nor a path.
pub fn is_image_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    name.len() <= 512 && name.split(['/', ':', '@']).all(is_part)
}

fn node_url<'a>(member: &str, url: &'a Value) -> Result<&'a str, Problem> {
    let url = url.as_str().filter(|url| node_address(url).is_some());
    url.ok_or_else(|| Problem::invalid(member, "must name a node as `https://HOST:PORT`; fix it"))
}

fn by_url(written: &Value) -> Result<(Target<'_>, Route), Problem> {
    let url = node_url("url", &written["url"])?;
    let target = written["entity-id"].as_str().map_or(Target::Url(url), Target::Machine);
    Ok((target, Route::Url(url.into())))
}

fn by_hubs(written: &Value) -> Result<(Target<'_>, Route), Problem> {
    let urls =
        written["hub-urls"].as_array().filter(|urls| (1..=limits::HUBS).contains(&urls.len()));
    let urls = urls.ok_or_else(|| Problem::invalid("hub-urls", "must have 1 to 8 URLs; fix it"))?;
    let urls = urls.iter().map(|url| node_url("hub-urls", url).map(Into::into));
    Ok((entity(written), Route::Hubs(urls.collect::<Result<_, _>>()?)))
}

impl Descriptor {
    pub fn local() -> Self {
        Self(json!({"type": "local"}))
    }

    pub fn machine(id: &str) -> Self {
        Self(json!({"type": "user-computer-profile", "entity-id": id}))
    }

    /// Makes the same descriptor with a container as its target.
    #[must_use]
    pub fn in_image(mut self, image: &str) -> Self {
        self.0["target"] = json!({"type": CONTAINER, "image": image});
        self
    }

    /// The image of the innermost container that it names.
    pub fn image(&self) -> Option<String> {
        let own = self.0["image"].as_str().filter(|_| self.type_name() == CONTAINER);
        self.nested().and_then(|nested| nested.image()).or(own.map(Into::into))
    }

    /// The pool that it names, whether or not a worker has been picked.
    pub fn pool(&self) -> Option<&str> {
        match self.target() {
            Ok(Target::Pool(pool)) => Some(pool),
            _ => self.0["name"].as_str().filter(|_| self.type_name() == POOL),
        }
    }

    /// What the machine that is reached must interpret, as JSON. It is empty if there is nothing.
    pub fn target_json(&self) -> String {
        let own = (self.type_name() == CONTAINER).then(|| self.clone());
        own.or(self.nested()).iter().map(Self::to_json).collect()
    }

    pub fn read(value: &Value) -> Result<Self, Problem> {
        let descriptor = Self(value.clone());
        descriptor.check().map(|()| descriptor)
    }

    pub fn type_name(&self) -> &str {
        self.0["type"].as_str().unwrap_or_default()
    }

    fn kind(&self) -> Option<&'static Kind> {
        REGISTRY.iter().find(|kind| kind.name == self.type_name())
    }

    /// Checks its form. A type that is not in the registry may have any members.
    pub fn check(&self) -> Result<(), Problem> {
        if !(1..=64).contains(&self.type_name().len()) {
            return Err(Problem::invalid("type", "must name a kind of connection; try `local`"));
        }
        for (member, json_type) in self.kind().map_or(&[][..], |kind| kind.members) {
            let value = &self.0[member];
            let has_type = if *json_type == "array" { value.is_array() } else { value.is_string() };
            if !has_type {
                return Err(Problem::invalid(
                    member,
                    format!("is needed, as a JSON {json_type}; add it"),
                ));
            }
        }
        self.nested().map_or(Ok(()), |nested| nested.check().map_err(|p| p.within("target")))
    }

    fn reach(&self) -> Result<(Target<'_>, Route), Problem> {
        self.check()?;
        let unknown =
            || Problem::unsupported("type", &format!("`{}` connections", self.type_name()));
        (self.kind().ok_or_else(unknown)?.reach)(&self.0)
    }

    pub fn target(&self) -> Result<Target<'_>, Problem> {
        self.reach().map(|(target, _)| target)
    }

    /// Returns how the target is to be dialled.
    pub fn route(&self) -> Result<Route, Problem> {
        self.reach().map(|(_, route)| route)
    }

    /// The descriptor that the machine which was reached interprets.
    pub fn nested(&self) -> Option<Self> {
        self.0.get("target").filter(|target| !target.is_null()).cloned().map(Self)
    }

    /// Checks that it and its nested targets all mean the machine that `is_here` knows.
    pub fn check_leads_here(&self, is_here: &dyn Fn(&str) -> bool) -> Result<(), Problem> {
        match self.target()? {
            Target::Machine(other) if !is_here(other) => {
                Err(Problem::unsupported("entity-id", "going on to a further machine"))
            }
            Target::Url(_) => Err(Problem::unsupported("url", "going on to a further machine")),
            Target::Pool(_) => Err(Problem::unsupported("name", "going on to a further machine")),
            _ => self.nested().map_or(Ok(()), |nested| nested.check_leads_here(is_here)),
        }
    }

    /// Puts the machine's id in place of the name that a person typed, or beside its URL or pool.
    pub fn pin(&mut self, machine_id: &str) {
        let pool = self.pool().map(str::to_owned);
        if let Some(members) = self.0.as_object_mut() {
            if let Some(pool) = pool {
                members.extend([("type".into(), POOL.into()), ("name".into(), pool.into())]);
            }
            members.insert("entity-id".into(), machine_id.into());
        }
    }

    pub fn to_json(&self) -> String {
        self.0.to_string()
    }
}

impl Default for Descriptor {
    fn default() -> Self {
        Self::local()
    }
}

impl JsonSchema for Descriptor {
    fn schema_name() -> Cow<'static, str> {
        "ConnectionDescriptor".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let rule = |kind: &Kind| {
            let typed = kind
                .members
                .iter()
                .map(|(name, json_type)| (name.to_string(), json!({"type": json_type})));
            let names: Vec<_> = kind.members.iter().map(|member| member.0).collect();
            json!({
                "if": {"properties": {"type": {"const": kind.name}}},
                "then": {"properties": typed.collect::<serde_json::Map<_, _>>(), "required": names},
            })
        };
        json_schema!({
            "description": "How to reach a machine. Any `type` is valid; the known ones need their members.",
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"type": "string"}, "target": generator.subschema_for::<Self>()},
            "allOf": REGISTRY.iter().filter(|kind| !kind.members.is_empty()).map(rule).collect::<Vec<_>>(),
        })
    }
}

#[cfg(test)]
mod tests {
    use outrigger_wire::Code;

    use super::*;

    #[test]
    fn a_url_is_pinned_to_a_machine_and_stays_the_route() {
        let url = "https://build:7420";
        let mut descriptor = Descriptor::read(&json!({"type": "http", "url": url})).unwrap();
        assert_eq!(descriptor.target(), Ok(Target::Url(url)));
        assert_eq!(descriptor.check_leads_here(&|_| true).unwrap_err().code, Code::Unsupported);
        descriptor.pin("1");
        assert_eq!(descriptor.reach(), Ok((Target::Machine("1"), Route::Url(url.into()))));
    }

    #[test]
    fn a_pool_in_place_of_a_name_is_pinned_as_a_pool_and_keeps_its_container() {
        let mut descriptor = Descriptor::machine("pool:gpu").in_image("python:3");
        assert_eq!(descriptor.target(), Ok(Target::Pool("gpu")));
        descriptor.pin("1");
        let target = json!({"type": "container", "image": "python:3"});
        assert_eq!(
            descriptor.0,
            json!({"type": "pool", "entity-id": "1", "target": target, "name": "gpu"})
        );
        assert_eq!(
            (descriptor.target(), descriptor.pool()),
            (Ok(Target::Machine("1")), Some("gpu"))
        );
    }

    #[test]
    fn an_images_name_is_no_flag_and_no_path() {
        for name in ["a", "host.test:5000/a/b_c:1.2-x", "a@sha256:0f"] {
            assert!(is_image_name(name), "{name}");
        }
        for name in ["", "-a", "/a", "dir:/etc", "oci:../a", "a b", "a/./b", "a:", "a\n"] {
            assert!(!is_image_name(name), "{name}");
        }
    }

    #[test]
    fn a_url_that_cannot_be_dialled_loads_and_reaches_nothing() {
        let hubs = |urls| json!({"type": "reverse-http", "entity-id": "m", "hub-urls": urls});
        let good = Descriptor::read(&hubs(json!(["hub:1"]))).unwrap();
        assert_eq!(good.reach(), Ok((Target::Machine("m"), Route::Hubs(vec!["hub:1".into()]))));
        let path = json!({"type": "http", "url": "https://build/agents"});
        for written in [hubs(json!([])), hubs(json!(["hub:1", 7])), hubs(json!(["hub"])), path] {
            let problem = Descriptor::read(&written).unwrap().target().unwrap_err();
            assert_eq!(problem.code, Code::InvalidRequest, "{written}");
        }
    }
}
