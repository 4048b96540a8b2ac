//! What was acknowledged is kept, once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn killing_the_owner_during_a_stream_of_enqueues_loses_none_and_doubles_none() {
    const SENDERS: usize = 8;
    const EACH: usize = 100;
    let mut laptop = Machine::founder();
    let (client, id) = laptop.create(&manifest(echo(), &[])).await;
    laptop.run(&["run", "--continue", "--background", "-p", "start"]).ok();
    let acknowledged = Arc::new(AtomicUsize::new(0));
    let send = |sender: usize| {
        let (client, id, acknowledged) = (client.clone(), id.clone(), acknowledged.clone());
        let status = v1::SessionStatus { session_id: id, generation: 1, ..Default::default() };
        tokio::spawn(async move {
            for number in 0..EACH {
                client.command(&status, input("", &format!("{sender} {number:03}"))).await.unwrap();
                acknowledged.fetch_add(1, Ordering::SeqCst);
            }
        })
    };
    let senders: Vec<_> = (0..SENDERS).map(send).collect();

    let (mut kills, mut viewers) = (Vec::new(), Vec::new());
    for count in [50, 200, 350, 500] {
        while acknowledged.load(Ordering::SeqCst) < count
            && !senders.iter().all(|sender| sender.is_finished())
        {
            tokio::task::yield_now().await;
        }
        laptop.node = None;
        kills.push(acknowledged.load(Ordering::SeqCst));
        laptop.up(&[]);
        viewers.push(laptop.client().attach(&id, AttachIntent::StartOrAttach).await.unwrap());
    }
    futures::future::try_join_all(senders).await.unwrap();
    assert!(kills[0] < SENDERS * EACH, "no kill came during the stream: {kills:?}");
    laptop.run(&["send", &id, "--wait", "end"]).ok();

    let history = client.history(&id, 0..u64::MAX).await.unwrap();
    let inputs: Vec<_> = history
        .iter()
        .filter(|item| item.role() == v1::Role::User)
        .map(|item| item.text())
        .collect();
    assert_eq!(inputs.len(), SENDERS * EACH + 2);
    for sender in 0..SENDERS {
        let own = inputs.iter().filter(|text| text.starts_with(&format!("{sender} "))).cloned();
        assert!(own.eq((0..EACH).map(|number| format!("{sender} {number:03}"))));
    }
}

/// Starts a script that may mount. `$0` is the product.
fn with_own_mounts(machine: &Machine, script: &str) -> Running {
    let product = machine.command(&[]);
    let mut shell = std::process::Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(product.get_program());
    shell
        .env_clear()
        .envs(product.get_envs().map(|(name, value)| (name, value.unwrap())))
        .current_dir(machine.path(""));
    Running::start(&mut shell)
}

