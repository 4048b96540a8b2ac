//! Gives a session another model or trust profile.

use outrigger_manifest::{Inputs, ProfileRef, ProviderKind};
use outrigger_store::{Batch, Record};
use outrigger_wire::v1::{ReconfigureRequest, SessionStatus, StopReason};
use outrigger_wire::{Error, Operation};

use super::requests::Handled;
use super::{Driver, ROOT};
use crate::create::non_empty;
use crate::plan::{ParsedRecord, Plan};
use crate::preflight;
use crate::project::root_context;
use crate::record::{self, about_manifest};

fn replace_model(record: &mut Record, request: &ReconfigureRequest) -> Result<(), Error> {
    let inputs = Inputs {
        model: non_empty(&request.model),
        endpoint: non_empty(&request.model_endpoint),
        key_secret: non_empty(&request.model_key_secret),
        ..Default::default()
    };
    let model = &mut record.definition["model"];
    // The key that was given for one endpoint must not go to another.
    if let Some(endpoint) = &inputs.endpoint
        && let Some(connection) = model.get_mut("connection").and_then(|it| it.as_object_mut())
        && connection.get("endpoint").is_none_or(|old| old != endpoint)
    {
        connection.shift_remove("apiKey");
    }
    inputs.replace_model(model).map_err(|problem| problem.about("The model", Operation::Mutate))
}

impl Driver {
    pub(super) async fn reconfigure(
        &mut self,
        request: ReconfigureRequest,
    ) -> Handled<SessionStatus> {
        self.settle().await?;
        let old = &self.nodes[ROOT].record;
        let profile = non_empty(&request.trust_profile).map(ProfileRef::Named);
        let profile = profile.filter(|new| old.trust_profile.as_ref() != Some(new));
        let mut root = old.clone();
        if let Err(error) = replace_model(&mut root, &request) {
            return Ok(Err(error));
        }
        if root != *old || profile.is_some() {
            match self.checked_records(root, profile.as_ref()).await {
                Ok((records, is_swap)) => {
                    self.switch_to(records, is_swap, profile.is_some()).await?
                }
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(self.nodes[ROOT].chat.head().status()))
    }

    /// Returns the new record of each session, and whether only one model takes another's place.
    async fn checked_records(
        &mut self,
        mut root: Record,
        profile: Option<&ProfileRef>,
    ) -> Result<(Vec<ParsedRecord>, bool), Error> {
        self.check_idle()?;
        let mut below = Vec::new();
        if let Some(profile) = profile {
            root.trust_profile = Some(profile.clone());
            root.trust_references.retain(|pinned| pinned.name != profile.name());
            // A subagent must not keep rights that its parent has given up.
            below.extend(self.nodes[1..].iter().map(|node| node.record.clone()));
            below
                .iter_mut()
                .for_each(|record| record.inherited_trust_profiles.push(profile.clone()));
        }
        let mut records = Vec::new();
        for record in [root].into_iter().chain(below) {
            let parsed = ParsedRecord::parse(record).map_err(about_manifest)?;
            records.push(record::pin_profiles(&self.state, parsed).await?);
        }
        let model = &records[ROOT].definition.model;
        model.provider.clone().map_err(|problem| about_manifest(problem.within("model")))?;
        let plan = Plan::new(&records[ROOT], &self.state.network).map_err(about_manifest)?;
        let context = root_context(self.nodes[ROOT].chat.head());
        preflight::check_model(&self.state, &plan, &context).await?;
        let kinds = [plan.provider_kind, self.nodes[ROOT].plan.provider_kind];
        Ok((records, profile.is_none() && kinds == [ProviderKind::Model; 2]))
    }

    async fn switch_to(
        &mut self,
        mut records: Vec<ParsedRecord>,
        is_swap: bool,
        has_new_profile: bool,
    ) -> Result<(), Error> {
        let now = self.now();
        if !is_swap && self.is_running() {
            self.nodes[ROOT].chat.stop(StopReason::Terminated, now);
        }
        // What was approved under the old profile is gone from the store before the new one is there.
        if has_new_profile {
            self.nodes.iter_mut().for_each(|node| node.chat.forget_approvals());
        }
        self.settle().await?;
        self.store_records(&records).await?;
        self.nodes[ROOT].chat.set_model(record::model_name(&records[ROOT].record));
        if is_swap {
            self.nodes[ROOT].replan(&self.state, records.swap_remove(ROOT))?;
            return self.settle().await;
        }
        self.settle().await?;
        self.load().await
    }

    pub(super) async fn store_records(&mut self, records: &[ParsedRecord]) -> Result<(), Error> {
        let mut batch = Batch::default();
        let written = records.iter().try_for_each(|parsed| batch.record(&parsed.record));
        written.map_err(self.state.store_error(Operation::Mutate))?;
        self.commit(batch).await
    }
}
