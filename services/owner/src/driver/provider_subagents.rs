//! Subagents that a model's provider runs. Each gets a session, through which its steps and calls
//! pass as any other's do.

use outrigger_store::Record;
use outrigger_wire::limits::clipped;
use outrigger_wire::v1::SubagentInput;
use outrigger_wire::{Error, limits};
use uuid::Uuid;

use super::Driver;
use super::asks::Handled;
use crate::record::{self, Keys};

const DESCRIPTION_BYTES: usize = 1024;

impl Driver {
    pub(super) async fn instruct_for_provider(
        &mut self,
        parent: usize,
        input: SubagentInput,
    ) -> Result<(), Error> {
        let sent = match self.session_for(parent, &input).await? {
            Ok(child) => self.instruct(parent, child, &input.text).await?.map(drop),
            Err(error) => Err(error),
        };
        if let (Err(error), Some(live)) = (sent, &mut self.nodes[parent].live) {
            error.log();
            live.runtime.dismiss(input.subagent_id);
        }
        Ok(())
    }

    async fn session_for(&mut self, parent: usize, input: &SubagentInput) -> Handled<usize> {
        let id = Some(clipped(&input.subagent_id, limits::NAME_BYTES).to_owned());
        let known =
            self.tree(parent).skip(1).find(|it| self.nodes[*it].plan.provider_subagent_id == id);
        if let Some(child) = known {
            return Ok(Ok(child));
        }
        if let Err(error) = self.check_room_below(parent) {
            return Ok(Err(error));
        }
        let above = self.nodes[parent].record.clone();
        let mut record =
            Record { agent_session_id: Uuid::new_v4(), provider_subagent_id: id, ..above };
        let name = Some(input.name.trim()).filter(|name| !name.is_empty()).unwrap_or("subagent");
        record.definition["name"] = clipped(name, limits::NAME_BYTES).into();
        record.definition["displayName"] = record.definition["name"].clone();
        record.definition["description"] = clipped(&input.description, DESCRIPTION_BYTES).into();
        match record::prepare(&self.parts, record, Keys::Store).await {
            Ok(prepared) => self.adopt(parent, prepared).await.map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }
}
