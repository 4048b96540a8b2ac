//! Usage, prices and budgets. Each scripted step reports 11 tokens in and 7 out.

use serde_json::{Value, json};

use crate::subagents;
use crate::support::*;

fn priced(mut model: Value) -> Value {
    model["options"] = json!({"pricing": {"input": 1e6, "output": 2e6}});
    model
}

#[test]
fn each_kind_of_budget_stops_a_tool_loop_and_says_so() {
    let laptop = Machine::founder();
    for (member, most, steps, calls) in
        [("max-tokens", 36, 2, 1), ("max-cost-usd", 51, 3, 2), ("max-tool-calls", 3, 4, 3)]
    {
        let model = Model::answering(|_| Reply::calls(&[("greet", "{}".into())]));
        let mut agent = manifest(priced(model.definition()), &[fixture(&laptop)]);
        agent["template"]["metadata"] = json!({"budget": {member: most}});
        let ran =
            laptop.run_agent(&agent, &["--json", "-p", "Go"]).fails(&["limit-exceeded", member]);

        assert_eq!(
            (model.requests().len(), ran.stdout.matches("hello").count()),
            (steps, calls),
            "{member}"
        );
        let usage = ran.frames("usageChanged").pop().unwrap();
        assert_eq!(
            (usage["costUsd"].as_f64(), &usage["costEstimated"]),
            (Some(25.0 * steps as f64), &json!(true))
        );
        assert!(usage.get("reasoningTokens").is_none());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_subagent_spends_counts_against_its_parent() {
    let laptop = Machine::founder();
    let model = Model::start([Reply::text("⏸ Spent.")]);
    let mut agent = subagents::parent_of(model.definition(), &[]);
    agent["template"]["metadata"] = json!({"budget": {"max-tokens": 18}});
    let (_, mut root) = laptop.open(&agent).await;
    subagents::create(&mut root, "Go").await;
    until_state(&mut root, |state| state.subagents[0].busy).await;
    model.go_on();
    until_state(&mut root, |state| !state.subagents[0].busy).await;
    assert!(turn(&mut root, "More").await.error.unwrap().message.contains("max-tokens"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cost_budget_with_no_price_a_negative_price_and_a_blank_name_are_refused() {
    let laptop = Machine::founder();
    let budgeted = |mut agent: Value| {
        agent["template"]["metadata"] = json!({"budget": {"max-cost-usd": 1}});
        agent
    };
    let mut unpriced_child = budgeted(subagents::parent_of(echo(), &[]));
    unpriced_child["template"]["model"] = priced(echo());
    let changed = |pointer: &str, value: Value| {
        let mut agent = manifest(priced(echo()), &[]);
        *agent["template"].pointer_mut(pointer).unwrap() = value;
        agent
    };
    let cases = [
        (budgeted(manifest(echo(), &[])), "template.model.options.pricing"),
        (unpriced_child, "tools[1].definition.model.options.pricing"),
        (changed("/model/options/pricing/input", json!(-1)), "pricing.input"),
        (changed("/name", json!(" ")), "template.name"),
        (changed("/model/id", json!("")), "model.id"),
    ];
    for (agent, member) in cases {
        let source = Some(v1::create_session_request::Source::Manifest(agent.to_string()));
        let error = laptop
            .client()
            .create_session(v1::CreateSessionRequest { source, ..Default::default() })
            .await
            .unwrap_err();
        assert!(
            error.code() == Code::InvalidRequest && error.members().message.contains(member),
            "{error}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn negative_counts_from_a_provider_are_not_counted() {
    let laptop = Machine::founder();
    let mut reply = Reply::text("Hi");
    reply.chunks.iter_mut().for_each(|chunk| *chunk = chunk.replace(":11", ":-11"));
    let model = Model::start([reply]);
    let (_, mut viewer) = laptop.open(&manifest(model.definition(), &[])).await;
    let usage = turn(&mut viewer, "Go").await.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.output_tokens), (None, Some(7)));
}
