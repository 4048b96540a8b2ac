//! Making a damaged tree whole enough to go on, and telling its session what is lost. It only adds
//! to the log. An item that is lost stays a gap, which each read of the history marks.

use std::ops::Range;
use std::time::SystemTime;

use outrigger_chat::{Change, Head, Queued};
use outrigger_wire::SessionId;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{Approvals, HistoryItem, StopReason};
use prost::Message;
use serde_json::json;

use super::entry::{Extent, Subject};
use super::index::{Commit, Loss};
use super::scan::Damage;
use super::tree::{Tree, writes_of};
use crate::batch::{Key, Kind};
use crate::loss::{self, notice};
use crate::{Batch, Custody, Place, Record, StoreError};

/// More ids than the writes that a head has missed could have given out.
const SERIAL_MARGIN: u64 = 1 << 16;
/// A write that takes input from a queue is longer, with the commit before it.
const SHORTEST_WRITE: u64 = 512;
/// How many gaps of one history are named.
const NAMED_GAPS: usize = 8;

/// Makes a head for a session whose own head cannot be read.
pub(super) fn stand_in_head(root: SessionId, session: SessionId) -> Head {
    Head {
        session_id: session.to_string(),
        title: "(damaged)".into(),
        is_titled: true,
        stop_reason: StopReason::Crashed.into(),
        create_time: Some(SystemTime::now().into()),
        activity_time: Some(SystemTime::now().into()),
        ancestors: Vec::from_iter((session != root).then(|| root.to_string())),
        ..Head::default()
    }
}

/// Makes a record in place of a lost one. It has no tools, and each launch fails with `data-loss`.
fn stand_in_record(session: SessionId) -> Record {
    let model = json!({"id": "lost", "provider": "lost"});
    let definition = json!({"kind": "prompt", "name": "damaged", "model": model});
    Record { agent_session_id: session, definition, ..Record::default() }
}

fn name_gaps(gaps: &[Range<u64>]) -> String {
    let name = |gap: &Range<u64>| match gap.end - 1 {
        last if last == gap.start => last.to_string(),
        last => format!("{} to {last}", gap.start),
    };
    let more = (gaps.len() > NAMED_GAPS).then(|| "and more".into());
    let names = Vec::from_iter(gaps.iter().take(NAMED_GAPS).map(name).chain(more));
    let is_one = matches!(gaps, [only] if only.end - only.start == 1);
    format!("history item{} {}", if is_one { "" } else { "s" }, names.join(", "))
}

impl Damage {
    fn has_lost(&self, kind: Kind) -> bool {
        self.holes
            .iter()
            .any(|hole| matches!(hole.0, Some(Subject::Value(key)) if key.kind == kind))
    }

    /// Returns whether a session may have had a later head than one at this place.
    fn may_supersede(&self, session: SessionId, at: u64) -> bool {
        let head = Subject::Value(Key { session, kind: Kind::Head, number: 0 });
        // Each entry whose header is whole starts a hole of its own, but the next may have none.
        let may_be_head = |(subject, hole): &(Option<Subject>, Extent)| {
            hole.0 > at
                && (subject.is_none_or(|subject| subject == head) || hole.bytes() > SHORTEST_WRITE)
        };
        self.newly_cut > 0 || self.holes.iter().any(may_be_head)
    }

    /// Returns whether whole writes may be missing at the end, so that what seems to wait may have
    /// run.
    fn hides_writes(&self) -> bool {
        let last = self.holes.iter().filter(|(_, hole)| hole.0 >= self.committed);
        self.newly_cut + last.map(|(_, hole)| hole.bytes()).sum::<u64>() > SHORTEST_WRITE
    }
}

