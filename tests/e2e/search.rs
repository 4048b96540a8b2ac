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

#[tokio::test(flavor = "multi_thread")]
async fn the_first_so_many_are_those_of_the_whole_list_whatever_was_done_to_the_sessions() {
    let mut laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let (_, mut waiting) = desk.open(&manifest(echo(), &[])).await;
    waiting.enqueue("/ask Well?").await.unwrap();
    next!(waiting, ModalRaised);
    let ids = |machine: &Machine, flags: &[&str]| {
        let listed = machine.run(&[&["sessions", "--json"], flags].concat()).ok().json();
        Vec::from_iter(
            listed.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()),
        )
    };
    let mut random = fastrand::Rng::with_seed(3);
    for step in 0..40 {
        let machine = [&laptop, &desk][random.usize(..2)];
        let chosen = random.choice(ids(machine, &[]).split_off(1)).filter(|_| step > 6);
        match (chosen.as_deref(), random.u8(..7)) {
            (Some(id), 0 | 1) => drop(machine.run(&["send", id, "--wait", "More"]).ok()),
            (Some(id), 2) => drop(machine.run(&["fork", id]).ok()),
            (Some(id), 3) => drop(machine.run(&["takeover", id])),
            (Some(id), 4) => drop(machine.run(&["sessions", "delete", id, "--force"])),
            (Some(_), 5) => laptop.restart_with(&["mxc"]),
            _ => drop(machine.run(&["run", "echo", "-p", "Hi"]).ok()),
        }
        let (all, limit) = (ids(&laptop, &[]), random.usize(1..5));
        assert_eq!(all[0], waiting.session_id());
        assert_eq!(
            ids(&laptop, &["-n", &limit.to_string()]),
            all[..limit.min(all.len())],
            "{step}"
        );
    }
    let request = v1::ListSessionsRequest { latest: 1, query: "Hi".into(), ..Default::default() };
    assert_eq!(laptop.client().list(request).await.unwrap_err().code(), Code::InvalidRequest);
}
