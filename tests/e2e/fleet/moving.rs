//! A home that was alone, and joins a mesh.

use super::*;

#[test]
fn a_solo_home_joins_with_its_sessions_catalog_secrets_and_folders() {
    let (laptop, solo) = (Machine::founder(), Machine::new());
    solo.write("home/config.toml", "name = 'solo'\ndefault-owner = 'solo'\n");
    solo.set_secret("kept", "yes");
    solo.apply("solo", "mine", &json!({"filesystem-paths": []})).ok();
    use_tool(&solo, "solo").ok();
    let (before, id) = (solo.identity(), solo.session("id"));
    let user = before["user"].as_str().unwrap();
    solo.write(&format!("home/workspaces/{user}/{id}/draft.txt"), "mine");
    let invitation = token(&laptop, &["desk", "--user", "ada"]);

    solo.run(&["join", &token(&solo, &["self", "--mine"])]).fails(&["in the mesh already"]);
    let joined = solo.run(&["join", &invitation]).ok();

    for words in ["Stopped this machine's node", "must now say `desk`", "is now `ada`'s"] {
        assert!(joined.stderr.contains(words), "{joined:#?}");
    }
    let after = solo.identity();
    assert_eq!(
        (&after["machineId"], &after["mesh"]),
        (&before["machineId"], &laptop.identity()["mesh"])
    );
    assert_eq!(solo.run(&["send", &id, "/tool greet {}", "--wait"]).ok().stdout, "hello\n");
    assert!(solo.run(&["run", "echo", "-p", "Hi"]).ok().stderr.contains("on `desk`"));
    solo.run(&["get", "trust-profile", "mine"]).ok();
    assert!(solo.run(&["secret", "list"]).ok().stdout.contains("kept"));
    assert_eq!(solo.read(&format!("home/workspaces/ada/{id}/draft.txt")), "mine");
    let phone = laptop.enrol(Machine::new(), &["phone", "--user", "ada"]);
    assert_eq!(phone.run(&["send", &id, "From afar", "--wait"]).ok().stdout, "From afar\n");

    let left = solo.path("home").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(left.filter(|name| name.to_string_lossy().starts_with("identity")).count(), 1);
    assert!(!solo.path("home/identity/ca-key.pem").exists());
}

#[test]
fn a_home_that_is_not_alone_stays_as_it_is_and_the_token_stays_good() {
    let (other, (laptop, worker)) = (Machine::founder(), Machine::pair());
    let invitation = token(&other, &["desk", "--mine"]);
    for machine in [&laptop, &worker] {
        machine.run(&["join", &invitation]).fails(&["conflict", "with other machines"]);
    }
    use_tool(&laptop, "worker").ok();

    laptop.run(&["revoke", "worker"]).ok();
    laptop.run(&["join", &invitation]).ok();
    assert_eq!(listed(&laptop, "worker"), Value::Null);
    assert_eq!(listed(&other, "desk")["reachable"], true);
}

#[test]
fn a_join_that_fails_leaves_a_solo_home_and_its_node_alone() {
    let (laptop, solo) = (Machine::founder(), Machine::founder());
    let (invitation, before) = (token(&laptop, &["desk", "--mine"]), solo.identity());
    Machine::new().run(&["join", &invitation]).ok();
    solo.run(&["join", &invitation]).fails(&["used, expired or unknown"]);
    assert!(solo.identity() == before && is_alive(solo.pid()));
}
