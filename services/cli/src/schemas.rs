//! Checks `schemas/` against the types that read each format. `OUTRIGGER_WRITE_SCHEMAS=1` rewrites
//! it.

use std::fs;
use std::path::Path;

#[test]
fn the_published_schemas_are_those_of_the_types() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../schemas");
    let others = [
        ("trust-profile", outrigger_trust::schema()),
        ("agent-session", outrigger_owner::session_schema()),
        ("host-configuration", schemars::schema_for!(crate::config::Config)),
    ];
    let schemas: Vec<_> = outrigger_manifest::schemas().into_iter().chain(others).collect();
    for (name, schema) in &schemas {
        let (file, text) =
            (folder.join(format!("{name}.schema.json")), format!("{:#}\n", schema.as_value()));
        if std::env::var_os("OUTRIGGER_WRITE_SCHEMAS").is_some() {
            fs::write(&file, &text).unwrap();
        }
        assert!(
            fs::read_to_string(file).unwrap() == text,
            "{name} has drifted; set OUTRIGGER_WRITE_SCHEMAS=1"
        );
    }
    assert_eq!(folder.read_dir().unwrap().count(), schemas.len());
}
