//! Follows what an agent reports of its own calls, and decides when each enters the turn.
//!
//! A report may come before the call's arguments do. So a call enters once the agent asks
//! permission for it, once it has ended, or once it has run for a moment.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use agent_client_protocol::RawJsonRpcId;
use agent_client_protocol::v1::schema::{
    PermissionOptionKind, Plan, PlanEntryStatus, RequestPermissionRequest, ToolCall as AcpCall,
    ToolCallId, ToolCallStatus, ToolCallUpdate,
};
use outrigger_wire::v1::{ToolDefinition, ToolOutcome};
use serde_json::json;
use tokio::time::Instant;

use super::{Call, Entry, Turn, Waiter};
use crate::call::{PLAN, ReportedCall, new_call};
use crate::rpc::Outbox;

/// How long a running call stays out of the turn, in case the agent asks permission for it.
const ASK_WITHIN: Duration = Duration::from_secs(1);
const OPEN_CALLS: usize = 1024;
const OPEN_BYTES: usize = 64 << 20;

/// The agent has more calls open than can be kept.
pub(crate) struct TooMuch;

struct Followed {
    call: ReportedCall,
    /// The size of its largest report.
    bytes: usize,
    /// When it enters the turn, if it is running and has not.
    due: Option<Instant>,
    has_entered: bool,
    was_asked_for: bool,
    /// It was refused, or is the agent's view of one of the caller's tools.
    is_hidden: bool,
}

pub(crate) struct Reports {
    folder: PathBuf,
    open: HashMap<ToolCallId, Followed>,
}

/// What a report is applied to.
pub(crate) struct Context<'a> {
    pub(crate) turn: &'a mut Turn,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) tools: &'a [ToolDefinition],
    /// The size of the report.
    pub(crate) bytes: usize,
    pub(crate) now: Instant,
}

impl Reports {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, open: HashMap::new() }
    }

    pub(crate) fn clear(&mut self) {
        self.open.clear();
    }

    pub(crate) fn has_running_call(&self) -> bool {
        self.open.values().any(|followed| followed.has_entered && !followed.is_hidden)
    }

    pub(crate) fn hide(&mut self, key: Option<ToolCallId>) {
        if let Some(followed) = key.and_then(|key| self.open.get_mut(&key)) {
            followed.is_hidden = true;
        }
    }

    fn follow(&mut self, update: ToolCallUpdate, bytes: usize) -> Result<&mut Followed, TooMuch> {
        let held = self.open.values().map(|followed| followed.bytes + followed.call.output_bytes());
        if self.open.len() > OPEN_CALLS || held.sum::<usize>() > OPEN_BYTES {
            return Err(TooMuch);
        }
        let key = update.tool_call_id;
        let followed = self.open.entry(key.clone()).or_insert_with(|| Followed {
            call: ReportedCall::new(AcpCall::new(key, "")),
            bytes: 0,
            due: None,
            has_entered: false,
            was_asked_for: false,
            is_hidden: false,
        });
        followed.bytes = followed.bytes.max(bytes);
        followed.call.reported.update(update.fields);
        Ok(followed)
    }

    pub(crate) fn update(
        &mut self,
        mut update: ToolCallUpdate,
        context: Context<'_>,
    ) -> Result<(), TooMuch> {
        let Context { turn, outbox, tools, bytes, now } = context;
        let key = update.tool_call_id.clone();
        let meta = update.meta.take();
        let folder = self.folder.clone();
        let followed = self.follow(update, bytes)?;
        followed.is_hidden |= !followed.was_asked_for && followed.call.is_one_of(tools);
        if let Some(line) = followed.call.add_output(meta.as_ref()) {
            turn.show_progress(&key, line);
        }
        let Some(outcome) = followed.call.outcome() else {
            let reported = &followed.call.reported;
            let has_input = reported.raw_input.as_ref().is_some_and(|input| *input != json!({}));
            let is_running = has_input || reported.status == ToolCallStatus::InProgress;
            if is_running && !followed.has_entered && !followed.is_hidden {
                followed.due.get_or_insert(now + ASK_WITHIN);
            }
            return Ok(());
        };
        match turn.find(&key) {
            Some(call) => call.finish(outcome, outbox),
            None if followed.is_hidden => {}
            None => turn.add(Call {
                call: followed.call.to_call(&folder),
                key: None,
                waiter: None,
                is_unasked: !followed.was_asked_for,
                outcome: Some(outcome),
            }),
        }
        self.open.remove(&key);
        Ok(())
    }

    /// The request always gets an entry of its own, so that what a person approves is what it says.
    pub(crate) fn ask(
        &mut self,
        id: RawJsonRpcId,
        request: RequestPermissionRequest,
        Context { turn, outbox, bytes, .. }: Context<'_>,
    ) -> Result<(), TooMuch> {
        let key = request.tool_call.tool_call_id.clone();
        let is_its_report = |entry: &Entry| matches!(entry, Entry::Call(call) if call.key.as_ref() == Some(&key) && call.waiter.is_none());
        turn.queue.retain(|entry| !is_its_report(entry));
        if let Some(earlier) = turn.find(&key).filter(|call| call.waiter.is_none()) {
            earlier.is_unasked = false;
            earlier.finish(
                (ToolOutcome::Succeeded, "The agent asks before it goes on.".into()),
                outbox,
            );
        }
        let folder = self.folder.clone();
        let followed = self.follow(request.tool_call, bytes)?;
        followed.due = None;
        followed.has_entered = true;
        followed.was_asked_for = true;
        followed.is_hidden = false;
        // "Always" would stop the agent asking, so it is never chosen.
        let option = |kind| {
            let mut options = request.options.iter();
            options.find(|option| option.kind == kind).map(|option| option.option_id.clone())
        };
        let allow = option(PermissionOptionKind::AllowOnce);
        let reject = option(PermissionOptionKind::RejectOnce);
        turn.add(Call {
            call: followed.call.to_call(&folder),
            key: Some(key),
            waiter: Some(Waiter::Permission { id, allow, reject }),
            is_unasked: false,
            outcome: None,
        });
        Ok(())
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.open
            .values()
            .filter(|followed| !followed.is_hidden)
            .filter_map(|followed| followed.due)
            .min()
    }

    /// Enters the calls that have run for a moment.
    pub(crate) fn tick(&mut self, turn: &mut Turn, now: Instant) {
        for (key, followed) in &mut self.open {
            if followed.due.take_if(|due| *due <= now).is_some() && !followed.is_hidden {
                followed.has_entered = true;
                let call = followed.call.to_call(&self.folder);
                let key = Some(key.clone());
                turn.add(Call { call, key, waiter: None, is_unasked: true, outcome: None });
            }
        }
    }
}

impl Turn {
    /// A plan is reported as a call, whose result is a checklist.
    pub(crate) fn plan(&mut self, plan: &Plan) {
        let mut checklist = String::new();
        let mut entries = Vec::new();
        for entry in &plan.entries {
            let mark = match entry.status {
                PlanEntryStatus::Completed => 'x',
                PlanEntryStatus::InProgress => '>',
                _ => ' ',
            };
            checklist += &format!("[{mark}] {}\n", entry.content);
            entries.push(json!({"content": entry.content, "status": entry.status, "priority": entry.priority}));
        }
        let call = new_call(PLAN, &json!({"entries": entries}));
        let outcome = Some((ToolOutcome::Succeeded, checklist));
        self.add(Call { call, key: None, waiter: None, is_unasked: false, outcome });
    }
}
