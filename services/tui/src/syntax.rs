//! The colours of code. They are the terminal's own, so they suit a light theme and a dark one.

use outrigger_viewer::syntax::{Token, Tokens};
use ratatui::style::Style;
use ratatui::text::Span;

pub(crate) fn spans(tokens: Tokens) -> impl Iterator<Item = Span<'static>> {
    tokens.into_iter().map(|(token, text)| {
        let style = Style::new();
        let style = match token {
            Token::Plain => style,
            Token::Keyword => style.magenta(),
            Token::Type | Token::Property => style.cyan(),
            Token::Function => style.blue(),
            Token::String | Token::Inserted => style.green(),
            Token::Number => style.yellow(),
            Token::Comment => style.dim(),
            Token::Deleted => style.red(),
        };
        Span::styled(text.to_owned(), style)
    })
}
