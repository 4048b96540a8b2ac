//! The input is a handoff file, with `PARENT` for the launcher's process id.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use serde_json::Value;

use crate::handoff::{self, Handoff, Record};

pub(crate) fn check(input: &[u8]) {
    let parent = std::os::unix::process::parent_id();
    let content = match str::from_utf8(input) {
        Ok(text) => text.replace("PARENT", &parent.to_string()).into_bytes(),
        Err(_) => input.into(),
    };
    let home = std::env::temp_dir().canonicalize().unwrap();
    let path = handoff::root(&home).join("launch/handoff.json");
    write_private(&path, &content);

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let consumed = Record::consume(&path, &home);
    assert!(!path.exists(), "it can be used again");
    let Ok(record) = consumed else { return };

    let written = serde_json::to_value(&record).unwrap();
    let plain = serde_json::from_slice(&content).ok().filter(Value::is_object);
    let plain = plain.as_ref().unwrap_or(&written);
    assert_eq!((&plain["version"], &plain["parent"]), (&1.into(), &parent.into()));
    assert!(plain["expires"].as_u64().unwrap() > now);
    assert_eq!(plain["nonce"], record.nonce);
    assert!(record.order.rules.is_some(), "it would run unconfined");

    let again = Handoff::write(&home, "again", &record).unwrap();
    let again = Record::consume(&again.path(), &home).unwrap();
    assert_eq!(without_interior(serde_json::to_value(again).unwrap()), without_interior(written));
}

fn write_private(path: &Path, content: &[u8]) {
    let folder = path.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    fs::set_permissions(folder, PermissionsExt::from_mode(0o700)).unwrap();
    fs::write(path, content).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
}

/// Its stand-in takes fractions, which need not come back the same.
fn without_interior(mut record: Value) -> Value {
    record["order"]["rules"]["interior"].take();
    record
}
