//! A session that moves while it is in use, between every pair of stores.

use outrigger_transport::Service;
use outrigger_wire::Error;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use serde_json::{Value, json};

use super::{fleet, from, id_of, member, processes};
use crate::postgres::Postgres;
use crate::support::*;

/// Runs a check on `laptop`'s host. Each owner has the embedded store, or else the database.
fn with_stores(in_database: [bool; 2], check: impl AsyncFnOnce([Machine; 3], &Lan, &str) + Send) {
    let Some(lan) = Lan::new() else { return };
    let hosts = [lan.host(), lan.host(), lan.host()];
    let server = in_database.contains(&true).then(|| Postgres::start(Some(&lan.host())));
    let url = server.as_ref().map(Postgres::url).unwrap_or_default();
    let stores = in_database.map(|is_in| if is_in { &url } else { "embedded" });
    let machines = fleet(hosts.each_ref().map(|host| Machine::new().on(host)), stores);
    hosts[0].block_on(async || check(machines, &lan, stores[1]).await);
}

/// Unlike `support::call`, it passes over the end of an earlier turn.
async fn call(viewer: &mut Attachment, name: &str, arguments: Value) -> String {
    let id = viewer.enqueue(&format!("/tool {name} {arguments}")).await.unwrap();
    loop {
        let turn = next!(*viewer, TurnCompleted);
        if turn.consumed_item_ids.contains(&id) {
            return turn.final_text;
        }
    }
}

async fn in_mid_conversation([laptop, desk, worker]: [Machine; 3], _: &Lan, _: &str) {
    let tools = [
        json!({"kind": "shell", "executor": "far", "approvalMode": {"kind": "never"}}),
        json!({"kind": "filesystem"}),
    ];
    let (client, mut viewer) = laptop.open(&manifest(echo(), &tools)).await;
    let id = viewer.session_id().to_owned();
    turn(&mut viewer, "first").await;
    viewer.enqueue(r#"/tool shell {"command": "sleep 600"}"#).await.unwrap();
    let is_sleep =
        |pid| std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|it| it == b"sleep\n");
    eventually("the call runs", || descendants(worker.pid()).into_iter().any(is_sleep));
    let queued = v1::MutateRequest {
        session_id: id.clone(),
        command_id: "queued".into(),
        generation: 1,
        command: Some(v1::Command { kind: Some(input("next", "second")) }),
        ..Default::default()
    };
    client.mutate(queued.clone()).await.unwrap();
    let trees = [processes(&laptop), processes(&worker)].concat();
    let old = Vec::from_iter(trees.iter().flat_map(|pid| descendants(*pid)).chain(trees.clone()));

    // The same path on every host, since they share a disk; only a fresh policy grants it.
    desk.write("work/note", "on the desk");
    let taken = desk.run(&["takeover", &id, "--cwd", ".", "--json"]).ok().json();
    assert_eq!((&taken["previousState"], &taken["generation"]), (&json!("running"), &json!(2)));
    assert!(!old.into_iter().any(is_alive));

    assert_eq!(next!(viewer, TurnCompleted).outcome(), v1::TurnOutcome::Interrupted);
    until_state(&mut viewer, |state| {
        state.history.last().unwrap().text() == "second" && !state.busy
    })
    .await;
    let state = viewer.state();
    let hosts = state.tools.iter().map(|tool| &tool.placement.as_ref().unwrap().machine_name);
    assert_eq!(Vec::from_iter(hosts), ["worker", "desk"]);
    assert_eq!(
        (&state.owner_machine_id, state.generation, viewer.cursor().epoch),
        (&id_of(&desk), 2, 2)
    );
    let history = texts(&client, &id).await;
    assert!(
        history.starts_with(&["first".into(), "first".into()]) && history.len() == 7,
        "{history:?}"
    );

    assert_eq!(call(&mut viewer, "read_file", json!({"path": "note"})).await, "on the desk");
    let former = laptop.write("work/note", "on the laptop");
    for (tool, arguments) in [
        ("read_file", json!({"path": former})),
        ("shell", json!({"command": format!("cat {former}")})),
    ] {
        assert!(!call(&mut viewer, tool, arguments).await.contains("on the laptop"));
    }
    let launchers = worker.audited("launched").into_iter().map(|it| it["machine"].clone());
    assert_eq!(Vec::from_iter(launchers), ["laptop", "desk"]);

    let mut old_owner = SessionServiceClient::new(laptop.network().own(Service::Owner));
    let sent_on = Error::in_status(&old_owner.mutate(queued.clone()).await.unwrap_err()).unwrap();
    let to = sent_on.redirect().unwrap();
    assert_eq!(
        (sent_on.code(), &to.machine_id, to.generation),
        (Code::OwnerMismatch, &id_of(&desk), 2)
    );
    assert!(matches!(client.mutate(queued.clone()).await, Ok(Outcome::Duplicate(_))));
    let late = client.mutate(v1::MutateRequest { command_id: "late".into(), ..queued }).await;
    assert_eq!(late.unwrap_err().code(), Code::GenerationMismatch);
}

async fn racing([laptop, desk, _]: [Machine; 3], lan: &Lan, store: &str) {
    let owners = [member(&laptop, Machine::new().on(&lan.host()), "attic", store), desk, laptop];
    let clients = owners.each_ref().map(Machine::client);
    let (_, mut viewer) = owners[0].open(&manifest(echo(), &[])).await;
    let (id, mut owner) = (viewer.session_id().to_owned(), 0);
    for generation in 1..=6 {
        let request = from(&owners[owner], &id, generation);
        // Now and then one machine is asked twice.
        let takers = [(owner + 1) % 3, (owner + 1 + generation as usize % 2) % 3];
        let tries =
            futures::future::join_all(takers.map(|it| clients[it].takeover(request.clone()))).await;
        let (won, lost): (Vec<_>, Vec<_>) = tries.into_iter().partition(Result::is_ok);
        assert_eq!(won.len(), 1, "{won:?} {lost:?}");
        let code = lost[0].as_ref().unwrap_err().code();
        assert!(matches!(code, Code::OwnerMismatch | Code::GenerationMismatch), "{lost:?}");

        let mut listers = Vec::new();
        for (index, client) in clients.iter().enumerate() {
            listers.extend(client.sessions("").await.unwrap().iter().map(|_| index));
        }
        owner = listers[0];
        assert_eq!(
            (listers.len(), &won[0].as_ref().unwrap().owner_machine_id),
            (1, &id_of(&owners[owner]))
        );
        until_state(&mut viewer, |state| state.generation == generation + 1).await;
        assert_eq!(turn(&mut viewer, "here").await.final_text, "here");
    }
}

#[test]
fn a_conversation_moves_between_embedded_stores() {
    with_stores([false, false], in_mid_conversation);
}

#[test]
fn a_conversation_moves_within_a_database() {
    with_stores([true, true], in_mid_conversation);
}

#[test]
fn a_conversation_moves_into_a_database() {
    with_stores([false, true], in_mid_conversation);
}

#[test]
fn a_conversation_moves_out_of_a_database() {
    with_stores([true, false], in_mid_conversation);
}

#[test]
fn of_two_racing_takeovers_one_wins_between_embedded_stores() {
    with_stores([false, false], racing);
}

#[test]
fn of_two_racing_takeovers_one_wins_within_a_database() {
    with_stores([true, true], racing);
}

#[test]
fn of_two_racing_takeovers_one_wins_across_both_kinds() {
    with_stores([false, true], racing);
}
