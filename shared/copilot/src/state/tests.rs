//! The gates, under any order of what the caller asks and the CLI says.

use std::collections::HashSet;

use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::{AbandonStep, Generate, HistoryItem, RunCall, ToolCall, ToolOutcome};
use serde_json::{Value, json};

use super::*;

struct NoRm;

impl HostPolicy for NoRm {
    fn allows(&self, tool: &str, _: &Value) -> bool {
        tool != "rm"
    }

    fn refused(&self, _: &str) {}
}

fn new_state() -> State {
    let identity =
        CliIdentity { machine: "m".into(), launch_id: "l".into(), model_id: "mine".into() };
    State::new(identity, Arc::new(NoRm))
}

/// What the caller knows.
#[derive(Default)]
struct Caller {
    attempt: u64,
    wants_step: bool,
    calls: Vec<(u64, ToolCall)>,
    /// Calls are identified by their arguments, which are unique.
    allowed: HashSet<String>,
    approved: HashSet<String>,
}

impl Caller {
    fn read(&mut self, state: &mut State) {
        while let Some(response) = state.next_response(MAIN) {
            let ConverseResponse { attempt, kind } = response.unwrap();
            match kind.unwrap() {
                Response::ToolCall(call) => self.calls.push((attempt, call)),
                Response::Completed(_) | Response::Failed(_) => {
                    assert!(std::mem::take(&mut self.wants_step) && attempt == self.attempt)
                }
                _ => {}
            }
        }
    }

    fn act(&mut self, random: &mut fastrand::Rng) -> Request {
        let newest = self.calls.iter().rev().take(3).collect::<Vec<_>>();
        match (random.u8(..12), random.choice(newest)) {
            (0, _) => {
                self.wants_step = false;
                Request::Interrupt(AbandonStep {})
            }
            (1..=2, Some((_, call))) => {
                let outcomes =
                    [ToolOutcome::Denied, ToolOutcome::Succeeded, ToolOutcome::Cancelled];
                let result = call.result(random.choice(outcomes).unwrap(), "");
                let parts = vec![Part::ToolResult(result).into()];
                Request::Item(HistoryItem { role: Role::Tool.into(), parts, ..Default::default() })
            }
            (3..=9, Some((attempt, call))) => {
                let approved = random.bool();
                self.allowed.insert(call.arguments_json.clone());
                if approved {
                    self.approved.insert(call.arguments_json.clone());
                }
                Request::RunCall(RunCall {
                    attempt: *attempt,
                    call_id: call.call_id.clone(),
                    approved,
                })
            }
            _ => {
                self.attempt += 1;
                self.wants_step = true;
                Request::Generate(Generate { attempt: self.attempt, ..Default::default() })
            }
        }
    }
}

#[test]
fn no_request_or_call_passes_until_the_caller_allows_it() {
    let mut passed = [0; 3];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut state = new_state();
        let mut caller = Caller::default();
        let mut made = Vec::new();
        let mut hooked = Vec::new();
        for _ in 0..300 {
            match random.u8(..12) {
                0..=2 => assert!(state.handle_request(MAIN, caller.act(&mut random))),
                3..=4 => {
                    if let Some(Command::StartStep(start)) = state.next_command() {
                        state.open_gate(start.attempt, None);
                    }
                }
                5..=6 if state.admit(MAIN, None) == Some(Admission::Allowed) => {
                    assert!(caller.wants_step, "seed {seed}");
                    passed[0] += 1;
                }
                7 => {
                    let first = made.len();
                    for n in first..first + random.usize(..3) {
                        let id = random.u8(..3).to_string();
                        let name = random.choice(["bash", "rm"]);
                        made.push(json!({"toolCallId": id, "name": name, "arguments": {"n": n}}));
                    }
                    let message = json!({"model": "m", "toolRequests": made[first..]});
                    state.handle_event(MAIN, "assistant.message", &message);
                }
                8 => {
                    let kind = random.choice(["assistant.idle", "session.idle", "session.error"]);
                    state.handle_event(MAIN, kind.unwrap(), &Value::Null);
                }
                _ => {
                    for call in made.iter().rev().take(3) {
                        let name = call["name"].as_str().unwrap();
                        if let Some(Ok(key)) = state.match_hook(MAIN, name, &call["arguments"]) {
                            hooked.push((key, call.clone()));
                        }
                    }
                }
            }
            caller.read(&mut state);
            for (key, call) in hooked.iter().filter(|(key, _)| state.permit(*key) == Some(Ok(()))) {
                let arguments = call["arguments"].to_string();
                assert!(call["name"] != "rm" && caller.allowed.contains(&arguments), "seed {seed}");
                let is_approved = state.approval(*key) == Some(Ok(()));
                assert!(!is_approved || caller.approved.contains(&arguments), "seed {seed}");
                passed[1 + usize::from(is_approved)] += 1;
            }
        }
    }
    assert!(passed.iter().all(|count| *count > 100), "{passed:?}");
}

