//! All of a session's tab but its history.

use maud::{Markup, html};
use outrigger_viewer::commands;
use outrigger_viewer::format::{self, Tone};
use outrigger_viewer::open_calls::OpenCalls;
use outrigger_viewer::placement::{MachineNames, PlacementSummary};
use outrigger_viewer::question::Question;
use outrigger_viewer::status::{self, APPROVAL_CHOICES, Header};
use outrigger_wire::v1::{Approvals, Snapshot, StopReason};

use super::screen::Screen;
use super::{calls, queues};
use crate::placement::Diagram;
use crate::widgets::{action, badge, message, pill, visible};

/// `stop` is why the session is stopped, if it is.
pub(super) fn draw(
    state: &Snapshot,
    stop: Option<StopReason>,
    machines: &MachineNames,
    screen: &mut Screen,
) {
    let header = Header::of(state);
    let owner = machines.name(&state.owner_machine_id);
    let is_live = stop.is_none();
    let mode = state.approvals.unwrap_or_default().in_effect();
    let title = html! {
        div.row.grow {
            h2.clip { (header.title) }
            @if is_live { (badge(&header.activity)) } @else { (pill(Tone::Plain, "stopped")) }
            @if let Some(sharing) = &header.sharing { (pill(Tone::Plain, sharing)) }
            @if mode != Approvals::Ask { (pill(Tone::Warning, &format!("approvals: {}", format::approvals(mode)))) }
        }
    };
    let facts = html! {
        p.fine {
            (header.model) " · chat on " (owner)
            @if !header.usage.is_empty() { " · " (header.usage) }
            @if header.viewer_count > 1 { " · " (header.viewer_count) " viewers" }
        }
    };
    screen.fill("facts", [facts]);
    let controls = [
        (is_live && state.busy && (header.accepts_input || !header.is_guest))
            .then(|| action("interrupt", &[], html! { "Interrupt" })),
        (is_live && !header.is_guest).then(|| action("stop", &[], html! { "Stop" })),
    ];
    screen.fill("header", [title].into_iter().chain(controls.into_iter().flatten()));
    screen.fill(
        "stopped",
        stop.map(|reason| {
            html! {
                div.row.notice {
                    span.grow { (format::stopped(reason)) }
                    @if !header.is_guest { (action("start", &[], html! { "Start" })) }
                }
            }
        }),
    );
    screen.fill(
        "modals",
        OpenCalls::of(state).questions(state).iter().map(|question| dialog(question, state)),
    );
    screen.fill("queues", queues::rows(state));
    screen.fill(
        "picture",
        Diagram { owner, summary: PlacementSummary::of(state), is_live }.machines(),
    );
    screen.fill("subagents", subagents(state));
    screen.fill("commands", is_live.then(|| agent_commands(state)).into_iter().flatten());

    let rules = action("send", &[("text", "/approvals")], html! { "Always allowed commands" });
    let approvals = is_live.then(|| approval_modes(mode)).into_iter().chain([rules]);
    screen.fill("approvals", approvals.filter(|_| !header.is_guest));

    let in_background = header.continues_in_background;
    screen.fill("retention", (is_live && !header.is_guest).then(|| html! {
        form.row {
            span.grow {
                b { "Continue in background" }
                p.fine { (if in_background { "It goes on with nobody attached." } else { "It stops when its last viewer leaves." }) }
            }
            button.switch name="do" value=(if in_background { "foreground" } else { "background" })
                role="switch" aria-checked=(in_background) aria-label="Continue in background" {}
        }
    }));
}

fn approval_modes(current: Approvals) -> Markup {
    html! {
        form.row.wrap role="group" aria-label="Approvals" {
            input type="hidden" name="do" value="approvals";
            b.line { "Approvals" }
            @for choice in APPROVAL_CHOICES {
                button.primary[choice.mode == current] name="mode" value=(choice.mode.as_str_name()) aria-pressed=(choice.mode == current) { (choice.label) }
            }
        }
    }
}

/// A row for each of the agent's settings, and a list of its other commands.
fn agent_commands(state: &Snapshot) -> Vec<Markup> {
    let (others, settings): (Vec<_>, Vec<_>) =
        commands::of_agent(state).iter().partition(|command| command.choices.is_empty());
    let rows = settings.into_iter().map(|setting| {
        let command = format!("/{}", setting.name);
        html! {
            div.row {
                span.grow.clip { b { (visible(&command)) } " " (visible(&setting.current)) }
                (action("queue", &[("text", &command)], html! { "Change" }))
            }
        }
    });
    let list = (!others.is_empty()).then(|| html! {
        details {
            summary { "The agent's commands" }
            @for command in others {
                p { code { "/" (visible(&command.name)) } " " span.fine { (visible(&command.description)) } }
            }
        }
    });
    rows.chain(list).collect()
}

fn subagents(state: &Snapshot) -> Vec<Markup> {
    let heading = (!state.subagents.is_empty()).then(|| html! { h2 { "Subagents" } });
    let rows = status::subagent_tree(state).into_iter().map(|subagent| {
        html! {
            div.row {
                b.clip { (subagent.name) }
                (badge(&subagent.activity))
                button.end data-open=(subagent.session_id) data-owner=(state.owner_machine_id) { "Open" }
            }
        }
    });
    heading.into_iter().chain(rows).collect()
}

fn dialog(question: &Question, state: &Snapshot) -> Markup {
    let answer = |option: &str, label: &str| {
        action(
            "choose",
            &[("modal", &question.id), ("option", option)],
            html! { span { (message(&visible(label))) } },
        )
    };
    html! {
        section.modal role="group" aria-label="A question for you" {
            p.prompt { (message(&visible(&question.prompt))) }
            @if let Some(name) = question.subagent(state) { p.fine { "From the subagent " (name) } }
            @if let Some(call) = &question.call { div.subject { (calls::arguments(&call.arguments_json)) } }
            div.row.wrap {
                @for option in &question.options { (answer(&option.id, &option.label)) }
                @if question.is_freeform {
                    form.row.grow {
                        input type="hidden" name="modal" value=(question.id);
                        input.grow name="text" aria-label="Your answer" autocomplete="off" data-edit=(question.id);
                        button.primary name="do" value="answer" { "Answer" }
                    }
                }
                @if !question.is_approval { (action("decline", &[("modal", &question.id)], html! { "Decline" })) }
            }
            @if question.is_approval {
                form.row {
                    input type="hidden" name="modal" value=(question.id);
                    input.grow name="text" required aria-label="Your reason" placeholder="Or say why not" autocomplete="off" data-edit=(question.id);
                    button name="do" value="answer" { "Refuse with this" }
                }
            }
        }
    }
}
