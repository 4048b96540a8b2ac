//! A session that its user shows to another.

use serde_json::{Value, json};

use crate::support::*;
use crate::tui::pane::Pane;

fn with_bob() -> (Machine, Machine) {
    let laptop = Machine::founder();
    let bob = laptop.enrol(Machine::new(), &["bobs", "--user", "bob"]);
    (laptop, bob)
}

async fn client_of(guest: &Machine, owner: &str) -> Client {
    Client::in_mesh(&guest.network(), &guest.network().machine(owner).await.unwrap())
}

fn coder() -> Value {
    let tools =
        ["filesystem", "shell"].map(|kind| json!({"kind": kind, "trust-profile": "workspace"}));
    manifest(echo(), &tools)
}

async fn end_of(viewer: &mut Attachment) -> Code {
    loop {
        if let Err(error) = viewer.next().await.map(Option::unwrap) {
            return error.code();
        }
    }
}

fn answer(modal: &v1::Modal, option: &str) -> Do {
    let answer = Some(v1::modal_response::Answer::OptionId(option.into()));
    Do::ModalResponse(v1::ModalResponse { modal_id: modal.id.clone(), answer })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watcher_sees_that_one_session_changes_nothing_and_is_cut_off_at_once() {
    let (laptop, bob) = with_bob();
    let eve = laptop.enrol(Machine::new(), &["eves", "--user", "eve"]);
    let bobs_worker = laptop.enrol(Machine::new(), &["box", "--user", "bob", "--role", "worker"]);
    let ((own, id), (_, private)) = (laptop.create(&coder()).await, laptop.create(&coder()).await);
    laptop.run(&["share", &id, "nobody"]).fails(&["not another user"]);
    assert_eq!(
        laptop.run(&["share", &id, "bob", "--json"]).ok().json(),
        json!([{"user": "bob", "right": "watch"}])
    );

    let listed = bob.run(&["sessions", "--json"]).ok().json();
    let sharing = format!("shared by {}", laptop.network().me().user);
    assert_eq!(
        (listed.as_array().unwrap().len(), &listed[0]["id"], &listed[0]["sharing"]),
        (1, &json!(id), &json!(sharing))
    );
    assert_eq!(eve.run(&["sessions", "--json"]).ok().json(), json!([]));
    let guest = client_of(&bob, "laptop").await;
    let missing = own.status(&uuid::Uuid::new_v4().to_string()).await.unwrap_err();
    for (who, session) in [(&bob, &private), (&eve, &id), (&bobs_worker, &id)] {
        let refusal = client_of(who, "laptop").await.status(session).await.unwrap_err();
        assert_eq!(
            (refusal.code(), &refusal.members().message),
            (missing.code(), &missing.members().message)
        );
    }

    guest.attach(&id, AttachIntent::Start).await.unwrap();
    assert_eq!(own.status(&id).await.unwrap().epoch, 0, "watching has started it");
    let mut owner = own.attach(&id, AttachIntent::Start).await.unwrap();
    let mut watcher = guest.attach(&id, AttachIntent::Attach).await.unwrap();
    turn(&mut owner, "Hello").await;
    assert_eq!(next!(watcher, TurnCompleted).final_text, "Hello");
    assert_eq!(texts(&guest, &id).await, ["Hello", "Hello"]);
    for words in [
        "send ID Hi",
        "stop ID",
        "approvals ID allow",
        "export ID",
        "fork ID",
        "diff ID",
        "share ID eve",
        "sessions delete ID",
        "repin ID",
    ] {
        let words = words.replace("ID", &id);
        let ran = bob.run(&Vec::from_iter(words.split(' ').chain(["--json"])));
        assert_eq!(ran.error()["code"], "unauthorized", "{words}");
    }
    bob.run(&["takeover", &id]).exits(1);

    laptop.run(&["share", &id, "bob", "--remove"]).ok();
    turn(&mut owner, "Private again").await;
    assert_eq!(end_of(&mut watcher).await, Code::NotFound);
    assert_eq!(watcher.state().history.len(), 2);
    assert_eq!(guest.history(&id, 0..9).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(
        [&laptop.audited("shared")[0]["right"], &laptop.audited("unshared")[0]["guest"]],
        ["watch", "bob"]
    );
    assert!(laptop.audited("attached").iter().any(|entry| entry["user"] == "bob"));

    laptop.run(&["share", &id, "bob"]).ok();
    let mut watcher = guest.attach(&id, AttachIntent::Attach).await.unwrap();
    owner.detach().await.unwrap();
    assert_eq!(next!(watcher, SessionTerminal).reason(), v1::StopReason::LastViewerLeft);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_of_a_guests_turn_asks_the_owner_whatever_was_allowed() {
    let (laptop, bob) = with_bob();
    laptop.write("work/notes", "private");
    let (_, mut owner) = laptop.open(&coder()).await;
    let id = owner.session_id().to_owned();
    laptop.run(&["approvals", &id, "allow", "--add", "touch"]).ok();
    laptop.run(&["share", &id, "bob", "--steer"]).ok();
    let eager = client_of(&bob, "laptop").await.with_turn_approvals(v1::Approvals::Allow);
    let mut guest = eager.attach(&id, AttachIntent::Attach).await.unwrap();

    for (message, option) in [
        (shell_call("touch made"), "refuse"),
        (r#"/tool read_file {"path": "notes"}"#.into(), "once"),
    ] {
        guest.enqueue(&message).await.unwrap();
        let modal = next!(owner, ModalRaised);
        assert!(modal.prompt.starts_with("For a message from bob"), "{modal:?}");
        assert_eq!(
            Vec::from_iter(modal.options.iter().map(|option| &*option.id)),
            ["once", "refuse"]
        );
        until_state(&mut guest, |state| {
            state.wait.as_ref().is_some_and(|wait| wait.kind() == v1::WaitKind::OwningUser)
        })
        .await;
        assert_eq!(guest.state().modals, []);
        assert_eq!(
            guest.command(answer(&modal, "once")).await.unwrap_err().code(),
            Code::Unauthorized
        );
        owner.command(answer(&modal, option)).await.unwrap();
        assert_eq!(next!(guest, TurnCompleted).final_text.contains("private"), option == "once");
        next!(owner, TurnCompleted);
    }
    assert!(!laptop.path("work/made").exists());
    turn(&mut owner, &shell_call("touch made")).await;
    assert!(laptop.path("work/made").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guests_message_joins_no_other_turn_and_goes_with_their_right() {
    let (laptop, bob) = with_bob();
    let mut slow = Reply::calls(&[("list_directory", json!({"path": "."}).to_string())]);
    slow.chunks.splice(
        ..0,
        Reply::text(&format!("Wait {PAUSE}"))
            .chunks
            .into_iter()
            .take_while(|it| !it.contains("stop")),
    );
    let model =
        Model::start([slow, Reply::text("Mine."), Reply::text("His."), Reply::text(FOR_EVER)]);
    let (own, mut owner) =
        laptop.open(&manifest(model.definition(), &[json!({"kind": "filesystem"})])).await;
    let id = owner.session_id().to_owned();
    laptop.run(&["share", &id, "bob", "--steer"]).ok();
    let mut guest =
        client_of(&bob, "laptop").await.attach(&id, AttachIntent::Attach).await.unwrap();

    owner.enqueue("First").await.unwrap();
    next!(owner, StreamingStarted);
    let his = guest.command(input("immediate", "From a guest")).await.unwrap().created_id;
    let steering = owner.enqueue("Steering").await.unwrap();
    until_state(&mut guest, |state| state.queue_items.len() == 2).await;
    for command in [
        Do::Interrupt(Default::default()),
        Do::RemoveQueueItem(v1::RemoveQueueItem { item_id: steering.clone() }),
    ] {
        assert_eq!(guest.command(command).await.unwrap_err().code(), Code::Unauthorized);
    }
    model.go_on();
    assert_eq!(next!(owner, TurnCompleted).consumed_item_ids[1..], [steering]);
    assert_eq!(next!(owner, TurnCompleted).consumed_item_ids, [his]);
    assert!(
        model.requests()[2]
            .body
            .to_string()
            .contains("[From bob, who is not the session's own user.]")
    );

    owner.enqueue("Long").await.unwrap();
    bob.run(&["send", &id, "Never"]).ok();
    laptop.run(&["share", &id, "bob"]).ok();
    let viewer = own.attach(&id, AttachIntent::Attach).await.unwrap();
    assert_eq!(viewer.state().queue_items, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_outlasts_a_restart_and_a_takeover_but_not_an_export() {
    let (mut laptop, bob) = with_bob();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let id = laptop.run(&["run", "echo", "--detach"]).ok().stdout.trim().to_owned();
    laptop.run(&["share", &id, "bob", "--steer"]).ok();
    laptop.node = None;
    laptop.up(&[]);
    laptop.run(&["send", &id, "Before", "--wait"]).ok();
    let mut guest =
        client_of(&bob, "laptop").await.attach(&id, AttachIntent::Attach).await.unwrap();

    desk.run(&["takeover", &id]).ok();
    until_state(&mut guest, |state| state.generation == 2).await;
    assert!(turn(&mut guest, "After").await.final_text.ends_with("After"));
    assert_eq!(bob.session("owner"), "desk");

    let archive = desk.write("archive", desk.run(&["export", &id]).ok().stdout);
    let imported = desk.run(&["import", &archive, "--json"]).ok().json();
    assert_eq!(
        desk.run(&["share", imported["id"].as_str().unwrap(), "--json"]).ok().json(),
        json!([])
    );
    desk.run(&["share", &id, "bob", "--remove"]).ok();
    assert_eq!(end_of(&mut guest).await, Code::NotFound);
}

#[test]
fn both_terminals_show_who_sent_what_and_only_one_is_asked() {
    let (laptop, bob) = with_bob();
    let own = Pane::run(&laptop, &coder());
    let id = laptop.session("id");
    laptop.run(&["share", &id, "bob"]).ok();
    let guest = Pane::start(&bob, &["attach", &id[..8]]);
    guest.shows(&["shared by", "You are watching"]);
    laptop.run(&["share", &id, "bob", "--steer"]).ok();
    guest.shows(&["a turn of its own"]);
    guest.say("Look at @notes");
    own.shows(&["shared with bob", "  bob\n› Look at @notes"]);
    bob.run(&["send", &id, &shell_call("true")]).ok();
    own.shows(&["For a message from bob"]);
    assert!(!guest.shows(&["waits for its user"]).contains("Allow"));
}
