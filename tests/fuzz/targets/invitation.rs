//! The input is tried as a token's text, and as its content under a right checksum.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::token::Token;

pub(crate) fn check(input: &[u8]) {
    check_text(&String::from_utf8_lossy(input));
    let sealed = [input, &Sha256::digest(input)[..4]].concat();
    check_text(&format!("outrigger1-{}", URL_SAFE_NO_PAD.encode(sealed)));
}

fn check_text(text: &str) {
    let Ok(token) = Token::parse(text) else { return };
    let printed = token.print();
    let (start, end) = printed.split_at(text.len() % printed.len());
    assert!(Token::parse(&format!(" {start}\r\n{end}\n")).unwrap() == token);
    assert!(Token::parse(start).is_err(), "a token that was cut short is read");
    for address in token.founder_hub_urls.iter().chain([&token.address, &token.hub_url]) {
        if let Some(address) = outrigger_wire::node_address(address) {
            assert_eq!(outrigger_wire::node_address(&address), Some(address));
        }
    }
}
