//! An editor's prompt as one input.

use base64::prelude::{BASE64_STANDARD, Engine};
use outrigger_wire::limits;
use outrigger_wire::v1::Media;

use crate::acp::{self, ContentBlock, EmbeddedResourceResource};
use crate::errors::invalid;
use crate::markdown::fenced;

pub(crate) struct Message {
    pub(crate) text: String,
    pub(crate) pictures: Vec<Media>,
}

/// A resource is named where the prompt has it. The text of an embedded one follows the prompt, so
/// that a `/COMMAND` stays first. No linked file is read here: that is for the session's tools.
pub(crate) fn read(prompt: &[ContentBlock]) -> Result<Message, acp::Error> {
    let unusable = || invalid("A session takes only text, and PNG, JPEG, GIF or WebP pictures.");
    let mut text = String::new();
    let mut attachments = String::new();
    let mut pictures = Vec::new();
    for block in prompt {
        let piece = match block {
            ContentBlock::Text(block) => block.text.clone(),
            ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
            ContentBlock::Resource(embedded) => {
                let EmbeddedResourceResource::TextResourceContents(file) = &embedded.resource
                else {
                    return Err(unusable());
                };
                attachments += &format!("\n\n<{}>:\n{}", file.uri, fenced("", &file.text));
                format!("<{}>", file.uri)
            }
            ContentBlock::Image(image) => {
                let data = BASE64_STANDARD.decode(&image.data).map_err(|_| unusable())?;
                let media_type = Media::picture_type(&data).ok_or_else(unusable)?.into();
                pictures.push(Media { media_type, data: data.into(), ..Default::default() });
                continue;
            }
            _ => return Err(unusable()),
        };
        let is_word = |c: char| !c.is_whitespace();
        if text.ends_with(is_word) && piece.starts_with(is_word) {
            text.push(' ');
        }
        text += &piece;
    }
    text += &attachments;
    if text.trim().is_empty() && pictures.is_empty() {
        return Err(invalid("The prompt is empty."));
    }
    if text.len() + pictures.iter().map(|picture| picture.data.len()).sum::<usize>()
        > limits::ITEM_BYTES
    {
        return Err(invalid("The prompt, with the files in it, is over the limit of 1 MiB."));
    }
    Ok(Message { text, pictures })
}
