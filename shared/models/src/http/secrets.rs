//! Masks a request's keys in its endpoint's responses.

const HIDDEN: &str = "[hidden]";
/// A word that shares this many characters with the start or the end of a key gives part of it away.
const KEY_FRAGMENT: usize = 8;

/// Values that must not be repeated anywhere.
pub struct SecretMask(Vec<String>);

impl SecretMask {
    pub fn new(mut values: Vec<String>) -> Self {
        values.retain(|value| !value.is_empty());
        // Longer values come first, since one may contain a shorter one.
        values.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        values.dedup();
        Self(values)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hides each value, and the parts of it that providers like to quote. JSON stays JSON.
    pub fn mask(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| {
            let start = secret.get(..KEY_FRAGMENT);
            let end = secret.len().checked_sub(KEY_FRAGMENT).and_then(|at| secret.get(at..));
            let is_separator = |c: char| c.is_whitespace() || "\"\\".contains(c);
            let mut masked = String::new();
            for piece in text.replace(secret, HIDDEN).split_inclusive(is_separator) {
                let word = piece.trim_end_matches(is_separator);
                let quotes_it = start.into_iter().chain(end).any(|part| word.contains(part));
                masked.extend([if quotes_it { HIDDEN } else { word }, &piece[word.len()..]]);
            }
            masked
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_whole_and_in_part() {
        let secrets = SecretMask::new(vec!["sk-live-0123456789".into(), String::new()]);
        assert_eq!(
            secrets
                .mask(r#"{"message":"bad 'sk-live-0123456789', or sk-live-***89 or ...23456789"}"#),
            r#"{"message":"bad '[hidden]', or [hidden] or [hidden]"}"#
        );
    }
}
