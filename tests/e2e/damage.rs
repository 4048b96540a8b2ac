//! A damaged embedded store, as its user meets it. The store's own tests try many more places.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

const TURNS: usize = 6;

pub(crate) fn store_check(machine: &Machine) -> Value {
    let checks = machine.run(&["doctor", "--json"]).json();
    checks.as_array().unwrap().iter().find(|it| it["check"] == "store").unwrap().clone()
}

fn said(session: usize, turn: usize) -> String {
    format!("marker of session {session} in turn {turn}")
}

/// A node that is down, and the ids of its sessions.
async fn with_sessions(count: usize) -> (Machine, Vec<String>) {
    let (mut laptop, mut ids) = (Machine::founder(), Vec::new());
    for session in 0..count {
        let (_, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
        for number in 0..TURNS {
            turn(&mut viewer, &said(session, number)).await;
        }
        ids.push(viewer.session_id().to_owned());
        viewer.detach().await.unwrap();
    }
    laptop.run(&["down"]).ok();
    laptop.node = None;
    (laptop, ids)
}

fn log_of(machine: &Machine, id: &str) -> PathBuf {
    machine.path(&format!("home/store/sessions/{id}.log"))
}

/// Of every copy of the text.
fn flip_a_bit(path: &PathBuf, text: &str) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    while let Some(at) = bytes.windows(text.len()).position(|it| it == text.as_bytes()) {
        bytes[at] ^= 4;
    }
    fs::write(path, &bytes).unwrap();
    bytes
}

fn files_with(machine: &Machine, text: &str) -> String {
    let mut grep = std::process::Command::new("grep");
    Running::start(grep.args(["-rlF", text]).arg(machine.path("home"))).wait().stdout
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flip_a_cut_and_a_removal_each_cost_only_their_own_and_are_reported_by_name() {
    let (mut laptop, ids) = with_sessions(4).await;
    let flipped = flip_a_bit(&log_of(&laptop, &ids[0]), &said(0, 2));
    let cut = fs::read(log_of(&laptop, &ids[1])).unwrap();
    fs::write(log_of(&laptop, &ids[1]), &cut[..cut.len() * 2 / 3]).unwrap();
    fs::remove_file(log_of(&laptop, &ids[2])).unwrap();
    laptop.up(&[]);

    let check = store_check(&laptop);
    let is_named = |id: &String| check["detail"].as_str().unwrap().contains(id);
    assert_eq!(Vec::from_iter(ids.iter().map(is_named)), [true, true, true, false], "{check}");
    assert_eq!(check["status"], "failed");
    let client = laptop.client();
    for id in &ids[..2] {
        laptop.run(&["send", id, "--wait", "Afterwards"]).ok();
        assert!(laptop.run(&["export", id]).ok().stdout.contains("data-loss"));
    }
    let kept = texts(&client, &ids[0]).await;
    let count = |turn| kept.iter().filter(|it| **it == said(0, turn)).count();
    assert_eq!(Vec::from_iter((0..TURNS).map(count)), [2, 2, 0, 2, 2, 2]);
    assert!(fs::read(log_of(&laptop, &ids[0])).unwrap().starts_with(&flipped));
    assert!(texts(&client, &ids[1]).await.contains(&said(1, 1)));
    assert_eq!(texts(&client, &ids[3]).await.len(), 2 * TURNS);
    laptop.run(&["send", &ids[2], "--wait", "Anything"]).fails(&["data-loss"]);

    laptop.run(&["sessions", "delete", &ids[2]]).ok();
    assert_eq!(laptop.run(&["repair", "--json"]).ok().json().as_array().unwrap().len(), 2);
    assert_eq!(store_check(&laptop)["status"], "ok");
    assert_eq!(texts(&client, &ids[0]).await, kept);
    assert_eq!(laptop.run(&["send", &ids[0], "--wait", "Repaired"]).ok().stdout, "Repaired\n");
    assert!(
        fs::read(laptop.path(&format!("home/store/damaged/{}.1.log", ids[0])))
            .unwrap()
            .starts_with(&flipped)
    );

    laptop.run(&["sessions", "delete", &ids[0]]).ok();
    assert_eq!(files_with(&laptop, "marker of session 0"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_that_is_flipped_cut_or_removed_costs_nothing() {
    let (mut laptop, ids) = with_sessions(2).await;
    let index = laptop.path("home/store/db");
    for harm in ["flip", "cut", "remove"] {
        let mut bytes = fs::read(&index).unwrap();
        let tenth = bytes.iter().rposition(|it| *it != 0).unwrap() / 10;
        bytes[tenth] ^= 1;
        match harm {
            "flip" => fs::write(&index, bytes).unwrap(),
            "cut" => fs::write(&index, &bytes[..tenth]).unwrap(),
            _ => fs::remove_file(&index).unwrap(),
        }
        laptop.up(&[]);
        for id in &ids {
            assert_eq!(texts(&laptop.client(), id).await.len(), 2 * TURNS, "{harm}");
        }
        assert_eq!(store_check(&laptop)["status"], "ok");
        laptop.run(&["down"]).ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_session_is_in_no_file_of_the_home_at_once() {
    let (mut laptop, ids) = with_sessions(2).await;
    laptop.up(&[]);
    laptop.run(&["sessions", "delete", &ids[0]]).ok();
    assert_eq!(files_with(&laptop, "marker of session 0"), "");
    assert!(!log_of(&laptop, &ids[0]).exists());
    assert_ne!(files_with(&laptop, "marker of session 1"), "");
}
