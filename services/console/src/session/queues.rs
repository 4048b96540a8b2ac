//! Input that waits: editing, reordering and holding it.

use maud::{Markup, html};
use outrigger_viewer::format::Tone;
use outrigger_viewer::queue::{self, QueueGroup, QueueRow};
use outrigger_wire::v1::{Immediacy, Snapshot};

use crate::widgets::{action, pill};

/// One element for each heading and each item, in the order in which they would be taken.
pub(super) fn rows(state: &Snapshot) -> Vec<Markup> {
    let mut rows = Vec::new();
    for group in queue::groups(state) {
        rows.push(heading(&group));
        rows.extend(group.rows.iter().map(editor));
    }
    rows
}

fn heading(QueueGroup { queue, can_hold, .. }: &QueueGroup) -> Markup {
    let (when, change, label) = match queue.immediacy() {
        Immediacy::Held => ("held", "release", "Release"),
        Immediacy::Immediate => ("taken after the next tool call", "hold", "Hold"),
        _ => ("taken when a turn starts", "hold", "Hold"),
    };
    html! {
        div.row.queue {
            b { (queue.name) } span.fine.grow { (when) }
            @if *can_hold { (action(change, &[("queue", &queue.id)], html! { (label) })) }
        }
    }
}

/// The markup does not depend on other items, so a change to those does not discard an edit.
fn editor(row: &QueueRow) -> Markup {
    let QueueRow { item, can_steer, .. } = row;
    html! {
        form.queued {
            input type="hidden" name="item" value=(item.id);
            // A browser drops a text area's first line feed.
            textarea name="text" rows="1" required aria-label="Queued input" data-edit=(item.id) { "\n" (item.text()) }
            div.row {
                @for label in row.attachments() { span.fine.clip { (label) } }
                (pill(Tone::Warning, "not saved"))
                button.save.primary name="do" value="edit" { "Save" }
                button.cancel name="do" value="cancel" formnovalidate title="Drop the edit (Esc)" { "Cancel" }
                button name="do" value="up" formnovalidate aria-label="Move up" title="Move up" { "↑" }
                button name="do" value="down" formnovalidate aria-label="Move down" title="Move down" { "↓" }
                @if *can_steer {
                    button.steer name="do" value="steer" formnovalidate title="Give it to the running turn" { "Steer" }
                }
                button name="do" value="remove" formnovalidate aria-label="Remove" title="Remove" { "✕" }
            }
        }
    }
}
