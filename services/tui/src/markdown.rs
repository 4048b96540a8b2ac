//! A model's Markdown as styled rows. HTML is shown as it is written, and a link with its address.

use outrigger_viewer::syntax::Highlighter;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use ratatui::style::{Style, Stylize};
use ratatui::text::Span;

use crate::syntax;
use crate::text::{Page, Row, clip};

pub(crate) fn add(page: &mut Page, text: &str) {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut writer = Writer {
        page,
        line: Row::default(),
        styles: Vec::new(),
        margins: Vec::new(),
        numbers: Vec::new(),
        links: Vec::new(),
        table: Vec::new(),
        code: None,
        wants_gap: false,
    };
    for event in Parser::new_ext(text, options) {
        writer.write(event);
    }
    writer.end_line();
}

struct Writer<'a> {
    page: &'a mut Page,
    line: Row,
    /// The style of each open tag.
    styles: Vec<Style>,
    /// What each open block puts before its next row, and before those that follow.
    margins: Vec<[String; 2]>,
    /// The number of the next item in each open list, if that list is numbered.
    numbers: Vec<Option<u64>>,
    links: Vec<String>,
    table: Vec<Vec<Row>>,
    /// This is set inside a code block.
    code: Option<Highlighter>,
    wants_gap: bool,
}

impl Writer<'_> {
    fn write(&mut self, event: Event) {
        let style = self.styles.last().copied().unwrap_or_default();
        match event {
            Event::Start(tag) => {
                let added = self.start(tag);
                self.styles.push(style.patch(added));
            }
            Event::End(tag) => {
                self.styles.pop();
                self.end(tag);
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                for piece in text.split_inclusive('\n') {
                    let text = piece.trim_end_matches('\n');
                    match &mut self.code {
                        Some(code) => self.line.extend(syntax::spans(code.line(text))),
                        None => self.line.push_span(Span::styled(text.to_owned(), style)),
                    }
                    if piece.ends_with('\n') {
                        self.end_line();
                    }
                }
            }
            Event::Code(code) => self.line.push_span(Span::styled(code.to_string(), style.cyan())),
            Event::TaskListMarker(is_done) => {
                self.line.push_span(if is_done { "[x] " } else { "[ ] " })
            }
            Event::Rule => {
                self.end_line();
                self.line.push_span("───".dim());
                self.end(TagEnd::Paragraph);
            }
            _ => self.end_line(),
        }
    }

    fn start(&mut self, tag: Tag) -> Style {
        let style = Style::new();
        match tag {
            Tag::Emphasis => return style.italic(),
            Tag::Strong | Tag::TableHead => return style.bold(),
            Tag::Strikethrough => return style.crossed_out(),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push(dest_url.to_string());
                return style.underlined();
            }
            _ => self.end_line(),
        }
        match tag {
            Tag::Heading { .. } => return style.bold().magenta(),
            Tag::BlockQuote(_) => self.margins.push(["> ".into(), "> ".into()]),
            Tag::CodeBlock(kind) => {
                self.margins.push(["│ ".into(), "│ ".into()]);
                let info = if let CodeBlockKind::Fenced(info) = &kind { info } else { "" };
                self.code = Some(Highlighter::for_language(info));
            }
            Tag::List(first) => self.numbers.push(first),
            Tag::Item => {
                let mark = match self.numbers.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "- ".into(),
                };
                let space = " ".repeat(mark.len());
                self.margins.push([mark, space]);
            }
            Tag::Table(_) | Tag::TableRow => self.table.push(Vec::new()),
            _ => {}
        }
        style
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => {}
            TagEnd::TableHead | TagEnd::TableRow => {}
            TagEnd::Link | TagEnd::Image => {
                let address = self.links.pop().unwrap_or_default();
                if self.line.spans.last().is_none_or(|text| text.content != address) {
                    self.line.push_span(format!(" ({address})").dim());
                }
            }
            TagEnd::TableCell => {
                let cell = clip(std::mem::take(&mut self.line), usize::MAX);
                if let Some(row) = self.table.last_mut() {
                    row.push(cell);
                }
            }
            TagEnd::Item => {
                if self.margins.last().is_some_and(|[first, others]| first != others) {
                    self.line.push_span("");
                }
                self.end_line();
                self.margins.pop();
            }
            block => {
                self.end_line();
                self.code = None;
                match block {
                    TagEnd::BlockQuote(_) | TagEnd::CodeBlock => _ = self.margins.pop(),
                    TagEnd::List(_) => _ = self.numbers.pop(),
                    TagEnd::Table => self.end_table(),
                    _ => {}
                }
                self.wants_gap = self.numbers.is_empty();
            }
        }
    }

    /// Lines the table's columns up if the screen is wide enough.
    fn end_table(&mut self) {
        let table = std::mem::take(&mut self.table);
        let widest = |at| table.iter().filter_map(|row| row.get(at)).map(Row::width).max();
        let widths: Vec<_> = (0..).map_while(widest).collect();
        let fits = widths.iter().map(|width| width + 3).sum::<usize>() <= self.page.width;
        for row in table {
            for (at, (cell, width)) in row.into_iter().zip(&widths).enumerate() {
                let padding = " ".repeat(if fits { width - cell.width() } else { 0 });
                if at > 0 {
                    self.line.push_span(" │ ".dim());
                }
                self.line.extend(cell.into_iter().chain([padding.into()]));
            }
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        if self.line.spans.is_empty() {
            return;
        }
        if std::mem::take(&mut self.wants_gap) {
            self.page.gap();
        }
        // However deep the blocks are, half of the width is left for the text.
        let margin = |which: usize| {
            let all = self.margins.iter().flat_map(|margin| margin[which].chars());
            String::from_iter("  ".chars().chain(all).take(self.page.width / 2)).dim()
        };
        self.page.hang([margin(0), margin(1)], std::mem::take(&mut self.line));
        for [first, others] in self.margins.iter_mut().take(self.page.width) {
            first.clone_from(others);
        }
    }
}

#[cfg(test)]
mod tests {
    use outrigger_viewer::format::is_unsafe;

    use super::*;
    use crate::text::tests::awkward;

    fn shown(text: &str, width: usize) -> Vec<Row> {
        let mut page = Page::new(width);
        add(&mut page, text);
        page.rows
    }

    #[test]
    fn blocks_keep_their_shape() {
        let text = "# Plan\n\n1. one **two** three four\n   - [x](http://a)\n2. `b`\n\n```\nif a:\n\n  b\n```\n|k|v|\n|-|-|\n|漢字|<i>|";
        let rows: Vec<_> = shown(text, 20).iter().map(|row| row.to_string()).collect();
        let expected = "  Plan\n\n  1. one two three\n     four\n     - x (http://a)\n  2. b\n\n  │ if a:\n  │\n  │   b\n\n  k    │ v\n  漢字 │ <i>";
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.trim_end())).join("\n"), expected);
    }

    #[test]
    fn any_text_fits_and_is_inert() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (text, width) = (awkward(&mut random), random.usize(4..40));
            for row in shown(&text, width) {
                assert!(
                    row.width() <= width && !row.to_string().contains(is_unsafe),
                    "seed {seed}"
                );
            }
        }
    }
}
