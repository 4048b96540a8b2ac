//! What reaches the screen, and what must not.

use serde_json::json;

use super::pane::Pane;
use crate::support::*;

#[test]
fn wide_characters_wrap_whole_and_a_resize_lays_everything_out_again() {
    let laptop = Machine::founder();
    let pane = Pane::run(&laptop, &manifest(echo(), &[json!({"kind": "filesystem"})]));
    let wide = |count| "漢".repeat(count);
    pane.say(&format!("a{}🦀z", wide(45)));
    pane.shows(&[&format!("\n  a{}\n  {}🦀z\n", wide(38), wide(7)), "Type a message"]);
    pane.press(&["日本語", "Left"]);
    pane.shows(&["› 日本語"]);
    eventually("the cursor is before 語", || {
        pane.tmux(&["display", "-p", "#{cursor_x}"]) == "6\n"
    });

    pane.resize(40, 12);
    let narrow = format!("\n  a{}\n  {}\n  {}🦀z\n", wide(18), wide(19), wide(8));
    pane.shows(&[&narrow, &format!("\n{}\n› 日本語\n", "─".repeat(40)), "echo on laptop"]);
    pane.press(&["F1"]);
    pane.shows(&["─ Keys"]);
    for (width, height) in [(1, 1), (3, 5), (9, 3)] {
        pane.resize(width, height);
        pane.until(|screen| screen.lines().count() == usize::from(height));
        pane.press(&["F1"]);
    }
    pane.resize(120, 30);
    pane.shows(&[&format!("\n  a{}🦀z\n", wide(45)), "› 日本語"]);
}

#[test]
fn escape_sequences_from_a_model_a_tool_a_manifest_or_a_paste_stay_inert() {
    const HOSTILE: &str =
        "\x1b]2;seized\x07\x1b]52;c;eA==\x07\x1b[5;38;5;201m\u{9b}2J\u{202e}\r\x08";
    let laptop = Machine::founder();
    laptop.write("work/note", format!("file{HOSTILE}"));
    let model = Model::start([
        Reply::calls(&[("read_file", json!({"path": "note", HOSTILE: HOSTILE}).to_string())]),
        Reply::calls(&[("read_file", json!({"path": "note"}).to_string())]),
        Reply::text(&format!("model{HOSTILE} &#27;]2;seized&#7; [a](<{HOSTILE}>) The end.")),
    ]);
    let files = json!({"kind": "filesystem", "approvalMode": {"kind": "always"}});
    let mut agent = manifest(model.definition(), &[files]);
    agent["displayName"] = format!("name{HOSTILE}").into();
    agent["template"]["displayName"] = agent["displayName"].clone();
    let pane = Pane::run(&laptop, &agent);
    pane.resize(120, 40);
    pane.paste("pasted\u{202e}\u{9b}\x07.");
    pane.shows(&["› pasted"]);
    pane.press(&["Enter"]);
    pane.shows(&["Approval", "Number or"]);
    pane.press(&["2", "Enter", "C-o"]);
    let spelled = r"\u001b]2;seized\u0007";
    pane.shows(&[
        &format!("name{spelled}"),
        &format!("file{spelled}"),
        &format!("model{spelled}"),
        "end.",
    ]);
    pane.press(&["C-d", "C-d"]);
    pane.exits(0);

    let raw = pane.raw("exit 0");
    for sequence in ["\x1b]", "\x07", "\x1b[5;", "\u{9b}", "\u{202e}", "\x08"] {
        assert!(!raw.contains(sequence), "{sequence:?} reached the terminal");
    }
    assert!(!pane.tmux(&["display", "-p", "#{pane_title}"]).contains("seized"));
}

