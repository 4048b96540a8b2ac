use std::fs;
use std::os::unix::fs::symlink;

use outrigger_trust::{Profile, Trust, compose};
use serde_json::{Value, json};

use super::*;
use crate::Host;

fn compile(profiles: &[Value], root: &Path) -> Result<Confinement, Failure> {
    let mut trust = Trust::default();
    for profile in profiles {
        trust.restrict(compose("p", |_| Profile::read(profile)).unwrap().trust);
    }
    confine(&trust, root)
}

fn confine(trust: &Trust, root: &Path) -> Result<Confinement, Failure> {
    let host = &Host {
        node_home: root.join("node"),
        user_home: Some(root.into()),
        search_path: String::new(),
        variable: |_| None,
    };
    let working_directory = &root.join("work");
    let context = CompileContext { host, working_directory, kept_folder: None, roots: None };
    CompiledPaths::new(trust, context)?
        .confinement(LaunchTrust { all: trust, imposed: &Trust::default() }, context)
}

fn grants(profiles: &[Value], root: &Path) -> Vec<Grant> {
    match compile(profiles, root).unwrap() {
        Confinement::Required(policy) => policy.grants,
        Confinement::NotRequired => panic!("not contained"),
    }
}

fn paths(rules: &[(&str, &str)]) -> Value {
    let rule = |(path, mode): &(&str, &str)| json!({"source-path": path, "access-mode": mode});
    json!({"filesystem-paths": rules.iter().map(rule).collect::<Vec<_>>()})
}

fn fixture() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("work/src")).unwrap();
    fs::create_dir(root.join("private")).unwrap();
    (folder, root)
}

#[test]
fn a_profile_that_restricts_no_resource_needs_no_containment() {
    let (_guard, root) = fixture();
    let compiled = compile(&[json!({"allowed-mcp-tool-call-schemas": []})], &root);
    assert!(matches!(compiled, Ok(Confinement::NotRequired)));
}

#[test]
fn with_no_paths_a_contained_process_gets_its_working_directory() {
    let (_guard, root) = fixture();
    let granted = grants(&[json!({"network-capabilities": []})], &root);
    assert_eq!(granted, [Grant::write(root.join("work"))]);
}

#[test]
fn paths_are_intersected_after_links_are_resolved() {
    let (_guard, root) = fixture();
    symlink("work/src", root.join("alias")).unwrap();
    let outer = paths(&[("${working-directory}", "read-only")]);
    let inner = paths(&[("~/alias", "read-write"), ("~/private", "read-write")]);
    assert_eq!(grants(&[outer, inner], &root), [Grant::read(root.join("work/src"))]);
}

#[test]
fn a_link_planted_in_a_writable_grant_earns_nothing() {
    let (_guard, root) = fixture();
    symlink("../private", root.join("work/cache")).unwrap();
    let profile = paths(&[("~/work", "read-write"), ("~/work/cache", "read-only")]);
    assert!(compile(&[profile], &root).unwrap_err().advice.contains("link"));
}

#[test]
fn a_missing_path_fails_unless_it_is_optional() {
    let (_guard, root) = fixture();
    let mut profile = paths(&[("~/absent", "read-only")]);
    let failure = compile(std::slice::from_ref(&profile), &root).unwrap_err();
    assert!(failure.cause.contains("absent") && !failure.advice.contains("absent"));
    profile["filesystem-paths"][0]["optional"] = true.into();
    assert_eq!(grants(&[profile], &root), []);
}

#[test]
fn a_permissive_base_adds_its_paths_but_not_through_a_link_in_the_others() {
    let (_guard, root) = fixture();
    let union = |base: &str| {
        let mut top = paths(&[("~/work", "read-write")]);
        top["base-trust-profiles"] = json!([{"profile": "base", "inheritance-mode": "permissive"}]);
        let catalog = json!({"top": top, "base": paths(&[(base, "read-only")])});
        let trust = compose("top", |name| Profile::read(&catalog[name])).unwrap().trust;
        confine(&trust, &root)
    };
    let Ok(Confinement::Required(policy)) = union("~/private") else { panic!("not contained") };
    assert_eq!(policy.grants, [Grant::write(root.join("work")), Grant::read(root.join("private"))]);
    symlink("../private", root.join("work/cache")).unwrap();
    assert!(union("~/work/cache").unwrap_err().advice.contains("link"));
}

#[test]
fn a_denial_beats_a_grant_and_cannot_hang_on_a_link_that_the_process_could_remove() {
    let (_guard, root) = fixture();
    let mut profile = paths(&[("~/work", "read-write"), ("~/private", "read-only")]);
    profile["denied-paths"] = json!(["~/private", "~/work/.env"]);
    assert_eq!(grants(&[profile.clone()], &root), [Grant::write(root.join("work"))]);
    symlink("src", root.join("work/.env")).unwrap();
    assert!(compile(&[profile], &root).unwrap_err().advice.contains("link's target"));
}
