use super::*;

fn created(h: &mut Harness, command: Kind) -> String {
    match h.command(command) {
        Ok(Outcome::Applied(applied)) => applied.created_id,
        other => panic!("{other:?}"),
    }
}

fn rejection(h: &mut Harness, command: Kind) -> RejectionReason {
    match h.command(command) {
        Ok(Outcome::Rejected(rejected)) => rejected.reason(),
        other => panic!("{other:?}"),
    }
}

fn create(name: &str, priority: i32) -> Kind {
    Kind::CreateQueue(CreateQueue { name: name.into(), priority })
}

fn configure(queue: &str, immediacy: Immediacy) -> Kind {
    Kind::ConfigureQueue(ConfigureQueue {
        queue_id: queue.into(),
        immediacy: Some(immediacy.into()),
        ..Default::default()
    })
}

fn remove(item: &str) -> Kind {
    Kind::RemoveQueueItem(RemoveQueueItem { item_id: item.into() })
}

fn delete(queue: &str) -> Kind {
    Kind::DeleteQueue(DeleteQueue { queue_id: queue.into() })
}

#[test]
fn edits_on_a_stopped_session_survive_a_crash_and_set_the_turns_order() {
    let mut h = Harness::new(0);
    let urgent = created(&mut h, create("urgent", 500));
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|text| created(&mut h, input("", text)));
    created(&mut h, input("next", "held"));
    created(&mut h, configure("next", Immediacy::Held));
    created(
        &mut h,
        Kind::MoveQueueItem(MoveQueueItem {
            item_id: c,
            queue_id: "default".into(),
            before_item_id: a.clone(),
        }),
    );
    created(
        &mut h,
        Kind::MoveQueueItem(MoveQueueItem { item_id: d, queue_id: urgent, ..Default::default() }),
    );
    created(
        &mut h,
        Kind::EditQueueItem(EditQueueItem { item_id: a, parts: vec![ContentPart::text("A")] }),
    );
    created(&mut h, remove(&b));
    h.say("", "e");
    h.crash();

    h.attach("t");
    h.finish(&[]);
    assert_eq!(h.transcript(), ["User d", "User c", "User A", "User e"]);
    created(&mut h, configure("next", Immediacy::Queue));
    assert_eq!(h.transcript()[4], "User held");
}

#[test]
fn each_invalid_queue_command_has_its_reason() {
    use RejectionReason::*;
    let mut h = Harness::running(0);
    let consumed = created(&mut h, input("", "taken"));
    let custom = created(&mut h, create("mine", 0));
    let removed = created(&mut h, input(&custom, "x"));
    assert_eq!(rejection(&mut h, delete(&custom)), QueueNotEmpty);
    created(&mut h, remove(&removed));

    assert_eq!(rejection(&mut h, remove(&consumed)), ItemAlreadyConsumed);
    assert_eq!(rejection(&mut h, remove(&removed)), UnknownItem);
    assert_eq!(rejection(&mut h, create("mine", 1)), DuplicateName);
    assert_eq!(rejection(&mut h, create(" ", 1)), InvalidRequest);
    assert_eq!(rejection(&mut h, configure("immediate", Immediacy::Held)), ProtectedQueue);
    assert_eq!(rejection(&mut h, delete("next")), ProtectedQueue);
    created(&mut h, delete(&custom));
    assert_eq!(rejection(&mut h, delete(&custom)), UnknownQueue);

    (3..limits::QUEUES).for_each(|number| drop(created(&mut h, create(&number.to_string(), 0))));
    assert_eq!(h.command(create("one more", 0)), Err(Code::LimitExceeded));
}

#[test]
fn a_retry_that_may_have_been_forgotten_is_not_applied() {
    let mut h = Harness::new(0);
    let first = h.request(input("", "once"));
    let retry = MutateRequest { first_sent_after: Some(0), ..first.clone() };
    h.submit(first).unwrap();
    (1..limits::REMEMBERED_COMMANDS)
        .for_each(|_| drop(created(&mut h, configure("next", Immediacy::Held))));
    h.crash();
    assert!(matches!(h.submit(retry.clone()), Ok(Outcome::Duplicate(_))));

    created(&mut h, configure("next", Immediacy::Held));
    let Ok(Outcome::Conflict(conflict)) = h.submit(retry) else { panic!() };
    assert_eq!((conflict.reason(), h.stored.queued.len()), (ConflictReason::Forgotten, 1));
}
