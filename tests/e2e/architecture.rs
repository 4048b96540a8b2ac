//! The rules about which crate may depend on which, and which module may import which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const SANDBOX: &str = "outrigger-sandbox";
const SERVICES: [&str; 6] = [
    "outrigger-editor",
    "outrigger-owner",
    "outrigger-executor",
    "outrigger-relay",
    "outrigger-mesh",
    "outrigger-console",
];

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Returns one line for each package that is linked into `package`, in the form that `flags` ask for.
fn tree(package: &str, flags: &[&str]) -> Vec<String> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--locked", "--edges=normal", "--prefix=none", "-p", package])
        .args(flags)
        .current_dir(repository())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.starts_with(package), "{text}");
    text.lines().skip(1).map(str::to_owned).collect()
}

#[track_caller]
fn assert_lacks(package: &str, flags: &[&str], forbidden: &[&str]) {
    let lines = tree(package, flags);
    let names = lines.iter().filter_map(|line| line.split(' ').next());
    let found: BTreeSet<_> = names.filter(|name| forbidden.contains(name)).collect();
    assert!(found.is_empty(), "{package} depends on {found:?}");
}

/// Lists the Rust files at or below `path`.
fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

#[test]
fn the_client_links_no_exporter_and_no_log_files() {
    let exporter = ["outrigger-exporter", "opentelemetry-otlp", "opentelemetry_sdk", "reqwest"];
    assert_lacks("outrigger-client", &[], &[&exporter[..], &["file-rotate"]].concat());
}

#[test]
fn no_viewer_links_the_sandbox() {
    for viewer in [
        "outrigger-viewer",
        "outrigger-tui",
        "outrigger-console",
        "outrigger-editor",
        "outrigger-fleet",
    ] {
        assert_lacks(viewer, &[], &[SANDBOX]);
    }
}

#[test]
fn the_wire_the_store_the_client_and_the_owner_link_no_sandbox() {
    for package in ["outrigger-wire", "outrigger-store", "outrigger-client", "outrigger-owner"] {
        assert_lacks(package, &[], &[SANDBOX]);
    }
}

#[test]
fn the_state_machines_depend_directly_on_no_io_crate() {
    for package in ["outrigger-viewer", "outrigger-chat"] {
        assert_lacks(
            package,
            &["--depth=1"],
            &["tokio", "outrigger-transport", "outrigger-client"],
        );
    }
}

#[test]
fn the_node_the_importer_and_the_editor_parse_no_arguments() {
    for package in ["outrigger-node", "outrigger-mcp-import", "outrigger-editor"] {
        assert_lacks(package, &["--depth=1"], &["clap"]);
    }
}

#[test]
fn the_owner_knows_no_agent_by_name() {
    assert_lacks("outrigger-owner", &[], &["outrigger-copilot"]);
    let mut files = sources(&repository().join("services/owner/src"));
    assert!(!files.is_empty());
    files.retain(|file| fs::read_to_string(file).unwrap().to_lowercase().contains("copilot"));
    assert!(files.is_empty(), "these name Copilot: {files:#?}");
}

#[test]
fn the_acp_provider_knows_no_agent_by_name() {
    let folders = ["shared/acp/src", "services/executor/src/acp", "shared/manifest/src/acp.rs"];
    let mut files = folders.map(|folder| sources(&repository().join(folder))).concat();
    assert!(files.len() > folders.len());
    files.retain(|file| {
        let text = fs::read_to_string(file).unwrap().to_lowercase();
        ["claude", "codex", "gemini", "opencode"].iter().any(|name| text.contains(name))
    });
    assert!(files.is_empty(), "these name an agent: {files:#?}");
}

#[test]
fn no_service_depends_on_another() {
    for service in SERVICES {
        assert_lacks(service, &[], &SERVICES);
    }
}

/// With two providers, rustls panics wherever a dependency asks for the default one.
#[test]
fn rustls_has_one_provider() {
    let lines = tree("outrigger", &["--format={p} {f}"]);
    let rustls: Vec<_> = lines.iter().filter(|line| line.starts_with("rustls ")).collect();
    assert!(!rustls.is_empty());
    for line in rustls {
        let has = |feature| line.split([' ', ',']).any(|word| word == feature);
        assert!(has("aws_lc_rs") && !has("ring"), "{line}");
    }
}

/// Returns the first segment of each path that `source` imports from `root`, such as `a` and `c`
/// for `use crate::{a::b, c};`.
fn imports(source: &str, root: &str) -> Vec<String> {
    let mut heads = Vec::new();
    for statement in source.split(&format!("use {root}::")).skip(1) {
        let paths = statement.split(';').next().unwrap();
        let mut depth = 0;
        for piece in paths.strip_prefix('{').unwrap_or(paths).split(',') {
            if depth == 0 {
                let head = piece.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_');
                heads.extend(head.take(1).map(str::to_owned));
            }
            depth += piece.matches('{').count() as isize - piece.matches('}').count() as isize;
        }
    }
    heads
}

/// Maps each top-level module in `src` to what it and its submodules import from the crate's root.
/// Unit tests are left out.
fn module_imports(src: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut modules = BTreeMap::<_, BTreeSet<_>>::new();
    for file in sources(src) {
        let path = file.strip_prefix(src).unwrap().with_extension("");
        let segments: Vec<_> = path.iter().map(|segment| segment.to_str().unwrap()).collect();
        if segments.contains(&"tests") {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("mod tests {").next().unwrap();
        let imported = modules.entry(segments[0].to_owned()).or_default();
        imported.extend(imports(code, "crate"));
        imported.extend(imports(code, &vec!["super"; segments.len()].join("::")));
    }
    modules
}

#[test]
fn no_two_top_level_modules_import_each_other() {
    assert_eq!(
        imports("use crate::{a::{b, c}, d}; use crate::e::{f, g};", "crate"),
        ["a", "d", "e"]
    );
    let mut cycles = Vec::new();
    for group in ["services", "shared"] {
        for package in repository().join(group).read_dir().unwrap().map(Result::unwrap) {
            let modules = module_imports(&package.path().join("src"));
            for (first, imported) in &modules {
                for second in imported.iter().filter(|second| *second > first) {
                    if modules.get(second).is_some_and(|imported| imported.contains(first)) {
                        cycles.push(format!("{:?}: {first} and {second}", package.file_name()));
                    }
                }
            }
        }
    }
    assert_eq!(cycles, [""; 0]);
}
