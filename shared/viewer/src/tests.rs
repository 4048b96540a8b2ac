use outrigger_manifest::Selection;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::*;
use serde_json::json;

use crate::call::{self, ChangeTag, ToolCard};
use crate::event::{Event, Tracker};
use crate::intent::Intent;
use crate::launch::{ExecutorChoice, LaunchChoices, parse_selection};
use crate::open_calls::OpenCalls;
use crate::placement::{MachineNames, PlacementSummary};
use crate::queue::{self, QueueEdit};
use crate::status;
use crate::transcript::{self, TranscriptRow};

fn tool(name: &str, state: ComponentState, kind: ContainmentKind) -> Component {
    let caveat = "weak".into();
    Component {
        name: name.into(),
        state: state.into(),
        placement: Some(Placement { machine_name: "desk".into(), ..Default::default() }),
        containment: Some(Containment { kind: kind.into(), caveat, ..Default::default() }),
        ..Default::default()
    }
}

fn queued(ids: &[&str]) -> Snapshot {
    let item =
        |id: &&str| QueueItem { id: (*id).into(), queue_id: "next".into(), ..Default::default() };
    let queue =
        Queue { id: "next".into(), immediacy: Immediacy::Queue.into(), ..Default::default() };
    Snapshot {
        queues: vec![queue],
        queue_items: ids.iter().map(item).collect(),
        ..Default::default()
    }
}

#[test]
fn every_call_gets_one_card_with_its_own_result_in_any_order_of_results() {
    let machines = MachineNames::default();
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut history = Vec::new();
        let mut pending = Vec::<ToolCall>::new();
        let mut expected = Vec::new();
        for index in 0..random.usize(..40) {
            // Call ids are reused as soon as they are free, as some providers do.
            let call_id = random.usize(..4).to_string();
            let part = match pending.iter().position(|call| call.call_id == call_id) {
                Some(position) => {
                    let call = pending.remove(position);
                    Part::ToolResult(call.result(ToolOutcome::Succeeded, &call.name))
                }
                None if random.bool() => Part::Text("text".into()),
                None => {
                    let call = ToolCall { call_id, name: index.to_string(), ..Default::default() };
                    expected.push(call.name.clone());
                    pending.push(call.clone());
                    Part::ToolCall(call)
                }
            };
            history.push(HistoryItem { parts: vec![part.into()], ..Default::default() });
        }
        let mut shown = Vec::new();
        for entry in transcript::entries(history) {
            for row in entry.rows(&machines) {
                let TranscriptRow::Tool(card) = row else { continue };
                let is_pending = pending.iter().any(|call| call.name == card.name);
                let result = card.result.map(ToolResult::text);
                assert_eq!(result.as_deref(), (!is_pending).then_some(card.name), "seed {seed}");
                shown.push(card.name.to_owned());
            }
        }
        assert_eq!(shown, expected, "seed {seed}");
    }
}

