//! All of a session's tab but its history.

use maud::{Markup, html};
use outrigger_viewer::format;
use outrigger_wire::v1::{Approvals, Modal, ModalKind, SessionState, Snapshot, StopReason};

use super::screen::Screen;
use super::transcript::{self, Names, name_of};
use super::{calls, queues};
use crate::picture::Picture;
use crate::widgets::{APPROVAL_MODES, Tone, action, message, pill, visible};

pub(super) fn draw_running(state: &Snapshot, screen: &mut Screen) {
    let parts =
        state.running.iter().flat_map(|item| (0..item.parts.len()).map(move |place| (item, place)));
    screen.fill("running", parts.flat_map(|(item, place)| transcript::said(item, place, "")));
}

/// `stop` is why it has no runtime.
pub(super) fn draw(state: &Snapshot, stop: Option<StopReason>, names: &Names, screen: &mut Screen) {
    let Some(information) = &state.information else { return };
    let (owner, is_live) = (name_of(names, &state.owner_machine_id), stop.is_none());
    let retention = state.retention.unwrap_or_default();
    let usage = format::usage(&state.usage.unwrap_or_default());
    let wait = state.wait.as_ref().and_then(format::wait).map(|it| visible(&it));
    let modes = state.approvals.unwrap_or_default();
    let approvals = format!("approvals: {}", format::approvals(modes.in_effect()));
    let title = html! {
        div.row.grow {
            h2.clip { (information.display_name) }
            @match stop {
                Some(_) => (pill(Tone::Plain, "stopped")),
                None if !state.modals.is_empty() => (pill(Tone::Wary, "waiting")),
                None if wait.is_some() => (pill(Tone::Wary, &wait.unwrap_or_default())),
                None if state.busy => (pill(Tone::Good, "working")),
                None => (pill(Tone::Plain, "idle")),
            }
            @if modes.in_effect() != Approvals::Ask { (pill(Tone::Wary, &approvals)) }
        }
    };
    let facts = html! {
        p.fine {
            (information.model_id()) " · chat on " (owner)
            @if !usage.is_empty() { " · " (usage) }
            @if retention.viewer_count > 1 { " · " (retention.viewer_count) " viewers" }
        }
    };
    screen.fill("facts", [facts]);
    let controls = [
        (is_live && state.busy).then(|| action("interrupt", &[], html! { "Interrupt" })),
        is_live.then(|| action("stop", &[], html! { "Stop" })),
    ];
    screen.fill("header", [title].into_iter().chain(controls.into_iter().flatten()));
    screen.fill(
        "stopped",
        stop.map(|reason| {
            html! {
                div.row.notice {
                    span.grow { "The session is stopped: " (format::stop_reason(reason)) "." }
                    (action("start", &[], html! { "Start" }))
                }
            }
        }),
    );
    screen.fill("modals", state.modals.iter().map(|it| modal(it, state)));
    screen.fill("queues", queues::rows(state));
    screen.fill("picture", Picture { owner, information, tools: &state.tools, is_live }.machines());
    screen.fill("subagents", subagents(state));

    screen.fill("approvals", is_live.then(|| approval_modes(modes.in_effect())));

    let is_kept = retention.continue_in_background;
    screen.fill("retention", is_live.then(|| html! {
        form.row {
            span.grow {
                b { "Continue in background" }
                p.fine { (if is_kept { "It goes on with nobody attached." } else { "It stops when its last viewer leaves." }) }
            }
            button.switch name="do" value=(if is_kept { "foreground" } else { "background" })
                role="switch" aria-checked=(is_kept) aria-label="Continue in background" {}
        }
    }));
}

fn approval_modes(present: Approvals) -> Markup {
    html! {
        form.row.wrap role="group" aria-label="Approvals" {
            input type="hidden" name="do" value="approvals";
            b.grow { "Approvals" }
            @for (mode, label) in APPROVAL_MODES {
                button.primary[mode == present] name="mode" value=(mode.as_str_name()) aria-pressed=(mode == present) { (label) }
            }
        }
    }
}

fn subagents(state: &Snapshot) -> Vec<Markup> {
    let heading = (!state.subagents.is_empty()).then(|| html! { h2 { "Subagents" } });
    let rows = state.subagents.iter().map(|it| {
        html! {
            div.row {
                b.clip { (it.name) }
                @match it.state() {
                    SessionState::Running if it.busy => (pill(Tone::Good, "working")),
                    SessionState::Running => (pill(Tone::Plain, "idle")),
                    _ => (pill(Tone::Plain, "stopped")),
                }
                button.end data-open=(it.session_id) data-owner=(state.owner_machine_id) { "Open" }
            }
        }
    });
    heading.into_iter().chain(rows).collect()
}

fn modal(modal: &Modal, state: &Snapshot) -> Markup {
    let asker = state.subagents.iter().find(|it| it.session_id == modal.session_id);
    let answer = |option: &str, label: &str| {
        action("choose", &[("modal", &modal.id), ("option", option)], html! { (visible(label)) })
    };
    html! {
        section.modal role="group" aria-label="A question for you" {
            p.prompt { (message(&visible(&format::prompt(modal)))) }
            @if let Some(asker) = asker { p.fine { "From the subagent " (asker.name) } }
            @if let Some(call) = &modal.tool_call { div.subject { (calls::arguments(call)) } }
            div.row.wrap {
                @for option in &modal.options { (answer(&option.id, &option.label)) }
                @if modal.kind() == ModalKind::Freeform {
                    form.row.grow {
                        input type="hidden" name="modal" value=(modal.id);
                        input.grow name="text" aria-label="Your answer" autocomplete="off" data-edit=(modal.id);
                        button.primary name="do" value="answer" { "Answer" }
                    }
                }
                @if modal.kind() != ModalKind::Approval { (action("decline", &[("modal", &modal.id)], html! { "Decline" })) }
            }
        }
    }
}
