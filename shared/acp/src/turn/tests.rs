use std::collections::HashSet;

use agent_client_protocol::RawJsonRpcId;
use serde_json::Value;

use super::*;

struct AllowAll;

impl HostPolicy for AllowAll {
    fn allows(&self, _: &str, _: &Value) -> bool {
        true
    }
}

/// An agent that interleaves its calls at random, and a caller that refuses every command with an
/// odd number.
#[test]
fn every_request_is_answered_once_and_only_an_approved_call_is_allowed() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut turn, mut outbox) = (Turn::new(Arc::new(AllowAll)), Outbox::default());
        let mut reports = Reports::new("/p".into());
        let (mut now, mut attempt) = (Instant::now(), 1);
        let (mut unsent, mut running) = (Vec::from_iter(0..8_i64), Vec::new());
        let (mut answered, mut results) = (HashSet::new(), Vec::new());
        let mut open = ToolCall::default();
        turn.begin_step(attempt);

        for _ in 0..2000 {
            let context =
                Context { turn: &mut turn, outbox: &mut outbox, tools: &[], bytes: 0, now };
            let call = |number: i64, status: &str| json!({"toolCallId": number.to_string(), "kind": "execute", "title": number.to_string(), "status": status, "rawOutput": "ran"});
            match random.u8(..5) {
                0 if !unsent.is_empty() => {
                    let number = unsent.remove(0);
                    let options = ["allow_always", "allow_once", "reject_once"]
                        .map(|kind| json!({"optionId": kind, "name": kind, "kind": kind}));
                    let request = json!({"sessionId": "s", "toolCall": call(number, "pending"), "options": options});
                    let request = serde_json::from_value(request).unwrap();
                    assert!(reports.ask(RawJsonRpcId::Number(number), request, context).is_ok());
                }
                1 if !unsent.is_empty() => {
                    let update = serde_json::from_value(call(unsent[0], "in_progress")).unwrap();
                    assert!(reports.update(update, context).is_ok());
                }
                // A call may wait for every later one, as a subagent's does.
                2 if !running.is_empty() && (seed % 2 == 0 || answered.len() == 8) => {
                    let number = running.swap_remove(random.usize(..running.len()));
                    let update = serde_json::from_value(call(number, "completed")).unwrap();
                    assert!(reports.update(update, context).is_ok());
                }
                3 => {
                    now += Duration::from_millis(700);
                    reports.tick(&mut turn, now);
                }
                _ => {}
            }

            let mut run = |turn: &mut Turn, call: &ToolCall, approved| {
                turn.run(
                    &RunCall { attempt, call_id: call.call_id.clone(), approved },
                    &mut outbox,
                );
                None
            };
            let number = |call: &ToolCall| {
                call.arguments_json
                    .trim_matches(|c: char| !c.is_ascii_digit())
                    .parse::<i64>()
                    .unwrap()
            };
            let result = match turn.next_response(now).and_then(|response| response.kind) {
                Some(Response::ToolCall(call)) => {
                    open = call;
                    None
                }
                Some(Response::Completed(_)) => run(&mut turn, &open, false),
                Some(Response::CallUpdate(CallUpdate { kind: Some(update), .. })) => match update {
                    Update::NeedsApproval(_) if number(&open) % 2 == 0 => {
                        run(&mut turn, &open, true)
                    }
                    Update::NeedsApproval(_) => Some(open.result(ToolOutcome::NotApproved, "")),
                    Update::Result(result) => Some(result),
                    other => panic!("{other:?}"),
                },
                _ => None,
            };
            if let Some(result) = result {
                results.extend((result.text() == "ran").then(|| number(&open)));
                reports.hide(turn.settle(&result, &mut outbox).ok().unwrap());
                attempt += 1;
                turn.begin_step(attempt);
            }
            for answer in outbox.take() {
                let number = answer["id"].as_i64().unwrap();
                let expected = if number % 2 == 0 { "allow_once" } else { "reject_once" };
                assert_eq!(answer["result"]["outcome"]["optionId"], expected, "seed {seed}");
                assert!(answered.insert(number), "seed {seed}");
                running.extend((number % 2 == 0).then_some(number));
            }
            if results.len() == 4 && answered.len() == 8 {
                break;
            }
        }
        results.sort_unstable();
        assert_eq!((answered.len(), results), (8, vec![0, 2, 4, 6]), "seed {seed}");
    }
}
