use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{ToolCall, ToolOutcome};

use super::*;

/// Input, a call and its result, over and over.
fn history(range: Range<u64>) -> Vec<HistoryItem> {
    let call = ToolCall { call_id: "c".into(), name: "look".into(), arguments_json: "{}".into() };
    let item = |index| {
        let (role, part) = match index % 3 {
            0 => (Role::User, Part::Text(format!("input {index}"))),
            1 => (Role::Assistant, Part::ToolCall(call.clone())),
            _ => (
                Role::Tool,
                Part::ToolResult(call.result(ToolOutcome::Succeeded, format!("result {index}"))),
            ),
        };
        HistoryItem { index, role: role.into(), parts: vec![part.into()], ..Default::default() }
    };
    range.map(item).collect()
}

#[test]
fn a_frame_lays_out_only_what_it_shows_and_old_entries_are_dropped() {
    let mut scrollback = Scrollback::default();
    scrollback.extend(history(0..6000), Vec::new());
    assert_eq!(scrollback.visible(40, 10).last().unwrap().to_string(), "  └ result 5999");
    assert_eq!(scrollback.entries.iter().filter(|(_, rows)| rows.is_some()).count(), 4);
    assert_eq!((scrollback.entries.len(), scrollback.held.start), (KEPT, 4500));
}

#[test]
fn scrolling_back_through_gaps_and_pages_ends_with_the_whole_history() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut scrollback = Scrollback::default();
        let mut whole = Scrollback::default();
        let end = random.u64(300..500);
        whole.extend(history(0..end), Vec::new());
        scrollback.extend(history(0..random.u64(..50)), Vec::new());
        scrollback.extend(history(end - random.u64(1..100)..end), Vec::new());
        scrollback.visible(40, 10);
        while scrollback.held.start > 0 {
            scrollback.scroll(-random.isize(1..30));
            if let Some(range) = scrollback.range_to_load() {
                scrollback.prepend(history(range.clone()));
                scrollback.prepend(history(range));
            }
        }
        assert_eq!(scrollback.visible(40, u16::MAX), whole.visible(40, u16::MAX), "seed {seed}");
    }
}

#[test]
fn new_items_do_not_move_a_screen_that_is_scrolled_back() {
    let mut scrollback = Scrollback::default();
    scrollback.extend(history(0..60), Vec::new());
    let end = scrollback.visible(40, 10);
    scrollback.scroll(-25);
    let earlier = scrollback.visible(40, 10);
    scrollback.scroll(25);
    assert!(earlier != end && scrollback.visible(40, 10) == end && scrollback.is_following());
    scrollback.scroll(-25);
    scrollback.extend(history(60..90), history(90..91));
    assert_eq!(scrollback.visible(40, 10), earlier);
}