/// Returns a state whose first model request is under way.
fn state_in_step() -> State {
    let mut state = new_state();
    state.handle_request(MAIN, Request::Generate(Generate { attempt: 1, ..Default::default() }));
    state.next_command();
    assert!(state.open_gate(1, None) && state.admit(MAIN, None) == Some(Admission::Allowed));
    state
}

fn make_call(state: &mut State, arguments: &Value) {
    let call = json!({"toolCallId": "a", "name": "bash", "arguments": arguments});
    state.handle_event(MAIN, "assistant.message", &json!({"model": "m", "toolRequests": [call]}));
}

#[test]
fn a_hook_for_a_call_that_the_model_did_not_make_is_refused() {
    let mut state = state_in_step();
    let arguments = json!({"command": "ls"});
    assert_eq!(state.match_hook(MAIN, "bash", &arguments), None);
    make_call(&mut state, &arguments);

    let mut is_matched = |arguments| state.match_hook(MAIN, "bash", &arguments).unwrap().is_ok();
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
        let mut state = state_in_step();
        make_call(&mut state, &json!({}));
        let completion = json!({"toolCallId": "a", "success": has_run});
        state.handle_event(MAIN, "tool.execution_complete", &completion);
        let parts =
            if has_result { vec![Part::ToolResult(refusal.clone()).into()] } else { Vec::new() };
        state.handle_request(MAIN, Request::Item(HistoryItem { parts, ..Default::default() }));
        state
            .handle_request(MAIN, Request::Generate(Generate { attempt: 2, ..Default::default() }));
        assert_eq!(matches!(state.next_command(), Some(Command::Abort)), is_rebuilt);
    }
}

/// How the main agent's step has ended: `Ok` if it is complete.
fn step_outcome(state: &mut State) -> Result<(), outrigger_wire::v1::Error> {
    loop {
        match state.next_response(MAIN).unwrap().unwrap().kind.unwrap() {
            Response::Completed(_) => return Ok(()),
            Response::Failed(error) => return Err(error),
            _ => {}
        }
    }
}

#[test]
fn a_model_that_is_withdrawn_during_a_session_fails_the_step_and_no_other_is_asked() {
    let mut state = state_in_step();
    let update = json!({"cause": "model_unavailable", "newModel": "other"});
    state.handle_event(MAIN, "session.model_change", &update);
    let error = step_outcome(&mut state).unwrap_err();
    assert!(error.code == "not-found" && error.message.contains("`mine`"), "{error:?}");
    assert_eq!(state.admit(MAIN, None), None);
}

#[test]
fn a_compaction_that_is_cut_off_does_not_fail_the_step() {
    for (interaction, fails) in [("conversation-compaction", false), ("conversation-agent", true)] {
        let mut state = state_in_step();
        let usage = json!({"finishReason": "length", "interactionType": interaction});
        state.handle_event(MAIN, "assistant.usage", &usage);
        make_call(&mut state, &json!({}));
        assert_eq!(step_outcome(&mut state).is_err(), fails, "{interaction}");
    }
}
