//! Rules about values that the owner and its clients share.

use crate::v1::{Information, ProviderToolFilter, Usage, command};

impl ProviderToolFilter {
    pub fn offers(&self, name: &str) -> bool {
        let lists = |names: &[String]| names.iter().any(|listed| listed == name);
        (!self.only_available || lists(&self.available)) && !lists(&self.excluded)
    }
}

impl Usage {
    /// Returns whether the cost is finite and not negative, and no count is a negative number in
    /// disguise.
    pub fn is_valid(&self) -> bool {
        let mut copy = *self;
        let counts_fit =
            copy.counts().into_iter().flatten().all(|count| i64::try_from(*count).is_ok());
        counts_fit && self.cost_usd.is_none_or(|cost| cost.is_finite() && cost >= 0.0)
    }

    /// Adds valid usage, and stays valid. A member that neither side has stays absent.
    pub fn add(&mut self, mut more: Self) {
        for (count, more) in self.counts().into_iter().zip(more.counts()) {
            let sum =
                |more: u64| more.saturating_add(count.unwrap_or(0)).min(i64::MAX.cast_unsigned());
            *count = more.map(sum).or(*count);
        }
        let sum = |more: f64| (more + self.cost_usd.unwrap_or(0.0)).min(f64::MAX);
        self.cost_usd = more.cost_usd.map(sum).or(self.cost_usd);
        self.cost_estimated |= more.cost_estimated;
    }

    fn counts(&mut self) -> [&mut Option<u64>; 5] {
        [
            &mut self.input_tokens,
            &mut self.output_tokens,
            &mut self.cache_read_tokens,
            &mut self.cache_write_tokens,
            &mut self.reasoning_tokens,
        ]
    }
}

impl Information {
    /// Returns whether no id, name or description is blank.
    pub fn is_valid(&self) -> bool {
        let texts =
            [&self.session_id, &self.agent_id, &self.name, &self.display_name, &self.description];
        texts.into_iter().chain(&self.model_id).all(|text| !text.trim().is_empty())
    }
}

impl command::Kind {
    /// Returns whether it also works on a stopped session, and so may leave the epoch out.
    pub fn needs_no_runtime(&self) -> bool {
        self.is_for_queues() || matches!(self, Self::SetApprovals(_) | Self::Rename(_))
    }

    /// Returns whether it changes the queues.
    pub fn is_for_queues(&self) -> bool {
        self.is_queue_edit() || matches!(self, Self::EnqueueInput(_) | Self::CreateQueue(_))
    }

    /// Returns whether it changes a queue or an item that is there, and so should name the
    /// revision.
    pub fn is_queue_edit(&self) -> bool {
        matches!(
            self,
            Self::EditQueueItem(_)
                | Self::RemoveQueueItem(_)
                | Self::MoveQueueItem(_)
                | Self::ConfigureQueue(_)
                | Self::DeleteQueue(_)
        )
    }
}

impl crate::v1::Machine {
    /// Whether it can own its user's sessions.
    pub fn is_owner(&self) -> bool {
        self.role() != crate::v1::MachineRole::Worker && self.presence.is_some()
    }

    /// Whether it is a node of an earlier release, which refuses the fields that have been added since.
    pub fn is_outdated(&self) -> bool {
        crate::FEATURES.iter().any(|feature| self.lacks(feature))
    }

    /// Whether it is a node whose version lacks one of [`crate::FEATURES`].
    pub fn lacks(&self, feature: &str) -> bool {
        self.presence.as_ref().is_some_and(|it| it.features.iter().all(|known| known != feature))
    }
}
