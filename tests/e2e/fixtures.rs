//! Stores that earlier versions wrote, from `tests/fixtures`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use outrigger_store::{EMBEDDED_FORMAT, FORMAT_VERSION};
use serde_json::{Value, json};

use crate::damage::store_check;
use crate::postgres::Postgres;
use crate::subagents;
use crate::support::*;

const LARGE_BYTES: usize = 1_100_000;

fn fixture_of(kind: &str, format: u32) -> PathBuf {
    let name = format!("../../tests/fixtures/{kind}-{format}.tar.gz");
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn tar(machine: &Machine, mode: &str, archive: &Path, rest: &[&str]) {
    let mut tar = Command::new("tar");
    tar.current_dir(machine.path("")).args(["--owner=0", "--group=0", "--numeric-owner"]);
    Running::start(tar.arg(mode).arg(archive).args(rest)).wait().ok();
}

/// A new machine that is down and has no store, with the fixture's files in its folder.
fn unpacked(kind: &str, format: u32) -> Machine {
    let mut laptop = Machine::founder();
    laptop.node = None;
    fs::remove_dir_all(laptop.path("home/store")).unwrap();
    tar(&laptop, "-xzf", &fixture_of(kind, format), &[]);
    laptop
}

/// The command that each fixture's session remembers. Its input is still queued.
fn remembered(session_id: &str) -> v1::MutateRequest {
    v1::MutateRequest {
        session_id: session_id.into(),
        command_id: "remembered".into(),
        generation: 1,
        command: Some(v1::Command { kind: Some(input("next", "Still queued")) }),
        ..Default::default()
    }
}

/// A later version may add members.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

async fn assert_whole_and_go_on(laptop: &Machine) {
    let mut then = values(&laptop.read("export.jsonl"));
    for owner in then.iter_mut().filter_map(|entry| entry.get_mut("host-profile-entity-id")) {
        *owner = laptop.network().me().machine_id.clone().into();
    }
    let id = then[0]["agent-session-id"].as_str().unwrap();
    let now = values(&laptop.run(&["export", id]).ok().stdout);
    assert_eq!(now.len(), then.len());
    for (now, then) in now.iter().zip(&then) {
        assert!(holds(now, then), "{:.2000}\nwas\n{:.2000}", now.to_string(), then.to_string());
    }
    let client = laptop.client();
    let repeated = client.mutate(remembered(id)).await.unwrap();
    assert!(matches!(repeated, v1::mutate_response::Outcome::Duplicate(_)), "{repeated:?}");
    let history = client.history(id, 0..u64::MAX).await.unwrap();
    let large = history.iter().flat_map(|item| item.references()).next().unwrap();
    assert!(client.content(id, &large.content_id).await.unwrap() == vec![b'x'; LARGE_BYTES]);

    // The built-in profiles may have changed since.
    client.repin(id).await.unwrap();
    let mut viewer = client.attach(id, AttachIntent::Start).await.unwrap();
    assert_eq!(next!(viewer, TurnCompleted).final_text, "Still queued");
    assert_eq!(call(&mut viewer, "greet", json!({})).await, "hello");
    let child = viewer.state().subagents[0].session_id.clone();
    call(&mut viewer, "agent_session_send", json!({"session_id": child, "text": "Later"})).await;
    subagents::wait(&mut viewer, &child).await;
    assert_eq!(texts(&client, &child).await, ["Below", "Below", "Later", "Later"]);
    assert!(client.history(id, 0..u64::MAX).await.unwrap().starts_with(&history));

    laptop.run(&["import", &laptop.text_path("export.jsonl")]).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_embedded_store_of_each_format_opens_whole_and_goes_on() {
    for format in 1..=EMBEDDED_FORMAT {
        let mut laptop = unpacked("embedded", format);
        laptop.up(&[]);
        assert_whole_and_go_on(&laptop).await;
        assert_eq!(store_check(&laptop)["status"], "ok");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_that_is_killed_again_and_again_ends_whole() {
    let mut laptop = unpacked("embedded", 1);
    let (logs, marker) = (laptop.path("home/store/sessions"), laptop.path("home/store/format-2"));
    let (mut patience, mut cut_off) = (Duration::ZERO, 0);
    while !marker.exists() {
        let node = laptop.start(&["up"]);
        std::thread::sleep(patience);
        drop(node);
        cut_off += usize::from(logs.exists() && !marker.exists());
        patience += Duration::from_millis(2) + patience / 20;
    }
    println!("{cut_off} starts were killed with the migration half done");
    laptop.up(&[]);
    assert_whole_and_go_on(&laptop).await;
    assert_eq!(store_check(&laptop)["status"], "ok");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_of_each_format_opens_whole_and_goes_on() {
    for format in 1..=FORMAT_VERSION {
        let (server, mut laptop) = (Postgres::start(None), unpacked("postgres", format));
        let mut psql = Command::new("psql");
        psql.args([
            &server.url(),
            "--set=ON_ERROR_STOP=1",
            "--file",
            &laptop.text_path("dump.sql"),
        ]);
        Running::start(&mut psql).wait().ok();
        // A fixture holds no key, so its sessions are given to this machine.
        let me = laptop.network().me().clone();
        let (tenant, owner) = (format!("{}/{}", me.mesh, me.user), me.machine_id);
        server.sql(&format!("UPDATE outrigger_trees SET tenant = '{tenant}', owner = '{owner}'"));
        laptop.up(&["--store", &server.url()]);
        assert_whole_and_go_on(&laptop).await;
    }
}

/// Leaves one session in the store, its export beside the home, and the node down.
async fn filled(flags: &[&str]) -> Machine {
    let mut laptop = Machine::new();
    laptop.up(&[&["--name", "laptop"], flags].concat());
    let mut agent = subagents::parent_of(echo(), &[]);
    let server = json!({"kind": "mcp", "serverName": "odd", "connection": teller(&[], "")});
    agent["template"]["tools"].as_array_mut().unwrap().push(server);
    // With no folder of the caller's, no path is stored.
    let source = Some(v1::create_session_request::Source::Manifest(agent.to_string()));
    let (client, request) =
        (laptop.client(), v1::CreateSessionRequest { source, ..Default::default() });
    let id = client.create_session(request).await.unwrap().session.unwrap().session_id;

    let mut viewer = client.attach(&id, AttachIntent::Start).await.unwrap();
    turn(&mut viewer, "Grüße, 世界\r\n").await;
    let child = subagents::create(&mut viewer, "Below").await;
    subagents::wait(&mut viewer, &child).await;
    call(&mut viewer, "flood", json!({"bytes": LARGE_BYTES})).await;
    call(&mut viewer, "draw", json!({"bytes": 3})).await;
    let queue = v1::CreateQueue { name: "later".into(), priority: -7 };
    viewer.command(Do::CreateQueue(queue)).await.unwrap();
    laptop.run(&["stop", &id]).ok();
    client.mutate(remembered(&id)).await.unwrap();
    laptop.write("export.jsonl", laptop.run(&["export", &id]).ok().stdout);
    laptop.run(&["down"]).ok();
    laptop
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "writes the fixtures of a new format"]
async fn write_those_of_this_format() {
    let (embedded, postgres) =
        (fixture_of("embedded", EMBEDDED_FORMAT), fixture_of("postgres", FORMAT_VERSION));
    assert!(!embedded.exists() || !postgres.exists(), "a fixture is never written again");
    if !embedded.exists() {
        tar(&filled(&[]).await, "-czf", &embedded, &["export.jsonl", "home/store"]);
    }
    if postgres.exists() {
        return;
    }
    let server = Postgres::start(None);
    let laptop = filled(&["--store", &server.url()]).await;
    let mut dump = Command::new("pg_dump");
    let dump = Running::start(dump.args(["--inserts", "--no-owner", &server.url()])).wait().ok();
    // Only plain SQL is kept: the rest is for one version of `psql`.
    let sql = dump.stdout.split_inclusive('\n').filter(|line| !line.starts_with(['\\', '-']));
    laptop.write("dump.sql", sql.collect::<String>());
    tar(&laptop, "-czf", &postgres, &["export.jsonl", "dump.sql"]);
}
