//! A model's Markdown, made inert: its HTML is text, its images are links, and its links lead only to
//! the web or to mail.

use maud::{Markup, PreEscaped, html};
use outrigger_viewer::syntax::Highlighter;
use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use url::Url;

use crate::syntax;

const OPTIONS: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_TASKLISTS);

/// One element for each block, so that only the last of a growing text need be sent again.
pub(crate) fn blocks(text: &str) -> Vec<Markup> {
    let mut blocks = Vec::new();
    let mut events = Vec::new();
    let mut depth = 0_usize;
    let mut code = None;
    for event in Parser::new_ext(text, OPTIONS) {
        depth = match event {
            Event::Start(_) => depth + 1,
            Event::End(_) => depth.saturating_sub(1),
            _ => depth,
        };
        match &event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                code = Some(Highlighter::for_language(info))
            }
            Event::End(TagEnd::CodeBlock) => code = None,
            _ => {}
        }
        events.push(match (event, &mut code) {
            (Event::Text(text), Some(code)) => Event::Html(highlighted(&text, code).0.into()),
            (other, _) => inert(other),
        });
        if depth == 0 {
            let mut block = String::new();
            pulldown_cmark::html::push_html(&mut block, events.drain(..));
            blocks.push(html! { div.prose { (PreEscaped(block)) } });
        }
    }
    blocks
}

fn highlighted(text: &str, code: &mut Highlighter) -> Markup {
    html! {
        @for line in text.split_inclusive('\n') {
            (syntax::tokens(&code.line(line.trim_end_matches('\n')), str::to_owned))
            @if line.ends_with('\n') { "\n" }
        }
    }
}

fn inert(event: Event<'_>) -> Event<'_> {
    match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
        Event::Start(Tag::Link { dest_url, .. }) => {
            Event::InlineHtml(anchor(&dest_url, "link").into())
        }
        Event::Start(Tag::Image { dest_url, .. }) => {
            Event::InlineHtml(anchor(&dest_url, "image").into())
        }
        Event::End(TagEnd::Link | TagEnd::Image) => Event::InlineHtml("</a>".into()),
        // Alignment would be an inline style, which the page's policy forbids.
        Event::Start(Tag::Table(columns)) => {
            Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
        }
        other => other,
    }
}

/// The opening tag. With no `href` it leads nowhere.
fn anchor(target: &str, class: &str) -> String {
    let url =
        Url::parse(target).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"));
    let whole = html! { a class=(class) href=[url] title=(target) target="_blank" rel="noopener noreferrer" {} };
    whole.0.trim_end_matches("</a>").into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PIECES: [&str; 23] = [
        "<script>",
        "<img src=x onerror=y>",
        "<!--",
        "![",
        "[",
        "](",
        ")",
        "]: ",
        "javascript:1",
        " JaVa\tScript:1",
        "data:text/html,",
        "https://e.test/\"onclick=\"",
        "<",
        ">",
        "\n",
        "\n\n",
        "```",
        "\n```html\n",
        "\" style=\"",
        "|:-:|",
        "|a|",
        "&#106;avascript:",
        "a",
    ];
    const TAGS: &str = "div span p a pre code em strong del blockquote ul ol li h1 h2 hr br table thead tbody tr th td";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn no_text_makes_a_tag_or_an_attribute_that_acts(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..12)) {
            let page: String = blocks(&pieces.concat()).into_iter().map(Markup::into_string).collect();
            for tag in page.split('<').skip(1).map(|rest| rest.split('>').next().unwrap()) {
                let (name, attributes) = tag.split_once(' ').unwrap_or((tag, ""));
                prop_assert!(TAGS.split(' ').any(|known| known == name.trim_start_matches('/')), "{tag}");
                let words: Vec<_> = attributes.split('"').collect();
                for pair in words.chunks_exact(2) {
                    let is_web = pair[0].trim() == "href=" && pair[1].starts_with("https://");
                    prop_assert!(is_web || ["class=", "title=", "target=", "rel="].contains(&pair[0].trim()), "{tag}");
                }
            }
        }
    }
}
