//! A picture of a session: its machines, what runs on each, and how that is confined.

use maud::{Markup, html};
use outrigger_manifest::Tool;
use outrigger_viewer::format;
use outrigger_wire::v1::{Component, ComponentState, ContainmentKind, Information, Placement};

use crate::widgets::{self, Tone, pill};

pub(crate) struct Picture<'a> {
    /// Its name.
    pub(crate) owner: &'a str,
    pub(crate) information: &'a Information,
    pub(crate) tools: &'a [Component],
    /// It has a runtime, so its tools can be switched.
    pub(crate) is_live: bool,
}

fn machine_of(placement: &Option<Placement>) -> Option<&str> {
    placement.as_ref().map(|it| it.machine_name.as_str())
}

impl Picture<'_> {
    /// One element for each machine, the owner first.
    pub(crate) fn machines(&self) -> Vec<Markup> {
        let model = &self.information.model_placement;
        let mut names = vec![self.owner];
        for name in [model]
            .into_iter()
            .chain(self.tools.iter().map(|it| &it.placement))
            .filter_map(machine_of)
        {
            names.extend((!names.contains(&name)).then_some(name));
        }
        let machine = |name: &str| {
            // A tool of a kind that the owner lacks is nowhere.
            let is_here =
                |tool: &&Component| machine_of(&tool.placement).unwrap_or(self.owner) == name;
            html! {
                section.machine aria-label={ "Machine " (name) } {
                    h3 { (name) @if name == self.owner { span.fine { "owner" } } }
                    ul {
                        @if name == self.owner { li { div.row { b { "Chat" } span.fine { "history, queues, approvals" } } } }
                        @if let Some(placement) = model.as_ref().filter(|it| it.machine_name == name) {
                            li {
                                div.row { b { "Model" } code { (self.information.model_id()) } }
                                p.fine { @if !self.has_cli() { (pill(Tone::Plain, "not a process")) " " } "under " (format::profiles(placement)) }
                            }
                        }
                        @for tool in self.tools.iter().filter(is_here) { (self.tool(tool, name)) }
                    }
                }
            }
        };
        names.into_iter().map(machine).collect()
    }

    /// Copilot is a process, whose containment is shown with its own tools.
    fn has_cli(&self) -> bool {
        self.tools.iter().any(|tool| tool.name == Tool::COPILOTS && tool.placement.is_some())
    }

    fn tool(&self, tool: &Component, machine: &str) -> Markup {
        let how = tool.containment.clone().unwrap_or_default();
        let is_off = tool.state() == ComponentState::Disabled;
        let state = match (tool.state(), format::containment(&how)) {
            (ComponentState::Failed, _) => Some(pill(Tone::Bad, "failed")),
            (ComponentState::Unavailable, _) => Some(pill(Tone::Wary, "unavailable")),
            (ComponentState::Starting, _) => Some(pill(Tone::Plain, "starting")),
            (_, words) => words.map(|words| match how.kind() {
                ContainmentKind::Contained => pill(Tone::Good, &words),
                ContainmentKind::Unconfined => pill(Tone::Wary, &words),
                _ => pill(Tone::Plain, &words),
            }),
        };
        html! {
            li {
                div.row {
                    b title=(tool.tool_names.join(", ")) { (tool.name) }
                    @if self.is_live && tool.placement.is_some() {
                        form.end {
                            input type="hidden" name="name" value=(tool.name);
                            button.switch name="do" value=(if is_off { "enable" } else { "disable" })
                                role="switch" aria-checked=(!is_off) aria-label={ "Offer " (tool.name) " to the model" } {}
                        }
                    }
                }
                @if let Some(placement) = &tool.placement {
                    p.fine {
                        @if let Some(state) = &state { (state) " " }
                        "under " (format::profiles(placement)) ", in "
                        @match placement.working_directory.as_str() {
                            "" => (format::KEPT_FOLDER),
                            folder => code { (folder) },
                        }
                    }
                }
                @else if let Some(state) = &state { (state) }
                @if !how.caveat.is_empty() { p.fine { (widgets::message(&how.caveat)) } }
                @if let Some(error) = &tool.error { (widgets::error(error, machine)) }
            }
        }
    }
}
