use std::fs;

use outrigger_manifest::ProfileRef;
use outrigger_trust::Host;
use outrigger_wire::v1::TrustReference;

use super::*;

const HOST: Host<'_> = Host { id: "id", name: "worker", pool: "", is_owner: false };

fn catalog(files: &[(&str, &str)]) -> (tempfile::TempDir, Catalog) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("catalog")).unwrap();
    for (name, text) in files {
        fs::write(folder.path().join("catalog").join(name), text).unwrap();
    }
    let catalog = Catalog::in_home(folder.path(), "worker");
    (folder, catalog)
}

impl Catalog {
    fn pin(&self, name: &str) -> Result<TrustReference, Error> {
        let revision = self.profile(&ProfileRef::Named(name.into()))?.revision;
        Ok(TrustReference { name: name.into(), revision, ..Default::default() })
    }
}

/// Stored sessions pin these, so a change here needs a `repin`, and a step in the changelog.
#[test]
fn the_built_in_revisions_are_frozen() {
    let (_folder, catalog) = catalog(&[]);
    for (name, hash) in [
        ("read-only", "808de52e6324088e17549ae8ac756f687e0213f2bf86ce7dedc9c782e32ecad8"),
        ("workspace", "3a68461a0391071b61da6599c0f45302f5850751d357cb29322d34bc44a50709"),
        ("workspace-online", "e6e69ab1cd5e7121d00cf87feb2ded86ee3aed3945bef365d4db58f6de5c6948"),
        ("dev", "8b5bed1d967b4f677cae9068d04cebb4f0da820c2b1af18601672f1b107b580c"),
        ("dev-open", "e00a13ca0f4ba17e489ecb31734c9a48ff9dcfddb286f8028bd9cd54e607dedd"),
        ("unconfined", "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"),
        ("no-tool", "747c29083b51a694a994c97762d337441d05de2fb668badfc1377307d5af7fd2"),
        ("current-machine", "8d8b0f3af66f88da97f67051124c3956eca05877971bf4252ca2e75e72b008e2"),
        ("all-machines", "5643fbecd162d12f43de898a976d55e9bd9e8ca6a2f94a139008c87ae65df324"),
    ] {
        assert_eq!(catalog.pin(name).unwrap().revision, format!("v1:{hash}"), "{name}");
    }
}

#[test]
fn the_built_in_manifest_resolves_by_any_of_its_names() {
    let (_folder, catalog) = catalog(&[]);
    for name in ["echo", "defaults/agent-manifests/echo", "coder"] {
        assert_eq!(check(&catalog.agent(name).unwrap()).unwrap(), []);
    }
    assert_eq!(catalog.agent("read-only").unwrap_err().code(), Code::NotFound);
}

#[test]
fn an_edit_makes_a_pinned_revision_stale() {
    let (folder, catalog) = catalog(&[]);
    let pinned = [catalog.pin("read-only").unwrap()];
    assert!(catalog.verify(&pinned, HOST).unwrap().requires_containment());

    fs::write(folder.path().join("catalog/read-only.yaml"), "network-capabilities: []").unwrap();

    assert_eq!(catalog.verify(&pinned, HOST).unwrap_err().code(), Code::TrustProfileStale);
}

#[test]
fn a_broken_file_hides_its_own_name_and_no_other() {
    let (_folder, catalog) = catalog(&[("workspace.json", "{ oops")]);
    let error = catalog.pin("workspace").unwrap_err();
    assert!(error.cause().unwrap().contains("workspace.json"));
    assert!(!error.members().message.contains("workspace.json"));
    assert!(catalog.pin("read-only").is_ok());
}

#[test]
fn a_last_component_must_be_unambiguous() {
    let (_folder, catalog) =
        catalog(&[("1.yaml", "names: [[a, review]]"), ("2.yaml", "names: [[b, review]]")]);
    assert!(catalog.pin("review").unwrap_err().members().message.contains("ambiguous"));
    assert!(catalog.pin("b/review").is_ok());
    assert_eq!(catalog.pin("c/review").unwrap_err().code(), Code::TrustProfileMissing);
}

#[test]
fn a_profile_can_refuse_its_host() {
    let (_folder, catalog) = catalog(&[]);
    let pinned = [catalog.pin("current-machine").unwrap()];
    assert_eq!(catalog.verify(&pinned, HOST).unwrap_err().code(), Code::Unauthorized);
    assert!(catalog.verify(&pinned, Host { is_owner: true, ..HOST }).is_ok());
}

#[test]
fn a_server_is_the_machines_then_the_users_then_the_default() {
    let (folder, catalog) = catalog(&[]);
    let me = outrigger_transport::Peer::parse("spiffe://m/user/u/machine/1/role/worker").unwrap();
    let found = || catalog.server("github", &me).unwrap().name;
    assert_eq!(found(), "github");
    for (at, wins) in [
        ("machines/other/mcp-servers", false),
        ("users/username/other/mcp-servers", false),
        ("defaults/mcp-servers", true),
        ("${USER}/mcp-servers", true),
        (
            "computer-user-profiles/users/username/u/computers/hostname/WORKER/copilot/mcp-servers",
            true,
        ),
    ] {
        let name: Vec<_> = at.split('/').chain(["github"]).collect();
        let entity = serde_json::json!({"entity-types": ["mcp-server"], "names": [name], "mcp-server": {"serverName": at, "connection": {"command": "x"}}});
        catalog.apply(&entity.to_string(), "", false).unwrap();
        assert_eq!(found() == at, wins, "{at}");
    }
    fs::write(folder.path().join("catalog/github.yaml"), "a: b: c").unwrap();
    assert!(catalog.server("github", &me).is_err());
}

#[test]
fn a_name_cannot_lead_out_of_the_folder_or_over_another_file() {
    let (folder, catalog) = catalog(&[]);
    for name in ["[.., .., config]", "[/tmp/x]", "[.hidden]", "[a/b, é 1.5]"] {
        let applied =
            catalog.apply(&format!("names: [{name}]"), "", false).unwrap().entity.unwrap();
        assert_eq!(
            catalog.get(EntityKind::TrustProfile, &applied.name, false).unwrap().text,
            format!("names: [{name}]")
        );
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    fs::write(folder.path().join("catalog/llm-trust-profile/mine.yaml"), "names: [[other]]")
        .unwrap();
    assert!(
        catalog
            .apply("toolchains: true", "mine", false)
            .unwrap_err()
            .to_string()
            .contains("in the way")
    );
}
