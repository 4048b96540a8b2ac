//! Histories that outgrow the model's context window.

use serde_json::json;

use crate::support::*;

/// The bytes of messages that the scripted model takes.
const WINDOW: usize = 16_000;

/// It refuses what a real API would, calls a tool after each input, and summarises by listing the
/// `fact`s that it is shown.
fn small_model() -> Model {
    Model::answering(|request| {
        let messages = request.body["messages"].as_array().unwrap();
        if request.body["messages"].to_string().len() > WINDOW {
            return Reply::refusal(400, "This model's maximum context length is 4000 tokens.");
        }
        let is_parted = |pair: &[serde_json::Value]| {
            pair[0]["tool_calls"].is_array() != (pair[1]["role"] == "tool")
        };
        if messages[0]["role"] == "tool" || messages.windows(2).any(is_parted) {
            return Reply::refusal(400, "A call and its result must be together.");
        }
        match (request.said("system").is_empty(), messages.last().unwrap()["role"] == "user") {
            (false, _) => {
                let facts = request.said("user")[0]
                    .split_whitespace()
                    .filter(|word| word.starts_with("fact"));
                Reply::text(&facts.collect::<Vec<_>>().join(" "))
            }
            (true, true) => Reply::calls(&[("flood", json!({"bytes": 1500}).to_string())]),
            (true, false) => Reply::text("Noted."),
        }
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn old_turns_are_summarised_for_the_model_and_stay_whole_in_the_store() {
    let laptop = Machine::founder();
    for options in [json!({"contextWindow": 3000}), json!({})] {
        let model = small_model();
        let mut agent = manifest(model.definition(), &[fixture(&laptop)]);
        agent["template"]["model"]["options"] = options.clone();
        let (client, mut viewer) = laptop.open(&agent).await;
        let id = viewer.session_id().to_owned();
        for number in 0..30 {
            assert_eq!(
                turn(&mut viewer, &format!("fact{number}x")).await.final_text,
                "Noted.",
                "{options}"
            );
        }
        let usage = viewer.state().usage.unwrap();
        viewer.detach().await.unwrap();

        let requests = model.requests();
        let refused = requests
            .iter()
            .filter(|request| request.body["messages"].to_string().len() > WINDOW)
            .count();
        assert_eq!(refused == 0, options["contextWindow"].is_number());
        assert_eq!(usage.input_tokens(), 11 * (requests.len() - refused) as u64);
        assert_eq!(texts(&client, &id).await.len(), 30 * 4);

        laptop.run(&["send", &id, "--wait", "fact30x"]).ok();
        let resumed = model.requests().remove(requests.len());
        let told = resumed.said("user").concat();
        assert!(
            told.starts_with("[A summary")
                && (0..=30).all(|n| told.matches(&format!("fact{n}x")).count() == 1),
            "{told}"
        );
    }
}

#[test]
fn a_message_that_cannot_fit_fails_its_turn_and_not_the_next() {
    let laptop = Machine::founder();
    let model = small_model();
    let agent = manifest(model.definition(), &[fixture(&laptop)]);
    laptop
        .run_agent(&agent, &["-p", &format!("fact {}", "x".repeat(WINDOW))])
        .fails(&["limit-exceeded", "does not fit"]);
    assert_eq!(laptop.run(&["run", "--continue", "-p", "Shorter"]).ok().stdout, "Noted.\n");
}
