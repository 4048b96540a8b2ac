//! The promises, each judged from the record alone. `tests/soak` compiles this file too.

use std::collections::{BTreeMap, BTreeSet};

use outrigger_wire::v1::frame::Kind;
use outrigger_wire::v1::{Applied, Frame, Snapshot};

use super::Mirror;

/// What a run leaves behind.
#[derive(Default, PartialEq)]
pub(super) struct Record {
    /// For each viewer, all that it received over all its connections, up to the end of its epoch.
    pub(super) views: Vec<Vec<Frame>>,
    /// The owner's own state after each commit, by epoch and sequence.
    pub(super) states: BTreeMap<(u64, u64), Snapshot>,
    /// Each answer that said a command was applied, with the command's id.
    pub(super) acknowledged: Vec<(String, Applied)>,
    /// The command id of every application that reached the disk.
    pub(super) committed: Vec<String>,
    /// The ids of the inputs in the store at the end, and of those that a command removed.
    pub(super) inputs: Vec<String>,
}

type Checker = fn(&Record) -> bool;

pub(super) const CHECKERS: [(&str, Checker); 7] = [
    ("order", order),
    ("no gap", no_gap),
    ("no repeat", no_repeat),
    ("mirror equals owner", mirror_equals_owner),
    ("each command at most once", at_most_once),
    ("nothing acknowledged lost", nothing_lost),
    ("exactly one terminal frame", one_terminal),
];

fn place(frame: &Frame) -> (u64, u64) {
    (frame.epoch, frame.sequence)
}

fn is_delta(frame: &Frame) -> bool {
    !matches!(frame.kind, Some(Kind::Snapshot(_)))
}

fn each_pair(record: &Record, holds: impl Fn(&Frame, &Frame) -> bool) -> bool {
    record.views.iter().flat_map(|view| view.windows(2)).all(|pair| holds(&pair[0], &pair[1]))
}

fn order(record: &Record) -> bool {
    each_pair(record, |first, second| place(first) <= place(second))
}

fn no_gap(record: &Record) -> bool {
    let follows =
        |first: &Frame, second: &Frame| place(second) <= (first.epoch, first.sequence + 1);
    record.views.iter().all(|view| !is_delta(&view[0]))
        && each_pair(record, |a, b| !is_delta(b) || follows(a, b))
}

fn no_repeat(record: &Record) -> bool {
    record.views.iter().all(|view| {
        let mut seen = BTreeSet::new();
        view.iter().all(|frame| seen.insert(place(frame)) || !is_delta(frame))
    })
}

fn mirror_equals_owner(record: &Record) -> bool {
    record.views.iter().all(|view| {
        let mut mirror = Mirror::default();
        view.iter().all(|frame| {
            // A stopped session's snapshot is numbered for its one viewer.
            let is_stopped = matches!(&frame.kind, Some(Kind::Snapshot(state)) if state.retention.unwrap().viewer_count == 0);
            let is_terminal = matches!(frame.kind, Some(Kind::SessionTerminal(_)));
            let owners = record.states.get(&place(frame)).filter(|_| !is_stopped && !is_terminal);
            mirror.apply(frame).is_ok() && owners.is_none_or(|state| state == mirror.state())
        })
    })
}

fn at_most_once(record: &Record) -> bool {
    let (mut ids, mut results) = (BTreeSet::new(), BTreeMap::new());
    let agrees = |(id, applied)| *results.entry(id).or_insert(applied) == applied;
    record.committed.iter().all(|id| ids.insert(id))
        && record.acknowledged.iter().map(|(id, a)| (id, a)).all(agrees)
}

fn nothing_lost(record: &Record) -> bool {
    record.acknowledged.iter().all(|(id, Applied { created_id, .. })| {
        record.committed.contains(id)
            && (!created_id.starts_with("input") || record.inputs.contains(created_id))
    })
}

fn one_terminal(record: &Record) -> bool {
    let is_terminal = |frame: &Frame| matches!(frame.kind, Some(Kind::SessionTerminal(_)));
    record.views.iter().all(|view| view.iter().position(is_terminal) == Some(view.len() - 1))
}
