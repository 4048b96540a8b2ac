//! A conversation in the terms that all wires share.

use serde_json::{Map, Value};

use super::replay::Extra;

/// The text that introduces a tool's images, where an API accepts images only from the user.
pub(super) const IMAGE_CAPTION: &str = "The images in the tool results above:";
/// The filler assistant message for APIs that need one between tool results and the user.
pub(super) const FILLER_REPLY: &str = "I have the results.";

pub(super) enum Message {
    User(String),
    Assistant(AssistantMessage),
    /// There is one result for each call of the message before, in the same order.
    Results(Vec<CallResult>),
}

#[derive(Default)]
pub(super) struct AssistantMessage {
    pub(super) parts: Vec<Part>,
    /// The digest of the request that its opaque parts are bound to.
    pub(super) prefix: String,
    /// Its reasoning, as people were shown it.
    pub(super) reasoning: String,
}

pub(super) enum Part {
    Opaque(Value),
    Text { text: String, extra: Extra },
    Call(Call),
}

pub(super) struct Call {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: Map<String, Value>,
    pub(super) extra: Extra,
}

pub(super) struct CallResult {
    pub(super) call_id: String,
    pub(super) name: String,
    pub(super) text: String,
    pub(super) is_error: bool,
    pub(super) images: Vec<Image>,
}

pub(super) struct Image {
    pub(super) media_type: String,
    pub(super) base64: String,
}

pub(super) fn result_images(results: &[CallResult]) -> impl Iterator<Item = &Image> {
    results.iter().flat_map(|result| &result.images)
}

impl Image {
    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

impl AssistantMessage {
    pub(super) fn from_text(text: &str) -> Self {
        Self {
            parts: vec![Part::Text { text: text.into(), extra: Extra::new() }],
            ..Self::default()
        }
    }

    pub(super) fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.parts.iter().filter_map(|part| match part {
            Part::Call(call) => Some(call),
            _ => None,
        })
    }

    pub(super) fn opaque(&self) -> impl Iterator<Item = &Value> {
        self.parts.iter().filter_map(|part| match part {
            Part::Opaque(value) => Some(value),
            _ => None,
        })
    }
}
