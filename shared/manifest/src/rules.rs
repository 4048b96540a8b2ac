//! Which of a tool's functions a model sees, which need an approval, and how long a call may take.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::spelling::resembles;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolRules {
    /// An empty list allows every function.
    pub(crate) allowed_tools: Vec<String>,
    pub(crate) approval_mode: Option<ApprovalMode>,
    pub(crate) timeout_seconds: Option<NonZeroU32>,
}

/// A typo must not lift an approval, so an unknown member is an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ApprovalMode {
    kind: ApprovalKind,
    #[serde(default)]
    always_require_approval_tools: Vec<String>,
    #[serde(default)]
    never_require_approval_tools: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ApprovalKind {
    Always,
    Never,
    Specify,
}

impl ApprovalMode {
    /// Asks for this one function.
    pub(crate) fn only(function: &str) -> Self {
        Self {
            kind: ApprovalKind::Specify,
            always_require_approval_tools: vec![function.into()],
            never_require_approval_tools: Vec::new(),
        }
    }
}

impl ToolRules {
    pub(crate) fn check_mode(&self) -> Result<(), Problem> {
        let is_dropped = |mode: &ApprovalMode| {
            mode.kind == ApprovalKind::Never && !mode.always_require_approval_tools.is_empty()
        };
        if self.approval_mode.as_ref().is_some_and(is_dropped) {
            let advice = "has `alwaysRequireApprovalTools`, which counts only with `kind: specify`";
            return Err(Problem::invalid("approvalMode", advice));
        }
        Ok(())
    }

    /// Lists each function that a rule names, with the member that names it.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let approvals = self.approval_mode.iter().flat_map(|mode| {
            [
                ("approvalMode.alwaysRequireApprovalTools", &mode.always_require_approval_tools),
                ("approvalMode.neverRequireApprovalTools", &mode.never_require_approval_tools),
            ]
        });
        let lists = approvals.chain([("allowedTools", &self.allowed_tools)]);
        lists.flat_map(|(member, names)| names.iter().map(move |name| (member, name.as_str())))
    }

    /// Refuses a rule that names none of these functions.
    pub fn check_names(&self, functions: &[&str]) -> Result<(), Problem> {
        let Some((member, name)) = self.named().find(|(_, name)| !functions.contains(name)) else {
            return Ok(());
        };
        let advice = match functions.iter().find(|function| resembles(name, function)) {
            Some(meant) => format!("write `{meant:.128}`"),
            None => "fix or remove it".into(),
        };
        Err(Problem::invalid(member, format!("`{name:.128}` is no function of the tool; {advice}")))
    }

    /// Returns whether the rules hide no function, and demand no approval.
    pub(crate) fn leaves_all_to_the_tool(&self) -> bool {
        self.offers_all()
            && self.approval_mode.as_ref().is_none_or(|mode| mode.kind == ApprovalKind::Never)
    }

    pub fn offers_all(&self) -> bool {
        self.allowed_tools.is_empty()
    }

    pub fn offers(&self, function: &str) -> bool {
        self.offers_all() || self.allowed_tools.iter().any(|name| name == function)
    }

    /// Returns how long a call may give neither a result nor progress, if that is set.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout_seconds.map(|seconds| Duration::from_secs(seconds.get().into()))
    }

    /// Returns whether it says which calls need an approval.
    pub fn decides_approvals(&self) -> bool {
        self.approval_mode.is_some()
    }

    /// Returns whether the rules explicitly exempt a function from approval, even if the tool asks
    /// for one.
    pub fn waives_approval(&self, function: &str) -> bool {
        self.approval_mode.as_ref().is_some_and(|mode| {
            mode.kind == ApprovalKind::Never
                || mode.never_require_approval_tools.iter().any(|name| name == function)
        })
    }

    pub fn needs_approval(&self, function: &str) -> bool {
        let Some(mode) = &self.approval_mode else { return false };
        let lists = |names: &[String]| names.iter().any(|name| name == function);
        let always = &mode.always_require_approval_tools;
        let never = &mode.never_require_approval_tools;
        match mode.kind {
            ApprovalKind::Always => true,
            ApprovalKind::Never => false,
            // A list of exemptions alone makes sense only if the rest need approval.
            ApprovalKind::Specify => lists(always) || (always.is_empty() && !lists(never)),
        }
    }
}
