//! A takeover that would leave the session without its files or its profile.

use serde_json::json;

use crate::support::*;

#[test]
fn a_takeover_is_refused_with_the_way_out_until_the_profile_and_the_folder_are_there() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let profile = json!({"entity-types": ["llm-trust-profile"], "names": [["trust-profiles", "mine"]], "base-trust-profiles": ["workspace"]});
    laptop.apply("laptop", "mine", &profile).ok();
    let agent = manifest(echo(), &[json!({"kind": "filesystem", "trust-profile": "mine"})]);
    laptop.run_agent(&agent, &["--background", "-p", "Hi"]).ok();
    let id = laptop.session("id");

    desk.run(&["takeover", &id]).fails(&["trust profile `mine`", "apply FILE --on desk"]);
    laptop.apply("desk", "mine", &profile).ok();
    desk.run(&["takeover", &id]).fails(&["empty folder", &laptop.text_path("work"), "--cwd DIR"]);
    desk.run(&["takeover", &id, "--cwd", &desk.text_path("missing")]).fails(&["has no folder"]);
    assert_eq!([laptop.session("owner"), laptop.session("state")], ["laptop", "running"]);

    desk.write("work/note", "on the desk");
    desk.run(&["takeover", &id, "--cwd", &desk.text_path("work")]).ok();
    assert!(desk.run(&["sessions", "--json"]).ok().stdout.contains(&desk.text_path("work")));
    let read = desk.run(&["send", &id, "--wait", r#"/tool read_file {"path": "note"}"#]).ok();
    assert!(read.stdout.contains("on the desk"));
}
