use outrigger_wire::v1::{BusyChanged, ContentPart, Information, ModalDismissed, QueueItem, Usage};

use super::*;

fn busy(feed: &mut Feed, count: usize, elapsed: Duration) {
    for _ in 0..count {
        feed.publish(frame::Kind::BusyChanged(BusyChanged { busy: true }), elapsed);
    }
}

fn starts_with_snapshot(feed: &Feed, epoch: u64, sequence: u64) -> bool {
    matches!(
        feed.read(&mut Some(Cursor { epoch, sequence }))[0].kind,
        Some(frame::Kind::Snapshot(_))
    )
}

#[test]
fn only_a_cursor_inside_the_replay_buffer_is_replayed() {
    let mut feed = Feed::new(Epoch(2), Snapshot::default());
    busy(&mut feed, limits::REPLAY_FRAMES + 1, Duration::ZERO);
    assert!(!starts_with_snapshot(&feed, 2, 1));
    assert!(starts_with_snapshot(&feed, 2, 0), "evicted");
    assert!(starts_with_snapshot(&feed, 1, 1), "another epoch");
    assert!(starts_with_snapshot(&feed, 2, u64::MAX), "ahead");

    busy(&mut feed, 1, limits::REPLAY_AGE + Duration::from_secs(1));
    assert!(starts_with_snapshot(&feed, 2, 4000), "too old");
}

#[test]
fn the_replay_buffer_is_limited_in_bytes_too() {
    let mut feed = Feed::new(Epoch(1), Snapshot::default());
    let id = "x".repeat(limits::REPLAY_BYTES / 8 - 100);
    for count in 1..=9 {
        let dismissed = ModalDismissed { modal_id: id.clone() };
        feed.publish(frame::Kind::ModalDismissed(dismissed), Duration::ZERO);
        assert_eq!(starts_with_snapshot(&feed, 1, 0), count == 9);
    }
    assert!(!starts_with_snapshot(&feed, 1, 1));
}

#[test]
fn a_late_viewer_gets_a_snapshot_and_then_the_one_terminal_frame() {
    let mut feed = Feed::new(Epoch(1), Snapshot::default());
    busy(&mut feed, 3, Duration::ZERO);
    for _ in 0..2 {
        feed.publish(frame::Kind::SessionTerminal(SessionTerminal::default()), Duration::ZERO);
    }
    let mut cursor = None;
    assert_eq!(feed.read(&mut cursor)[0].sequence, 3);
    let terminal = frame::Kind::SessionTerminal(SessionTerminal::default());
    assert_eq!(feed.read(&mut cursor), [framed(Cursor { epoch: 1, sequence: 4 }, terminal)]);
}

#[test]
fn a_large_snapshot_spans_messages_and_joins_again() {
    let item = |number: usize| QueueItem {
        id: number.to_string(),
        parts: vec![ContentPart::text("x".repeat(limits::ITEM_BYTES))],
        ..Default::default()
    };
    let state =
        Snapshot { queue_items: (0..16).map(item).collect(), busy: true, ..Default::default() };
    let mut mirror = Mirror::default();
    for frame in Feed::new(Epoch(1), state.clone()).read(&mut None) {
        assert!(frame.encoded_len() < limits::MESSAGE_BYTES);
        assert_eq!(mirror.cursor(), None);
        mirror.apply(&frame).unwrap();
    }
    assert!(*mirror.state() == state);
}

#[test]
fn a_mirror_refuses_negative_usage_and_blank_information() {
    let mut mirror = Mirror::default();
    mirror.apply(&Feed::new(Epoch(1), Snapshot::default()).read(&mut None)[0]).unwrap();
    let cost = |cost| Usage { cost_usd: Some(cost), ..Default::default() };
    let wrapped = Usage { input_tokens: Some((-1i64).cast_unsigned()), ..Default::default() };
    let blank = Information { model_id: Some(" ".into()), ..crate::chat::harness::information() };
    for kind in [
        frame::Kind::UsageChanged(cost(-0.01)),
        frame::Kind::UsageChanged(cost(f64::NAN)),
        frame::Kind::UsageChanged(wrapped),
        frame::Kind::InformationChanged(blank),
        frame::Kind::Snapshot(Snapshot {
            information: Some(Information::default()),
            ..Default::default()
        }),
    ] {
        let frame = framed(Cursor { epoch: 1, sequence: 1 }, kind);
        assert_eq!(mirror.apply(&frame), Err(crate::BadFrame::InvalidValue));
    }
    assert_eq!(*mirror.state(), Snapshot::default());
}

#[test]
fn a_mirror_refuses_a_gap_or_a_repeat_and_steps_over_an_unknown_kind() {
    let mut mirror = Mirror::default();
    mirror.apply(&Feed::new(Epoch(1), Snapshot::default()).read(&mut None)[0]).unwrap();
    let unknown = |sequence| Frame { epoch: 1, sequence, kind: None };
    assert!(mirror.apply(&unknown(2)).is_err());
    mirror.apply(&unknown(1)).unwrap();
    assert!(mirror.apply(&unknown(1)).is_err());
    assert_eq!(mirror.cursor(), Some(Cursor { epoch: 1, sequence: 1 }));
}

#[test]
fn small_frames_count_for_the_memory_that_they_take() {
    let mut feed = Feed::new(Epoch(1), Snapshot::default());
    feed.set_share(1000 * size_of::<(Duration, Box<[u8]>)>());
    busy(&mut feed, 1000, Duration::ZERO);
    assert!(starts_with_snapshot(&feed, 1, 0));
    assert!(!starts_with_snapshot(&feed, 1, 900));
}
