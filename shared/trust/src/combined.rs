//! Members that cannot be merged until they are applied, because only then is it known what they
//! mean: paths, machines and schemas.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a profile is merged with another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// What both allow.
    #[default]
    Restrictive,
    /// What either allows.
    Permissive,
}

/// One member's values in several profiles, with the modes that will merge them.
#[derive(Debug)]
pub enum Combined<T> {
    One(T),
    Two(Mode, Arc<Self>, Arc<Self>),
}

impl<T> Combined<T> {
    pub(crate) fn join(mode: Mode, left: Arc<Self>, right: Arc<Self>) -> Arc<Self> {
        if Arc::ptr_eq(&left, &right) { left } else { Arc::new(Self::Two(mode, left, right)) }
    }

    pub fn fold<R>(&self, one: &impl Fn(&T) -> R, two: &impl Fn(Mode, R, R) -> R) -> R {
        match self {
            Self::One(value) => one(value),
            Self::Two(mode, left, right) => two(*mode, left.fold(one, two), right.fold(one, two)),
        }
    }

    pub(crate) fn allows(&self, one: impl Fn(&T) -> bool) -> bool {
        self.fold(&one, &|mode, left, right| mode.pick(left, right))
    }
}

impl Mode {
    /// Merges two values, of which the greater allows more.
    pub(crate) fn pick<T: Ord>(self, left: T, right: T) -> T {
        match self {
            Self::Restrictive => left.min(right),
            Self::Permissive => left.max(right),
        }
    }
}
