//! What happened to one session, and the promises that are judged from that alone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

use super::{Tally, checkers};
use crate::support::*;

/// A node answered as the session's owner, at some time between these two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub(super) node: usize,
    pub(super) generation: u64,
    pub(super) asked: Instant,
    pub(super) answered: Instant,
}

#[derive(Clone, Default)]
pub(super) struct History {
    /// What each viewer received, over all its connections, up to a terminal frame.
    pub(super) views: Vec<Vec<v1::Frame>>,
    /// The snapshots of a running session, by epoch and sequence.
    pub(super) states: BTreeMap<(u64, u64), v1::Snapshot>,
    pub(super) acknowledged: Vec<(String, v1::Applied)>,
    pub(super) claims: Vec<Claim>,
    /// The session's own history at the end.
    pub(super) stored: Vec<v1::HistoryItem>,
    /// The id of each tool call that ran, as the tool noted it.
    pub(super) calls: Vec<String>,
    /// The id of each edit that a working copy's user has made.
    pub(super) edits: Vec<String>,
    /// What the user's folder and the copy have at the end.
    pub(super) ledgers: [String; 2],
    pub(super) tally: Tally,
}

type Checker = fn(&History) -> bool;

/// These checkers need several owners or a real tool. The simulation's checkers cover the rest.
const CHECKERS: [(&str, Checker); 6] = [
    ("one owner in each generation", one_owner),
    ("no former owner answers", no_former_owner),
    ("nothing shown lost", nothing_shown_lost),
    ("inputs in the order of their commands", inputs_in_order),
    ("each tool call at most once", calls_at_most_once),
    ("no edit is lost or applied twice", edits_exactly_once),
];

fn one_owner(history: &History) -> bool {
    let mut owners = BTreeMap::new();
    history.claims.iter().all(|it| *owners.entry(it.generation).or_insert(it.node) == it.node)
}

fn no_former_owner(history: &History) -> bool {
    // Claims are in the order of their answers.
    let mut since = BTreeMap::new();
    history.claims.iter().all(|claim| {
        since.entry(claim.generation).or_insert(claim.answered);
        since.range(claim.generation + 1..).all(|(_, later)| claim.asked <= *later)
    })
}

fn nothing_shown_lost(history: &History) -> bool {
    let mut shown = history.views.iter().flatten().flat_map(|frame| match &frame.kind {
        Some(Seen::Snapshot(state)) => &state.history[..],
        Some(Seen::HistoryAppended(item)) => std::slice::from_ref(item),
        _ => &[],
    });
    shown.all(|item| history.stored.get(item.index as usize) == Some(item))
}

fn inputs_in_order(history: &History) -> bool {
    let applied = history.acknowledged.iter().map(|(_, it)| (&it.created_id, it.command_count));
    let counts = BTreeMap::from_iter(applied);
    history.stored.iter().filter_map(|item| counts.get(&item.id)).is_sorted_by(|a, b| a < b)
}

fn calls_at_most_once(history: &History) -> bool {
    BTreeSet::from_iter(&history.calls).len() == history.calls.len()
}

fn edits_exactly_once(history: &History) -> bool {
    let [near, far] = &history.ledgers;
    let lines = BTreeSet::from_iter(near.lines());
    let is_there = |id| lines.contains(format!("{id}:x").as_str());
    let is_twice = lines.len() != near.lines().count() || near.contains("xx");
    near == far && !is_twice && history.all_edits().into_iter().all(is_there)
}

impl History {
    /// The user's edits, and those that the session's tool has reported.
    fn all_edits(&self) -> Vec<String> {
        let results = self.stored.iter().flat_map(v1::HistoryItem::tool_results);
        let reported = |result: &v1::ToolResult| {
            result.text().lines().find_map(|line| line.strip_prefix("edited ").map(Into::into))
        };
        results.filter_map(reported).chain(self.edits.clone()).collect()
    }

    pub(super) fn broken_promises(&self) -> Vec<&'static str> {
        let inputs = self.stored.iter().filter(|item| item.role() == v1::Role::User);
        let command_id = |item: &v1::HistoryItem| item.text().split('#').nth(1).unwrap().into();
        let record = checkers::Record {
            views: self.views.clone(),
            states: self.states.clone(),
            acknowledged: self.acknowledged.clone(),
            committed: inputs.clone().map(command_id).collect(),
            inputs: inputs.map(|item| item.id.clone()).collect(),
        };
        let shared = checkers::CHECKERS.map(|(promise, holds)| (promise, holds(&record)));
        let own = CHECKERS.map(|(promise, holds)| (promise, holds(self)));
        shared.into_iter().chain(own).filter(|(_, holds)| !holds).map(|(it, _)| it).collect()
    }

    pub(super) fn summary(&self) -> Tally {
        let mut tally = self.tally.clone();
        let commands = BTreeSet::from_iter(self.acknowledged.iter().map(|(id, _)| id));
        let generation = self.claims.iter().map(|claim| claim.generation).max().unwrap();
        tally.add("commands acknowledged", commands.len());
        tally.add("frames checked", self.views.iter().map(Vec::len).sum());
        tally.add("snapshots held against mirrors", self.states.len());
        tally.add("answers checked for one owner", self.claims.len());
        tally.add("takeovers done", generation as usize - 1);
        tally.add("tool calls run", self.calls.len());
        tally.add("edits checked", self.all_edits().len());
        let results = self.stored.iter().flat_map(v1::HistoryItem::tool_results);
        tally.add("subagents made", results.filter(|it| it.text().contains("session_id")).count());
        tally
    }

    /// Writes it to a folder that outlasts the run.
    pub(super) fn keep(&self) -> PathBuf {
        fn lines(all: impl IntoIterator<Item: std::fmt::Debug>) -> String {
            all.into_iter().map(|it| format!("{it:?}\n")).collect()
        }
        let folder = tempfile::Builder::new().prefix("soak-history-").tempdir().unwrap().keep();
        let views = Vec::from_iter(self.views.iter().map(lines));
        for (name, text) in [
            ("views", views.join("\n")),
            ("states", lines(&self.states)),
            ("acknowledged", lines(&self.acknowledged)),
            ("claims", lines(&self.claims)),
            ("stored", lines(&self.stored)),
            ("calls", lines(&self.calls)),
            ("edits", lines(self.all_edits())),
            ("near", self.ledgers[0].clone()),
            ("far", self.ledgers[1].clone()),
        ] {
            std::fs::write(folder.join(name), text).unwrap();
        }
        folder
    }
}

mod tests;
