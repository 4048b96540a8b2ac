use outrigger_wire::v1::ContentPart;
use outrigger_wire::{Code, Operation};
use proptest::prelude::*;

use super::*;
use crate::http::adapt::Repairs;
use crate::http::learned::Dialect;
use crate::withheld::{WITHHELD, withhold};

fn item(role: Role, parts: impl IntoIterator<Item = Kind>) -> HistoryItem {
    let parts = parts.into_iter().map(ContentPart::from).collect();
    HistoryItem { role: role.into(), parts, ..Default::default() }
}

fn text_item(role: Role, text: &str) -> HistoryItem {
    item(role, [Kind::Text(text.into())])
}

fn messages(history: &[HistoryItem], adaptations: &Adaptations) -> Vec<Message> {
    let history = &withhold(history, &[Code::Refused]);
    Transcriber { history, origin: "here", wire: Wire::Anthropic, adaptations }.messages()
}

fn brief(history: &[HistoryItem]) -> Vec<String> {
    let adaptations = Adaptations { dialect: Dialect::default(), repairs: Repairs::default() };
    let brief = |message| match message {
        Message::User(user) => format!("user {}", user.text),
        Message::Assistant(step) => {
            format!("assistant {}{}", step.text(), "*".repeat(step.opaque().count()))
        }
        Message::Results(results) => format!("results {}", results[0].text),
    };
    messages(history, &adaptations).into_iter().map(brief).collect()
}

#[test]
fn what_led_to_a_refusal_and_the_start_of_a_retried_answer_are_left_out() {
    let refusal =
        item(Role::Notice, [Kind::Error(Operation::Model.error(Code::Refused, "").publish())]);
    let cut = |text| HistoryItem { incomplete: true, ..text_item(Role::Assistant, text) };
    let history = [
        text_item(Role::User, "one"),
        cut("broken"),
        text_item(Role::Assistant, "whole"),
        text_item(Role::User, "forbidden"),
        cut("filtered"),
        refusal,
        text_item(Role::User, "three"),
        cut("interrupted"),
        text_item(Role::User, "four"),
    ];
    let withheld = format!("user {WITHHELD}");
    let expected = [
        "user one",
        "assistant whole",
        &withheld,
        "user three",
        "assistant interrupted",
        "user four",
    ];
    assert_eq!(brief(&history), expected);
}

#[test]
fn replay_data_goes_only_to_its_own_origin_and_wire() {
    for (stored, expected) in [
        (
            r#"{"origin":"here","wire":"anthropic","slots":[{"opaque":{}},{"text":{"start":0,"end":2}}]}"#,
            "assistant Hi*",
        ),
        (
            r#"{"origin":"there","wire":"anthropic","slots":[{"opaque":{}},{"text":{"start":0,"end":2}}]}"#,
            "assistant Hi",
        ),
        (
            r#"{"origin":"here","wire":"responses","slots":[{"opaque":{}},{"text":{"start":0,"end":2}}]}"#,
            "assistant Hi",
        ),
        (
            r#"{"origin":"here","wire":"anthropic","slots":[{"opaque":{}},{"text":{"start":0,"end":9}}]}"#,
            "assistant Hi",
        ),
        (r#"[{"ThoughtSignature":"s"},{"ReasoningContent":"Hm."}]"#, "assistant Hi"),
    ] {
        let step = HistoryItem { provider_data: stored.into(), ..text_item(Role::Assistant, "Hi") };
        assert_eq!(
            brief(&[text_item(Role::User, "a"), step, text_item(Role::User, "b")])[1],
            expected,
            "{stored}"
        );
    }
}

fn any_item() -> impl Strategy<Value = HistoryItem> {
    let id = || "(|a|b|c00000000|x\\.y|z{41})";
    let call = (id(), "(|read|a b|1)", "(|\\{\\}|\\{|\\[\\])").prop_map(
        |(call_id, name, arguments_json)| {
            Kind::ToolCall(ToolCall { call_id, name, arguments_json })
        },
    );
    let result = (id(), "(| |ok)").prop_map(|(call_id, text)| {
        Kind::ToolResult(
            ToolCall { call_id, ..Default::default() }.result(ToolOutcome::Succeeded, text),
        )
    });
    let refusal = Just(Kind::Error(Operation::Model.error(Code::Refused, "").publish()));
    let part =
        prop_oneof![2 => "(| |\n|text)".prop_map(Kind::Text), 2 => call, 2 => result, 1 => refusal];
    (0..5, prop::collection::vec(part, 0..4), prop::bool::weighted(0.2)).prop_map(
        |(role, parts, incomplete)| HistoryItem { role, incomplete, ..item(Role::User, parts) },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_history_gives_messages_that_every_api_takes(
        history in prop::collection::vec(any_item(), 0..10),
        needs_alternation: bool,
        flatten_before in 0..3usize,
    ) {
        let dialect = Dialect { needs_alternation, ..Default::default() };
        let messages = messages(&history, &Adaptations { dialect, repairs: Repairs { flatten_before, ..Default::default() } });
        prop_assert!(matches!(messages[0], Message::User(_)));
        prop_assert!(!matches!(messages.last(), Some(Message::Assistant(_))));
        let mut ids = HashSet::new();
        let mut awaited = Vec::new();
        for message in &messages {
            let answered = match message {
                Message::Results(results) => results.iter().map(|result| result.call_id.clone()).collect(),
                _ => Vec::new(),
            };
            prop_assert_eq!(answered, std::mem::take(&mut awaited));
            match message {
                Message::User(user) => prop_assert!(!user.text.trim().is_empty()),
                Message::Results(results) => prop_assert!(results.iter().all(|result| !result.text.trim().is_empty())),
                Message::Assistant(step) => {
                    prop_assert!(!step.parts.is_empty());
                    for part in &step.parts {
                        if let Part::Text { text, .. } = part {
                            prop_assert!(!text.trim().is_empty());
                        }
                    }
                    for call in step.calls() {
                        prop_assert!(ids.insert(call.id.clone()) && (1..=40).contains(&call.id.len()));
                        prop_assert!(call.id.chars().chain(call.name.chars()).all(is_name_char) && !call.name.is_empty());
                        awaited.push(call.id.clone());
                    }
                }
            }
        }
        for pair in messages.windows(2).filter(|_| needs_alternation) {
            prop_assert!(matches!(pair[0], Message::Assistant(_)) != matches!(pair[1], Message::Assistant(_)));
        }
    }
}
