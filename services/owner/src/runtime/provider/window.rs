//! The model's context window, and cutting a tool's result down to its share of it.

use std::num::NonZeroU32;

use outrigger_wire::limits::{self, BYTES_PER_TOKEN};
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{ContentPart, HistoryItem, ToolResult};

/// A result is never cut shorter than this.
const LEAST_RESULT_BYTES: usize = 256;

/// All sizes are in bytes of text.
#[derive(Clone, Copy, Default)]
pub(super) struct Window {
    configured: Option<usize>,
    /// The size that the model's host has reported.
    learned: Option<usize>,
    /// A smaller share for each result, while the newest ones do not fit together.
    squeezed: Option<usize>,
}

fn bytes_of(tokens: u32) -> usize {
    (tokens as usize).saturating_mul(BYTES_PER_TOKEN)
}

impl Window {
    pub(super) fn new(configured: Option<NonZeroU32>) -> Self {
        Self { configured: configured.map(|tokens| bytes_of(tokens.get())), ..Self::default() }
    }

    pub(super) fn learn(&mut self, tokens: u32) {
        self.learned = Some(bytes_of(tokens));
    }

    pub(super) fn bytes(self) -> Option<usize> {
        self.configured.into_iter().chain(self.learned).min()
    }

    /// Returns whether a prompt of this size leaves too little room for an answer.
    pub(super) fn is_nearly_full(self, prompt: usize) -> bool {
        self.bytes().is_some_and(|window| prompt > window / 5 * 4)
    }

    /// Returns how many bytes of one result the model may be sent.
    pub(super) fn result_bytes(self) -> usize {
        let share = self.bytes().map(|window| (window / 4).max(LEAST_RESULT_BYTES));
        share.into_iter().chain(self.squeezed).min().unwrap_or(usize::MAX)
    }

    /// Halves the share of the largest result. Returns false if that is as small as it gets.
    pub(super) fn squeeze(&mut self, largest: usize) -> bool {
        let half = largest.min(self.result_bytes()) / 2;
        if half >= LEAST_RESULT_BYTES {
            self.squeezed = Some(half);
        }
        half >= LEAST_RESULT_BYTES
    }

    /// Restores the usual share, once the squeezed results have been summarised.
    pub(super) fn relax(&mut self) {
        self.squeezed = None;
    }
}

/// Keeps the start and the end of each result that is over `bytes`. Its images go only if they alone
/// are too many.
pub(super) fn cut_results(item: &mut HistoryItem, bytes: usize) {
    if item.prompt_bytes() <= bytes {
        return;
    }
    for part in &mut item.parts {
        let Some(Part::ToolResult(result)) = &mut part.kind else { continue };
        let is_media = |part: &ContentPart| matches!(part.kind, Some(Part::Media(_)));
        let (mut media, other): (Vec<_>, _) =
            std::mem::take(&mut result.content).into_iter().partition(is_media);
        let mut text = ToolResult { content: other, ..Default::default() }.text();
        if media.len() * limits::IMAGE_BYTES > bytes {
            text += &format!(
                "\n[{} images are left out: they do not fit the context window.]",
                media.len()
            );
            media.clear();
        }
        result.content =
            [ContentPart::text(excerpt(text, bytes))].into_iter().chain(media).collect();
    }
}

fn excerpt(text: String, bytes: usize) -> String {
    if text.len() <= bytes {
        return text;
    }
    let start = limits::clipped(&text, bytes / 4 * 3);
    let end = &text[text.ceil_char_boundary(text.len() - bytes / 4)..];
    let left_out = text.len() - start.len() - end.len();
    format!(
        "{start}\n[{left_out} bytes are left out here: they do not fit the context window. Ask for a smaller part.]\n{end}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_has_both_ends_and_counts_the_rest() {
        let cut = excerpt(format!("start{}end", "é".repeat(500)), 21);
        assert!(
            cut.starts_with("startééééé\n[988 bytes are left out") && cut.ends_with("]\néend"),
            "{cut}"
        );
        assert_eq!(excerpt("short".into(), 5), "short");
    }

    #[test]
    fn squeezing_comes_to_an_end() {
        let mut window = Window::default();
        let halvings = std::iter::repeat_with(|| window.squeeze(4096)).take_while(|it| *it).count();
        assert_eq!((halvings, window.result_bytes()), (4, LEAST_RESULT_BYTES));
    }
}