#[test]
fn an_edit_is_shown_line_by_line_and_another_call_is_none() {
    let diff = |arguments_json| {
        let key = String::new();
        ToolCard { key, call_id: "", name: "", arguments_json, machine: "", result: None }.diff()
    };
    let lines = diff(r#"{"path": "p", "old_text": "a\nb", "new_text": "a\nc\n"}"#).unwrap().lines;
    let expected = [(ChangeTag::Equal, "a"), (ChangeTag::Delete, "b"), (ChangeTag::Insert, "c")];
    assert_eq!(lines, expected.map(|(tag, line)| (tag, line.to_owned())));
    assert_eq!(
        [diff(r#"{"path": "p"}"#), diff(r#"{"content": "c"}"#), diff("{")],
        [None, None, None]
    );
}

#[test]
fn a_call_is_titled_by_its_file_or_command_in_any_order_of_arguments() {
    let subject = |arguments: serde_json::Value| call::subject(&arguments.to_string());
    assert_eq!(subject(json!({"content": "text", "path": "a.py"})).unwrap(), "a.py");
    assert_eq!(subject(json!({"cwd": "src", "command": "ls"})).unwrap(), "ls");
    assert_eq!(subject(json!({"path": 1, "city": "Oslo"})).unwrap(), "Oslo");
    assert_eq!(subject(json!(["ls"])), None);
}

#[test]
fn open_calls_say_what_they_wait_for_and_are_asked_about_in_their_order() {
    let calls =
        ["a", "b", "c", "d", "e"].map(|id| ToolCall { call_id: id.into(), ..Default::default() });
    let step = HistoryItem {
        role: Role::Assistant.into(),
        parts: calls.iter().map(|call| Part::ToolCall(call.clone()).into()).collect(),
        ..Default::default()
    };
    let result = Part::ToolResult(calls[0].result(ToolOutcome::Succeeded, ""));
    let result = HistoryItem { parts: vec![result.into()], ..Default::default() };
    let modal = |(id, session_id, call): (&str, &str, usize)| Modal {
        id: id.into(),
        session_id: session_id.into(),
        tool_call: Some(calls[call].clone()),
        ..Default::default()
    };
    let modals = [("1", "child", 1), ("2", "", 3), ("3", "", 2)].map(modal).into();
    let state = Snapshot { history: vec![step, result], modals, ..Default::default() };
    let mut open = OpenCalls::of(&state);
    let machines = MachineNames::default();
    let statuses = |open: &OpenCalls| {
        let rows = transcript::rows(&state.history[0], &state.history[1..], &machines);
        Vec::from_iter(rows.iter().map(|row| match row {
            TranscriptRow::Tool(card) => open.status(card).text,
            other => panic!("{other:?}"),
        }))
    };
    assert_eq!(statuses(&open), ["done", "running", "needs approval", "needs approval", "queued"]);
    open.note_progress("e");
    assert_eq!(statuses(&open)[4], "running");
    let asked = Vec::from_iter(open.questions(&state).into_iter().map(|question| question.id));
    assert_eq!(asked, ["3", "2", "1"]);
}

#[test]
fn a_second_snapshot_reports_a_move_and_repeats_nothing_else() {
    let tools = vec![tool("files", ComponentState::Ready, ContainmentKind::Unconfined)];
    let mut state = Snapshot { tools, ..Default::default() };
    let mut tracker = Tracker::default();
    let ready = Event::ToolReady { name: "files".into(), containment: "unconfined".into() };
    assert_eq!(tracker.resync(&state), [Event::Resynced, ready, Event::Caveat("weak".into())]);
    state.generation += 1;
    let part = |more| frame::Kind::Snapshot(Snapshot { more, ..Default::default() });
    assert_eq!(tracker.apply(part(true), &state), []);
    assert_eq!(tracker.apply(part(false), &state), [Event::Moved, Event::Resynced]);
}

#[test]
fn one_unconfined_tool_is_not_hidden_by_contained_ones() {
    let kinds =
        [ContainmentKind::Contained, ContainmentKind::Unconfined, ContainmentKind::Contained];
    let summary =
        PlacementSummary::new(None, &kinds.map(|kind| tool("t", ComponentState::Ready, kind)));
    assert_eq!(summary.worst_conditions()["desk"].text, "unconfined");
    assert_eq!(summary.machines("laptop"), ["laptop", "desk"]);
}

#[test]
fn an_item_moves_one_place_and_the_first_cannot_move_up() {
    let state = queued(&["a", "b", "c"]);
    let before = |edit: QueueEdit| match edit.command(&state)? {
        Command::MoveQueueItem(moved) => Some(moved.before_item_id),
        other => panic!("{other:?}"),
    };
    assert_eq!(before(QueueEdit::Up { item: "a".into() }), None);
    assert_eq!(before(QueueEdit::Up { item: "c".into() }).unwrap(), "b");
    assert_eq!(before(QueueEdit::Down { item: "a".into() }).unwrap(), "c");
    assert_eq!(before(QueueEdit::Down { item: "b".into() }).unwrap(), "");
}

#[test]
fn editing_queued_text_keeps_its_attachments() {
    let mut state = queued(&["a"]);
    let image = ContentPart::from(Part::Media(Media::default()));
    state.queue_items[0].parts = vec![ContentPart::text("old"), image.clone()];
    let edit = QueueEdit::Edit { item: "a".into(), text: "new".into() }.command(&state);
    let parts = vec![ContentPart::text("new"), image];
    assert_eq!(edit, Some(Command::EditQueueItem(EditQueueItem { item_id: "a".into(), parts })));
}

#[test]
fn held_input_is_listed_but_is_not_work() {
    let mut state = queued(&["a"]);
    assert!(status::has_work(&state));
    state.queues[0].set_immediacy(Immediacy::Held);
    assert!(!status::has_work(&state));
    assert_eq!(queue::rows(&state).len(), 1);
}

#[test]
fn a_viewers_own_approval_mode_does_not_describe_a_running_turn() {
    let mut state = Snapshot::default();
    assert_eq!(status::approval_mode(&state, Approvals::Allow), Approvals::Allow);
    state.busy = true;
    assert_eq!(status::approval_mode(&state, Approvals::Allow), Approvals::Ask);
}

#[test]
fn each_subagent_is_followed_by_its_own() {
    let child = |(id, parent): (&str, &str)| Subagent {
        session_id: id.into(),
        parent_session_id: parent.into(),
        ..Default::default()
    };
    let subagents = [("a", ""), ("b", ""), ("c", "a")].map(child).into();
    let state = Snapshot { subagents, ..Default::default() };
    let tree = status::subagent_tree(&state);
    let tree: Vec<_> = tree.iter().map(|row| (row.session_id, row.depth)).collect();
    assert_eq!(tree, [("a", 1), ("c", 2), ("b", 1)]);
}

#[test]
fn an_approval_mode_is_read_by_its_name_and_an_unknown_one_is_refused() {
    let read =
        |mode| serde_json::from_value::<Intent>(json!({"do": "approvals", "mode": mode})).ok();
    assert_eq!(read("APPROVALS_REFUSE"), Some(Intent::SetApprovals { mode: Approvals::Refuse }));
    assert_eq!(read("always"), None);
}

#[test]
fn a_picked_executor_reaches_the_request_by_its_id() {
    let selection = Selection::UserComputerProfile("id".into());
    let choice = ExecutorChoice { label: "desk".into(), selection };
    assert_eq!(choice.flag_value(), "machine:desk");
    let mut choices = LaunchChoices::default();
    choices
        .inputs
        .selections
        .insert("where".into(), parse_selection(&choice.exact_value()).unwrap());
    let request = CreateSessionRequest::from(choices);
    let expected = executor_selection::Kind::UserComputerProfile("id".into());
    assert_eq!(request.parameter_selections["where"].kind, Some(expected));
    assert_eq!([parse_selection("machine:"), parse_selection("desk")], [None, None]);
}
