//! What a tab shows, and the changes that bring the page up to date.

use std::collections::HashMap;

use maud::Markup;
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct Screen {
    /// The children that the page has in each slot.
    slots: HashMap<&'static str, Vec<String>>,
    changes: Vec<Value>,
}

impl Screen {
    /// Replaces a slot's elements. Unchanged ones at either end stay, with what is typed in them.
    pub(super) fn fill(&mut self, slot: &'static str, children: impl IntoIterator<Item = Markup>) {
        let new: Vec<_> = children.into_iter().map(Markup::into_string).collect();
        let old = self.slots.entry(slot).or_default();
        let at = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let ends = old[at..].iter().rev().zip(new[at..].iter().rev());
        let kept = ends.take_while(|(old, new)| old == new).count();
        let remove = old.len() - at - kept;
        let html = new[at..new.len() - kept].concat();
        if remove > 0 || !html.is_empty() {
            self.changes.push(
                json!({"op": "splice", "slot": slot, "at": at, "remove": remove, "html": html}),
            );
        }
        *old = new;
    }

    /// Adds any other change. `session.js` lists the operations.
    pub(super) fn push(&mut self, change: Value) {
        self.changes.push(change);
    }

    pub(super) fn take(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.changes)
    }
}

#[cfg(test)]
mod tests {
    use maud::PreEscaped;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_page_that_applies_each_splice_has_what_was_filled_in(fillings in prop::collection::vec("[abc]{0,6}", 1..8)) {
            let (mut screen, mut page) = (Screen::default(), String::new());
            for filling in fillings {
                screen.fill("slot", filling.chars().map(|child| PreEscaped(child.into())));
                let changes = screen.take();
                prop_assert_eq!(changes.is_empty(), page == filling);
                for change in changes {
                    let [at, remove] = ["at", "remove"].map(|member| change[member].as_u64().unwrap() as usize);
                    page.replace_range(at..at + remove, change["html"].as_str().unwrap());
                }
                prop_assert_eq!(&page, &filling);
            }
        }
    }
}
