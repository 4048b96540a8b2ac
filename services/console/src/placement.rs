//! A diagram of a session: its machines, what runs on each, and how that is confined.

use maud::{Markup, html};
use outrigger_manifest::Tool;
use outrigger_viewer::format::Tone;
use outrigger_viewer::placement::{PlacementSummary, SESSION_FOLDER, ToolSummary};
use outrigger_wire::v1::ComponentState;

use crate::widgets::{self, badge, pill};

pub(crate) struct Diagram<'a> {
    /// The name of the session's owner.
    pub(crate) owner: &'a str,
    pub(crate) summary: PlacementSummary,
    /// The session is running, so its tools can be switched on and off.
    pub(crate) is_live: bool,
}

impl Diagram<'_> {
    /// One element for each machine, the owner first.
    pub(crate) fn machines(&self) -> Vec<Markup> {
        self.summary.machines(self.owner).into_iter().map(|name| self.machine(name)).collect()
    }

    fn machine(&self, name: &str) -> Markup {
        let PlacementSummary { model, model_location, tools } = &self.summary;
        // A tool that runs nowhere is listed under the owner.
        let is_here = |tool: &&ToolSummary| {
            tool.location.as_ref().map_or(self.owner, |location| &location.machine) == name
        };
        // An agent is a process, whose containment is shown with its own tools.
        let model_is_process =
            tools.iter().any(|tool| Tool::is_agents_own(&tool.name) && tool.location.is_some());
        html! {
            section.machine aria-label={ "Machine " (name) } {
                h3 { (name) @if name == self.owner { span.fine { "owner" } } }
                ul {
                    @if name == self.owner { li { div.row { b { "Chat" } span.fine { "history, queues, approvals" } } } }
                    @if let Some(location) = model_location.as_ref().filter(|location| location.machine == name) {
                        li {
                            div.row { b { "Model" } code { (model) } }
                            p.fine { @if !model_is_process { (pill(Tone::Plain, "not a process")) " " } "under " (location.profiles) }
                        }
                    }
                    @for tool in tools.iter().filter(is_here) { (self.tool(tool, name)) }
                }
            }
        }
    }

    fn tool(&self, tool: &ToolSummary, machine: &str) -> Markup {
        let is_off = tool.state == ComponentState::Disabled;
        let condition = match tool.state {
            ComponentState::Failed | ComponentState::Unavailable | ComponentState::Starting => {
                Some(badge(&tool.condition()))
            }
            _ => tool.containment.as_ref().map(badge),
        };
        html! {
            li {
                div.row {
                    b title=(tool.functions.join(", ")) { (tool.name) }
                    @if self.is_live && tool.location.is_some() {
                        form.end {
                            input type="hidden" name="name" value=(tool.name);
                            button.switch name="do" value=(if is_off { "enable" } else { "disable" })
                                role="switch" aria-checked=(!is_off) aria-label={ "Offer " (tool.name) " to the model" } {}
                        }
                    }
                }
                @if let Some(location) = &tool.location {
                    p.fine {
                        @if let Some(condition) = &condition { (condition) " " }
                        "under " (location.profiles) ", in "
                        @match &location.folder {
                            Some(folder) => code { (folder) },
                            None => (SESSION_FOLDER),
                        }
                    }
                }
                @else if let Some(condition) = &condition { (condition) }
                @if !tool.caveat.is_empty() { p.fine { (widgets::message(&tool.caveat)) } }
                // The history has the error of a tool that has failed.
                @if tool.state == ComponentState::Failed { p.fine { "Your next message starts it again." } }
                @else if let Some(error) = &tool.error { (widgets::error(error, machine)) }
            }
        }
    }
}
