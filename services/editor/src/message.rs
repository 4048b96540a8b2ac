//! An editor's prompt as the text of one input.

use outrigger_wire::limits;

use crate::acp::{self, ContentBlock, EmbeddedResourceResource};
use crate::errors::invalid;
use crate::markdown::fenced;

/// A resource is named where the prompt has it. The text of an embedded one follows the prompt, so
/// that a `/COMMAND` stays first. No linked file is read here: that is for the session's tools.
pub(crate) fn text_of(prompt: &[ContentBlock]) -> Result<String, acp::Error> {
    let only_text = || invalid("A session takes only text, and no image, sound or binary file.");
    let mut text = String::new();
    let mut attachments = String::new();
    for block in prompt {
        let piece = match block {
            ContentBlock::Text(block) => block.text.clone(),
            ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
            ContentBlock::Resource(embedded) => {
                let EmbeddedResourceResource::TextResourceContents(file) = &embedded.resource
                else {
                    return Err(only_text());
                };
                attachments += &format!("\n\n<{}>:\n{}", file.uri, fenced("", &file.text));
                format!("<{}>", file.uri)
            }
            _ => return Err(only_text()),
        };
        let is_word = |c: char| !c.is_whitespace();
        if text.ends_with(is_word) && piece.starts_with(is_word) {
            text.push(' ');
        }
        text += &piece;
    }
    text += &attachments;
    if text.trim().is_empty() {
        return Err(invalid("The prompt is empty."));
    }
    if text.len() > limits::ITEM_BYTES {
        return Err(invalid("The prompt, with the files in it, is over the limit of 1 MiB."));
    }
    Ok(text)
}
