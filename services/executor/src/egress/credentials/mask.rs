//! Overwrites keys that a server quotes back, in a stream of any length.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

const FILLER: u8 = b'*';
/// Shorter text occurs by chance, and masking it would damage honest answers.
const MIN_KEY_BYTES: usize = 8;
/// A piece that ends in fewer bytes of a key is passed on whole. Otherwise a stream would stall
/// whenever its last byte happened to be a key's first.
const MIN_HELD_BYTES: usize = 4;

/// The length of a stream never changes, so its framing stays valid.
pub(in crate::egress) struct Mask {
    /// Each key, and what it looks like inside base64.
    needles: Vec<Vec<u8>>,
    is_first_byte: [bool; 256],
    /// The end of the stream so far, if a needle may start there.
    tail: Vec<u8>,
    /// The end of `tail` that has not been passed on, masked as far as is known.
    held: Vec<u8>,
}

/// Returns the characters that depend on `key` alone, if it starts `offset` bytes into the input.
fn inside_base64(key: &str, offset: usize) -> Vec<u8> {
    let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], key.as_bytes()].concat());
    encoded.as_bytes()[(offset * 8).div_ceil(6)..(offset + key.len()) * 8 / 6].into()
}

impl Mask {
    pub(super) fn new<'a>(keys: impl Iterator<Item = &'a str>) -> Self {
        let mut needles = Vec::new();
        for key in keys.filter(|key| key.len() >= MIN_KEY_BYTES) {
            needles.push(key.into());
            needles.extend((0..3).map(|offset| inside_base64(key, offset)));
        }
        let mut is_first_byte = [false; 256];
        for first in needles.iter().filter_map(|needle: &Vec<u8>| needle.first()) {
            is_first_byte[usize::from(*first)] = true;
        }
        Self { needles, is_first_byte, tail: Vec::new(), held: Vec::new() }
    }

    /// Takes the next piece of the stream, and returns what can be passed on now.
    pub(in crate::egress) fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let passed = self.tail.len() - self.held.len();
        let text = [&self.tail, piece].concat();
        let mut masked = [&self.held, piece].concat();
        let mut open = 0;
        for (at, byte) in text.iter().enumerate() {
            if !self.is_first_byte[usize::from(*byte)] {
                continue;
            }
            let rest = &text[at..];
            for needle in &self.needles {
                if rest.starts_with(needle) {
                    let end = (at + needle.len()).saturating_sub(passed);
                    masked[at.saturating_sub(passed)..end].fill(FILLER);
                } else if needle.starts_with(rest) {
                    open = open.max(rest.len());
                }
            }
        }
        let held = if open < MIN_HELD_BYTES { 0 } else { open.min(masked.len()) };
        self.tail = text[text.len() - open..].into();
        self.held = masked.split_off(masked.len() - held);
        masked
    }

    /// Ends the stream, and returns what was held back. The mask can then serve another.
    pub(in crate::egress) fn finish(&mut self) -> Vec<u8> {
        self.tail.clear();
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEY: &str = "key-key-0123456789";

    fn masked(text: &str, piece_bytes: usize) -> String {
        let mut mask = Mask::new([KEY].into_iter());
        let mut all: Vec<_> =
            text.as_bytes().chunks(piece_bytes).flat_map(|piece| mask.push(piece)).collect();
        all.extend(mask.finish());
        String::from_utf8(all).unwrap()
    }

    #[test]
    fn a_piece_is_held_back_only_if_it_ends_in_much_of_a_key() {
        let mut mask = Mask::new([KEY].into_iter());
        assert_eq!(mask.push(b"a monkey"), b"a monkey");
        assert_eq!(mask.push(b", a key-k"), b", a ");
        assert_eq!(mask.push(b"ing"), b"key-king");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_key_is_masked_however_the_stream_is_cut_and_nothing_else_changes(
            before in "(key-|k|x){0,5}",
            after in "(key-|k|x){0,5}",
            piece_bytes in 1..40usize,
        ) {
            let honest = format!("{before}{after}");
            prop_assert_eq!(masked(&honest, piece_bytes), honest);

            let text = format!("{before}{KEY}{after}");
            let stars = "*".repeat(KEY.len());
            let allowed = |shown| format!("{before}{}{}{after}", &KEY[..shown], &stars[shown..]);
            let passed = masked(&text, piece_bytes);
            prop_assert!((0..MIN_HELD_BYTES).any(|shown| passed == allowed(shown)), "{}", passed);

            let passed = masked(&BASE64_STANDARD_NO_PAD.encode(&text), piece_bytes);
            prop_assert!(passed.matches('*').count() >= KEY.len() * 8 / 6 - MIN_HELD_BYTES, "{}", passed);
        }
    }
}
