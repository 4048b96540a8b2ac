//! A conversation in the terms that all wires share.

use serde_json::{Map, Value};

use super::replay::Extra;

/// The filler assistant message for APIs that need one between tool results and the user.
pub(super) const FILLER_REPLY: &str = "I have the results.";

pub(super) enum Message {
    User(UserMessage),
    Assistant(AssistantMessage),
    /// There is one result for each call of the message before, in the same order.
    Results(Vec<CallResult>),
}

pub(super) struct UserMessage {
    pub(super) text: String,
    pub(super) images: Vec<Image>,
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

#[derive(Clone)]
pub(super) struct Image {
    pub(super) media_type: String,
    pub(super) base64: String,
}

impl Message {
    pub(super) fn from_user(text: impl Into<String>) -> Self {
        Self::User(UserMessage { text: text.into(), images: Vec::new() })
    }
}

impl UserMessage {
    /// The message that shows the results' images, where an API accepts images only from the user.
    pub(super) fn showing(results: &[CallResult]) -> Option<Self> {
        let images = Vec::from_iter(results.iter().flat_map(|result| result.images.clone()));
        let text = "The images in the tool results above:".into();
        (!images.is_empty()).then_some(Self { text, images })
    }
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
