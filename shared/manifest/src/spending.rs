//! What a model costs, and how much a session may spend.

use outrigger_wire::v1::Usage;
use schemars::JsonSchema;
use serde::Deserialize;

/// An amount of US dollars: finite, and not negative.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
struct Usd(f64);

impl TryFrom<f64> for Usd {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        (amount.is_finite() && amount >= 0.0)
            .then_some(Self(amount))
            .ok_or("negative, expected an amount that is not negative")
    }
}

/// For a million tokens of each kind. A kind that is left out costs what input or output does.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Pricing {
    input: Usd,
    output: Usd,
    cache_read: Option<Usd>,
    cache_write: Option<Usd>,
    reasoning: Option<Usd>,
}

impl Pricing {
    /// Returns `None` if no tokens were reported.
    pub fn cost(&self, usage: &Usage) -> Option<f64> {
        usage.input_tokens.or(usage.output_tokens)?;
        let read = usage.cache_read_tokens();
        let written = usage.cache_write_tokens();
        let bill = [
            (usage.input_tokens().saturating_sub(read).saturating_sub(written), self.input),
            (read, self.cache_read.unwrap_or(self.input)),
            (written, self.cache_write.unwrap_or(self.input)),
            (usage.output_tokens().saturating_sub(usage.reasoning_tokens()), self.output),
            (usage.reasoning_tokens(), self.reasoning.unwrap_or(self.output)),
        ];
        let millionths: f64 = bill.iter().map(|(tokens, price)| *tokens as f64 * price.0).sum();
        Some((millionths / 1e6).min(f64::MAX))
    }
}

/// For the whole life of a session and its subagents. A typo must not lift a limit, so an unknown
/// member is an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Budget {
    max_tokens: Option<u64>,
    max_cost_usd: Option<Usd>,
    max_tool_calls: Option<u64>,
    ask_after_steps: Option<u32>,
    ask_after_repeats: Option<u32>,
}

impl Budget {
    /// Returns after how many steps a turn asks whether to go on. Zero means never.
    pub fn ask_after_steps(&self) -> u32 {
        self.ask_after_steps.unwrap_or(300)
    }

    /// Returns after how many identical steps in a row a turn asks whether to go on.
    pub fn ask_after_repeats(&self) -> u32 {
        self.ask_after_repeats.unwrap_or(10)
    }

    pub fn limits_cost(&self) -> bool {
        self.max_cost_usd.is_some()
    }

    /// Returns the limit that this usage has reached, if any.
    pub fn spent_by(&self, usage: &Usage) -> Option<&'static str> {
        let tokens = usage.input_tokens().saturating_add(usage.output_tokens());
        let has_no_tokens = self.max_tokens.is_some_and(|most| tokens >= most);
        let has_no_money = self.max_cost_usd.is_some_and(|most| usage.cost_usd() >= most.0);
        has_no_tokens.then_some("max-tokens").or(has_no_money.then_some("max-cost-usd"))
    }

    /// Returns the limit that this total of calls would exceed, if any.
    pub fn passed_by(&self, tool_calls: u64) -> Option<&'static str> {
        self.max_tool_calls.filter(|most| tool_calls > *most).map(|_| "max-tool-calls")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_token_is_charged_once_at_the_price_of_its_kind() {
        let pricing: Pricing =
            from_value(json!({"input": 2, "output": 10, "cacheRead": 0.5})).unwrap();
        let usage = Usage {
            input_tokens: Some(4_000_000),
            cache_read_tokens: Some(2_000_000),
            cache_write_tokens: Some(1_000_000),
            output_tokens: Some(3_000_000),
            reasoning_tokens: Some(1_000_000),
            ..Default::default()
        };
        assert_eq!(pricing.cost(&usage), Some(2.0 + 1.0 + 2.0 + 30.0));
        assert_eq!(pricing.cost(&Usage::default()), None);
    }

    #[test]
    fn a_negative_amount_or_a_misspelt_limit_is_refused() {
        assert!(from_value::<Pricing>(json!({"input": -1, "output": 1})).is_err());
        for budget in
            [json!({"max-cost-usd": -1}), json!({"max-tokens": -1}), json!({"maxTokens": 1})]
        {
            assert!(from_value::<Budget>(budget).is_err());
        }
    }
}
