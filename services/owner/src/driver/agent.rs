//! Subagents that an agent runs itself. Each gets a session, through which its steps and calls pass
//! like those of any other.

use outrigger_store::Record;
use outrigger_wire::limits::clipped;
use outrigger_wire::v1::SubagentInput;
use outrigger_wire::{Error, SessionId, limits};

use super::requests::Handled;
use super::{Driver, ROOT};
use crate::plan::ParsedRecord;
use crate::record::{self, Keys, about_manifest};

const DESCRIPTION_BYTES: usize = 1024;

impl Driver {
    /// Returns the session whose tools this one uses. An agent's subagents use that agent's tools.
    pub(super) fn tool_holder(&self, index: usize) -> usize {
        let has_tools = |above: &usize| self.nodes[*above].plan.provider_subagent_id.is_none();
        self.ancestry(index).find(has_tools).unwrap_or(ROOT)
    }

    pub(super) async fn instruct_agent_subagent(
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
        let known = self
            .subtree(parent)
            .skip(1)
            .find(|child| self.nodes[*child].plan.provider_subagent_id == id);
        if let Some(child) = known {
            return Ok(Ok(child));
        }
        if let Err(error) = self.check_room_below(parent) {
            return Ok(Err(error));
        }
        let above = self.nodes[parent].record.clone();
        let mut record =
            Record { agent_session_id: SessionId::random(), provider_subagent_id: id, ..above };
        let name = Some(input.name.trim()).filter(|name| !name.is_empty()).unwrap_or("subagent");
        record.definition["name"] = clipped(name, limits::NAME_BYTES).into();
        record.definition["displayName"] = record.definition["name"].clone();
        record.definition["description"] = clipped(&input.description, DESCRIPTION_BYTES).into();
        let parsed = match ParsedRecord::parse(record) {
            Ok(parsed) => parsed,
            Err(problem) => return Ok(Err(about_manifest(problem))),
        };
        match record::prepare(&self.state, parsed, Keys::Store).await {
            Ok(prepared) => self.adopt(parent, prepared).await.map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }
}
