//! The states of a session's tools, and when each is launched.

use std::time::Duration;

use outrigger_wire::MachineId;
use outrigger_wire::v1::{
    Component, ComponentState, Containment, Error, Placement, SetToolEnabled, ToolsChanged, frame,
};

use super::commands::{Denial, invalid};
use super::{Chat, Now};
use crate::Effect;

/// How long after its launch a tool may hold a turn back.
const START_WAIT: Duration = Duration::from_secs(15);
/// The pause before a failed tool is launched again doubles up to 2⁶ s.
const MAX_DOUBLINGS: u32 = 6;

pub(super) struct Slot {
    component: Component,
    /// The placement for the tool's next launch.
    placement: Option<Placement>,
    failures: u32,
    /// Its last launch failed before it was ready.
    has_failed_to_start: bool,
    /// For a starting tool, how long turns wait for it. For a failed one, when to launch it again.
    due: Duration,
}

impl Slot {
    pub(super) fn new(component: Component) -> Self {
        Self {
            placement: component.placement.clone(),
            component,
            failures: 0,
            has_failed_to_start: false,
            due: Duration::ZERO,
        }
    }

    fn enter(&mut self, state: ComponentState) {
        let Component { name, mut placement, .. } = std::mem::take(&mut self.component);
        if state != ComponentState::Ready {
            placement.clone_from(&self.placement);
        }
        self.component = Component { name, placement, state: state.into(), ..Default::default() };
    }
}

impl Chat {
    /// The tool at `index` has started, and offers these functions.
    pub fn tool_ready(&mut self, index: usize, how: Containment, names: Vec<String>, now: Now) {
        self.now = now;
        let slot = &mut self.slots[index];
        slot.enter(ComponentState::Ready);
        slot.component.containment = Some(how);
        slot.component.tool_names = names;
        self.tools_changed();
        self.advance();
    }

    /// The tool at `index` did not start, or has ended. Its processes are gone.
    pub fn tool_failed(&mut self, index: usize, error: Error, now: Now) {
        self.now = now;
        // A machine that goes down fails each of its tools in the same words.
        let mut failures = self.slots.iter().filter_map(|slot| slot.component.error.as_ref());
        let is_known = failures.any(|known| known.message == error.message);
        let slot = &mut self.slots[index];
        slot.has_failed_to_start = slot.component.state() == ComponentState::Starting;
        slot.enter(ComponentState::Failed);
        slot.component.error = Some(error.clone());
        slot.due = now.elapsed + Duration::from_secs(1 << slot.failures.min(MAX_DOUBLINGS));
        slot.failures += 1;
        let name = slot.component.name.clone();
        let machine_id = slot.placement.clone().unwrap_or_default().machine_id;
        self.tools_changed();
        if !is_known {
            self.record_failure(name, MachineId(machine_id), error);
        }
        self.advance();
    }

    /// If every enabled tool has failed to start, returns the first one's error. The next turn then
    /// launches them again at once.
    pub fn take_start_failure(&mut self) -> Option<Error> {
        let disabled = &self.head.disabled_tools;
        let is_wanted = |slot: &&mut Slot| {
            slot.component.state() != ComponentState::Unavailable
                && !disabled.contains(&slot.component.name)
        };
        let mut wanted = Vec::from_iter(self.slots.iter_mut().filter(is_wanted));
        let has_failed = |slot: &Slot| {
            slot.component.state() == ComponentState::Failed && slot.has_failed_to_start
        };
        if !wanted.iter().all(|slot| has_failed(slot)) {
            return None;
        }
        wanted.iter_mut().for_each(|slot| slot.due = Duration::ZERO);
        wanted.first()?.component.error.clone()
    }

    /// Launches each tool that is stopped, or that failed long enough ago.
    pub(super) fn launch_tools(&mut self) {
        let now = self.now.elapsed;
        let before = self.output.effects.len();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let state = slot.component.state();
            let may_retry =
                slot.due <= now && !self.head.disabled_tools.contains(&slot.component.name);
            if state == ComponentState::Stopped || (state == ComponentState::Failed && may_retry) {
                slot.enter(ComponentState::Starting);
                slot.due = now + START_WAIT;
                self.output.effects.push(Effect::Launch(index));
            }
        }
        if self.output.effects.len() != before {
            self.tools_changed();
        }
    }

    pub(super) fn reset_tools(&mut self) {
        for slot in &mut self.slots {
            if slot.component.state() != ComponentState::Unavailable {
                slot.enter(ComponentState::Stopped);
                slot.failures = 0;
            }
        }
        self.tools_changed();
    }

    /// Returns `None` if no tool holds a turn back.
    pub(super) fn tools_awaited_until(&self) -> Option<Duration> {
        let starting =
            self.slots.iter().filter(|s| s.component.state() == ComponentState::Starting);
        starting.map(|slot| slot.due).max().filter(|due| self.now.elapsed < *due)
    }

    pub(super) fn tools(&self) -> Vec<Component> {
        let shown = |slot: &Slot| {
            if self.head.disabled_tools.contains(&slot.component.name) {
                Component { state: ComponentState::Disabled.into(), ..slot.component.clone() }
            } else {
                slot.component.clone()
            }
        };
        self.slots.iter().map(shown).collect()
    }

    pub(super) fn set_tool_enabled(&mut self, set: SetToolEnabled) -> Result<(), Denial> {
        if self.slots.iter().all(|slot| slot.component.name != set.name) {
            return invalid("The session has no tool of that name.");
        }
        self.head.disabled_tools.retain(|name| *name != set.name);
        self.head.disabled_tools.extend((!set.enabled).then_some(set.name));
        self.tools_changed();
        Ok(())
    }

    /// A tool that failed under the old revisions need not wait to be tried under the new ones.
    pub(super) fn replace_placements(&mut self, tools: Vec<Component>) {
        for (slot, new) in self.slots.iter_mut().zip(tools) {
            slot.placement = new.placement;
            match slot.component.state() {
                ComponentState::Failed => (slot.due, slot.failures) = (Duration::ZERO, 0),
                ComponentState::Stopped => slot.enter(ComponentState::Stopped),
                _ => {}
            }
        }
    }

    fn tools_changed(&mut self) {
        let tools = self.tools();
        self.head.has_failed_tool = tools.iter().any(|tool| tool.state() == ComponentState::Failed);
        self.emit(frame::Kind::ToolsChanged(ToolsChanged { tools }));
    }
}
