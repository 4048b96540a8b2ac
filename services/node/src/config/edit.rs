//! Reads and changes single settings. The rest of the file stays as a person wrote it.

use std::fs::File;

use outrigger_transport::files;
use outrigger_wire::Code;
use toml_edit::{DocumentMut, Item, Value};

use super::{Config, invalid, text};
use crate::error::{self, NodeError, Result};
use crate::home::Home;

/// Splits `TABLE.KEY`. A key with no dot is at the top.
fn split(key: &str) -> (Option<&str>, &str) {
    key.split_once('.').map_or((None, key), |(table, key)| (Some(table), key))
}

/// Returns false if `table` names something else than a table.
fn put(document: &mut DocumentMut, (table, key): (Option<&str>, &str), mut value: Value) -> bool {
    let table = match table {
        None => document.as_item_mut(),
        Some(name) => document.entry(name).or_insert(toml_edit::table()),
    };
    if !table.is_table_like() {
        return false;
    }
    let old = table.get(key).and_then(Item::as_value);
    *value.decor_mut() = old.map(|old| old.decor().clone()).unwrap_or_default();
    table[key] = value.into();
    true
}

/// `change` returns whether the file must be written.
fn edit(home: &Home, change: impl FnOnce(&mut DocumentMut) -> Result<bool>) -> Result {
    let fault = || error::internal(format!("{} cannot be written.", home.config().display()));
    let lock = File::create(home.config_lock()).map_err(fault())?;
    lock.lock().map_err(fault())?;
    let mut document: DocumentMut = text(home)?.parse().map_err(invalid(home))?;
    if !change(&mut document)? {
        return Ok(());
    }
    // A link to the real file stays a link.
    let path = home.config().canonicalize().unwrap_or(home.config());
    files::replace(&path, document.to_string()).map_err(fault())
}

fn refusal(key: &str, cause: String) -> NodeError {
    let message = format!("`{key}` was not changed, since the settings would then be unusable.");
    NodeError::Own { code: Code::InvalidRequest, message, cause: Some(cause) }
}

impl Config {
    /// Writes the values that are given, in a table or at the top.
    pub(crate) fn save_values(
        home: &Home,
        table: Option<&str>,
        values: &[(&str, &Option<String>)],
    ) -> Result {
        edit(home, |document| {
            let mut is_changed = false;
            for &(key, new) in values {
                let holder = table.map_or(Some(document.as_item()), |name| document.get(name));
                let old = holder.and_then(|holder| holder.get(key)?.as_str());
                if let Some(new) = new.as_deref().filter(|new| old != Some(new)) {
                    is_changed |= put(document, (table, key), new.into());
                }
            }
            Ok(is_changed)
        })
    }

    /// Returns the settings that the file has, as JSON.
    pub fn written(home: &Home) -> Result<serde_json::Value> {
        toml_edit::de::from_str(&text(home)?).map_err(invalid(home))
    }

    /// Sets `KEY` or `TABLE.KEY`. The value is text if the setting takes that, and TOML otherwise.
    pub fn set(home: &Home, key: &str, value: &str) -> Result {
        edit(home, |document| {
            let mut cause = format!("`{key}` is no setting");
            for reading in [Value::from(value)].into_iter().chain(value.parse()) {
                let mut changed = document.clone();
                if put(&mut changed, split(key), reading) {
                    let Err(fault) = Self::parse(&changed.to_string()) else {
                        *document = changed;
                        return Ok(true);
                    };
                    cause = fault;
                }
            }
            Err(refusal(key, cause))
        })
    }

    /// Returns false if the file does not have the key.
    pub fn unset(home: &Home, key: &str) -> Result<bool> {
        let mut was_set = false;
        edit(home, |document| {
            let was_usable = Self::parse(&document.to_string()).is_ok();
            let (table, name) = split(key);
            let holder = match table {
                None => Some(document.as_item_mut()),
                Some(table) => document.get_mut(table),
            };
            was_set = holder.and_then(|holder| holder.as_table_like_mut()?.remove(name)).is_some();
            match Self::parse(&document.to_string()) {
                Err(cause) if was_usable => Err(refusal(key, cause)),
                _ => Ok(was_set),
            }
        })?;
        Ok(was_set)
    }
}
