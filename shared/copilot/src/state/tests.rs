//! The gates, under any order of what the caller asks and the CLI says.

use std::collections::HashSet;

use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::{AbandonStep, Generate, HistoryItem, RunCall, ToolCall, ToolOutcome};
use serde_json::{Value, json};

use super::*;

struct NoRm;

impl Guard for NoRm {
    fn allows(&self, tool: &str, _: &Value) -> bool {
        tool != "rm"
    }

    fn refused(&self, _: &str) {}
}

fn new_state() -> State {
    let names = Names { machine: "m".into(), launch_id: "l".into(), model_id: "mine".into() };
    State::new(names, Arc::new(NoRm))
}

/// What the caller knows.
#[derive(Default)]
struct Caller {
    attempt: u64,
    wants_step: bool,
    calls: Vec<(u64, ToolCall)>,
    /// By each call's arguments, which are unique.
    let_run: HashSet<String>,
    approved: HashSet<String>,
}

impl Caller {
    fn read(&mut self, state: &mut State) {
        while let Some(response) = state.next_response(MAIN) {
            let ConverseResponse { attempt, kind } = response.unwrap();
            match kind.unwrap() {
                Said::ToolCall(call) => self.calls.push((attempt, call)),
                Said::Completed(_) | Said::Failed(_) => {
                    assert!(std::mem::take(&mut self.wants_step) && attempt == self.attempt)
                }
                _ => {}
            }
        }
    }

    fn act(&mut self, random: &mut fastrand::Rng) -> Asked {
        let newest = self.calls.iter().rev().take(3).collect::<Vec<_>>();
        match (random.u8(..12), random.choice(newest)) {
            (0, _) => {
                self.wants_step = false;
                Asked::Interrupt(AbandonStep {})
            }
            (1..=2, Some((_, call))) => {
                let outcomes =
                    [ToolOutcome::Denied, ToolOutcome::Succeeded, ToolOutcome::Cancelled];
                let result = call.result(random.choice(outcomes).unwrap(), "");
                let parts = vec![Part::ToolResult(result).into()];
                Asked::Item(HistoryItem { role: Role::Tool.into(), parts, ..Default::default() })
            }
            (3..=9, Some((attempt, call))) => {
                let approved = random.bool();
                self.let_run.insert(call.arguments_json.clone());
                self.approved.extend(approved.then(|| call.arguments_json.clone()));
                Asked::RunCall(RunCall {
                    attempt: *attempt,
                    call_id: call.call_id.clone(),
                    approved,
                })
            }
            _ => {
                (self.attempt, self.wants_step) = (self.attempt + 1, true);
                Asked::Generate(Generate { attempt: self.attempt, ..Default::default() })
            }
        }
    }
}

#[test]
fn no_request_or_call_passes_without_the_callers_word() {
    let mut passed = [0; 3];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut state = new_state();
        let (mut caller, mut made, mut hooked) = (Caller::default(), Vec::new(), Vec::new());
        for _ in 0..300 {
            match random.u8(..12) {
                0..=2 => assert!(state.ask(MAIN, caller.act(&mut random))),
                3..=4 => {
                    if let Some(Command::Begin(beginning)) = state.next_command() {
                        state.open_gate(beginning.attempt, None);
                    }
                }
                5..=6 if state.admit(MAIN, None) == Some(Admission::Passes) => {
                    assert!(caller.wants_step, "seed {seed}");
                    passed[0] += 1;
                }
                7 => {
                    let first = made.len();
                    for n in first..first + random.usize(..3) {
                        let (id, name) =
                            (random.u8(..3).to_string(), random.choice(["bash", "rm"]));
                        made.push(json!({"toolCallId": id, "name": name, "arguments": {"n": n}}));
                    }
                    let message = json!({"model": "m", "toolRequests": made[first..]});
                    state.take_event(MAIN, "assistant.message", &message);
                }
                8 => {
                    let kind = random.choice(["assistant.idle", "session.idle", "session.error"]);
                    state.take_event(MAIN, kind.unwrap(), &Value::Null);
                }
                _ => {
                    for call in made.iter().rev().take(3) {
                        let claimed =
                            state.claim(MAIN, call["name"].as_str().unwrap(), &call["arguments"]);
                        hooked.extend(claimed.and_then(Result::ok).map(|key| (key, call.clone())));
                    }
                }
            }
            caller.read(&mut state);
            for (key, call) in hooked.iter().filter(|(key, _)| state.permit(*key) == Some(Ok(()))) {
                let arguments = call["arguments"].to_string();
                assert!(call["name"] != "rm" && caller.let_run.contains(&arguments), "seed {seed}");
                let is_approved = state.approval(*key) == Some(Ok(()));
                assert!(!is_approved || caller.approved.contains(&arguments), "seed {seed}");
                passed[1 + usize::from(is_approved)] += 1;
            }
        }
    }
    assert!(passed.iter().all(|count| *count > 100), "{passed:?}");
}

