//! Input that waits: editing, reordering and holding it.

use maud::{Markup, html};
use outrigger_wire::v1::{Immediacy, Queue, QueueItem, Snapshot};

use crate::widgets::{Tone, action, pill};

/// One element for each heading and each item, in the order in which they would be taken.
pub(super) fn rows(state: &Snapshot) -> Vec<Markup> {
    let mut queues: Vec<_> = state.queues.iter().collect();
    queues.sort_by_key(|queue| std::cmp::Reverse(queue.priority));
    let mut rows = Vec::new();
    for queue in queues {
        let items: Vec<_> = state.queue_items.iter().filter(|it| it.queue_id == queue.id).collect();
        if !items.is_empty() || queue.immediacy() == Immediacy::Held {
            rows.push(heading(queue));
            rows.extend(items.into_iter().map(item));
        }
    }
    rows
}

fn heading(queue: &Queue) -> Markup {
    let (when, change, label) = match queue.immediacy() {
        Immediacy::Held => ("held", "release", "Release"),
        Immediacy::Immediate => ("taken after the next tool call", "hold", "Hold"),
        _ => ("taken when a turn starts", "hold", "Hold"),
    };
    html! {
        div.row.queue {
            b { (queue.name) } span.fine.grow { (when) }
            @if queue.id != "immediate" { (action(change, &[("queue", &queue.id)], html! { (label) })) }
        }
    }
}

/// It says nothing of its neighbours, so that a change to those leaves an edit of it alone.
fn item(item: &QueueItem) -> Markup {
    html! {
        form.queued {
            input type="hidden" name="item" value=(item.id);
            // A browser drops a text area's first line feed.
            textarea name="text" rows="1" required aria-label="Queued input" data-edit=(item.id) { "\n" (item.text()) }
            div.row {
                (pill(Tone::Wary, "not saved"))
                button.save.primary name="do" value="edit" { "Save" }
                button.cancel name="do" value="cancel" formnovalidate title="Drop the edit (Esc)" { "Cancel" }
                button name="do" value="up" formnovalidate aria-label="Move up" title="Move up" { "↑" }
                button name="do" value="down" formnovalidate aria-label="Move down" title="Move down" { "↓" }
                @if item.queue_id == "next" {
                    button.steer name="do" value="steer" formnovalidate title="Give it to the running turn" { "Steer" }
                }
                button name="do" value="remove" formnovalidate aria-label="Remove" title="Remove" { "✕" }
            }
        }
    }
}