/// Puts the store that a script copied to `kept` in the place of the home's.
fn take_kept_store(machine: &Machine) {
    std::fs::remove_dir_all(machine.path("home/store")).unwrap();
    std::fs::rename(machine.path("kept"), machine.path("home/store")).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_is_a_clear_error_loses_nothing_and_needs_no_restart() {
    let mut laptop = Machine::founder();
    laptop.run(&["down"]).ok();
    // The store is on a small disk that only the node sees. It is copied out once the node is dead.
    let script = r#"mount -t tmpfs -o size=16m small "$OUTRIGGER_HOME/store" || exit
        head -c 13m /dev/zero >"$OUTRIGGER_HOME/store/ballast"
        "$0" up --json & read -r _; rm "$OUTRIGGER_HOME/store/ballast"; echo freed
        read -r _; kill -9 $!; wait; cp -a "$OUTRIGGER_HOME/store" kept"#;
    let mut node = with_own_mounts(&laptop, script);
    laptop.ready = values(&node.line()).remove(0);

    let (client, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    let id = viewer.session_id().to_owned();
    let text = |number: usize| format!("{number} {}", "x".repeat(100_000));
    let mut acknowledged = 0;
    let error = loop {
        match viewer.enqueue(&text(acknowledged)).await {
            Ok(_) => acknowledged += 1,
            Err(error) => break error,
        }
    };
    assert!(
        acknowledged > 5 && error.members().message.contains("disk of `laptop` is full"),
        "{error:?}"
    );
    assert!(next!(viewer, OperationError).message.contains("is full"));
    assert_eq!(next!(viewer, SessionTerminal).reason(), v1::StopReason::Crashed);
    laptop.run(&["run", "echo", "-p", &"y".repeat(120_000)]).fails(&["is full"]);
    assert!(crate::telemetry::sample(&laptop, "store_failures_total") >= Some(2.0));

    node.write("\n");
    node.expect("freed");
    laptop.run(&["send", &id, "--wait", "Room again"]).ok();

    node.wait().ok();
    take_kept_store(&laptop);
    laptop.up(&[]);
    let kept = texts(&client, &id).await;
    assert!(kept.contains(&"Room again".to_owned()));
    assert_eq!(crate::damage::store_check(&laptop)["status"], "ok");
    assert!((0..acknowledged).all(|number| kept.contains(&text(number))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_starts_on_a_full_disk_and_a_deletion_makes_room() {
    let mut laptop = Machine::founder();
    let (_, id) = laptop.create(&manifest(echo(), &[])).await;
    let (_, large) = laptop.create(&manifest(echo(), &[])).await;
    laptop.run(&["send", &large, "--wait", &"x".repeat(100_000)]).ok();
    laptop.run(&["send", &id, "--wait", "Before"]).ok();
    let before = texts(&laptop.client(), &id).await;
    laptop.node = None;

    let script = r#"store=$OUTRIGGER_HOME/store
        cp -a "$store" whole && mount -t tmpfs -o size=16m small "$store" || exit 9
        cp -a --sparse=never whole/. "$store"; cat /dev/zero >"$store/ballast" 2>/dev/null
        "$0" up --json & read -r _; kill -9 $!; wait; rm "$store/ballast"; cp -a "$store" kept"#;
    let mut node = with_own_mounts(&laptop, script);
    node.line();
    assert_eq!(texts(&laptop.client(), &id).await, before);
    laptop.run(&["send", &id, &"y".repeat(20_000)]).fails(&["is full"]);
    laptop.run(&["sessions", "delete", &large]).ok();
    laptop.run(&["send", &id, "--wait", "Room again"]).ok();
    node.wait().ok();

    take_kept_store(&laptop);
    laptop.up(&[]);
    assert!(before.contains(&"Before".to_owned()));
    let after = texts(&laptop.client(), &id).await;
    assert_eq!(after, [before, vec!["Room again".into(); 2]].concat());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "stores 6 GB of history, and prints the figures of docs/reference/storage.md"]
async fn memory_does_not_grow_with_what_is_stored_or_read() {
    const TURNS: usize = 10;
    let (mut laptop, mut ids, mut held) = (Machine::founder(), Vec::new(), Vec::new());
    let text = "x".repeat(500_000);
    for sessions in [60, 600] {
        while ids.len() < sessions {
            let (_, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
            for _ in 0..TURNS {
                turn(&mut viewer, &text).await;
            }
            ids.push(viewer.session_id().to_owned());
            viewer.detach().await.unwrap();
        }
        laptop.node = None;
        laptop.up(&[]);
        let kibibytes = |name: &str| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", laptop.pid())).unwrap();
            let line = status.lines().find_map(|it| it.strip_prefix(name)).unwrap();
            line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
        };
        let (client, at_start) = (laptop.client(), kibibytes("RssAnon"));
        for id in &ids {
            assert_eq!(texts(&client, id).await.concat().len(), 2 * TURNS * text.len());
        }
        held.push(kibibytes("RssAnon"));
        println!(
            "{} MB: {at_start} KiB at the start, {held:?} KiB once read, peak RSS {} KiB",
            sessions * 10,
            kibibytes("VmHWM")
        );
    }
    assert!(held[1] < held[0] * 2);
}