/// With its first model request under way.
fn asking() -> State {
    let mut state = new_state();
    state.ask(MAIN, Asked::Generate(Generate { attempt: 1, ..Default::default() }));
    state.next_command();
    assert!(state.open_gate(1, None) && state.admit(MAIN, None) == Some(Admission::Passes));
    state
}

fn make_call(state: &mut State, arguments: &Value) {
    let call = json!({"toolCallId": "a", "name": "bash", "arguments": arguments});
    state.take_event(MAIN, "assistant.message", &json!({"model": "m", "toolRequests": [call]}));
}

#[test]
fn a_hook_for_a_call_that_the_model_did_not_make_is_refused() {
    let (mut state, arguments) = (asking(), json!({"command": "ls"}));
    assert_eq!(state.claim(MAIN, "bash", &arguments), None);
    make_call(&mut state, &arguments);

    let mut is_matched = |arguments| state.claim(MAIN, "bash", &arguments).unwrap().is_ok();
    let tries = [json!({"command": "rm"}), arguments.to_string().into(), arguments];
    assert_eq!(tries.map(&mut is_matched), [false, true, false]);
}

#[test]
fn the_conversation_is_rebuilt_once_it_differs_from_the_callers() {
    let refusal =
        ToolCall { call_id: "a".into(), ..Default::default() }.result(ToolOutcome::Denied, "");
    for (has_run, has_result, is_rebuilt) in
        [(false, true, false), (false, false, true), (true, true, true)]
    {
        let mut state = asking();
        make_call(&mut state, &json!({}));
        let ending = json!({"toolCallId": "a", "success": has_run});
        state.take_event(MAIN, "tool.execution_complete", &ending);
        let parts = Vec::from_iter(has_result.then(|| Part::ToolResult(refusal.clone()).into()));
        state.ask(MAIN, Asked::Item(HistoryItem { parts, ..Default::default() }));
        state.ask(MAIN, Asked::Generate(Generate { attempt: 2, ..Default::default() }));
        assert_eq!(matches!(state.next_command(), Some(Command::Abort)), is_rebuilt);
    }
}

/// How the main agent's step has ended: `Ok` if it is complete.
fn ending(state: &mut State) -> Result<(), outrigger_wire::v1::Error> {
    loop {
        match state.next_response(MAIN).unwrap().unwrap().kind.unwrap() {
            Said::Completed(_) => return Ok(()),
            Said::Failed(error) => return Err(error),
            _ => {}
        }
    }
}

#[test]
fn a_model_that_is_withdrawn_during_a_session_fails_the_step_and_no_other_is_asked() {
    let mut state = asking();
    let change = json!({"cause": "model_unavailable", "newModel": "other"});
    state.take_event(MAIN, "session.model_change", &change);
    let error = ending(&mut state).unwrap_err();
    assert!(error.code == "not-found" && error.message.contains("`mine`"), "{error:?}");
    assert_eq!(state.admit(MAIN, None), None);
}

#[test]
fn a_compaction_that_is_cut_off_does_not_fail_the_step() {
    for (interaction, fails) in [("conversation-compaction", false), ("conversation-agent", true)] {
        let mut state = asking();
        let usage = json!({"finishReason": "length", "interactionType": interaction});
        state.take_event(MAIN, "assistant.usage", &usage);
        make_call(&mut state, &json!({}));
        assert_eq!(ending(&mut state).is_err(), fails, "{interaction}");
    }
}
