//! Shorthands for making and reading history content.

use prost::Message;

use crate::limits::IMAGE_BYTES;
use crate::v1::content_part::Kind;
use crate::v1::{
    ContentPart, ContentReference, HistoryItem, Media, QueueItem, ToolCall, ToolDefinition,
    ToolOutcome, ToolResult,
};

impl From<Kind> for ContentPart {
    fn from(kind: Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl ContentPart {
    /// A part that is plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Kind::Text(text.into()).into()
    }

    /// The part's text, if it is plain text.
    pub fn as_text(&self) -> Option<&str> {
        match &self.kind {
            Some(Kind::Text(text)) => Some(text),
            _ => None,
        }
    }

    /// The part's media, if it is that.
    pub fn as_media(&self) -> Option<&Media> {
        match &self.kind {
            Some(Kind::Media(media)) => Some(media),
            _ => None,
        }
    }

    /// How much of an input's limit the part takes, unless an input cannot have it.
    pub fn input_bytes(&self) -> Option<usize> {
        let Some(media) = self.as_media() else { return self.as_text().map(str::len) };
        let is_picture = Media::picture_type(&media.data) == Some(&media.media_type);
        (is_picture || media.as_text().is_some()).then_some(media.name.len() + media.data.len())
    }
}

impl Media {
    /// The media type of an attached text.
    pub const TEXT: &str = "text/plain";
    /// The media types of the pictures that models take.
    pub const PICTURES: [&str; 4] = ["image/gif", "image/jpeg", "image/png", "image/webp"];

    /// Returns whether it is a picture that models take.
    pub fn is_picture(&self) -> bool {
        Self::PICTURES.contains(&self.media_type.as_str())
    }

    /// The content, if it is an attached text.
    pub fn as_text(&self) -> Option<&str> {
        str::from_utf8(&self.data).ok().filter(|_| self.media_type == Self::TEXT)
    }

    /// The media type of a file that starts with these 12 bytes or more, if it is such a picture.
    pub fn picture_type(start: &[u8]) -> Option<&'static str> {
        match start {
            [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
            [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
            _ => None,
        }
    }
}

impl HistoryItem {
    /// How the id of a notice starts that stands for an item which a store has lost.
    pub const LOST: &str = "lost.";

    /// The item's plain text, without reasoning or tool traffic.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(ContentPart::as_text).collect()
    }

    /// The tool calls that the item makes.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match &part.kind {
            Some(Kind::ToolCall(call)) => Some(call),
            _ => None,
        })
    }

    /// Returns whether it is a store's notice of something that is lost.
    #[doc(hidden)]
    pub fn marks_loss(&self) -> bool {
        let is_loss = |part: &ContentPart| matches!(&part.kind, Some(Kind::Error(error)) if error.code == crate::Code::DataLoss.as_str());
        self.id.starts_with(Self::LOST) || self.parts.iter().any(is_loss)
    }

    /// What stands in for the item's content that is stored apart.
    pub fn references(&self) -> impl Iterator<Item = &ContentReference> {
        let parts = self.parts.iter().chain(self.tool_results().flat_map(|result| &result.content));
        parts.filter_map(|part| match &part.kind {
            Some(Kind::Reference(reference)) => Some(reference),
            _ => None,
        })
    }

    /// Turns each attached text into a part of the message, as a model is sent it.
    #[doc(hidden)]
    pub fn inline_files(&mut self) {
        for part in &mut self.parts {
            let Some(file) = part.as_media() else { continue };
            if let Some(text) = file.as_text() {
                *part =
                    ContentPart::text(format!("\n\n<file path={:?}>\n{text}\n</file>", file.name));
            }
        }
    }

    /// Tells a model who wrote a guest's message, since it would take that for its own user's.
    #[doc(hidden)]
    pub fn name_guest(&mut self) {
        if self.sender() == crate::v1::Sender::Guest {
            let note = format!("[From {}, who is not the session's own user.]\n", self.author);
            self.parts.insert(0, ContentPart::text(note));
        }
    }

    /// Estimates how much of a model's context window the item takes, in bytes of text.
    #[doc(hidden)]
    pub fn prompt_bytes(&self) -> usize {
        let beyond_cost = |part: &ContentPart| match part.as_media() {
            Some(media) if media.media_type != Media::TEXT => {
                media.data.len().saturating_sub(IMAGE_BYTES)
            }
            _ => 0,
        };
        let content = self.tool_results().flat_map(|result| &result.content).chain(&self.parts);
        let uncounted: usize = content.map(beyond_cost).sum();
        self.parts.iter().map(Message::encoded_len).sum::<usize>() - uncounted
    }

    /// The tool results that the item holds.
    pub fn tool_results(&self) -> impl Iterator<Item = &ToolResult> {
        self.parts.iter().filter_map(|part| match &part.kind {
            Some(Kind::ToolResult(result)) => Some(result),
            _ => None,
        })
    }
}

impl ToolDefinition {
    /// Estimates how much of a model's context window the tool takes.
    #[doc(hidden)]
    pub fn prompt_bytes(&self) -> usize {
        self.encoded_len()
    }
}

impl QueueItem {
    /// The item's plain text.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(ContentPart::as_text).collect()
    }
}

impl ToolCall {
    /// The result of a call whose turn ended first.
    pub fn cancelled(&self) -> ToolResult {
        let text = "The turn ended before the result came. The call may have acted.";
        self.result(ToolOutcome::Cancelled, text)
    }

    /// The result of a call whose turn ended before it was sent to its tool.
    pub fn never_run(&self) -> ToolResult {
        self.result(ToolOutcome::Cancelled, "The turn ended first. The call did not run.")
    }

    /// A result for this call that says `text`.
    pub fn result(&self, outcome: ToolOutcome, text: impl Into<String>) -> ToolResult {
        ToolResult {
            call_id: self.call_id.clone(),
            name: self.name.clone(),
            outcome: outcome.into(),
            content: vec![ContentPart::text(text)],
            error: None,
        }
    }
}

impl ToolResult {
    /// The result's text parts, one to a line. Text that is stored apart is shown by its start, and
    /// other content by its type and size.
    pub fn text(&self) -> String {
        let text = |part: &ContentPart| match &part.kind {
            Some(Kind::Media(it)) => Some(format!("[{}, {} bytes]", it.media_type, it.data.len())),
            Some(Kind::Reference(it)) if it.preview.is_empty() => {
                Some(format!("[{}, {} bytes: too large to show]", it.media_type, it.size_bytes))
            }
            Some(Kind::Reference(large)) => Some(format!(
                "{}\n[This is only the start of {} bytes.]",
                large.preview, large.size_bytes
            )),
            _ => part.as_text().map(Into::into),
        };
        self.content.iter().filter_map(text).collect::<Vec<_>>().join("\n")
    }
}

impl crate::v1::ApprovalModes {
    /// Returns the turn's mode if it has one, and otherwise the session's.
    pub fn in_effect(&self) -> crate::v1::Approvals {
        use crate::v1::Approvals::{Ask, Unspecified};
        [self.turn(), self.session()].into_iter().find(|mode| *mode != Unspecified).unwrap_or(Ask)
    }
}
