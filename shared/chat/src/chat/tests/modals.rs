use modal_response::Answer;

use super::*;
use crate::chat::harness::{call, caller};

fn ask(h: &mut Harness, id: &str, subject: &str) {
    let modal = Modal { id: id.into(), ..approval("?".into(), Some(call("a"))) };
    h.with(|chat, _| chat.raise(modal, Purpose::Approval { subject: subject.into() }));
}

fn respond(h: &mut Harness, id: &str, option: &str) -> bool {
    let response =
        ModalResponse { modal_id: id.into(), answer: Some(Answer::OptionId(option.into())) };
    matches!(h.command(Kind::ModalResponse(response)), Ok(Outcome::Applied(_)))
}

fn answers(h: &Harness) -> Vec<String> {
    let answer = |effect: &Effect| match effect {
        Effect::Answer(response) => {
            Some(format!("{} {:?}", response.modal_id, response.answer.as_ref()?))
        }
        _ => None,
    };
    h.effects.iter().filter_map(answer).collect()
}

#[test]
fn the_first_answer_wins_and_one_for_the_session_covers_that_tool_alone() {
    let mut h = Harness::running(0);
    h.say("", "go");
    [("1", "write"), ("2", "write"), ("3", "delete")]
        .into_iter()
        .for_each(|(id, subject)| ask(&mut h, id, subject));
    assert!(h.stored.head.waiting && !respond(&mut h, "1", "perhaps"));
    assert!(respond(&mut h, "2", "session") && !respond(&mut h, "2", "refuse"));
    assert_eq!(h.mirror.state().modals.len(), 1);
    h.command(Kind::Interrupt(Interrupt {})).unwrap();
    assert!(!h.stored.head.waiting && h.mirror.state().modals.is_empty());

    h.crash();
    h.attach("t");
    ask(&mut h, "4", "write");
    let once = |id| format!("{id} OptionId(\"once\")");
    assert_eq!(answers(&h), [once(1), once(2), "3 Declined(true)".into(), once(4)]);
}

#[test]
fn a_viewers_tool_is_answered_by_that_viewer_or_fails_when_it_leaves() {
    let mut h = Harness::running(0);
    let request = AttachRequest {
        attachment_token: "gui".into(),
        viewer_tools: vec!["read".into()],
        ..Default::default()
    };
    h.with(|chat, now| chat.attach(&caller(), &request, now)).unwrap();
    h.say("", "go");
    h.finish(&["a", "b"]);
    let attempt = h.attempt;
    ["a", "b"]
        .into_iter()
        .for_each(|id| h.with(|chat, now| chat.call_viewer(attempt, "gui".into(), call(id), now)));

    let result = |token: &str| {
        let result = Some(call("a").result(ToolOutcome::Succeeded, "ok"));
        Kind::ViewerToolResult(ViewerToolResult { attachment_token: token.into(), result })
    };
    assert!(matches!(h.command(result("first")), Ok(Outcome::Rejected(_))));
    h.command(result("gui")).unwrap();
    h.command(Kind::Detach(Detach { attachment_token: "gui".into() })).unwrap();
    assert_eq!(h.transcript()[2..], ["Tool !a:Succeeded", "Tool !b:Failed"]);
}

#[test]
fn a_crowd_of_viewers_is_announced_once_and_is_limited() {
    let mut h = Harness::running(0);
    let before = h.mirror.cursor().unwrap().sequence;
    (1..limits::VIEWERS).for_each(|number| _ = h.attach(&number.to_string()));
    h.wait(SECOND);
    assert_eq!(h.mirror.cursor().unwrap().sequence, before + 1);
    assert_eq!(h.mirror.state().retention.unwrap().viewer_count as usize, limits::VIEWERS);
    let refused = h.with(|chat, now| chat.attach(&caller(), &AttachRequest::default(), now));
    assert_eq!(refused.unwrap_err().code, Code::LimitExceeded);
}

#[test]
fn a_modal_past_the_limit_is_declined() {
    let mut h = Harness::running(0);
    h.say("", "go");
    (0..=256).for_each(|number| ask(&mut h, &number.to_string(), "a"));
    assert_eq!(h.mirror.state().modals.len(), 256);
    assert_eq!(answers(&h), ["256 Declined(true)"]);
}
