//! Code in colour. `console.css` has a class for each token.

use maud::{Markup, html};
use outrigger_viewer::syntax::{Token, Tokens};

/// `shown` spells out the characters that must not be drawn as they are.
pub(crate) fn tokens(tokens: &Tokens, shown: fn(&str) -> String) -> Markup {
    html! {
        @for (token, text) in tokens {
            @if *token == Token::Plain { (shown(text)) } @else { span class={ "syntax-" (token.name()) } { (shown(text)) } }
        }
    }
}