impl Tree<'_> {
    fn items_end(&self, session: SessionId) -> u64 {
        let runs = self.index.sessions.get(&session).map(|entries| entries.runs(Kind::Item));
        runs.into_iter().flatten().map(|run| run.highest + 1).max().unwrap_or(0)
    }

    /// Describes what the damage has cost, in a sentence or two.
    pub(super) fn describe(&self, damage: &Damage) -> Result<String, StoreError> {
        let mut lost = Vec::new();
        for &session in self.index.sessions.keys() {
            let whose = if session == self.root {
                String::new()
            } else {
                format!(" of subagent {session}")
            };
            let head = self.head(session)?;
            let last = self.items_end(session)..head.as_ref().map_or(0, |head| head.history_length);
            let mut gaps = damage.gaps.get(&session).cloned().unwrap_or_default();
            gaps.extend(Some(last).filter(|gap| !gap.is_empty()));
            lost.extend((!gaps.is_empty()).then(|| name_gaps(&gaps) + &whose));
            if head.is_some() && self.index.only(session, Kind::Record).is_none() {
                lost.push(format!("the definition{whose}, without which it can take no turn"));
            }
        }
        let others = [
            (damage.lost_inputs > 0, "input that was queued"),
            (damage.has_lost(Kind::Content), "part of a large result"),
            (damage.has_lost(Kind::Summary), "a summary of the history"),
            (damage.has_lost(Kind::Turn), "the outcome of a turn"),
            (damage.loss.is_inherited, "perhaps its latest changes before the upgrade"),
        ];
        lost.extend(
            others.iter().filter(|(is_lost, _)| *is_lost).map(|&(_, what)| what.to_owned()),
        );
        if damage.loss.cut_bytes > 0 {
            lost.push(format!("the last {} bytes that were written", damage.loss.cut_bytes));
        }
        let unreadable: u64 = damage.holes.iter().map(|(_, hole)| hole.bytes()).sum();
        let size = damage.holes.first().map_or_else(String::new, |(_, first)| {
            format!("{unreadable} bytes of its log cannot be read, the first at {}. ", first.0)
        });
        Ok(if lost.is_empty() {
            format!("{size}No part of the conversation is lost.")
        } else {
            format!("{size}Lost: {}.", lost.join("; "))
        })
    }

    /// Returns a session's head, updated to cover any later entries that survived.
    fn mended_head(&self, session: SessionId, damage: &Damage) -> Result<Head, StoreError> {
        let mut head = self.head(session)?.unwrap_or_else(|| stand_in_head(self.root, session));
        let at = self.index.only(session, Kind::Head);
        if at.is_none_or(|at| damage.loss.is_inherited || damage.may_supersede(session, at.0)) {
            head.serial += SERIAL_MARGIN;
            head.turn = None;
            if head.is_running() {
                head.set_stop_reason(StopReason::Crashed);
            }
            // The user may have revoked `allow`, or removed a guest, in a write that is lost.
            if head.approvals() == Approvals::Allow {
                head.set_approvals(Approvals::Ask);
            }
            head.guests.clear();
        }
        let commands =
            self.index.sessions.get(&session).map(|entries| entries.current(Kind::Command));
        let last_command = commands.into_iter().flatten().map(|(count, _)| count).max();
        head.command_count = head.command_count.max(last_command.unwrap_or(0));
        head.history_length = head.history_length.max(self.items_end(session));
        Ok(head)
    }

    /// Takes a session's input out of its queues, and returns a notice with the text of each.
    fn withdraw_input(
        &self,
        session: SessionId,
        batch: &mut Batch,
    ) -> Result<Vec<HistoryItem>, StoreError> {
        let queued = self.index.sessions.get(&session).map(|entries| entries.current(Kind::Queued));
        let mut notices = Vec::new();
        for (serial, at) in queued.into_iter().flatten() {
            let input = Queued::decode(&self.value(at)?[..]).map_err(StoreError::failed)?;
            batch.changes(session, [Change::Dequeue { serial }]);
            notices.push(notice(Part::Text(format!(
                "This input was waiting where the loss begins, and may have run since. Send it \
                 again if it is still wanted:\n{}",
                input.item.text()
            ))));
        }
        Ok(notices)
    }

    fn amendments(&self, damage: &Damage, report: &str) -> Result<Batch, StoreError> {
        let mut batch = Batch::default();
        let mut heads = Vec::new();
        let has_entries = |id: &&SessionId| {
            self.index.sessions.get(id).is_some_and(|entries| entries.has_entries())
        };
        let below = self.index.sessions.keys().filter(|id| **id != self.root).filter(has_entries);
        for &session in std::iter::once(&self.root).chain(below) {
            let mut head = self.mended_head(session, damage)?;
            if self.index.only(session, Kind::Record).is_none() {
                batch.record(&stand_in_record(session))?;
            }
            let mut notices =
                Vec::from_iter((session == self.root).then(|| loss::report(report.into())));
            if damage.hides_writes() {
                notices.extend(self.withdraw_input(session, &mut batch)?);
            }
            for item in notices {
                head.serial += 1;
                head.history_length += 1;
                let id = format!("notice-{}", head.serial);
                let index = head.history_length - 1;
                let time = Some(SystemTime::now().into());
                batch.changes(session, [Change::Append(HistoryItem { id, index, time, ..item })]);
            }
            head.reported_damage = damage.fingerprint();
            heads.push((session, head));
        }
        let parents =
            Vec::from_iter(heads.iter().map(|(id, head)| (*id, head.ancestors.last().cloned())));
        for (session, mut head) in heads {
            let own =
                parents.iter().filter(|(_, parent)| parent.as_ref() == Some(&head.session_id));
            let unlisted =
                own.map(|(id, _)| id.to_string()).filter(|id| !head.children.contains(id));
            head.children.extend(Vec::from_iter(unlisted));
            batch.changes(session, [Change::Head(head.into())]);
        }
        // With a last page that nothing leads to, content that lacks its end is not taken for whole.
        for (subject, _) in &damage.holes {
            if let Some(Subject::Value(key @ Key { kind: Kind::Content, .. })) = *subject {
                batch.writes.insert(Key { number: key.number | 0xff, ..key }, Some(Vec::new()));
            }
        }
        Ok(batch)
    }

    /// Does nothing if the session has been told of all this damage.
    pub(super) fn mend(&mut self, damage: &Damage) -> Result<(), StoreError> {
        let custody = self.index.custody().cloned().unwrap_or_default();
        if custody.place == Place::Gone {
            // All that it can hold is a draft, whose writer has the original.
            return self.clear(Custody { draft: None, ..custody });
        }
        if damage.loss.reported == damage.fingerprint() {
            return Ok(());
        }
        let cost = self.describe(damage)?;
        let report = format!(
            "What is stored of session {} is damaged. {cost} The rest is whole. Check the disk of \
             its owner, and run `outrigger repair` there.",
            self.root
        );
        let loss = Some(Loss { reported: damage.fingerprint(), ..damage.loss });
        let batch = self.amendments(damage, &report)?;
        self.write(Commit { custody, loss, ..Commit::default() }, &writes_of(&batch))?;
        Ok(self.folder.sync_roster()?)
    }
}