#[test]
fn an_edit_is_a_diff_and_reasoning_and_long_results_unfold() {
    let laptop = Machine::founder();
    laptop.write("work/list", "one\ntwo\nthree\nfour\nfive\nsix\n");
    let edit = json!({"path": "list", "old_text": "one\ntwo", "new_text": "one\n2"});
    let mut first = Reply::calls(&[("edit_file", edit.to_string())]);
    let thought = json!({"choices": [{"index": 0, "delta": {"reasoning_content": "First thought.\nLast thought."}}]});
    first.chunks.insert(1, format!("data: {thought}\n\n"));
    let read = Reply::calls(&[("read_file", json!({"path": "list"}).to_string())]);
    let model = Model::start([first, read, Reply::text("Done:\n\n- `two` is now *2*")]);
    let pane = Pane::run(&laptop, &manifest(model.definition(), &[json!({"kind": "filesystem"})]));
    pane.resize(80, 32);
    pane.say("Edit it");
    let diff = "\n    one\n  - two\n  + 2\n";
    let folded = pane.shows(&[
        "∴ Last thought.",
        "✓ edit_file list",
        diff,
        "… 3 more lines",
        "- two is now 2",
    ]);
    assert!(!folded.contains("First thought.") && !folded.contains("six"));
    pane.press(&["C-o"]);
    pane.shows(&["First thought.", "six"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn scrolling_reaches_history_that_no_snapshot_holds() {
    let laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    for number in 0..160 {
        turn(&mut viewer, &format!("message {number}.")).await;
    }
    assert!(viewer.state().history_start > 100);
    let pane = Pane::start(&laptop, &["attach", viewer.session_id()]);
    pane.shows(&["message 159."]);
    pane.until(|screen| {
        pane.press(&["PageUp"; 4]);
        screen.contains("› message 0.")
    });
    turn(&mut viewer, "the latest").await;
    pane.press(&["PageDown"]);
    pane.shows(&["› message 6.", "Scrolled back"]);
    pane.press(&["End"]);
    pane.shows(&["› the latest"]);
    pane.press(&["\x1b[<64;5;5M"]);
    pane.shows(&["Scrolled back"]);
}

#[test]
fn a_flood_arrives_whole_in_far_fewer_drawings_than_frames() {
    const WORDS: usize = 10_000;
    let laptop = Machine::founder();
    let flood: String = (0..WORDS).map(|number| format!("w{number} ")).collect();
    let model = Model::start([Reply::text(&flood)]);
    let pane = Pane::run(&laptop, &manifest(model.definition(), &[]));
    pane.say("Flood");
    pane.shows(&["w9999", "7 out", "Type a message"]);
    pane.press(&["C-d", "C-d"]);
    pane.exits(0);
    // Each drawing ends by showing the cursor.
    let drawings = pane.raw("exit 0").matches("\x1b[?25h").count();
    assert!((2..WORDS / 4).contains(&drawings), "{drawings}");
}

#[test]
fn no_color_leaves_the_colours_out() {
    let mut laptop = Machine::founder();
    let has_colour = |laptop: &Machine| {
        let pane = Pane::run(laptop, &manifest(echo(), &[]));
        pane.say("`code`");
        pane.shows(&["\n  code\n"]);
        let styled = pane.tmux(&["capture-pane", "-p", "-e"]);
        assert!(styled.contains("\x1b[1m"), "bold is no colour: {styled:?}");
        styled.contains("\x1b[38;") || styled.contains("\x1b[36m")
    };
    assert!(has_colour(&laptop));
    laptop.env.push(("NO_COLOR", "1".into()));
    assert!(!has_colour(&laptop));
}

#[test]
fn a_wait_is_shown_and_so_are_the_providers_own_words() {
    let laptop = Machine::founder();
    let busy = Reply { retry_after: "60", ..Reply::refusal(429, "Slow down.") };
    let model = Model::start([Reply::refusal(402, "Pay up."), busy]);
    let pane = Pane::run(&laptop, &manifest(model.definition(), &[]));
    pane.say("Go");
    pane.shows(&["no-credit", "Cause: Pay up."]);
    pane.say("Again");
    pane.shows(&["Working", "try 2 of 5 in"]);
}

#[test]
fn a_turn_that_repeats_itself_asks_also_with_yes() {
    let laptop = Machine::founder();
    let model = Model::answering(|_| Reply::calls(&[("list_directory", "{}".into())]));
    let file =
        laptop.write("agent.json", manifest(model.definition(), &[json!({"kind": "filesystem"})]));
    let pane = Pane::start(&laptop, &["run", &file, "--yes"]);
    pane.shows(&["Type a message"]);
    pane.say("Go");
    pane.shows(&["same call with the same result", "Stop the turn"]);
    assert_eq!(model.requests().len(), 10);
}
