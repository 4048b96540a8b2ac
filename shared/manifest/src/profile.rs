//! How a definition says which trust profile applies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::{Problem, reference};

/// An inline profile is limited in size, since it is repeated for each component that it applies
/// to.
const INLINE_BYTES: usize = 16 << 10;

/// A trust profile's name or id, or the profile itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ProfileRef {
    Named(String),
    Inline(Map<String, Value>),
}

impl ProfileRef {
    /// Reads an optional member. One that is there with no value is an error, not an absence.
    pub(crate) fn read(value: Option<&Value>, member: &str) -> Result<Option<Self>, Problem> {
        match value {
            None => Ok(None),
            Some(Value::Object(inline)) if !inline.contains_key("$ref") => {
                let inline = Self::Inline(inline.clone());
                if inline.inline_json().len() > INLINE_BYTES {
                    return Err(Problem::too_large("16 KiB; put it in the catalog").within(member));
                }
                Ok(Some(inline))
            }
            Some(other) => match reference(other) {
                Some(name) => Ok(Some(Self::Named(name))),
                None => {
                    Err(Problem::invalid(member, "must name a trust profile, such as `read-only`"))
                }
            },
        }
    }

    /// Returns the name under which the profile is pinned and shown.
    pub fn name(&self) -> String {
        match self {
            Self::Named(name) => name.clone(),
            Self::Inline(_) => {
                format!("inline-{}", hex::encode(&Sha256::digest(self.inline_json())[..8]))
            }
        }
    }

    /// Returns an inline profile as JSON, and an empty string for a named one.
    pub fn inline_json(&self) -> String {
        match self {
            Self::Named(_) => String::new(),
            Self::Inline(members) => Value::from(members.clone()).to_string(),
        }
    }
}
