//! The limits in `docs/reference/tools.md`.

use serde_json::{Value, json};

use super::{KIB, MIB};
use crate::support::*;

async fn with_tool(laptop: &Machine, kind: &str, profile: &str) -> Attachment {
    let tool = json!({"kind": kind, "approvalMode": {"kind": "never"}, "trust-profile": profile});
    laptop.open(&manifest(echo(), &[tool])).await.1
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_tools_give_all_up_to_their_limits_and_then_say_that_there_is_more() {
    let laptop = Machine::founder();
    let mut viewer = with_tool(&laptop, "filesystem", "workspace").await;
    let mut run = async |name: &str, arguments: Value| call(&mut viewer, name, arguments).await;
    for past in [0, 1] {
        let assert_has = |said: String, part: &str, times: usize| {
            let found = (said.matches(part).count(), said.contains("[There is more."));
            assert_eq!(found, (times, past == 1), "{said:.200}");
        };
        (0..1000 + past).for_each(|n| drop(laptop.write(&format!("work/many/{n}.z"), "z")));
        assert_has(run("list_directory", json!({"path": "many"})).await, ".z", 1000);
        assert_has(run("glob", json!({"pattern": "many/*"})).await, ".z", 1000);
        assert_has(run("search", json!({"pattern": "z", "path": "many"})).await, ":z", 1000);

        laptop.write("work/lines", "z\n".repeat(2000 + past));
        assert_has(run("read_file", json!({"path": "lines"})).await, "z", 2000);
        laptop.write(
            "work/wide",
            format!("{}\n", "z".repeat(KIB - 1)).repeat(256) + &"y".repeat(past),
        );
        assert_has(run("read_file", json!({"path": "wide"})).await, "z\n", 256);
        laptop.write("work/long", "y".repeat(399 + past) + "z");
        let found = run("search", json!({"pattern": "z", "path": "long"})).await;
        assert!(
            found.contains("yz") && found.contains("part of a long line") == (past == 1),
            "{found}"
        );

        laptop.write("work/large", "a".to_owned() + &" ".repeat(16 * MIB - 1 + past));
        let edit = json!({"path": "large", "old_text": "a", "new_text": "b"});
        assert_eq!(run("edit_file", edit).await.contains("16 MiB"), past == 1);
        assert!(laptop.read("work/large").starts_with(["b", "a"][past]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shell_keeps_16_kib_of_the_start_and_48_kib_of_the_end() {
    let laptop = Machine::founder();
    let mut viewer = with_tool(&laptop, "shell", "workspace").await;
    let (start, end) = ("a".repeat(16 * KIB), "z".repeat(48 * KIB));
    for (middle, shown) in [("", ""), ("mm", "\n[2 bytes are left out.]\n")] {
        laptop.write("work/said", format!("{start}{middle}{end}"));
        let said = call(&mut viewer, "shell", json!({"command": "cat said"})).await;
        assert!(said == format!("{start}{shown}{end}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_web_request_follows_five_redirects_and_reads_256_kib() {
    let laptop = Machine::founder();
    let lan = json!({"base-trust-profiles": ["workspace-online"], "network-access-policy": "host-network"});
    laptop.write("home/catalog/lan.json", lan);
    let mut viewer = with_tool(&laptop, "web", "lan").await;
    let mut fetch = async |redirects: usize, bytes: usize| {
        let page = |status, bytes| Reply::raw(status, "text/plain", vec!["Z".repeat(bytes)]);
        let site = Model::start((0..redirects).map(|_| page(307, 0)).chain([page(200, bytes)]));
        let said = call(&mut viewer, "web_request", json!({"url": site.url})).await;
        (site.requests().len(), said.matches('Z').count(), said.contains("left out"))
    };
    assert_eq!(fetch(5, 256 * KIB).await, (6, 256 * KIB, false));
    assert_eq!(fetch(0, 256 * KIB + 1).await, (1, 256 * KIB, true));
    assert_eq!(fetch(6, 1).await, (6, 0, false));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_machine_keeps_1000_notes_of_64_kib() {
    let laptop = Machine::founder();
    let note = |bytes: usize| {
        let id = uuid::Uuid::new_v4().to_string();
        let note = |text: &str| json!({"entity-id": id, "entity-types": ["entity", "note"], "content": text});
        // As it is stored.
        note(&"x".repeat(bytes - format!("{:#}\n", note("")).len()))
    };
    (1..1000).for_each(|n| drop(laptop.write(&format!("home/notes/{n}.json"), note(200))));
    let (_, mut viewer) =
        laptop.open(&manifest(echo(), &[json!({"kind": "workspace-entity"})])).await;
    for (bytes, is_kept) in [(64 * KIB + 1, false), (64 * KIB, true), (200, false)] {
        let update = json!({"entity": note(bytes)});
        let said = call(&mut viewer, "workspaces_entity_update", update).await;
        assert!(said.contains(if is_kept { "concurrency_tag" } else { "1,000 notes" }), "{said}");
    }
    assert_eq!(laptop.run(&["get", "notes", "--json"]).ok().json().as_array().unwrap().len(), 1000);
}
