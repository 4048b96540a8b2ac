//! Histories that outgrow the model's context window.

use serde_json::json;

use crate::support::*;

/// The bytes of messages that the scripted model takes.
const WINDOW: usize = 16_000;
const STATED: &str = "This model's maximum context length is 4000 tokens.";

fn small_model() -> Model {
    refusing_with(STATED)
}

/// It refuses what a real API would, calls a tool after each input, and summarises by listing the
/// `fact`s that it is shown.
fn refusing_with(overflow: &'static str) -> Model {
    Model::answering(move |request| {
        let messages = request.body["messages"].as_array().unwrap();
        if request.body["messages"].to_string().len() > WINDOW {
            return Reply::refusal(400, overflow);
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

fn refused(model: &Model) -> usize {
    model.requests().iter().filter(|it| it.body["messages"].to_string().len() > WINDOW).count()
}

#[test]
fn the_window_is_learned_from_the_api_or_from_the_first_overflow() {
    let laptop = Machine::founder();
    let listed = json!({"data": [{"id": "scripted", "max_model_len": 4000}]});
    for (model, overflows) in [
        (small_model().describing("/v1/models", listed), 0),
        (small_model(), 1),
        (refusing_with("Please reduce the length of the messages or completion."), 1),
    ] {
        let mut running =
            laptop.start_agent(&manifest(model.definition(), &[fixture(&laptop)]), &[]);
        running.write(&String::from_iter((0..30).map(|number| format!("fact{number}x\n"))));
        assert_eq!(running.wait().ok().stdout, "Noted.\n".repeat(30));
        assert_eq!(refused(&model), overflows);
    }
}

#[test]
fn big_results_are_cut_to_fit_a_small_model_and_stay_whole_in_the_store() {
    let laptop = Machine::founder();
    let file = format!("start\n{}end", "An ordinary line of text in a long file.\n".repeat(1900));
    laptop.write("work/big.txt", &file);
    let overflow = json!({"type": "error", "error": {"code": "context_length_exceeded", "message": "Too much."}});
    for (calls, is_stated) in [(1, true), (1, false), (12, true), (12, false)] {
        let overflow = overflow.clone();
        let model = Model::answering(move |request| match request.said("tool").len() {
            _ if request.body.to_string().len() > WINDOW && is_stated => {
                Reply::refusal(400, STATED)
            }
            _ if request.body.to_string().len() > WINDOW => {
                Reply::raw(200, "text/event-stream", vec![format!("data: {overflow}\n\n")])
            }
            0 if request.body["tools"].is_array() => {
                Reply::calls(&vec![("read_file", json!({"path": "big.txt"}).to_string()); calls])
            }
            _ => Reply::text("Read."),
        });
        let agent = manifest(model.definition(), &[json!({"kind": "filesystem"})]);
        assert_eq!(laptop.run_agent(&agent, &["-p", "Go"]).ok().stdout, "Read.\n");

        let request = model.requests().pop().unwrap();
        let is_cut = |told: &&str| {
            told.starts_with("start") && told.contains("left out") && told.ends_with("end")
        };
        assert_eq!(request.said("tool").into_iter().filter(is_cut).count(), calls);
        let archive = laptop.run(&["export", &laptop.session("id")]).ok().stdout;
        assert_eq!(archive.matches(&json!(file).to_string()).count(), calls);
    }
}

#[test]
fn a_history_that_the_model_will_not_summarise_does_not_end_the_session() {
    let laptop = Machine::founder();
    let model = Model::answering(|request| match request.said("system").len() {
        _ if request.body.to_string().len() > WINDOW => Reply::refusal(400, STATED),
        0 => Reply::text("Noted."),
        _ => Reply::refusal(400, "The prompt triggered the content filter."),
    });
    let mut running = laptop.start_agent(&manifest(model.definition(), &[]), &[]);
    running.write(&format!("{}\n", "word ".repeat(600)).repeat(12));
    assert_eq!(running.wait().ok().stdout, "Noted.\n".repeat(12));
    assert!(model.requests().pop().unwrap().said("user")[0].contains("could not be summarised"));
}
