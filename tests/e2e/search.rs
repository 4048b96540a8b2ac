//! Listing, searching and renaming sessions.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn titles_and_messages_are_searched_on_every_machine_and_past_the_first_page() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let (_, mut waiting) = desk.open(&manifest(echo(), &[])).await;
    turn(&mut waiting, "First").await;
    turn(&mut waiting, &format!("{} the ÉCOLE needle\nand on", "hay ".repeat(50))).await;
    waiting.enqueue("/ask Well?").await.unwrap();
    next!(waiting, ModalRaised);
    let client = laptop.client();
    let source = Some(v1::create_session_request::Source::ManifestName("echo".into()));
    let mut ids = Vec::new();
    for _ in 0..210 {
        let request = v1::CreateSessionRequest { source: source.clone(), ..Default::default() };
        ids.push(client.create_session(request).await.unwrap().session.unwrap().session_id);
    }
    let last = ids.iter().max().unwrap();
    laptop.run(&["sessions", "rename", last, " My école "]).ok();
    laptop.run(&["sessions", "rename", last, "two\nlines"]).fails(&["one line"]);
    laptop.run(&["send", last, "--wait", "This is no title."]).ok();

    let list = |flags: &[&str]| laptop.run(&[&["sessions", "--json"], flags].concat()).ok().json();
    let all = list(&[]);
    assert_eq!(all.as_array().unwrap().len(), 211);
    assert_eq!(
        [&all[0]["id"], &all[0]["agent"], &all[0]["model"]],
        [waiting.session_id(), "test", "echo/echo"]
    );
    let found = list(&["--search", "École"]);
    assert_eq!(found.as_array().unwrap().len(), 2);
    assert!(found[0]["excerpt"].as_str().unwrap().ends_with("hay the ÉCOLE needle and on"));
    assert_eq!(found[1]["title"], "My école");
    assert_eq!(list(&["--search", ".*"]), serde_json::json!([]));
    laptop.run(&["attach"]).exits(2);
}
